"""A split's loop issues its loads together, where it has the registers for that."""

import re

import pytest

triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402

from clc_passes.triton import compile  # noqa: E402
from clc_passes.triton.internals.cubin_tools import disassemble  # noqa: E402


@triton.jit
def scores(keys, values, lengths, out, ROWS: tl.constexpr):
    places = tl.arange(0, ROWS)[:, None] * 128 + tl.arange(0, 128)[None, :]
    total = tl.zeros([128], tl.float32)
    for step in range(tl.load(lengths + tl.program_id(0))):
        own = places + step * (ROWS * 128)
        key, value = tl.load(keys + own), tl.load(values + own)
        total += tl.sum(tl.sum(key.to(tl.float32), 1)[:, None] * value, 0)
    tl.store(out + tl.program_id(0) * 128 + tl.arange(0, 128), total)


def wide_loads_and_fences(rows, **options):
    """The order of the 16-byte loads and the fences, up to the first barrier after a load."""
    types = {"keys": "*fp16:16", "values": "*fp16:16", "lengths": "*i32", "out": "*fp32:16"}
    kernel = compile(scores, types, {"ROWS": rows}, "sm_90", strategy="grid", split=True, **options)
    found = re.findall(r"\b(?:LDG\.E\.128|PMTRIG|BAR\.SYNC)", disassemble(kernel.asm["cubin"]))
    return "".join(it[0] for it in found).lstrip("B").partition("B")[0]


def test_a_fence_follows_all_of_an_iterations_loads():
    assert wide_loads_and_fences(32, maxnreg=128) == "L" * 8 + "P"


def test_a_loop_with_few_loads_has_none():
    assert set(wide_loads_and_fences(8, maxnreg=128)) == {"L"}


def test_a_fence_that_would_spill_much_is_dropped():
    assert wide_loads_and_fences(128, maxnreg=96) == "L" * 32
