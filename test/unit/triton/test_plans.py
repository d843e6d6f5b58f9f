"""Plans in Triton: the compiled kernels run on the simulator."""

import numpy as np
import pytest

triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402
import triton_plans as plans  # noqa: E402

import clc_passes as clc  # noqa: E402
from clc_passes.triton import compile, join_pieces, persistent, split_range  # noqa: E402
from clc_passes.triton.version import triton_release  # noqa: E402
from kernels.triton import decode, matmul  # noqa: E402

RAGGED = {"values": "*i32:16", "offsets": "*i32", "out": "*i32:16"}
OFFSETS = np.array([0, 60, 60, 62, 69, 66, 75], np.int32)
VALUES = np.random.default_rng(0).integers(-99, 99, (160, 32), dtype=np.int32)


@pytest.mark.parametrize(
    ("kernel", "target", "strategy", "skipped"),
    [
        (plans.ragged_hash, "sm_90", "grid", 0),
        (plans.ragged_hash, "sm_100", "clc", 0),
        (plans.ragged_hash, "sm_80", "static", 0),
        (plans.ragged_hash_in_loop, "sm_90", "atomic", 1),
    ],
)
def test_pieces_are_joined_in_order(kernel, target, strategy, skipped):
    compiled = compile(kernel, RAGGED, target=target, strategy=strategy, num_warps=2)
    out = np.zeros((6, 32), np.int32)
    clc.check(compiled, VALUES, OFFSETS, out, grid=6, workers=8, schedules=1)
    assert (out == plans.hashes(VALUES, OFFSETS, skipped)).all()


def test_tiles_that_are_alike_are_not_measured():
    signature = {"values": "*i32:16", "count": "i32", "out": "*i32:16"}
    compiled = compile(plans.even_sums, signature, target="sm_90", strategy="grid", num_warps=1)
    out = np.zeros((5, 32), np.int32)
    clc.check(compiled, VALUES, 32, out, grid=5, schedules=1, force_cuts=True)
    assert not compiled.metadata.clc_plan["sorts"]
    assert (out == VALUES.reshape(5, 32, 32).sum(1)).all()


@pytest.mark.parametrize(("is_stated", "first"), [(False, 6), (True, 0)])
def test_the_longest_tiles_start_first(is_stated, first):
    signature = {"offsets": "*i32", "count": "i32", "clock": "*i32", "out": "*i32"}
    options = {"order": "longest-first", "strategy": "static", "num_warps": 1}
    compiled = compile(plans.ranks, signature, {"STATED": is_stated}, "sm_90", **options)
    offsets, out = np.array([0, 2, 9], np.int32), np.zeros((12, 2), np.int32)
    clc.check(compiled, offsets, 3, np.zeros(1, np.int32), out, grid=12, workers=1, schedules=1)
    lengths = np.array([0, 1, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2])
    assert sorted(out[:, 0]) == list(range(12))
    assert lengths[out[:, 0].argsort()][[0, -1]].tolist() == [first, 6 - first]


@pytest.mark.parametrize("target", ["sm_100", "gfx942"])
def test_decode_compiles(target):
    types = dict.fromkeys(("q", "k", "v", "out"), "*fp16:16") | {"offsets": "*i32"}
    sizes = {"KEY_HEADS": 2, "GROUP": 4, "ROWS": 16, "DIM": 32, "BLOCK_KV": 32}
    compiled = compile(decode.decode_kernel, types, sizes, target)
    assert compiled.metadata.clc_plan["sorts"] and compiled.kernel.startswith(b"\x7fELF")


def test_a_split_matmul_is_still_pipelined():
    operands = (
        "tensordesc<fp16[128, 64]>",
        "tensordesc<fp16[64, 64]>",
        "*fp16:16",
        *["i32:16"] * 3,
    )
    signature = dict(zip(matmul.matmul_kernel.arg_names, operands, strict=False))
    sizes = {"BLOCK_M": 128, "BLOCK_N": 64, "BLOCK_K": 64, "SPLIT": True}
    compiled = compile(matmul.matmul_kernel, signature, sizes, "sm_90", strategy="grid")
    assert "memdesc<3x128x64xf16" in compiled.asm["ttgir"]
    c, a = np.zeros((130, 64), np.float16), np.ones((144, 128), np.float16)
    b = np.ones((128, 64), np.float16)
    clc.check(compiled, a, b, c, 128, 64, 128, grid=1, schedules=1, force_cuts=True)
    assert (c[:128] == 128).all() and not c[128:].any()


def test_a_plan_is_one_launch(gpu):
    values, offsets = triton.MockTensor(tl.int32), triton.MockTensor(tl.int32)
    persistent(plans.ragged_hash)[(6,)](values, offsets, values)
    (kernel,) = gpu.launches
    assert kernel.grid == (6 + 264, 1, 1)
    assert kernel.arguments[3:] == (6, 1, 1, 264, 2000, 3000)


def test_a_grid_size_that_changes_in_place_is_read_at_each_launch(gpu):
    kernel, size, tensor = persistent(plans.ragged_hash), np.array(6), triton.MockTensor(tl.int32)
    for size[...] in (6, 9000):
        kernel[(size,)](tensor, tensor, tensor)
    assert [it.arguments[3] for it in gpu.launches] == [6, 9000]


def test_an_output_that_overlaps_the_lengths_leaves_a_launch_with_no_plan(gpu):
    torch = pytest.importorskip("torch")
    kernel, memory = persistent(plans.ragged_hash), torch.zeros(64, dtype=torch.int32)
    for out in (memory[8:], memory[4:]):
        kernel[(6,)](memory, memory[:8], out)
    kernel[(6,)](memory, memory[:8], memory[4:].view(torch.int64))
    assert [bool(it.arguments[6]) for it in gpu.launches] == [True, False, False]


@triton.jit
def widen(a, b):
    return (a + b).to(tl.int64)


@triton.jit
def count_in(a, b, out):
    return a + b


@triton.jit
def printing(a, b):
    tl.atomic_add(a.to(tl.int64).to(tl.pointer_type(tl.int32)), 1)
    return a + b


@triton.jit
def add(a, b):
    return a + b


@triton.jit
def misuse(values, offsets, out, HOW: tl.constexpr):
    hi = tl.load(offsets + tl.program_id(0))
    if HOW == "reduced bound":
        hi = tl.sum(tl.load(offsets + tl.arange(0, 4)))
    elif HOW == "tensor bound":
        hi = tl.load(offsets + tl.arange(0, 4))
    start, stop = (0, hi) if HOW == "no split" else split_range(0, hi, 1)
    total, place = 1 if HOW == "from one" or HOW == "from one, added" else 0, 1
    for at in range(start, stop):
        total += tl.load(values + (place if HOW == "doubling" else at))
        place *= 2
    if HOW == "early store":
        tl.store(out + 1, total)
    if HOW == "branch":
        if tl.load(values) > 0:
            tl.store(out, join_pieces(total))
    elif HOW == "wrong type":
        tl.store(out, join_pieces(total, widen))
    elif HOW == "wrong count":
        tl.store(out, join_pieces(total, count_in))
    elif HOW == "effect":
        tl.store(out, join_pieces(total, printing))
    elif HOW == "from one, added":
        tl.store(out, join_pieces(total, add))
    elif HOW == "pointer":
        tl.store(join_pieces(out), total)
    else:
        tl.store(out, join_pieces(total) + (total if HOW == "bypass" else 0))


@pytest.mark.parametrize(
    ("how", "line", "message"),
    [
        ("reduced bound", "hi = tl.sum", "depends on `hi`.*scalar loads"),
        ("tensor bound", "split_range(0", "takes single integers"),
        ("no split", "join_pieces(total) +", r"has no split_range\(\)"),
        ("wrong type", "widen", r"must return the joined values' types, \(int32\)"),
        ("wrong count", "count_in", "must take 2 arguments"),
        ("effect", "tl.atomic_add", "runs any number of times"),
        ("pointer", "join_pieces(out)", "tensors of numbers"),
    ],
)
def test_refusals(how, line, message):
    with pytest.raises((clc.CompileError, triton.CompilationError), match=message) as found:
        compile(misuse, RAGGED, {"HOW": how}, "sm_90")
    assert line in str(found.value)


@triton.jit
def walks(values, offsets, out, HOW: tl.constexpr):
    """Mistakes that a tile shows only once it is cut."""
    start, stop = split_range(0, tl.load(offsets + tl.program_id(0)), 1)
    lanes, at = tl.arange(0, 4), values
    total = tl.full([4], 1 if HOW == "atomic" or HOW == "reshaped" else 0, tl.int32)
    for step in range(start, stop):
        if HOW == "inner loop":
            for _ in range(tl.load(offsets)):
                total += tl.load(at)
                at += 1
        elif HOW == "maximum":
            total = tl.maximum(total, tl.load(values + step))
        elif HOW == "masked":
            tl.store(out + lanes, tl.load(values + step), step + lanes < stop)
        else:
            total += tl.load(at)
            at += 1
    if HOW == "second pass":
        for _ in range(start, stop):
            total -= tl.load(at)
            at += 1
    if HOW == "atomic":
        tl.atomic_add(out + lanes, total)
    elif HOW != "masked":
        tl.store(out, join_pieces(tl.sum(tl.where(lanes < 3, total, 0) * 3)))


@pytest.mark.parametrize(
    ("how", "message"),
    [("maximum", "`total` is not a sum"), ("masked", "not proved to be apart from")],
)
def test_a_mistake_is_seen_through_the_ops_around_it(how, message):
    with pytest.raises(clc.CompileError, match=message):
        compile(walks, RAGGED, {"HOW": how}, "sm_90")


@triton.jit
def fetch(values, at):
    return tl.load(values + at)


@triton.jit
def counts(values, offsets, out, HOW: tl.constexpr):
    """Ways to add up the first values, with counts that start at zero."""
    length = tl.load(offsets + 1)
    start, stop = split_range(0, length, 4)
    lanes, at, total = tl.arange(0, 4), 0, tl.zeros([4], tl.int32)
    if HOW == "index less start" or HOW == "index less start, placed":
        base = values + (0 if HOW == "index less start" else start)
        for k in range(start, stop, 4):
            total += tl.load(base + (k - start) + lanes, k + lanes < stop, 0)
    elif HOW == "counter" or HOW == "counter and start" or HOW == "counter and length":
        for _ in range(start, stop, 4):
            base = values + (start if HOW == "counter and start" else 0)
            end = stop - start if HOW == "counter and length" else stop
            total += tl.load(base + at + lanes, at + lanes < end, 0)
            at += 4
    else:
        rounds, moving = tl.cdiv(stop - start, 4), values + start + lanes
        for k in range(rounds):
            is_in = 4 * k + lanes < (length if HOW == "whole length" else stop - start)
            if HOW == "no start":
                total += tl.load(values + 4 * k + lanes, is_in, 0)
            elif HOW == "backwards":
                total += tl.load(values + 4 * (rounds - 1 - k) + lanes)
            elif HOW == "in a call":
                total += fetch(values, 4 * k + lanes)
            elif HOW == "store":
                total += tl.load(values + start + 4 * k + lanes, is_in, 0)
                tl.store(out + 4 * k + lanes, 1)
            elif HOW == "start added":
                total += tl.load(values + start + 4 * k + lanes, is_in, 0)
            else:
                total += tl.load(moving, is_in, 0)
                moving += 4
    tl.store(out, join_pieces(tl.sum(total)))


_WHOLE_TILES_ARE_RIGHT = {
    misuse: ("from one", "from one, added", "doubling", "early store", "branch", "bypass"),
    walks: ("inner loop", "second pass", "atomic", "reshaped"),
    counts: (
        "no start", "backwards", "in a call", "store", "index less start", "whole length",
        "counter and start", "counter and length", "start added", "pointer",
        "index less start, placed", "counter",
    ),
}  # fmt: skip


@pytest.mark.parametrize(
    ("kernel", "how"), [(it, how) for it, hows in _WHOLE_TILES_ARE_RIGHT.items() for how in hows]
)
def test_cut_tiles_give_what_whole_tiles_give(kernel, how):
    """Read piece by piece, most of these would count a start twice, or restart a position."""
    outs, offsets = np.zeros((2, 64), np.int32), np.array([9, 38], np.int32)
    for out, split in zip(outs, (False, None), strict=True):
        compiled = compile(kernel, RAGGED, {"HOW": how}, "sm_90", split=split, num_warps=1)
        clc.check(compiled, np.abs(VALUES), offsets, out, grid=1, schedules=1, force_cuts=True)
    assert compiled.metadata.clc_plan["splits"]
    assert outs[0].any() and (outs[0] == outs[1]).all()


@triton.jit
def weigh(count, total, other_count, other_total):
    return count + other_count, total + other_total + count * other_count


@triton.jit
def pairs(values, offsets, out):
    """Uses its count in the loop, as a running mean does."""
    length = tl.abs(tl.load(offsets + tl.program_id(0), cache_modifier=".cg"))
    start, stop = split_range(0, length, 1)
    count, total = 0, 0
    for _ in range(start, stop):
        total += count
        count += 1
    tl.store(out + tl.program_id(0), join_pieces((count, total), weigh)[1])


def test_a_joined_count_is_the_pieces_own():
    out, kernel = np.zeros(2, np.int32), compile(pairs, RAGGED, target="sm_90", num_warps=1)
    clc.check(
        kernel, VALUES, np.array([-20, 9], np.int32), out, grid=2, schedules=1, force_cuts=True
    )
    assert out.tolist() == [190, 36]


def test_a_tensor_is_joined_across_blocks_only_where_triton_is_right():
    def compiled():
        return compile(plans.ragged_hash, RAGGED, target="sm_90", num_warps=1, num_ctas=2)

    if triton_release() < (3, 9):
        with pytest.raises(clc.CompileError, match="upgrade Triton, or use num_ctas=1"):
            compiled()
        return
    out = np.zeros((1, 32), np.int32)
    clc.check(compiled(), VALUES, OFFSETS, out, grid=1, schedules=1, force_cuts=True)
    assert (out == plans.hashes(VALUES, OFFSETS[:2])).all()


@triton.jit
def described_sums(values, offsets, out):
    rows = tl.make_tensor_descriptor(values, [160, 32], [32, 1], [1, 32])
    start, stop = split_range(0, tl.load(offsets + 1), 1)
    total = tl.zeros([1, 32], tl.int32)
    for row in range(start, stop):
        total += rows.load([row, 0])
    tl.store(out + tl.arange(0, 32)[None, :], join_pieces(total))


def test_each_piece_has_scratch_for_its_descriptor():
    kernel = compile(described_sums, RAGGED, target="sm_90", strategy="grid", num_warps=1)
    clc.check(kernel, VALUES, OFFSETS, out := np.zeros(32, np.int32), grid=1, schedules=1)
    assert (out == VALUES[:60].sum(0)).all()


def test_flatten_gives_way_to_a_split():
    with pytest.warns(RuntimeWarning, match="flatten=True is ignored.*a split"):
        compile(plans.ragged_hash, RAGGED, target="sm_90", flatten=True)


@triton.jit
def unrolled(values, offsets, out):
    length = tl.program_id(0)
    for _ in tl.static_range(400):
        length = (length * 5 + 1) % 7
    for at in range(length):
        tl.store(out + at, 1)


def test_a_very_long_chain_of_scalars_is_sliced():
    assert compile(unrolled, RAGGED, target="sm_90", order="longest-first").metadata.clc_plan
