"""y += 2 x, on our scheduler."""

from cutlass import Constexpr, cute

from clc_passes.cute import tiles

STAGES: int | None = None


@cute.kernel
def axpy(x: cute.Tensor, y: cute.Tensor, cluster: Constexpr) -> None:
    thread = cute.arch.thread_idx()[0]
    for _ in range(tiles(stages=STAGES)):
        i = cute.arch.block_idx()[0] * 128 + thread
        if i < cute.size(x):
            y[i] += 2.0 * x[i]


@cute.jit
def launch(x: cute.Tensor, y: cute.Tensor, cluster: Constexpr) -> None:
    grid = (cute.ceil_div(cute.size(x), 128 * cluster) * cluster, 1, 1)
    axpy(x, y, cluster).launch(grid=grid, block=(128, 1, 1), cluster=(cluster, 1, 1))
