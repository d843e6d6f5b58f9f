"""What a kernel author calls to get a persistent loop."""

from typing import Any, NoReturn

import cutlass

from ..contract.options import ATTRIBUTE_KEYWORDS
from ..dialect.loop import TILE_COUNT, option_attributes
from ..errors import CompileError
from ..ir.bindings import unwrapped
from .errors import located
from .marker import MARKER
from .tracing import builder_for

_Int32: Any = cutlass.Int32


class _Bound(_Int32, width=32, signed=True, mlir_type=lambda: _Int32.mlir_type):  # type: ignore[call-arg]
    """The Int32 that `tiles()` returns. It gives a clear error for `for _ in tiles():`."""

    def __iter__(self) -> NoReturn:
        error = CompileError("tiles() is no iterable; write `for _ in range(tiles()):`")
        raise located(error, builder_for("tiles").location)


@ATTRIBUTE_KEYWORDS.shown_on
def tiles(**options: Any) -> Any:
    """Makes `for _ in range(tiles()):` run once for each block index of the launch's grid.

    In the loop, `cute.arch.block_idx()` is the tile, and the loop variable is its linear index.
    The options are the attributes of `clc.persistent_loop`; `warps` is (first, count).
    """
    builder = builder_for("tiles")
    try:
        attributes = option_attributes(builder, ATTRIBUTE_KEYWORDS.parse(options))
    except CompileError as error:
        raise located(error, builder.location) from None
    return _Bound(builder.op(MARKER, [], ["i32"], extra=attributes).result)


def tile_count(count: Any) -> None:
    """Skips the tiles whose x is `count` or more. Call it once, before the loops."""
    builder = builder_for("tile_count")
    if not isinstance(count, int | cutlass.Integer):
        error = CompileError(f"tile_count() expects an integer, found {type(count).__name__}")
        raise located(error, builder.location)
    value = unwrapped([cutlass.Int64(count).ir_value()])
    builder.op(TILE_COUNT.name, [builder.expr("arith.index_cast", value, "index")])
