"""Runs the PTX of Gluon kernels in the simulator, and holds the Blackwell GEMM to its peers."""

import numpy as np
import pytest

pytest.importorskip("triton")

import gluon_forms as forms

import clc_passes as clc
from clc_passes.triton import compile
from clc_passes.triton.version import triton_release

POINTER = "*i32:16"
WIDTH = forms.WIDTH.value


def test_roles_on_pairs_run_each_tile_once():
    signature = dict.fromkeys(("hits", "histories", "bound"), POINTER)
    kernel = compile(forms.roles, signature, {"ISSUER": 2}, num_ctas=2)
    assert kernel.metadata.clc_strategy == "clc"
    ptx = kernel.asm["ptx"]
    assert ptx.count("try_cancel.async") == ptx.count("multicast::cluster::all") == 1
    hits, histories = np.zeros((2, 4, WIDTH), np.int32), np.zeros((3, WIDTH), np.int32)

    def check_counts(_):
        assert (hits[:, :3] == 3).all() and not hits[:, 3:].any()
        assert len(np.unique(histories)) == 1

    arguments = hits, histories, np.array([3], np.int32)
    clc.check(kernel, *arguments, grid=(4, 2), schedules=1, after_each=check_counts)


def test_a_wrapped_kernel_finishes_its_copies_and_its_mbarrier():
    box = f"tensordesc<i32{forms.BOX},{forms.BOX_LAYOUT!r}>"
    kernel = compile(forms.bulk_copy, {"source": box, "target": box})
    assert kernel.metadata.clc_strategy == "clc"
    source = np.arange(5 * WIDTH, dtype=np.int32).reshape(-1, 32)
    clc.check(kernel, source, target := np.zeros_like(source), grid=5, schedules=3)
    assert (target == source).all()


@pytest.mark.skipif(triton_release() < (3, 8), reason="needs Gluon's layouts for pairs of blocks")
def test_blackwell_gemm_asks_once_for_a_pair():
    from kernels.gluon.blackwell_gemm import TILING, gemm_kernel

    ptx = TILING.compile(gemm_kernel, "sm_100a").asm["ptx"]
    assert "tcgen05.mma.cta_group::2" in ptx
    assert ptx.count("try_cancel.async") == ptx.count("multicast::cluster::all") == 1


@pytest.mark.skipif(triton_release() < (3, 9), reason="needs the newest Gluon for the peer")
def test_blackwell_gemm_costs_what_a_hand_written_loop_does():
    from benchmarks.gluon_scheduler import gluon_rows
    from kernels.gluon.blackwell_gemm import TILING

    ours, by_hand = gluon_rows(TILING).values()
    assert ours.registers <= by_hand.registers and 0 < ours.barriers <= by_hand.barriers
    assert ours.instructions <= 1.05 * by_hand.instructions


SEGMENTS = dict.fromkeys(("rows", "offsets", "sums", "turns"), POINTER)


@pytest.mark.parametrize(
    ("partition", "blocks", "target"),
    [(None, 1, "sm_90"), (None, 2, "sm_100"), (0, 1, "sm_90"), (1, 1, "sm_100")],
)
def test_pieces_are_joined(partition, blocks, target):
    constants = {"PARTITION": partition}
    kernel = compile(forms.segment_sums, SEGMENTS, constants, target, num_ctas=blocks)
    rows = np.arange(12 * WIDTH, dtype=np.int32).reshape(12, WIDTH)
    offsets, sums = np.array([0, 3, 12], np.int32), np.zeros((2, WIDTH), np.int32)
    turns, options = np.zeros(1, np.int32), {"workers": 1, "early_failure_rate": 0}
    clc.check(kernel, rows, offsets, sums, turns, grid=2, schedules=1, force_cuts=True, **options)
    assert partition is None or turns[0] == sum(range(3 + 7)), "the variable counts pieces"
    assert (sums == np.add.reduceat(rows, offsets[:-1])).all()


@pytest.mark.parametrize("partition", [None, 0, 1])
@pytest.mark.parametrize("workers", [1, 3, 8])
def test_batch_invariant_pieces_cover_their_range(partition, workers):
    constants = {"PARTITION": partition}
    kernel = compile(forms.segment_sums, SEGMENTS, constants, "sm_90", batch_invariant=True)
    rows = np.arange(70 * WIDTH, dtype=np.int32).reshape(70, WIDTH)
    offsets, sums = np.array([0, 3, 70], np.int32), np.zeros((2, WIDTH), np.int32)
    turns = np.zeros(1, np.int32)
    clc.check(kernel, rows, offsets, sums, turns, grid=2, schedules=1, workers=workers)
    assert (sums == np.add.reduceat(rows, offsets[:-1])).all()


def test_a_partition_cannot_join_across_blocks():
    with pytest.raises(clc.CompileError, match="use num_ctas=1") as found:
        compile(forms.segment_sums, SEGMENTS, {"PARTITION": 1}, num_ctas=2)
    assert "join_pieces(total)" in str(found.value)
