"""y += 2 x, with one tile for each block."""

from cutlass import Constexpr, cute


@cute.kernel
def axpy(x: cute.Tensor, y: cute.Tensor, cluster: Constexpr) -> None:
    thread = cute.arch.thread_idx()[0]
    i = cute.arch.block_idx()[0] * 128 + thread
    if i < cute.size(x):
        y[i] += 2.0 * x[i]


@cute.jit
def launch(x: cute.Tensor, y: cute.Tensor, cluster: Constexpr) -> None:
    grid = (cute.ceil_div(cute.size(x), 128 * cluster) * cluster, 1, 1)
    axpy(x, y, cluster).launch(grid=grid, block=(128, 1, 1), cluster=(cluster, 1, 1))
