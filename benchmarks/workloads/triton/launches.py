"""The Triton workloads, each as a plain grid, a hand-written static stride and `persistent`."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

from clc_passes.runtime.device import current_device
from clc_passes.runtime.occupancy import resident_workers
from clc_passes.triton import persistent
from kernels.triton import attention, column_sums, grouped_gemm, matmul

from . import peers

Launch: TypeAlias = Callable[[], object]

_GEMM_CONFIGS = [matmul.CONFIG | {"num_stages": stages} for stages in (3, 4)]


@dataclass(frozen=True)
class Workload:
    """Each launch fills `output`. Of a kind's several forms, the fastest counts."""

    output: Any
    persistent: list[Launch]
    plain: list[Launch]
    static: list[Launch]
    library: Callable[[], Any]
    """Torch's way to the same result, which it returns."""


def _launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **config: Any) -> Launch:
    return functools.partial(kernel[grid], *arguments, **config)


def _strided(kernel: Any, *arguments: Any, **config: Any) -> Launch:
    """On as many blocks as the GPU holds."""
    compiled = kernel.warmup(*arguments, grid=(1,), **config)
    compiled[1, 1, 1]  # loads it
    block = 32 * compiled.metadata.num_warps, 1, 1
    workers = resident_workers(current_device(), compiled.function, block, compiled.metadata.shared)
    return _launch(kernel, (workers,), *arguments, **config)


def _random(*shape: int, dtype: Any = torch.float16) -> Any:
    return torch.randn(shape, device="cuda", dtype=dtype)


def _uneven(count: int, total: int, sigma: float) -> tuple[list[int], Any]:
    """Log-normal sizes that sum to about `total`, and their offsets."""
    shares = (sigma * torch.randn(count, generator=torch.Generator().manual_seed(0))).softmax(0)
    sizes = (shares * total).int().tolist()
    return sizes, torch.tensor([0, *sizes], device="cuda").cumsum(0).int()


def vector_add(*blocks: int) -> Workload:
    size = 1 << 26
    x, y, out = _random(3, size, dtype=torch.float32)
    ours, plain = (
        [_launch(kernel, (size // block,), x, y, out, size, block) for block in blocks]
        for kernel in (persistent(peers.add), peers.add)
    )
    static = [_strided(peers.add_static, x, y, out, size, block) for block in blocks]
    return Workload(out, ours, plain, static, lambda: x + y)


def dense_matmul(m: int, n: int, k: int) -> Workload:
    a, b, c = _random(m, k), _random(k, n), _random(m, n)
    grid = matmul.matmul_grid(m, n)
    arguments = *matmul.describe_operands(a, b), c, m, n, k
    # A flattened loop keeps its buffers while it stores a tile, so it has room for fewer.
    loops = [*((False, it) for it in _GEMM_CONFIGS), (True, _GEMM_CONFIGS[0])]
    return Workload(
        c,
        [_launch(matmul.matmul_kernel, grid, *arguments, flatten=it, **own) for it, own in loops],
        [_launch(peers.matmul_plain, grid, *arguments, **it) for it in _GEMM_CONFIGS],
        [_strided(peers.matmul_static, *arguments, FLATTEN=it, **own) for it, own in loops],
        lambda: a @ b,
    )


def experts(groups: int, rows: int, n: int, k: int) -> Workload:
    sizes, offsets = _uneven(groups, rows, 1.0)
    x, weights = _random(sum(sizes), k), _random(groups, k, n)
    y, expected = _random(2, len(x), n)
    grid = grouped_gemm.grouped_gemm_grid(len(x), n, groups)
    arguments = *matmul.describe_operands(x, weights.flatten(0, 1)), y, offsets, n, k, groups
    products = list(zip(x.split(sizes), weights, expected.split(sizes), strict=True))

    def one_by_one() -> Any:
        for left, right, product in products:
            torch.mm(left, right, out=product)
        return expected

    return Workload(
        y,
        [_launch(grouped_gemm.grouped_gemm_kernel, grid, *arguments, **it) for it in _GEMM_CONFIGS],
        [_launch(peers.grouped_plain, grid, *arguments, **it) for it in _GEMM_CONFIGS],
        [_strided(peers.grouped_static, *grid, *arguments, **it) for it in _GEMM_CONFIGS],
        one_by_one,
    )


def ragged_attention(sequences: int, tokens: int, heads: int = 16, dim: int = 128) -> Workload:
    lengths, offsets = _uneven(sequences, tokens, 1.0)
    q, k, v, out = _random(4, sum(lengths), heads, dim)
    longest, config = max(lengths), attention.CONFIG
    grid = -(-longest // config["BLOCK_Q"]), heads, sequences
    arguments = *attention.describe_inputs(q, k, v), out, offsets, heads, dim
    flash = torch.ops.aten._flash_attention_forward
    return Workload(
        out,
        [_launch(attention.attention_kernel, grid, *arguments, **config)],
        [_launch(peers.attention_plain, grid, *arguments, **config)],
        [_strided(peers.attention_static, grid[0], sequences, *arguments, **config)],
        lambda: flash(q, k, v, offsets, offsets, longest, longest, 0.0, True, False)[0],
    )


def bias_gradient(count: int, width: int) -> Workload:
    x, sums = _random(count, width), _random(width, dtype=torch.float32)

    def forms(kernel: Any, strided: bool = False) -> Iterator[Launch]:
        for rows, warps in ((8, 4), (32, 8), (64, 16)):
            start = _strided if strided else functools.partial(_launch, grid=(count // rows,))
            launch = start(
                kernel, x=x, sums=sums, count=count, WIDTH=width, ROWS=rows, num_warps=warps
            )
            yield functools.partial(zeroed, launch)

    def zeroed(launch: Launch) -> None:
        sums.zero_()
        launch()

    return Workload(
        sums,
        list(forms(column_sums.column_sums_kernel)),
        list(forms(peers.column_sums_plain)),
        list(forms(peers.column_sums_static, strided=True)),
        lambda: x.sum(0, dtype=torch.float32),
    )


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "add, 2^26 f32, best tile size": lambda: vector_add(1024, 2048, 4096),
    "add, 2^26 f32, 1024 a tile": lambda: vector_add(1024),
    "add, 2^26 f32, 256 a tile": lambda: vector_add(256),
    "matmul, 4096^3 f16": lambda: dense_matmul(4096, 4096, 4096),
    "matmul, 8192 x 8192 x 1024": lambda: dense_matmul(8192, 8192, 1024),
    "grouped GEMM, 16 experts": lambda: experts(16, 16384, 4096, 2048),
    "attention, 16 sequences": lambda: ragged_attention(16, 24576),
    "attention, 128 sequences": lambda: ragged_attention(128, 49152),
    "column sums, 2^18 x 512": lambda: bias_gradient(1 << 18, 512),
}
