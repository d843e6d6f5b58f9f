"""Plans in Triton, on a GPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda.bindings import driver as cuda

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402
import triton_plans as plans  # noqa: E402

from benchmarks.harness import timing  # noqa: E402
from clc_passes.triton import compare, join_pieces, persistent, split_range  # noqa: E402
from kernels.triton import attention, decode, matmul  # noqa: E402

VALUES = np.random.default_rng(0).integers(-99, 99, (20_000, 32), dtype=np.int32)
OFFSETS = np.array([0, 9000, 9000, 9002, 9700, 9100, *range(9101, 20_000, 37)], np.int32)


def on_gpu(array):
    return torch.from_numpy(array).cuda()


def halves(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.float16)


def offsets_of(lengths):
    return torch.tensor([0, *lengths], device="cuda").cumsum(0).int()


def attended(q, k, v, offsets):
    rows = []
    for queries, lo, hi in zip(q.float(), offsets.tolist(), offsets.tolist()[1:], strict=False):
        queries = queries.unflatten(0, (k.shape[1], -1))
        scores = torch.einsum("hgd,thd->hgt", queries, k[lo:hi].float()) / q.shape[2] ** 0.5
        rows.append(torch.einsum("hgt,thd->hgd", scores.softmax(2), v[lo:hi].float()).flatten(0, 1))
    return torch.stack(rows).half()


@pytest.mark.parametrize("strategy", ["auto", "atomic", "static", "clc-standin"])
def test_pieces_are_joined_in_order(strategy):
    out = torch.zeros(len(OFFSETS) - 1, 32, dtype=torch.int32, device="cuda")
    persistent(plans.ragged_hash)[(len(out),)](
        on_gpu(VALUES), on_gpu(OFFSETS), out, strategy=strategy
    )
    assert (out.cpu().numpy() == plans.hashes(VALUES, OFFSETS)).all()


def test_decode_gives_the_same_bits_beside_a_rival():
    lengths = [30_000, 0, 1, 700, 4099]
    q, (k, v), offsets = halves(5, 16, 128), halves(2, sum(lengths), 4, 128), offsets_of(lengths)
    first = decode.decode(q, k, v, offsets)
    torch.testing.assert_close(first, attended(q, k, v, offsets), rtol=0.01, atol=0.002)
    a, b = halves(256, 8192), halves(8192, 1024)
    product = matmul.matmul(a, b, swizzle=8)
    torch.testing.assert_close(product, a @ b, rtol=0.01, atol=0.2)
    differences = torch.zeros((), dtype=torch.int64, device="cuda")
    for run in range(1000):
        timing.hold_sms(1 + run % 64, 100)
        differences += (decode.decode(q, k, v, offsets) != first).sum()
        differences += (matmul.matmul(a, b, swizzle=8) != product).sum()
    assert differences.item() == 0


def test_a_graph_plans_from_the_lengths_that_it_finds():
    """A tile of 60,000 keys would take many times as long as the others, if it were not cut."""
    q, (k, v), offsets = halves(4, 16, 128), halves(2, 60_004, 4, 128), offsets_of([15_001] * 4)
    decode.decode(q, k, v, offsets)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = decode.decode(q, k, v, offsets)
    for lengths in ([60_000, 1, 0, 3], [5, 64, 59_000, 129], [15_001] * 4):
        offsets.copy_(offsets_of(lengths))
        graph.replay()
        # The cuts decide the rounding, so the same bits mean the same plan.
        assert torch.equal(out, decode.decode(q, k, v, offsets))
        torch.testing.assert_close(out, attended(q, k, v, offsets), rtol=0.01, atol=0.002)


def test_streams_have_workspaces_of_their_own():
    values, offsets, kernel = on_gpu(VALUES), on_gpu(OFFSETS), persistent(plans.ragged_hash)
    outs = torch.zeros(12, len(OFFSETS) - 1, 32, dtype=torch.int32, device="cuda")
    streams = [torch.cuda.Stream() for _ in outs]
    torch.cuda.synchronize()
    for _ in range(50):
        for out, stream in zip(outs, streams, strict=True):
            with torch.cuda.stream(stream):
                kernel[(len(out),)](values, offsets, out)
    torch.cuda.synchronize()
    assert (outs.cpu().numpy() == plans.hashes(VALUES, OFFSETS) * 50).all()


def test_a_captured_plan_is_one_node():
    for tiles in (5, 50_000):
        q, (k, v) = halves(tiles, 4, 32), halves(2, 3 * tiles, 1, 32)
        offsets, stream = offsets_of([3] * tiles), torch.cuda.Stream()
        decode.decode(q, k, v, offsets)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(keep_graph=True), stream=stream):
            decode.decode(q, k, v, offsets)
        assert cuda.cuGraphGetNodes(graph.raw_cuda_graph())[2] == 1


@pytest.mark.parametrize("options", [{}, {"max_workers": 7}], ids=str)
def test_a_batch_invariant_request_has_the_same_bits_in_any_batch(options):
    rng, own, (k, v) = np.random.default_rng(0), 9000, halves(2, 400_000, 4, 128)
    queries = halves(301, 16, 128)

    def launch(offsets, **more):
        q = queries[: len(offsets) - 1]
        return decode.decode(q, k, v, offsets, batch_invariant=True, **more)[0]

    expected = launch(offsets_of([own]))
    torch.testing.assert_close(
        expected, attended(queries[:1], k, v, offsets_of([own]))[0], rtol=0.01, atol=0.002
    )
    for batch in range(100):
        count = int(np.exp(rng.uniform(0, np.log(300))))
        shares = rng.lognormal(0, rng.uniform(0, 2), count)
        offsets = offsets_of(
            [own, *(shares / shares.sum() * rng.uniform(1000, 390_000)).astype(int).tolist()]
        )
        assert torch.equal(launch(offsets, **options), expected), batch
        if batch % 10 == 0:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                found = launch(offsets, **options)
            graph.replay()
            assert torch.equal(found, expected), batch


def test_a_grid_size_may_be_a_tensor_that_changes():
    values, offsets, size = on_gpu(VALUES), on_gpu(OFFSETS), torch.tensor(0)
    kernel, expected = persistent(plans.ragged_hash), plans.hashes(VALUES, OFFSETS)
    for count in (4, len(expected)):
        out = torch.zeros(count, 32, dtype=torch.int32, device="cuda")
        kernel[(size.fill_(count),)](values, offsets, out)
        assert (out.cpu().numpy() == expected[:count]).all()


def test_a_launch_may_be_the_first_work_of_a_thread():
    values, offsets, kernel = on_gpu(VALUES), on_gpu(OFFSETS), persistent(plans.ragged_hash)
    out = torch.zeros(len(OFFSETS) - 1, 32, dtype=torch.int32, device="cuda")
    kernel[(len(out),)](values, offsets, out)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(kernel[(len(out),)], values, offsets, out).result()
    assert (out.cpu().numpy() == 2 * plans.hashes(VALUES, OFFSETS)).all()


def test_torch_compile_runs_a_plan():
    kernel = persistent(plans.ragged_hash)

    @torch.compile(fullgraph=True)
    def hashed(values, offsets):
        out = values.new_zeros(len(offsets) - 1, 32)
        kernel[(len(out),)](values, offsets, out)
        return out

    found = hashed(on_gpu(VALUES), on_gpu(OFFSETS))
    assert (found.cpu().numpy() == plans.hashes(VALUES, OFFSETS)).all()


@triton.jit
def keeps_first(a, b):
    return a


@persistent
@triton.jit
def total(values, count, out, COMBINE: tl.constexpr):
    start, stop = split_range(0, count)
    partial = 0
    for at in range(start, stop):
        partial += tl.load(values + at)
    tl.store(out + tl.program_id(0), join_pieces(partial, COMBINE))


@pytest.mark.parametrize(("combine", "output"), [(None, "same"), (keeps_first, "DIFFERS")])
def test_compare_shows_a_wrong_combine_that_no_plan_would_use(combine, output):
    values, out = on_gpu(VALUES), torch.zeros(4, dtype=torch.int32, device="cuda")
    found = compare(total, values, 3, out, grid=(4,), COMBINE=combine)
    assert (found.rows["auto"].output, found.rows["forced cuts"].output) == ("same", output)


def test_launches_that_wait_for_the_gpu_choose_a_form_too():
    q, k, v = halves(3, 4096, 8, 128)
    offsets = offsets_of([4096])
    expected = attention.attention(q, k, v, offsets, 4096, strategy="grid")
    for _ in range(20):
        assert torch.equal(attention.attention(q, k, v, offsets, 4096), expected)
