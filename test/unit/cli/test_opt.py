import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from clc_passes.compiler import source

COMMAND = [sys.executable, "-m", "clc_passes.cli.opt"]
FUNCTION = "func.func @f() {\n  return\n}\n"


def saved(content, name="in.mlir"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--canonicalise"], "unknown flag '--canonicalise'; did you mean '--canonicalize'?"),
        (["--clc-lower-helper"], "did you mean '--clc-lower-helpers'?"),
        (["--split-input"], "did you mean '--split-input-file'?"),
        (["--canonicalize=max-iteration=1"], "did you mean 'max-iterations'?"),
        (["--canonicalize=max-iterations=x"], "cannot take the options 'max-iterations=x'"),
        (["--canonicalize=},cse{"], "unbalanced braces"),
        (["--clc-lower-persistent-loop=stratgy=clc"], "did you mean 'strategy'?"),
        (["--clc-lower-persistent-loop=strategy"], "needs a value"),
        (["--clc-make-persistent=swizzle=two"], "takes an integer, found 'two'"),
        (["--cse", "-p", "builtin.module(cse)"], "cannot be used with individual pass flags"),
        (["-p", "cse"], "wrapped in its anchor"),
        (
            ["-p", "builtin.module(cse"],
            "expected ',' or ')'\nbuiltin.module(cse\n" + " " * 18 + "^",
        ),
        (["-p", "builtin.module(cse{)"], "never closed"),
        (["-p", "builtin.module(" * 5000], "nested more than 32 deep"),
        (["-p", "builtin.module(csee)"], "unknown pass 'csee'; did you mean 'cse'?"),
        (["-p", "builtin.module(convert-gpu-to-nvvm)"], "'gpu.module(convert-gpu-to-nvvm)'"),
        (["--mlir-print-ir-after=csee"], "unknown pass 'csee'"),
        (["--mlir-timing=maybe"], "takes 'true' or 'false'"),
        (["--emit", "ptx"], "--emit ptx needs a chip"),
        (["--strategy", "clc"], "--strategy needs a chip"),
        (["--target"], "--target needs a value"),
        (["--target", "sm100a"], "unknown target 'sm100a'; did you mean 'sm_100a'?"),
        (["--target", "sm_90", "--strategy", "atomics"], "did you mean 'atomic'?"),
        (["--target", "sm_90", "--emit", "hsaco"], "cannot emit 'hsaco' for sm_90"),
        (["--target", "sm_90", "--emit", "cubin", "--split-input-file"], "several chunks"),
        (["second.mlir"], "unrecognized arguments: second.mlir"),
        (["-o", "missing/out.mlir"], "cannot write 'missing/out.mlir': No such file"),
        (["-o", "."], "cannot write '.': Is a directory"),
        (["-o", "/dev/full"], "No space left on device"),
    ],
    ids=lambda it: " ".join(it)[:50] if isinstance(it, list) else "",
)
def test_bad_flags(clc_opt, axpy, flags, message):
    result = clc_opt(axpy, *flags)
    assert (result.status, result.out) == (1, "")
    assert message in result.err


@pytest.mark.parametrize(
    "content, message",
    [
        (b"\x7fELF\x02\x01\xff\xfe", "byte 0xff is not UTF-8"),
        (FUNCTION.encode("utf-16"), "saved as UTF-8"),
        (b"module {\0}", "binary data"),
        (b"func.func @f() {\n  ret", "in.mlir:2:3: error: custom op 'ret' is unknown"),
        (b"module {" * 10_000, "nest more than"),
    ],
    ids=["binary", "utf-16", "nul", "truncated", "deep"],
)
def test_bad_files(clc_opt, content, message):
    result = clc_opt(saved(content), "-o", "out.mlir")
    assert result.status == 1
    assert message in result.err
    assert os.listdir() == ["in.mlir"]


def test_paths_that_are_no_files(clc_opt):
    assert clc_opt("gone").err == "clc-opt: error: cannot read 'gone': No such file or directory\n"
    assert clc_opt(".") == (1, b"", "clc-opt: error: cannot read '.': Is a directory\n")


@pytest.mark.parametrize("flags", [[], ["--split-input-file"]])
def test_a_file_past_the_limit_is_refused_not_cut_short(clc_opt, monkeypatch, flags):
    monkeypatch.setattr(source, "MAX_INPUT_CHARACTERS", 100)
    result = clc_opt(saved("// -----\n" * 100), *flags)
    assert (result.status, result.out) == (1, "")
    assert "more than 100 characters" in result.err


@pytest.mark.parametrize(
    "name, resave",
    [
        ("crlf.mlir", lambda text: text.replace("\n", "\r\n")),
        ("bom.mlir", lambda text: "\ufeff" + text),
        ("comment.mlir", lambda text: f"// größe ≤ 2³¹ 🙂\n{text}"),
        ('my "kernel" für {x}.mlir', lambda text: text.rstrip()),
        (os.fsdecode(b"latin-\xe9.mlir"), lambda text: text),
    ],
    ids=["crlf", "bom", "non-ascii", "odd-path", "undecodable-path"],
)
def test_files_as_people_save_them(clc_opt, axpy, name, resave):
    flags = ("--target", "sm_100a", "--emit", "ptx")
    result = clc_opt(saved(resave(axpy.read_text()), name), *flags)
    assert ".entry axpy(" in result.out
    assert result == clc_opt(axpy, *flags)


def test_an_error_points_into_the_whole_file_and_later_chunks_run(clc_opt):
    text = f"\ufeff{FUNCTION}// -----\n// é\n  oops\n// -----\n{FUNCTION}".replace("\n", "\r\n")
    result = clc_opt(saved(text), "-split-input-file")
    module = "module {\n  func.func @f() {\n    return\n  }\n}\n\n"
    assert (result.status, result.out) == (1, f"{module}// -----\n// -----\n{module}")
    assert result.err.startswith("in.mlir:6:3: error: custom op 'oops' is unknown")
    assert result.err.endswith("\n  oops\n  ^\n")


def test_own_split_marker(clc_opt):
    result = clc_opt("--split-input-file=// ===", saved(f"{FUNCTION}// ===\n{FUNCTION}"))
    assert (result.status, result.out.count("func.func @f")) == (0, 2)


def test_a_failed_run_changes_no_file(clc_opt):
    broken = f"{FUNCTION}// -----\noops\n"
    saved("older", "out.mlir")
    for output in ("out.mlir", "in.mlir", "new.mlir"):
        assert clc_opt(saved(broken), "--split-input-file", "-o", output).status == 1
    files = {path.name: path.read_text() for path in Path().iterdir()}
    assert files == {"in.mlir": broken, "out.mlir": "older"}


def test_only_mlir_may_replace_the_input(clc_opt, axpy):
    name = saved(axpy.read_text())
    Path(name).chmod(0o640)
    Path("link").symlink_to(name)
    assert "would overwrite" in clc_opt(name, "--target=sm_90", "--emit=ptx", "-o", "link").err
    assert clc_opt(name, "-o", "link").status == 0
    assert Path(name).read_text() == clc_opt(axpy).out
    assert Path(name).stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    "emit, mark", [("mlir", b"gpu.func"), ("llvm", b"define "), ("cubin", b"\x7fELF")]
)
def test_formats(clc_opt, axpy, emit, mark):
    assert clc_opt(axpy, "-target=sm_120", "-emit", emit, "-o", "a file") == (0, b"", "")
    assert mark in Path("a file").read_bytes()


def test_unknown_dialects_need_the_flag(clc_opt):
    name = saved('"other.op"() : () -> ()')
    assert clc_opt(name).status == clc_opt(name, "--allow-unregistered-dialect=false").status == 1
    assert '"other.op"' in clc_opt(name, "--allow-unregistered-dialect").out


def test_empty_input(clc_opt):
    assert clc_opt(saved("")) == (0, b"module {\n}\n\n", "")


def test_printing_flags(clc_opt):
    flags = ("--mlir-print-op-generic", "--mlir-print-debuginfo", "--mlir-print-local-scope")
    assert '"func.return"() : () -> () loc("in.mlir":2:3)' in clc_opt(saved(FUNCTION), *flags).out


def test_dumps_after_a_change_or_a_failure(clc_opt, axpy):
    def dumps(*flags):
        lines = clc_opt(axpy, "--clc-verify", *flags).err.splitlines()
        return [line.split("Dump ")[1].split(" //")[0] for line in lines if "IR Dump" in line]

    changed = dumps("--target=sm_90", "--mlir-print-ir-after-all", "--mlir-print-ir-after-change")
    assert changed[0] == "After LowerPersistentLoop (clc-lower-persistent-loop)"
    assert dumps("--clc-lower-persistent-loop", "--mlir-print-ir-after-failure") == [
        "After LowerPersistentLoop Failed (clc-lower-persistent-loop)"
    ]


def test_the_dumped_pipeline_can_be_run(clc_opt, axpy):
    flags = ("--clc-lower-persistent-loop=strategy=static target='sm_80'", "--convert-gpu-to-nvvm")
    first = clc_opt(axpy, *flags, "--dump-pass-pipeline")
    assert first.status == 0
    assert clc_opt(axpy, "-p", first.err.partition("\n")[2]).out == first.out


def test_listings(clc_opt):
    passes = clc_opt("--list-passes").out
    assert all(it in passes for it in ("--clc-make-persistent", "swizzle=", "--canonicalize"))
    assert {"clc", "gpu", "nvvm"} <= set(clc_opt("--show-dialects").out.split()[-1].split(","))


@pytest.mark.parametrize("tool", ["opt", "run"])
def test_help_loads_no_large_library(tool):
    command = [sys.executable, "-X", "importtime", "-m", f"clc_passes.cli.{tool}", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "--strategy" in result.stdout
    assert "argparse" in imported
    assert not imported & {"mlir", "numpy", "cuda", "tqdm"}


def test_stdin_is_named():
    result = subprocess.run(COMMAND, input="\n oops", capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("<stdin>:2:2: error: ")


def test_a_closed_pipe(axpy):
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([*COMMAND, axpy], stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert result.returncode == 1
    assert result.stderr == "clc-opt: error: cannot write to standard output: Broken pipe\n"


def test_no_binary_to_a_terminal(axpy):
    ends = pty.openpty()
    command = [*COMMAND, axpy, "--target=sm_90", "--emit=cubin"]
    result = subprocess.run(command, stdout=ends[1], stderr=subprocess.PIPE, text=True)
    for end in ends:
        os.close(end)
    assert result.returncode == 1
    assert "add -o FILE" in result.stderr


def test_a_crash_in_a_pass_is_an_error(axpy, tmp_path):
    script = (
        "import os, sys; from clc_passes import passes; from clc_passes.cli import opt;"
        "passes.Verify.apply = lambda *_: os.abort(); sys.exit(opt.main())"
    )
    command = [sys.executable, "-c", script, axpy, "--clc-verify", "-o", tmp_path / "out"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert "crashed in 'clc-verify'" in result.stderr
    assert not (tmp_path / "out").exists()


def test_a_pass_may_report_an_error_and_succeed(clc_opt, kernels):
    result = clc_opt(kernels / "histogram.mlir", "--finalize-memref-to-llvm")
    assert result.status == 0
    assert "error: conversion of memref memory space" in result.err


def test_bytecode_is_read(clc_opt, axpy):
    with open("axpy.mlirbc", "wb") as file:
        source.parse(axpy.read_text()).write_bytecode(file)
    assert clc_opt("axpy.mlirbc").out == clc_opt(axpy).out != ""
    Path("cut.mlirbc").write_bytes(Path("axpy.mlirbc").read_bytes()[:100])
    done = clc_opt("cut.mlirbc")
    assert done.status == 1 and "cannot read the bytecode in 'cut.mlirbc'" in done.err
