import codecs
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda import pathfinder

import clc_passes as clc
from clc_passes.compiler import source
from kernels import EXAMPLES


def kernel_text(body="", name="k", header="(%out: memref<?xf32>)", attributes=""):
    return f"""gpu.module @{name}_module {{
  gpu.func @{name}{header} kernel {attributes} {{
    "clc.persistent_loop"() ({{
    ^bb0(%x: index, %y: index, %z: index):
      {body}
      "clc.yield"() : () -> ()
    }}) : () -> ()
    gpu.return
  }}
}}
"""


def error_of(text, target="sm_90", **options):
    with pytest.raises(clc.CompileError) as caught:
        clc.compile(text, target, filename="my kernel.mlir", **options)
    return str(caught.value)


@pytest.mark.parametrize(("target", "strategy"), [("sm_100a", "clc"), ("sm_89", "atomic")])
def test_outputs(target, strategy):
    kernel = clc.compile(kernel_text(), target)
    assert kernel.strategy == strategy
    assert '"clc.' not in kernel.mlir
    assert "define ptx_kernel void @k(" in kernel.llvm
    assert f".target {target}\n" in kernel.ptx
    assert kernel.cubin.startswith(b"\x7fELF")


def test_math_is_linked_from_libdevice():
    body = """%v = memref.load %out[%x] : memref<?xf32>
      %e = math.exp %v : f32
      memref.store %e, %out[%x] : memref<?xf32>"""
    ptx = clc.compile(kernel_text(body), "sm_80").ptx
    assert "ex2.approx" in ptx
    assert ".extern" not in ptx


def test_64_bit_loads_stay_whole():
    body = """%v = memref.load %out[%x] : memref<?xi64>
      memref.store %v, %out[%y] : memref<?xi64>"""
    assert (
        "ld.global.b64"
        in clc.compile(kernel_text(body, header="(%out: memref<?xi64>)"), "sm_90").ptx
    )


def test_text_as_editors_save_it_compiles_alike():
    clean = kernel_text()
    saved = codecs.BOM_UTF8.decode() + "// größe → 块\r\n" + clean.replace("\n", "\r\n")
    assert clc.compile(saved, "sm_90").ptx == clc.compile(clean, "sm_90").ptx


def test_error_quotes_the_line_with_a_caret():
    lines = error_of(kernel_text('"clc.yeld"() : () -> ()')).splitlines()
    assert lines == [
        "my kernel.mlir:5:7: error: 'clc.yeld' op is not in the clc dialect; "
        "did you mean 'clc.yield'?",
        '      "clc.yeld"() : () -> ()',
        "      ^",
    ]


def test_errors_survive_pickling():
    with pytest.raises(clc.CompileError) as caught:
        clc.compile("nonsense", "sm_90")
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_one_of_several_kernels_is_picked_by_name():
    text = kernel_text(name="first") + kernel_text(name="second")
    assert ".entry second(" in clc.compile(text, "sm_90", kernel="second").ptx
    assert "name one of: first, second" in error_of(text)
    assert "did you mean 'second'?" in error_of(text, kernel="secnod")
    broken = kernel_text(name="first") + kernel_text('"clc.x"() : () -> ()', name="second")
    assert error_of(broken).startswith("my kernel.mlir:15:7:")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (kernel_text(), {"target": "sm100a"}, "unknown target 'sm100a'; did you mean 'sm_100a'?"),
        (kernel_text(), {"target": "h100"}, "name an architecture, such as sm_80 (A100), sm_90 (H"),
        (kernel_text(), {"strategy": "atomics"}, "did you mean 'atomic'?"),
        (b"module {}", {}, "expected MLIR text, found bytes"),
        ("", {}, "no kernel found"),
        ("module attributes {a.b = array<index: 1>} {}", {}, ":1:26: error: a dense array cannot"),
        ('gpu.module @m { gpu.func @"\\FF"() kernel { gpu.return } }', {}, "are not UTF-8"),
        ('"a\\FF.b"() : () -> ()', {}, "are not UTF-8"),
        ("module {}\n\0", {}, "my kernel.mlir:2: error: this is binary data"),
        (kernel_text()[:-30], {}, "my kernel.mlir:7:"),
        (
            kernel_text('"other.op"() : () -> ()'),
            {},
            ":5:7: error: 'other.op' op is from an unknown",
        ),
        ("module {" * 10_000, {}, f"nest more than {source.MAX_NESTING} deep"),
        (" " * (source.MAX_INPUT_CHARACTERS + 1), {}, "split it into several modules"),
        (
            kernel_text(
                "%t = tensor.empty() : tensor<4xf32>\nvector.print %x : index\n"
                "bufferization.dealloc_tensor %t : tensor<4xf32>"
            ),
            {},
            "my kernel.mlir:",
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input(text, options, message):
    assert message in error_of(text, **options)


def test_too_much_shared_memory():
    dynamic = kernel_text(attributes="attributes {clc.dynamic_shared_memory = 70000 : i32}")
    assert ":2:3: error: 'gpu.func' op needs 70096 bytes" in error_of(dynamic, "sm_75")
    table = "memref<20000xindex, #gpu.address_space<workgroup>>"
    static = kernel_text(
        f"memref.store %x, %table[%x] : {table}\n%v = memref.load %table[%y] : {table}\n"
        "memref.store %v, %out[%x] : memref<?xindex>",
        header=f"(%out: memref<?xindex>) workgroup(%table: {table})",
    )
    assert "move it to 'gpu.dynamic_shared_memory'" in error_of(static)


def test_ptxas_errors_name_the_kernel_and_the_instruction():
    message = error_of(kernel_text('llvm.inline_asm has_side_effects "frob.b32;", "" : () -> ()'))
    assert message.startswith("my kernel.mlir:2:3: error: 'gpu.func' op was refused by ptxas")
    assert "at `frob.b32;`" in message


def test_an_abort_in_llvm_is_an_error_and_the_next_compile_works():
    assert "could not be compiled for sm_75" in error_of(
        kernel_text("nvvm.cp.async.commit.group"), "sm_75"
    )
    assert clc.compile(kernel_text("nvvm.cp.async.commit.group"), "sm_80").cubin


def test_missing_ptxas(monkeypatch):
    monkeypatch.setattr(pathfinder, "find_nvidia_binary_utility", lambda name: None)
    assert "ptxas was not found; run `pip install --upgrade nvidia-cuda-nvcc`" in error_of(
        kernel_text()
    )


def test_failing_ptxas(monkeypatch, tmp_path):
    broken = tmp_path / "pt xas"
    monkeypatch.setattr(pathfinder, "find_nvidia_binary_utility", lambda name: str(broken))
    assert "pt xas failed: [Errno 2]" in error_of(kernel_text())
    broken.write_text("#!/bin/sh\necho out of order >&2\nexit 3\n")
    broken.chmod(0o755)
    assert "failed with status 3: out of order" in error_of(kernel_text())


def test_threads_compile_at_once():
    names = [f"k{index}" for index in range(12)]
    with ThreadPoolExecutor(3) as pool:
        kernels = pool.map(lambda name: clc.compile(kernel_text(name=name), "sm_100a"), names)
    for name, kernel in zip(names, kernels, strict=True):
        assert f".entry {name}(" in kernel.ptx
        assert name.encode() in kernel.cubin


def test_import_loads_nothing_heavy():
    script = "import sys, clc_passes; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"mlir", "numpy", "cuda", "torch", "triton", "cutlass"}.intersection(loaded)


def test_boolean_arrays_take_a_byte_an_element():
    body = """%v = memref.load %mask[%x] : memref<?xi1>
      %true = arith.constant true
      %not = arith.xori %v, %true : i1
      memref.store %not, %mask[%x] : memref<?xi1>"""
    kernel = clc.compile(kernel_text(body, header="(%mask: memref<?xi1>)"), "sm_90")
    mask = np.array([True, False, False, True, True])
    kernel.simulate(mask, grid=4, block=1)
    assert mask.view(np.uint8).tolist() == [0, 1, 1, 0, 1]
    assert "st.global.b8" in kernel.ptx


def test_other_elements_below_a_byte_are_refused():
    text = kernel_text(
        "%v = memref.load %in[%x] : memref<?xi4>\nmemref.store %v, %in[%y] : memref<?xi4>",
        header="(%in: memref<?xi4>)",
    )
    assert ":5:12: error: 'memref.load' op cannot access i4 elements" in error_of(text)


@pytest.mark.parametrize("name", ["kernels/axpy.mlir", "missing.MLIR", __file__])
def test_a_file_name_is_not_taken_for_text(name):
    assert error_of(name).endswith(f"pass Path({name!r}).read_text()")


@pytest.mark.parametrize(
    ("target", "version", "strategy"),
    [("sm_88", "9.0", "atomic"), *((f"sm_107{it}", "9.4", "clc") for it in ("", "a", "f"))],
)
def test_newer_chips(target, version, strategy):
    kernel = clc.compile(kernel_text(), target)
    assert f".version {version}\n.target {target}\n" in kernel.ptx
    assert (kernel.strategy, kernel.cubin[:4]) == (strategy, b"\x7fELF")


def test_an_array_is_as_aligned_as_its_widest_access():
    ptx = EXAMPLES["scatter_add"].compile("sm_90a", "atomic").ptx
    assert "ld.shared.v2.b64" in ptx
    assert set(re.findall(r"\.shared \.align (\d+)", ptx)) == {"16", "32"}
