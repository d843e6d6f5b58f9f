"""`clc.check` on our own kernels, as MLIR and as PTX, and on what it cannot take."""

from pathlib import Path

import numpy as np
import pytest
from ptx_kernels import kernel

import clc_passes as clc

AXPY = Path(__file__).parents[3] / "kernels" / "axpy.mlir"


def memref(array):
    return array, array, 0, len(array), 1


@pytest.fixture(scope="module")
def axpy():
    return clc.compile(AXPY.read_text(), "sm_100a")


def test_a_kernel_and_its_ptx_agree(axpy):
    x, y = np.ones((2, 7 * 1024), np.float32)
    assert clc.check(axpy, 2.0, x, y, grid=7, schedules=2).schedules == 2
    assert (y == 3).all()
    assert not clc.check(axpy.ptx, 2.0, *memref(x), *memref(y), grid=7, schedules=2).warnings
    assert (y == 5).all()


def test_a_report_replays(axpy):
    x = np.ones(7 * 1024, np.float32)
    text, arguments = axpy.ptx.replace("fence.proxy.async", "//"), (2.0, *memref(x), *memref(x))
    with pytest.raises(clc.sim.RuleError, match="proxy-fence") as first:
        clc.check(text, *arguments, grid=7, seed=3)
    with pytest.raises(clc.sim.RuleError) as second:
        clc.check(text, *arguments, grid=7, seed=first.value.seed, schedules=1)
    assert str(first.value) == str(second.value)


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (print, {}, "expected a compiled kernel or PTX"),
        ("kernel.ptx", {}, "found the file name"),
        (Path("missing.ptx"), {}, "cannot read 'missing.ptx'"),
        (kernel(""), {"grid": None}, "needs a grid"),
        (kernel(""), {}, "pass a block size"),
        (kernel(""), {"blocks": 32}, "did you mean 'block'"),
        (kernel(""), {"block": 32, "schedules": 0}, "at least 1"),
        (kernel(""), {"block": 32, "cluster": 2}, "multiple of the cluster shape"),
        (kernel(""), {"block": 32, "name": "tset"}, "did you mean 'test'"),
    ],
    ids=range(9),
)
def test_bad_calls(given, options, message):
    with pytest.raises(clc.Error, match=message):
        clc.check(given, 0, **{"grid": 1} | options)
