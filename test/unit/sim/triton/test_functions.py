"""`clc.check` on `@triton.jit` functions, with arrays and with torch's tensors."""

import numpy as np
import pytest

import clc_passes as clc
from clc_passes.sim import RuleError

triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402

from clc_passes.triton import compile, join_pieces, persistent, split_range  # noqa: E402


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    return torch


@triton.jit
def scale(x, y, count, seed, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + places, tl.load(x + places, places < count).to(tl.float32) * seed, places < count)


def test_a_kernels_own_keywords_win():
    x, y = np.arange(100, dtype=np.float32), np.zeros(100, np.float32)
    found = clc.check(scale, x, y, count=100, seed=3, BLOCK=32, num_warps=1, grid=4)
    assert (y == 3 * x).all() and found.schedules >= 10 and not found.warnings


def test_an_autotuner_keeps_no_choice():
    configs = [triton.Config({"BLOCK": it}) for it in (64, 32)]
    tuned, x, y = triton.autotune(configs, ["count"])(scale), np.ones(100), np.zeros(100)
    clc.check(tuned, x, y, 100, 2, grid=lambda meta: (triton.cdiv(100, meta["BLOCK"]),))
    assert (y == 2).all() and not tuned.cache


@pytest.mark.parametrize("name", ["float32", "bfloat16", "float8_e4m3fn", "int64", "bool"])
def test_tensors(torch, name):
    x, y = (torch.arange(40) % 2).to(getattr(torch, name)), torch.zeros(40, requires_grad=True)
    clc.check(scale, x, y, 40, 5, 64, grid=1, schedules=1)
    assert torch.equal(y, 5 * x.float())


def test_a_view_of_a_tensor_ends_where_its_elements_do(torch):
    with pytest.raises(RuleError, match=r"argument 'x'.*give the access a mask.*out-of-bounds"):
        clc.check(scale, torch.ones(64)[:40], torch.zeros(64), 41, 2, 64, grid=1)
    y = torch.zeros(64)
    clc.check(scale, torch.ones(50)[:40], y, 64, 2, 64, grid=1, waive=["out-of-bounds"])
    assert y.tolist() == [2] * 50 + [0] * 14


def test_a_view_with_a_stride_of_zero_stands_for_its_storage(torch):
    x, y = torch.arange(32.0), torch.zeros(32)
    clc.check(scale, x.as_strided((4, 8), (0, 1)), y, 32, 2, 32, grid=1)
    assert torch.equal(y, 2 * x)


@pytest.mark.parametrize(
    ("arguments", "options", "error", "text"),
    [
        ((), {}, clc.LaunchError, "cannot launch kernel 'scale': it lacks .*BLOCK"),
        ((32,), {"BLOK": 1}, clc.LaunchError, "'BLOK'; did you mean 'BLOCK'"),
        ((32,), {"schedule": 1}, clc.LaunchError, "'schedule'; did you mean 'schedules'"),
        ((32,), {"num_warp": 1}, clc.LaunchError, "'num_warp'; did you mean 'num_warps'"),
        ((33,), {}, clc.CompileError, "(?s)cannot compile 'scale' for sm_90.*power of 2"),
        ((32,), {"target": "gfx942"}, clc.LaunchError, "name a chip such as sm_90"),
        ((32,), {"waive": ["deadlock"]}, clc.LaunchError, "deadlock"),
        ((32,), {"grid": (1.5,)}, clc.LaunchError, "needs a grid of integers"),
        ((32,), {"grid": 2**30}, clc.LaunchError, "threads"),
    ],
)
def test_bad_input(arguments, options, error, text):
    x = np.ones(32, np.float32)
    with pytest.raises(error, match=text):
        clc.check(scale, x, x.copy(), 32, 2, *arguments, **{"grid": 1} | options)


def test_a_list_in_place_of_an_array_is_named():
    with pytest.raises(clc.LaunchError, match="argument 'y' is a list; pass an array"):
        clc.check(scale, np.ones(32, np.float32), [0.0] * 32, 32, 2, 32, grid=1)


def test_a_compiled_kernels_pointers_have_types():
    types = {"x": "*fp16", "y": "*fp32", "count": "i32", "seed": "i32"}
    kernel = compile(scale, types, {"BLOCK": 32}, "sm_90", strategy="grid")
    with pytest.raises(clc.LaunchError, match=r"argument 'y'.*float32, found float64"):
        clc.check(kernel, np.ones(8, np.float16), np.zeros(8), 8, 2, grid=1)


@triton.jit
def copy_boxes(source, target):
    target.store([16 * tl.program_id(0), 0], source.load([16 * tl.program_id(0), 0]) + 1)


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_descriptors(torch, target):
    from triton.tools.tensor_descriptor import TensorDescriptor

    x, y = torch.rand(40, 32), torch.zeros(40, 32)
    descriptors = [TensorDescriptor.from_tensor(it, [16, 32]) for it in (x, y)]
    clc.check(copy_boxes, *descriptors, grid=3, target=target, schedules=1)
    assert torch.equal(y, x + 1)


@triton.jit
def fill_listed(addresses, count):
    row = tl.load(addresses + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    tl.store(row + tl.arange(0, 32), 1.0, tl.arange(0, 32) < count)


def test_a_table_of_addresses_leads_to_tensors(torch):
    rows = [torch.zeros(20), torch.zeros(20)]
    addresses = torch.tensor([it.data_ptr() for it in rows])
    clc.check(fill_listed, addresses, 20, grid=2, schedules=1)
    assert all(it.all() for it in rows)
    with pytest.raises(RuleError, match="out-of-bounds"):
        clc.check(fill_listed, addresses, 21, grid=2, schedules=1)


@triton.jit
def add(a, b):
    return a + b


@triton.jit
def first(a, b):
    return a


@triton.jit
def products(x, ends, out, COMBINE: tl.constexpr):
    tile, square = tl.program_id(0), tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    start, stop = split_range(tl.load(ends + tile), tl.load(ends + tile + 1), 1)
    total = tl.zeros([16, 16], tl.float32)
    for step in range(start, stop):
        factor = tl.load(x + step * 256 + square)
        total = tl.dot(factor, factor, total)
    total = join_pieces(total, COMBINE)
    tl.store(out + tile * 256 + square, tl.where(tile == 2, -1e30, tl.maximum(total, 0.0)))


def test_a_split_is_checked_with_cuts(torch):
    x, ends = torch.randn(24, 16, 16).half(), torch.tensor([0, 20, 24, 24], dtype=torch.int32)
    out, kernel = torch.zeros(3, 16, 16), persistent(products)
    assert not clc.check(kernel, x, ends, out, add, grid=3, schedules=2, num_warps=1).warnings
    expected = (x[:20].float() @ x[:20].float()).sum(0).relu()
    torch.testing.assert_close(out[0], expected, atol=1e-3, rtol=0)
    with pytest.raises(RuleError, match="wrong-join"):
        clc.check(kernel, x, ends, out, first, grid=3, schedules=2, num_warps=1)


@pytest.mark.parametrize("strategy", ["auto", "static", "atomic"])
def test_a_persistent_kernel(torch, strategy):
    x, y, reports = torch.rand(200), torch.zeros(200), []
    kernel = persistent(scale, strategy=strategy)
    clc.check(kernel, x, y, 200, 2, 32, grid=7, schedules=1, after_each=reports.append)
    assert torch.equal(y, 2 * x) and reports[0].workers == (7 if strategy == "auto" else 2)
