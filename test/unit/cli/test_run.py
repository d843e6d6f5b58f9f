import errno
import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from clc_passes.cli import execution
from clc_passes.compiler.kernel import Kernel
from clc_passes.runtime.device import Device

# Each tile writes its index to the same place, so the result depends on the schedule.
LAST_TILE = """
gpu.module @kernels {
  gpu.func @last(%out: memref<1xi32>) kernel attributes {known_block_size = array<i32: 1, 1, 1>} {
    %zero = arith.constant 0 : index
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %tile = arith.index_cast %x : index to i32
      %old = memref.atomic_rmw assign %tile, %out[%zero] : (i32, memref<1xi32>) -> i32
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}"""

PLAIN = """
gpu.module @kernels {
  gpu.func @other() kernel {
    gpu.return
  }
  gpu.func @fill(%out: memref<?x?xi32>, %value: i32) kernel {
    %x = gpu.block_id x
    %y = gpu.block_id y
    memref.store %value, %out[%y, %x] : memref<?x?xi32>
    gpu.return
  }
}"""


def test_prints_what_changed_and_says_where_it_ran(clc_run, axpy):
    result = clc_run(axpy, "-2e0", "arange:5", "--grid", "1", "-1,1,1,1,1")
    assert (result.status, result.out) == (0, "argument 2: float32[5]\n[-1. -1. -3. -5. -7.]\n")
    assert result.err == (
        "clc-run: running 'axpy' (sm_100a, strategy clc) in the simulator, "
        "since there is no NVIDIA GPU\n"
    )


def test_files_in_and_out(clc_run, axpy):
    Path("my axpy.mlir").write_text(f"// é\n{axpy.read_text()}", "utf-8-sig", newline="\r\n")
    values = np.linspace(0, 1, 2500, dtype="float32")
    np.save("x ä.npy", values)
    np.save("want.npy", 3 * values.astype("float64"))
    flags = ("--grid=3", "--strategy=atomic", "--save", "2=y out.npy", "--expect", "2=want.npy")
    result = clc_run("my axpy.mlir", 2, "x ä.npy", "x ä.npy", *flags)
    assert (result.status, result.out) == (0, "")
    np.testing.assert_allclose(np.load("y out.npy"), 3 * values, rtol=1e-6, strict=True)
    np.testing.assert_array_equal(np.load("x ä.npy"), values)


def test_a_mismatch_names_the_first_element(clc_run, axpy):
    command = (axpy, 1, "1,2,nan", "zeros:3", "--grid=1", "--expect", "2=1,2.01,nan")
    result = clc_run(*command)
    assert result.status == 1
    assert "in 1 of 3 elements; at [1], expected 2.01, found 2.0" in result.err
    assert clc_run(*command, "--atol=0.02").status == 0


def test_an_ordinary_kernel_made_persistent(clc_run):
    Path("k.mlir").write_text(PLAIN)
    flags = ("--kernel=fill", "--block=1", "--grid=3,2", "--make-persistent", "--print=0")
    result = clc_run("k.mlir", "zeros:2x4", 7, *flags)
    assert result.out == "argument 0: int32[2, 4]\n[[7 7 7 0]\n [7 7 7 0]]\n"
    assert "strategy clc" in result.err


def test_check_says_whether_it_was_exhaustive(clc_run):
    Path("k.mlir").write_text(LAST_TILE)
    small = clc_run("k.mlir", "zeros", "--grid=2", "--check", "--schedules=3", "--workers=2")
    large = clc_run("k.mlir", "zeros", "--grid=40", "--check", "--schedules=3")
    assert small.status == large.status == 0
    assert "every order" in small.err
    assert "3 schedules" in large.err and "a sample" in large.err


def test_check_gives_a_command_that_replays_the_failure(clc_run):
    Path("my k.mlir").write_text(LAST_TILE)
    command = ("my k.mlir", "zeros", "--grid=3", "--expect", "0=2")
    passing = next(seed for seed in range(50) if clc_run(*command, f"--seed={seed}").status == 0)
    found = clc_run(*command, "--check", "--schedules", 50, "--seed", passing)
    replayed = clc_run(*shlex.split(found.err.splitlines()[-1])[1:])
    assert found.status == replayed.status == 1
    assert replayed.err.splitlines()[1] == found.err.splitlines()[1]
    assert "expected 2, found" in replayed.err


@pytest.mark.parametrize("flags", [[], ["--check"]])
def test_a_broken_rule_is_located_and_nothing_is_saved(clc_run, axpy, flags):
    result = clc_run(axpy, 1, "ones:4", "ones:64", "--grid=1", "--save=2=y.npy", *flags)
    assert result.status == 1
    assert f"\n{axpy}:" in result.err and "[out-of-bounds]" in result.err
    assert not Path("y.npy").exists()


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("1 ones:4 ones:4", "needs a grid"),
        ("1 ones:4 ones:4 --gird 1", "did you mean '--grid'?"),
        ("1 ones:4 ones:4 --grid 1.5", "expected a whole number, found '1.5'"),
        ("1 ones:4 ones:4 --grid 1,70000", "size y must be from 0 to 65535"),
        ("1 ones:4 --grid 1", "takes 3 arguments (f32, memref<?xf32>, memref<?xf32>)"),
        ("1 ones:4 one:4 --grid 1", "argument 2 (memref<?xf32>): 'one' is no .npy file"),
        ("1 ones:4 ones:2x2 --grid 1", "expected shape (?), found (2, 2)"),
        ("1 ones:4 ones:4 --grid 1 --print 0", "argument 0 is no array; the arrays are: 1, 2"),
        ("1 ones:4 ones:4 --grid 1 --save y.npy", "expected a position first"),
        ("1 ones:4 ones:4 --grid 1 --save 2=no/y.npy", "does not exist"),
        ("1 ones:4 ones:4 --grid 1 --save 2=k.mlir", "would overwrite the input"),
        ("1 ones:4 ones:4 --grid 1 --expect 2=ones:5", "has shape (5,)"),
        ("1 ones:4 ones:4 --grid 1 --on gpu", "there is no NVIDIA GPU"),
        ("1 ones:4 ones:4 --grid 1 --on gpu --check", "--check is for the simulator"),
        ("1 ones:4 ones:4 --grid 1 --schedules 5", "add --check"),
        ("1 ones:4 ones:4 --grid 1 --trace k.mlir", "--trace writes JSON"),
        ("1 ones:4 ones:4 --grid 1 --workers 0", "at least 1"),
        ("1 ones:4 ones:4 --grid 1 --kernel axpi", "did you mean 'axpy'?"),
    ],
)
def test_bad_arguments(clc_run, axpy, arguments, message):
    Path("k.mlir").write_text(axpy.read_text())
    result = clc_run("k.mlir", *arguments.split())
    assert (result.status, result.out) == (1, "")
    assert message in result.err


def test_trace(clc_run, axpy):
    result = clc_run(
        axpy, 2, "ones:3000", "ones:3000", "--grid=3", "--trace=t.json", "--expect=2=3"
    )
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    assert result.status == 0
    assert sum(event["ph"] == "X" for event in events) == 3
    assert "<svg" in Path("t.svg").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--trace=none/t.json"], "--trace: the folder of 'none/t.json' does not exist"),
        (["--trace=taken.json"], "--trace: 'taken.svg' is a folder"),
        (["--trace=t.json", "--save=2=t.json"], "--trace names 't.json' twice"),
        (["--save=1=y.npy", "--save=2=./y.npy"], "--save names './y.npy' twice"),
    ],
)
def test_outputs_are_checked_before_the_run(clc_run, axpy, flags, message):
    Path("taken.svg").mkdir()
    result = clc_run(axpy, 2, "ones:4", "ones:4", "--grid=1", *flags)
    assert result.status == 1 and message in result.err and "running" not in result.err
    assert [it.name for it in Path().iterdir()] == ["taken.svg"]


def test_as_a_command_on_stdin(axpy):
    command = [sys.executable, "-m", "clc_passes.cli.run", "-", "2", "1,2", "0,1", "--grid=1"]
    result = subprocess.run(command, input=axpy.read_text(), capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "argument 2: float32[2]\n[2. 5.]\n")


class HostArray:
    def __init__(self, array):
        self.array = array.copy()

    def numpy(self):
        return self.array


@pytest.mark.parametrize(
    "flags, place",
    [
        ("", "(sm_90a, strategy atomic) on the Hopper"),
        ("--target sm_90", "(sm_90, strategy atomic) on the Hopper"),
        ("--target sm_120", "in the simulator, since the Hopper cannot run sm_120"),
        ("--strategy clc", "(sm_100a, strategy clc) in the simulator, since the Hopper has no"),
        ("--seed 1", "(sm_100a, strategy clc) in the simulator\n"),
    ],
)
def test_the_gpu_is_used_when_it_fits(clc_run, axpy, monkeypatch, flags, place):
    def launch(kernel, *arguments, **options):
        kernel.simulate(*(getattr(it, "array", it) for it in arguments), **options)

    monkeypatch.setattr(execution, "current_device", lambda: Device(0, 0, "Hopper", 90, 1, 0))
    monkeypatch.setattr(execution, "DeviceArray", HostArray)
    monkeypatch.setattr(Kernel, "launch", launch)
    result = clc_run(axpy, 2, "ones:2", "ones:2", "--grid=1", *flags.split())
    assert result.out == "argument 2: float32[2]\n[3. 3.]\n"
    assert place in result.err


@pytest.mark.parametrize("full", ["y.npy", "run.json", "run.svg"])
def test_an_output_on_a_full_disk_costs_no_other(clc_run, axpy, full):
    Path(full).symlink_to("/dev/full")
    flags = "--grid 1 --save 2=y.npy --save 1=x.npy --trace run.json --expect 2=3"
    result = clc_run(axpy, 2, "ones:4", "ones:4", *flags.split())
    assert result.status == 1 and "argument 2 matches" in result.err
    assert f"cannot write '{full}': No space left" in result.err
    written = {it.name for it in Path().iterdir()} - {full}
    assert written == {"x.npy", *(["run.json", "run.svg"] if full == "y.npy" else ["y.npy"])}
    assert np.load("x.npy").tolist() == [1] * 4


def test_a_trace_that_is_cut_short_leaves_the_older_one(clc_run, axpy, monkeypatch):
    def until_full(timeline):
        yield "["
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("clc_passes.timeline.perfetto.lines", until_full)
    Path("run.json").write_text("older")
    result = clc_run(axpy, 2, "ones:4", "ones:4", "--grid=1", "--save=2=y.npy", "--trace=run.json")
    assert result.status == 1 and "cannot write 'run.json': No space left" in result.err
    assert sorted(it.name for it in Path().iterdir()) == ["run.json", "y.npy"]
    assert Path("run.json").read_text() == "older" and np.load("y.npy").tolist() == [3] * 4
