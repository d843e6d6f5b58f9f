"""`clc.persistent_loop`, its terminator and `clc.tile_count`."""

from collections.abc import Sequence

from ..contract.options import OPTIONS, LoopOptions
from ..errors import OpError
from ..ir.bindings import (
    Attribute,
    Block,
    Operation,
    Value,
    unwrapped,
)
from ..ir.builder import Builder
from ..ir.symbols import referenced_symbol
from ..ir.traversal import attributes_of, children, descendants, replace_op
from .definition import (
    OpDefinition,
    as_attribute,
    attribute_of_kind,
    python_value,
    type_list,
    type_names,
)

JOIN_NAME = "clc.join_pieces"


def _check_loop(loop: Operation) -> None:
    carried = type_names(loop.operands)
    if (results := type_names(loop.results)) != carried:
        raise OpError(
            loop,
            f"expects results of its operands' types {type_list(carried)}, "
            f"found {type_list(results)}",
        )
    blocks, *spare = (list(region.blocks) for region in loop.regions)
    if spare not in ([], [[]]):
        raise OpError(
            loop, "has more than one body", "put all of a tile's work in the first region"
        )
    if not blocks:
        raise OpError(loop, "has an empty region", "give it a block that ends in 'clc.yield'")
    wanted = ("index", "index", "index", *carried)
    if (found := type_names(blocks[0].arguments)) != wanted:
        raise OpError(
            loop,
            f"expects block arguments {type_list(wanted)}, the tile's x, y and z and then the "
            f"carried values, found {type_list(found)}",
        )
    for block in blocks:
        last = last_op(block)
        if last is None or not (last.name in (YIELD.name, "llvm.unreachable") or last.successors):
            raise OpError(
                loop,
                "has a block that ends in neither 'clc.yield' nor a branch",
                "the body cannot return or break, so yield to go on to the next tile",
            )
    if len(blocks) == 1:
        _check_dominance(blocks[0])


def last_op(block: Block) -> Operation | None:
    count = len(block.operations)
    return block.operations[count - 1].operation if count else None


def _check_dominance(body: Block) -> None:
    """MLIR treats the one-block region of an unregistered op as a graph, and skips this check."""
    ops = [op.operation for op in body.operations]
    undefined = {result for op in ops for result in unwrapped(op.results)}
    for op in ops:
        for user in (op, *(descendants(op) if len(op.regions) else ())):
            for index, operand in enumerate(unwrapped(user.operands)):
                if operand in undefined:
                    raise OpError(
                        user,
                        f"uses operand #{index} before its definition",
                        "define it first, or carry "
                        "it from the previous tile as an operand of the loop",
                    )
        undefined.difference_update(unwrapped(op.results))


def _check_yield(op: Operation) -> None:
    if op.parent is not None and op.parent.name == JOIN_NAME and last_op(op.block) == op:
        return
    if op.parent is None or op.parent.name != LOOP.name or last_op(op.block) != op:
        raise OpError(op, "must be the last op of a block directly inside 'clc.persistent_loop'")
    wanted, found = type_names(op.parent.results), type_names(op.operands)
    if wanted != found:
        raise OpError(
            op, f"expects the loop's carried types {type_list(wanted)}, found {type_list(found)}"
        )


LOOP = OpDefinition(
    "clc.persistent_loop",
    """Runs its body once for each block index of the logical grid.

    Each tile is run by all threads of some block, in no promised order. The body's arguments are
    the tile's x, y and z, then the carried values. The operands start those values, each thread
    carries its own from tile to tile, and the results are their last values.

    In the body, `gpu.block_id` and its relatives mean the tile. `gpu.grid_dim` is the logical grid
    everywhere. Code before and after the loop runs once per worker. If the body may write shared
    memory, a barrier ends each tile.

    MLIR takes an unregistered op with one region for a symbol table, which hides the module's
    functions and globals from the body. So a loop that names a symbol has a second, empty region.
    The parser, the builder and `--clc-make-persistent` add it.
    """,
    operands=None,
    results=None,
    has_regions=True,
    attributes={name: attribute_of_kind(it.kind, it.doc) for name, it in OPTIONS.items()},
    check=_check_loop,
)

YIELD = OpDefinition(
    "clc.yield",
    """Ends a tile, and passes the carried values to the next.

    Any block of the loop's body may end in one, which is how a tile returns early.
    """,
    operands=None,
    check=_check_yield,
)

TILE_COUNT = OpDefinition(
    "clc.tile_count",
    """Limits the loop to tiles whose x is below a count that only the device knows.

    The logical grid is then an upper bound. Put one such op before the loops. Its operand
    is the same in every thread. A cluster runs whole if its first block is below the count.
    """,
    operands=("index",),
)


def create_loop(builder: Builder, carried: Sequence[Value], options: LoopOptions) -> Operation:
    """A loop with an empty body block."""
    types = [value.type for value in carried]
    attributes = option_attributes(builder, options)
    loop = builder.op(LOOP.name, carried, types, regions=1, extra=attributes)
    builder.block(loop, ["index", "index", "index", *types])
    return loop


def option_attributes(builder: Builder, options: LoopOptions) -> dict[str, Attribute]:
    return {name: as_attribute(builder, value) for name, value in options.stated().items()}


def options_of(op: Operation) -> LoopOptions:
    """The options that a verified loop's attributes state."""
    stated = attributes_of(op)
    return LoopOptions(**{name: python_value(it) for name, it in stated.items() if name in OPTIONS})


def has_empty_body(loop: Operation) -> bool:
    return all(op.name == YIELD.name for op in children(loop))


def expose_symbols(loop: Operation) -> Operation:
    """If the loop's body names a symbol, replace the loop by one with an empty second region."""
    names_symbol = any(map(referenced_symbol, descendants(loop)))
    return with_regions(loop, count=2) if names_symbol else loop


def with_regions(loop: Operation, count: int) -> Operation:
    """Replace the loop by one with the same body and `count` regions."""
    attributes = attributes_of(loop)
    carried = unwrapped(loop.operands)
    types = [value.type for value in carried]
    remade = Builder.before(loop).op(LOOP.name, carried, types, regions=count, extra=attributes)
    for block in list(loop.regions[0].blocks):
        block.append_to(remade.regions[0])
    replace_op(loop, unwrapped(remade.results))
    return remade
