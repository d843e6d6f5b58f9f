"""sums[s] = the sum of rows[offsets[s] : offsets[s + 1]], where a row has `WIDTH` floats.

A tile is one segment. The longest start first, and one that is too long is cut into pieces.
"""

from dataclasses import dataclass

from cuda.bindings.driver import CUstream
from cutlass import Constexpr, Float32, Int32, Int64, cute

from clc_passes.cute import join_pieces, split_range, tiles

WIDTH = 128


@dataclass(frozen=True)
class Config:
    strategy: str = "auto"

    pointers = (Int32, Float32, Float32)


@cute.kernel
def segment_sum(
    offsets: cute.Pointer, rows: cute.Pointer, sums: cute.Pointer, config: Constexpr
) -> None:
    column = cute.arch.thread_idx()[0]
    for segment in range(tiles(strategy=config.strategy)):
        bounds = cute.make_tensor(offsets + segment, 2)
        start, stop = split_range(bounds[0], bounds[1])
        total = Float32(0)
        for row in range(start, stop):
            total += _row(rows, row)[column]
        _row(sums, segment)[column] = join_pieces(total)


def _row(matrix: cute.Pointer, index: Int32) -> cute.Tensor:
    return cute.make_tensor(matrix + Int64(index) * WIDTH, WIDTH)


@cute.jit
def launch(
    offsets: cute.Pointer,
    rows: cute.Pointer,
    sums: cute.Pointer,
    segments: Int32,
    stream: CUstream,
    config: Constexpr,
) -> None:
    segment_sum(offsets, rows, sums, config).launch(
        grid=(segments, 1, 1), block=(WIDTH, 1, 1), stream=stream
    )
