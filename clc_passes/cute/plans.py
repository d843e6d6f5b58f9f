"""What a kernel author calls to have tiles cut into pieces, or to state their cost."""

from collections.abc import Callable
from typing import Any

import cutlass
from cutlass import cute

from ..dialect.loop import YIELD
from ..dialect.plan_ops import JOIN_PIECES, SPLIT_RANGE, TILE_COST
from ..ir.bindings import Value, unwrapped
from ..ir.builder import Expr
from .calls import Call, traced


def split_range(lo: Any, hi: Any, step: Any = 1) -> tuple[Any, Any]:
    """This piece's part of `range(lo, hi, step)`. Each role that loops over it calls this."""
    with traced("split_range") as call:
        bounds = [_index(call, *it) for it in (("lo", lo), ("hi", hi), ("step", step))]
        is_wide = any(getattr(cutlass.as_numeric(it), "width", 0) > 32 for it in (lo, hi))
        dtype = cutlass.Int64 if is_wide else cutlass.Int32
        builder = call.builder
        start, stop = (
            dtype(builder.op("arith.index_cast", [it], [dtype.mlir_type]).result)
            for it in builder.op(SPLIT_RANGE.name, bounds, ["index"] * 2).results
        )
        return start, stop


def tile_cost(cost: Any) -> None:
    """States the tile's cost, in place of its loops' trip counts."""
    with traced("tile_cost") as call:
        call.builder.op(TILE_COST.name, [_index(call, "cost", cost)])


def join_pieces(values: Any, combine: Callable[..., Any] | None = None) -> Any:
    """Folds a value, or a tuple of them, over the tile's pieces. What follows runs once a tile.

    A value is a number, a `TensorSSA` or a register tensor, which is updated in place. `combine`
    takes all of one piece's values and then all of the next's, with a `TensorSSA` for each tensor.
    Without it, values are added.
    """
    with traced("join_pieces") as call:
        is_tuple = isinstance(values, tuple | list)
        given = list(values) if is_tuple else [values]
        parts = [_loaded(call, it) for it in given]
        operands = list(map(_ir_value, parts))
        builder, types = call.builder, [it.type for it in operands]
        join = builder.op(JOIN_PIECES.name, operands, types, regions=1)
        if combine is not None:
            block = builder.block(join, types * 2)
            with builder.ir.InsertionPoint(block), builder.at(block):
                both = combine(*map(_like, parts * 2, block.arguments))
                both = both if isinstance(both, tuple | list) else [both]
                found = [_ir_value(_loaded(call, it)) for it in both]
                if [it.type for it in found] != types:
                    raise call.error(
                        f"expects `combine` to return ({', '.join(map(str, types))}), "
                        f"found ({', '.join(str(it.type) for it in found)})"
                    )
                builder.op(YIELD.name, found)
        JOIN_PIECES.verify(join)
        joined = list(map(_like, parts, join.results))
        for position, tensor in enumerate(given):
            if isinstance(tensor, cute.Tensor):
                tensor.store(joined[position])
                joined[position] = tensor
        return tuple(joined) if is_tuple else joined[0]


def _index(call: Call, role: str, given: Any) -> Expr:
    if not isinstance(given, int | cutlass.Integer):
        raise call.error(f"expects '{role}' to be an integer, found {type(given).__name__}")
    if isinstance(number := getattr(given, "value", given), int):
        return call.builder.const(number, "index")
    cast = "arith.index_cast" if getattr(given, "signed", True) else "arith.index_castui"
    return call.builder.expr(cast, [_ir_value(given)], "index")


def _loaded(call: Call, given: Any) -> Any:
    if isinstance(given, cute.Tensor) and given.memspace.name == "rmem":
        return given.load()
    if isinstance(given, cute.TensorSSA):
        return given
    if not isinstance(given, int | float | cutlass.Numeric):
        raise call.error(
            f"expects numbers, TensorSSAs or register tensors, found {type(given).__name__}; "
            "load the values into registers first"
        )
    return cutlass.as_numeric(given)


def _ir_value(part: Any) -> Value:
    return unwrapped([part if isinstance(part, cute.TensorSSA) else part.ir_value()])[0]


def _like(part: Any, value: Value) -> Any:
    if isinstance(part, cute.TensorSSA):
        return cute.TensorSSA(value, part.shape, part.dtype)
    return type(part)(value)
