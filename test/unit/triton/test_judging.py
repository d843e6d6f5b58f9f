"""How `compare` tells rounding from a mistake. Torch stands in for the kernels."""

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

from clc_passes.triton.comparing.copies import Copies  # noqa: E402
from clc_passes.triton.comparing.judging import Judge  # noqa: E402


def judged(kernel, arguments, **changes):
    copies = Copies(tuple(arguments), {})
    kernel(*copies.arguments)
    judge = Judge(copies, copies.outputs(), lambda: kernel(*copies.arguments))
    copies.restore()
    kernel(*copies.arguments, **changes)
    found = judge(copies.outputs())
    copies.restore()
    for given, copy in zip(arguments, copies.arguments, strict=True):
        assert torch.equal(given.view(torch.uint8), copy.view(torch.uint8))
    return found


def normal(*shapes, dtype=torch.float16, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(it, generator=generator).to(dtype) for it in shapes]


def product(a, b, c, pieces=1, lost=0):
    parts = []
    for left, right in zip(a.float().chunk(pieces, 1), b.float().chunk(pieces), strict=True):
        total = torch.zeros_like(c)
        for at in range(lost, len(right), 32):
            total = (total + left[:, at : at + 32] @ right[at : at + 32]).to(c.dtype)
        parts.append(total)
    c.copy_(sum(parts))


def attention(q, k, v, sinks, out, pieces=1, sunk=1, odds=torch.float16):
    parts, rows = [], len(q)
    for piece, (keys, values) in enumerate(zip(k.chunk(pieces), v.chunk(pieces), strict=True)):
        peak = sinks.float() if piece < sunk else torch.full([rows], -1e30)
        weight, total = torch.full([rows], float(piece < sunk)), 0
        for own, its in zip(keys.float().split(64), values.float().split(64), strict=True):
            scores = q.float() @ own.T / 8
            top = torch.maximum(peak, scores.amax(1))
            powers, decay = (scores - top[:, None]).exp(), (peak - top).exp()
            total = total * decay[:, None] + powers.to(odds).float() @ its
            weight, peak = weight * decay + powers.sum(1), top
        parts.append((peak, weight, total))
    peaks, weights, totals = map(torch.stack, zip(*parts, strict=True))
    shares = (peaks - peaks.amax(0)).exp()
    out.copy_((totals * shares[..., None]).sum(0) / (weights * shares).sum(0)[:, None])


@pytest.mark.parametrize("rows", [1, 16])
@pytest.mark.parametrize("seed", range(3))
def test_a_sum_in_float16_is_close_unless_it_loses_terms(rows, seed):
    arguments = normal((rows, 8192), (8192, rows * 4), (rows, rows * 4), seed=seed)
    right = judged(product, arguments, pieces=8)
    assert right.verdict == "close" and 2**-10 < right.error < 3 * right.rounding
    assert judged(product, arguments, pieces=8, lost=4).verdict == "DIFFERS"


@pytest.mark.parametrize(
    ("inputs", "odds", "output"),
    [
        (torch.float16, torch.float16, torch.float32),
        (torch.float16, torch.float16, torch.float16),
        (torch.bfloat16, torch.bfloat16, torch.bfloat16),
        (torch.float32, torch.bfloat16, torch.float32),
        (torch.float32, torch.float32, torch.float32),
        (torch.float8_e4m3fn, torch.float16, torch.float16),
    ],
    ids=str,
)
def test_attention_is_close_unless_a_sink_counts_twice(inputs, odds, output):
    sinks, out = torch.linspace(0, 6, 16), torch.zeros(16, 64, dtype=output)
    arguments = [*normal((16, 64), (4096, 64), (4096, 64), dtype=inputs), sinks, out]

    def kernel(*arguments, **changes):
        attention(*arguments, odds=odds, **changes)

    assert judged(kernel, arguments).verdict == "same"
    assert judged(kernel, arguments, pieces=8).verdict == "close"
    assert judged(kernel, arguments, pieces=8, sunk=2).verdict == "DIFFERS"


def doubled(x, out, slip=lambda out: None):
    out.copy_(x * 2)
    slip(out)


@pytest.mark.parametrize("dtype", [torch.float16, torch.int32])
def test_one_wrong_element_among_many_differs(dtype):
    x = torch.arange(100_000).remainder(999).to(dtype)
    found = judged(doubled, [x, torch.zeros_like(x)], slip=lambda out: out[50].add_(1))
    assert (found.verdict, found.error) == ("DIFFERS", pytest.approx(0.01))


def test_nans_must_stand_in_the_same_places():
    x, out = torch.tensor([1.5, torch.nan, -torch.inf]), torch.zeros(3)
    assert judged(doubled, [x, out], slip=lambda out: out.mul_(1 + 1e-6)).verdict == "close"
    for slip in (lambda out: out[0].fill_(torch.nan), lambda out: out.nan_to_num_()):
        assert judged(doubled, [x, out], slip=slip)[:2] == ("DIFFERS", torch.inf)


def test_an_output_may_hold_the_plain_result_already():
    (x,) = normal(99, dtype=torch.float32)
    assert judged(doubled, [x, x * 2], slip=lambda out: out.mul_(1 + 1e-6)).verdict == "close"


def test_floats_that_may_be_indices_are_not_moved():
    def gather(places, values, out, error=0):
        out.copy_(values[places.long()] + error)

    arguments = [torch.full([64], 2049.0), *normal(2050, 64)]
    assert judged(gather, arguments, error=0.5).verdict == "DIFFERS"
