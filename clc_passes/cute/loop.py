"""What a kernel author calls to get a persistent loop."""

from typing import Any, Literal, NoReturn

import cutlass

from ..dialect.loop import TILE_COUNT, create_loop
from ..errors import CompileError
from ..ir.bindings import unwrapped
from ..ir.traversal import attributes_of
from .errors import located
from .marker import MARKER
from .tracing import builder_for

_Int32: Any = cutlass.Int32


class _Bound(_Int32, width=32, signed=True, mlir_type=lambda: _Int32.mlir_type):  # type: ignore[call-arg]
    """What `tiles()` gives. It differs from an Int32 in its answer to `for _ in tiles():`."""

    def __iter__(self) -> NoReturn:
        error = CompileError("tiles() is no iterable; write `for _ in range(tiles()):`")
        raise located(error, builder_for("tiles").location)


def tiles(
    *,
    strategy: str | None = None,
    swizzle: int | None = None,
    claim: Literal["early", "late"] | None = None,
    stages: int | None = None,
    max_workers: int | None = None,
    max_batch: int | None = None,
    even_tiles: bool = False,
    dependent_launch: bool = False,
    overlap_tiles: bool = False,
    warps: tuple[int, int] | None = None,
    issuer: bool = False,
) -> Any:
    """Makes `for _ in range(tiles()):` run once for each block index of the launch's grid.

    In the loop, `cute.arch.block_idx()` is the tile, and the loop variable is its linear index.
    The options are the attributes of `clc.persistent_loop`; `warps` is (first, count).
    """
    options = dict(locals())
    builder = builder_for("tiles")
    try:
        loop = create_loop(builder, [], **options)
    except CompileError as error:
        raise located(error, builder.location) from None
    # CuTe DSL finds the carried variables while it builds an scf.for, which later becomes the loop.
    attributes = attributes_of(loop)
    loop.erase()
    return _Bound(builder.op(MARKER, [], ["i32"], extra=attributes).result)


def tile_count(count: Any) -> None:
    """Skips the tiles whose x is `count` or more. Call it once, before the loops."""
    builder = builder_for("tile_count")
    if not isinstance(count, int | cutlass.Integer):
        error = CompileError(f"tile_count() expects an integer, found {type(count).__name__}")
        raise located(error, builder.location)
    value = unwrapped([cutlass.Int64(count).ir_value()])
    builder.op(TILE_COUNT.name, [builder.expr("arith.index_cast", value, "index")])
