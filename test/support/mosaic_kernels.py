"""Pallas kernels for Mosaic GPU that set up mbarriers in different ways."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

TILE = 64


class Case(NamedTuple):
    kernel: Callable
    inputs: list[np.ndarray]
    expected: np.ndarray
    grid: tuple[int, ...]
    threads: int = 128
    cluster: int = 1

    @property
    def shapes(self):
        return [jax.ShapeDtypeStruct(it.shape, it.dtype) for it in self.inputs]


def _numbers(*shape, dtype=np.float32):
    """Small whole numbers, so that every order of addition gives the same bits."""
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def _rows(index):
    return pl.ds(index * TILE, TILE)


def _columns(index):
    """Mosaic GPU copies whole rows with no tensor map."""
    return slice(None), _rows(index)


def _write(buffer, value, place):
    buffer[...] = value
    plgpu.commit_smem()
    plgpu.copy_smem_to_gmem(buffer, place)
    plgpu.wait_smem_to_gmem(0)


def _kernel(body, expected, tiles, scratch, **options):
    out = jax.ShapeDtypeStruct(expected.shape, expected.dtype)
    return plgpu.kernel(
        body, out_type=out, grid=(tiles,), grid_names=("i",), scratch_types=scratch, **options
    )


def _buffer(dtype=jnp.float32):
    return plgpu.SMEM((TILE, TILE), dtype)


def copy(tiles):
    def body(x, out, buffer, barrier):
        tile = _columns(lax.axis_index("i"))
        plgpu.copy_gmem_to_smem(x.at[tile], buffer, barrier)
        plgpu.barrier_wait(barrier)
        _write(buffer, buffer[...] + 1, out.at[tile])

    x = _numbers(TILE, tiles * TILE)
    return Case(_kernel(body, x, tiles, (_buffer(), plgpu.Barrier())), [x], x + 1, (tiles,))


def ragged_pipeline(tiles):
    """Tile i adds up its first i % 5 + 1 blocks, through two stages."""

    def body(x, out, total):
        tile = lax.axis_index("i")
        total[...] = jnp.zeros((TILE, TILE), jnp.float32)

        def step(_, block):
            total[...] += block[...]

        spec = plgpu.BlockSpec((TILE, TILE), lambda k: (k, tile))
        steps = lax.rem(tile, 5) + 1
        plgpu.emit_pipeline(step, grid=(steps,), in_specs=[spec], max_concurrent_steps=2)(x)
        _write(total, total[...], out.at[_columns(tile)])

    x = _numbers(5 * TILE, tiles * TILE)
    blocks = x.reshape(5, TILE, tiles, TILE)
    sums = np.hstack([blocks[: i % 5 + 1, :, i].sum(0) for i in range(tiles)])
    return Case(_kernel(body, sums, tiles, (_buffer(),)), [x], sums, (tiles,))


def matmul(tiles):
    """Its operands are swizzled, so they must start on a multiple of 1,024 bytes."""
    swizzled = plgpu.TilingTransform((8, 64)), plgpu.SwizzleTransform(128)

    def body(a, b, out, result):
        tile = lax.axis_index("i")

        def multiply(total):
            def step(_, left, right):
                plgpu.wgmma(total, left, right)
                plgpu.wgmma_wait(0)

            specs = [
                plgpu.BlockSpec((TILE, TILE), lambda k: (tile, k), transforms=swizzled),
                plgpu.BlockSpec((TILE, TILE), lambda k: (k, 0), transforms=swizzled),
            ]
            plgpu.emit_pipeline(step, grid=(3,), in_specs=specs, max_concurrent_steps=2)(a, b)
            return total[...]

        _write(result, pl.run_scoped(multiply, plgpu.ACC((TILE, TILE))), out.at[_rows(tile)])

    a, b = (_numbers(*it, dtype=np.float16) for it in ((tiles * TILE, 192), (192, TILE)))
    product = a.astype(np.float32) @ b.astype(np.float32)
    return Case(_kernel(body, product, tiles, (_buffer(),)), [a, b], product, (tiles,))


def two_warpgroups(tiles):
    """One warpgroup loads, and the other computes. Each has named barriers of its own."""

    def body(x, out, buffer, barrier):
        tile = _columns(lax.axis_index("i"))

        @pl.when(lax.axis_index("role") == 1)
        def _():
            plgpu.barrier_wait(barrier)
            _write(buffer, buffer[...] + 1, out.at[tile])

        @pl.when(lax.axis_index("role") == 0)
        def _():
            plgpu.copy_gmem_to_smem(x.at[tile], buffer, barrier)

    x, scratch = _numbers(TILE, tiles * TILE), (_buffer(), plgpu.Barrier())
    kernel = _kernel(body, x, tiles, scratch, num_threads=2, thread_name="role")
    return Case(kernel, [x], x + 1, (tiles,), threads=256)


def multicast(tiles):
    """Both blocks of a cluster get the tile, and each writes it with its own rank added."""

    def body(x, out, buffer, barrier):
        tile, rank = lax.axis_index("i"), lax.axis_index("rank")
        plgpu.copy_gmem_to_smem(x.at[_columns(tile)], buffer, barrier, collective_axes="rank")
        plgpu.barrier_wait(barrier)
        _write(buffer, buffer[...] + rank.astype(jnp.float32), out.at[_columns(2 * tile + rank)])

    x, scratch = _numbers(TILE, tiles * TILE), (_buffer(), plgpu.Barrier())
    pairs = (x.reshape(TILE, tiles, 1, TILE) + np.float32([[0], [1]])).reshape(TILE, -1)
    kernel = _kernel(body, pairs, tiles, scratch, cluster=(2,), cluster_names=("rank",))
    return Case(kernel, [x], pairs, (2 * tiles,), cluster=2)


CASES = {it.__name__: it for it in (copy, ragged_pipeline, matmul, two_warpgroups, multicast)}
