"""Every CuTe DSL example compiles to a cubin, with its scheduler's protocol in the PTX."""

import re

import pytest

from kernels.cute.library import compile_example

TRY_CANCEL = "clusterlaunchcontrol.try_cancel"
TAKE_COUNTER = "global.cas.b64"
DRAW = r"atom\.global\.add\.u32"
# What each warp role does between two tiles, in a cluster.
READ = [r"try_wait\.parity\.acquire\.cluster", r"ld\.shared"]
RELEASE = [
    r"bar\.warp\.sync",
    r"fence\.proxy\.async::generic\.release\.sync_restrict",
    r"mbarrier\.arrive\.relaxed\.cluster\.shared::cluster",
]
ACQUIRE = [r"try_wait\.parity\.relaxed\.cluster", r"async::generic\.acquire\.sync_restrict"]
ROLE_BARRIER, FENCE = r"bar(?:rier)?\.sync\s+\S+, \S+;", r"membar\.gl"
JOIN = [ROLE_BARRIER, FENCE, r"atom\S*\.add\.[us]32", FENCE, ROLE_BARRIER]


@pytest.fixture
def ptx_of(tmp_path):
    def compile_(name, target, **options):
        compiled = compile_example(f"kernels.cute.{name}", target, tmp_path, **options)
        assert compiled.__cubin__.startswith(b"\x7fELF")
        return compiled.__ptx__

    return compile_


def sequences(ptx, *patterns):
    """How often the patterns follow each other, in this order."""
    return len(re.findall(".*?".join(patterns), ptx, re.DOTALL))


def arrivals(ptx):
    """The counts that the scheduler's mbarriers start with."""
    registers = re.findall(r"mbarrier\.init\S*\s+\[__clc_state[^\]]*\], (\S+);", ptx)
    return [int(re.search(rf"mov\.\w+\s+{it}, (\d+);", ptx)[1]) for it in registers]


def test_blackwell_gemm(ptx_of):
    ptx = ptx_of("blackwell_gemm", "sm_100a")
    assert "tcgen05.mma.cta_group::2" in ptx
    assert arrivals(ptx) == [1, 2 * 10] * 3
    start = ["fence.mbarrier_init", "barrier.cluster.arrive", "barrier.cluster.wait"]
    arm = [r"expect_tx\.relaxed\.cluster"] * 2
    assert sequences(ptx, *start, *ACQUIRE, *arm, rf"{TRY_CANCEL}\S*multicast::cluster::all") == 1
    assert ptx.count(TRY_CANCEL) == 1
    assert sequences(ptx, *READ, "is_canceled", r"\bbra\b", *RELEASE) == 3
    assert sequences(ptx, "is_canceled", r"\bbra\b", "get_first_ctaid") >= 2
    assert sequences(ptx, *JOIN) == 3  # in a group, above the groups, and in a pair


def test_hopper_gemm(ptx_of):
    ptx = ptx_of("hopper_gemm", "sm_90a")
    assert "wgmma.mma_async" in ptx and "multicast::cluster" in ptx and TRY_CANCEL not in ptx
    assert arrivals(ptx) == [1, 2 * 9] * 2
    assert (
        sequences(ptx, *ACQUIRE, DRAW, *[r"expect_tx\.relaxed\.cluster"] * 2, *[r"st\.async"] * 2)
        == 1
    )
    assert sequences(ptx, *READ, *RELEASE) == 2
    assert sequences(ptx, DRAW, DRAW, r"st\.volatile\.global") >= 1
    assert sequences(ptx, *JOIN) == 3


@pytest.mark.parametrize("target", ["sm_90a", "sm_100a"])
@pytest.mark.parametrize(
    ("options", "instruction"),
    [
        ({"dtype": "BFloat16"}, "red.global.add.noftz.v4.bf16x2"),
        ({"bulk": True}, "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32"),
    ],
)
def test_scatter_add(ptx_of, target, options, instruction):
    ptx = ptx_of("scatter_add", target, **options)
    assert instruction in ptx
    if target == "sm_100a":
        assert sequences(ptx, r"fence\.proxy\.async", "expect_tx", TRY_CANCEL) == 1
        assert sequences(ptx, "try_wait", "is_canceled", r"\bbra\b", "get_first_ctaid") == 1
    else:
        assert len(re.findall(DRAW, ptx)) == 2


@pytest.mark.parametrize("strategy", ["clc", "atomic", "static", "grid", "clc-standin"])
@pytest.mark.parametrize("options", [{}, {"cluster": (2, 2, 1), "roles": True, "swizzle": 3}])
def test_census(ptx_of, strategy, options):
    ptx = ptx_of("census", "sm_100a", strategy=strategy, **options)
    assert (TRY_CANCEL in ptx) == (strategy == "clc")
    assert (TAKE_COUNTER in ptx) == (strategy in ("atomic", "clc-standin"))
    assert "%smid" in ptx and "%globaltimer" in ptx
