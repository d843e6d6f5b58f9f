"""`split_range`, `join_pieces` and `tile_cost`, as builtins of Triton's language."""

from typing import Any

import triton.language as tl
from triton.runtime.jit import JITFunction

from ...errors import CompileError
from ..lowering import plan_markers as markers
from .language import check_is_persistent, is_interpreting


def split_range(lo: Any, hi: Any, step: Any = 1, _semantic: Any = None) -> Any:
    """Gives this piece's part of `range(lo, hi, step)`, as a new `lo` and `hi`.

    The library may cut a tile into pieces, which run in different programs. They are consecutive,
    start on multiples of `step` from `lo`, and cover the range once. The bounds follow from
    `tl.program_id`, the arguments and scalar loads. The kernel runs once for each piece, up to a
    `join_pieces`.
    """
    if is_interpreting(_semantic):
        return lo, hi
    bounds = _integers("split_range", _semantic, lo, hi, step)
    start = _call(markers.SPLIT_START, _semantic, *bounds)
    return start, _call(markers.SPLIT_END, _semantic, start)


def join_pieces(
    values: Any, combine: Any = None, _semantic: Any = None, _generator: Any = None
) -> Any:
    """Folds the values of a tile's pieces, in the order of the range. Takes a tensor, or a tuple.

    `combine` is a `@triton.jit` function of one piece's values and then the next one's, as for
    `tl.reduce`, but of whole tensors. It must be associative. Without it, values are added. The
    code after the join runs once for each tile.
    """
    if is_interpreting(_semantic):
        return values
    check_is_persistent("join_pieces", _semantic)
    is_several = isinstance(values, tl.tuple | tuple | list)
    own = _joinable(list(values) if is_several else [values], _semantic)
    _call(markers.JOIN, _semantic, _semantic.to_tensor(len(own)))
    joined = [_call(markers.JOIN_A, _semantic, it) for it in own]
    if (combine := getattr(combine, "value", combine)) is not None:
        others = [_call(markers.JOIN_B, _semantic, it) for it in own]
        joined = _combined(combine, joined, others, _generator)
    results = tuple(_call(markers.JOIN_RESULT, _semantic, it) for it in joined)
    return results if is_several else results[0]


def tile_cost(cost: Any, _semantic: Any = None) -> None:
    """States a tile's cost for the order `longest-first`, in place of its loops' trip counts.

    A wrong cost changes only the speed.
    """
    if not is_interpreting(_semantic):
        _call(markers.COST, _semantic, *_integers("tile_cost", _semantic, cost))


def _integers(name: str, semantic: Any, *values: Any) -> list[Any]:
    """Convert the values to scalars of one signed type."""
    check_is_persistent(name, semantic)
    scalars = [semantic.to_tensor(it) for it in values]
    for scalar in scalars:
        if not scalar.type.is_int():
            raise CompileError(f"{name}() takes single integers, found {scalar.type}")
    is_wide = any(it.type in (tl.uint32, tl.int64, tl.uint64) for it in scalars)
    return [semantic.cast(it, tl.int64 if is_wide else tl.int32) for it in scalars]


def _joinable(values: list[Any], semantic: Any) -> list[Any]:
    if not values:
        raise CompileError("join_pieces() has no values; pass what the loop over the piece sums up")
    for value in values:
        if not isinstance(value, tl.tensor) or value.dtype.is_ptr():
            found = value.type if isinstance(value, tl.tensor) else type(value).__name__
            raise CompileError(f"join_pieces() takes tensors of numbers, found {found}")
    return values


def _combined(combine: Any, a: list[Any], b: list[Any], generator: Any) -> list[Any]:
    if not isinstance(combine, JITFunction):
        raise CompileError(f"`combine` must be a @triton.jit function, found {combine!r}")
    try:
        combine.signature.bind(*a, *b)
    except TypeError:
        raise CompileError(
            f"`{combine.__name__}` must take {2 * len(a)} arguments: "
            "all of one piece's values, and then all of the next one's"
        ) from None
    given = generator.call_JitFunction(combine, a + b, kwargs={})
    results = list(given) if isinstance(given, tl.tuple) else [given]
    wanted, found = ([str(getattr(it, "type", it)) for it in group] for group in (a, results))
    if found != wanted:
        raise CompileError(
            f"`{combine.__name__}` must return the joined values' types, ({', '.join(wanted)}), "
            f"but returns ({', '.join(found)})"
        )
    return results


def _call(symbol: str, semantic: Any, *operands: Any) -> Any:
    """Call a marker function. Its result has the first operand's type."""
    builder, type_ = semantic.builder, operands[0].type
    handles = [it.handle for it in operands]
    call = builder.create_extern_elementwise("", "", symbol, handles, type_.to_ir(builder), False)
    return tl.tensor(call, type_)


for _builtin in (split_range, join_pieces, tile_cost):
    vars(_builtin)["__triton_builtin__"] = True
