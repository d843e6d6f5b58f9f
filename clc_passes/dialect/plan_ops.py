"""The ops of a plan: `clc.split_range`, `clc.join_pieces`, `clc.tile_cost` and `clc.piece_id`."""

import re
from collections.abc import Iterable

from ..errors import OpError
from ..ir.bindings import Operation
from ..ir.builder import Builder
from ..ir.traversal import attribute, ops_of
from .definition import (
    AttributeDefinition,
    OpDefinition,
    as_attribute,
    python_value,
    type_list,
    type_names,
    unit_attribute,
)
from .loop import JOIN_NAME, YIELD

PROVED, APART = "proved", "apart"

_JOINABLE = re.compile(r"(vector<(\d+x)+)?(index|i(1|8|16|32|64)|b?f16|f32|f64)>?")


def _check_join(op: Operation) -> None:
    types = type_names(op.operands)
    if not types or type_names(op.results) != types:
        raise OpError(op, f"expects some operands, and results of their types {type_list(types)}")
    for type_ in types:
        if not _JOINABLE.fullmatch(type_):
            raise OpError(op, f"cannot join a {type_}", "join numbers, or vectors of them")
    blocks = [block for region in op.regions for block in region.blocks]
    if not blocks:
        return
    wanted = type_list(types * 2)
    if len(blocks) > 1 or type_names(blocks[0].arguments) != types * 2:
        raise OpError(op, f"expects one block with arguments {wanted}: all of a, then all of b")
    *_, end = ops_of(blocks[0]) or [op]
    if end.name != YIELD.name or type_names(end.operands) != types:
        raise OpError(op, f"expects its block to end in a 'clc.yield' of {type_list(types)}")


SPLIT_RANGE = OpDefinition(
    "clc.split_range",
    """Takes a tile's `lo`, `hi` and `step`, and gives this piece's start and stop.

    The library may cut a tile into pieces, which run in different blocks. They are consecutive,
    start on multiples of `step` from `lo`, and cover the range once. An empty range is one empty
    piece. The operands are the same in all threads, and follow from the tile, the kernel's
    arguments and loads. The body runs once for each piece, up to a `clc.join_pieces`.
    """,
    operands=("index", "index", "index"),
    results=("index", "index"),
    attributes={
        PROVED: unit_attribute("`--clc-derive-split` adds it once it has proved the split."),
        APART: AttributeDefinition(
            "an array of i32",
            lambda found: isinstance(python_value(found), tuple),
            "Pairs of the kernel's parameters that the proof assumes not to alias.",
        ),
    },
)

JOIN_PIECES = OpDefinition(
    JOIN_NAME,
    """Folds the values of a tile's pieces, in the order of the range.

    Each thread's values are joined with the same thread's. The region takes all of `a` and then all
    of `b`, and must be associative and free of effects. Without one, values are added. The code
    after the op runs once for each tile.
    """,
    operands=None,
    results=None,
    has_regions=None,
    check=_check_join,
)

TILE_COST = OpDefinition(
    "clc.tile_cost",
    """States a tile's cost for `order = "longest-first"`, in place of its loops' trip counts.

    A wrong cost changes only the speed.
    """,
    operands=("index",),
)

PIECE_ID = OpDefinition(
    "clc.piece_id",
    """Numbers the pieces of all the launch's cut tiles, from 0. It is -1 in a whole tile.

    `--clc-instrument` uses it to time pieces, and a derived split to place early writes.
    Its product with the cluster's size is below 16,384.
    """,
    results=("i32",),
)

OPS = (SPLIT_RANGE, JOIN_PIECES, TILE_COST, PIECE_ID)


def record_apart(split: Operation, pairs: Iterable[tuple[int, int]]) -> None:
    """Record on a split the pairs of parameters that its proof assumes not to alias."""
    if numbers := [it for pair in sorted({tuple(sorted(it)) for it in pairs}) for it in pair]:
        split.attributes[APART] = as_attribute(Builder.before(split), numbers)


def apart_parameters(split: Operation) -> list[tuple[int, int]]:
    """The pairs of parameters that must not alias in a launch that cuts tiles."""
    found = attribute(split, APART)
    numbers = () if found is None else python_value(found)
    return list(zip(numbers[::2], numbers[1::2], strict=False))
