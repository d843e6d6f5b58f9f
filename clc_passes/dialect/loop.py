"""`clc.persistent_loop`, its terminator and `clc.tile_count`."""

from collections.abc import Sequence
from types import TracebackType
from typing import Any, Self

from ..errors import CompileError, OpError, suggestion
from ..hardware.limits import MAX_TILES, MAX_WARPS
from ..ir.bindings import (
    UPSTREAM,
    Attribute,
    Block,
    Location,
    Operation,
    Value,
    bindings_of,
    unwrapped,
)
from ..ir.builder import Builder
from ..ir.symbols import referenced_symbol
from ..ir.traversal import attributes_of, children, descendants, replace_op
from .definition import (
    AttributeDefinition,
    OpDefinition,
    choice_attribute,
    i32_attribute,
    type_list,
    type_names,
    unit_attribute,
)

STRATEGIES = ("auto", "clc", "atomic", "static", "grid", "clc-standin")
MAX_STAGES = 16
MAX_BATCH = 128
"""Bounds the damage when heavy tiles follow light ones, and so land in one batch."""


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
        raise OpError(loop, "has more than one body; put all of a tile's work in the first region")
    if not blocks:
        raise OpError(loop, "has an empty region; give it a block that ends in 'clc.yield'")
    wanted = ("index", "index", "index", *carried)
    if (found := type_names(blocks[0].arguments)) != wanted:
        raise OpError(
            loop,
            f"expects block arguments {type_list(wanted)}, the tile's x, y and z and then the "
            f"carried values, found {type_list(found)}",
        )
    for block in blocks:
        last = _last_op(block)
        if last is None or not (last.name in (YIELD.name, "llvm.unreachable") or last.successors):
            raise OpError(
                loop,
                "has a block that ends in neither 'clc.yield' nor a branch; "
                "the body cannot return or break, so yield to go on to the next tile",
            )
    if len(blocks) == 1:
        _check_dominance(blocks[0])


def _last_op(block: Block) -> Operation | None:
    count = len(block.operations)
    return block.operations[count - 1].operation if count else None


def _check_dominance(body: Block) -> None:
    """MLIR takes the one-block region of an unregistered op for a graph, and skips this check."""
    ops = [op.operation for op in body.operations]
    undefined = {result for op in ops for result in unwrapped(op.results)}
    for op in ops:
        for user in (op, *(descendants(op) if len(op.regions) else ())):
            for index, operand in enumerate(unwrapped(user.operands)):
                if operand in undefined:
                    raise OpError(
                        user,
                        f"uses operand #{index} before its definition; define it first, or carry "
                        "it from the previous tile as an operand of the loop",
                    )
        undefined.difference_update(unwrapped(op.results))


def _check_yield(op: Operation) -> None:
    if op.parent is None or op.parent.name != LOOP.name or _last_op(op.block) != op:
        raise OpError(op, "must be the last op of a block directly inside 'clc.persistent_loop'")
    wanted, found = type_names(op.parent.results), type_names(op.operands)
    if wanted != found:
        raise OpError(
            op, f"expects the loop's carried types {type_list(wanted)}, found {type_list(found)}"
        )


def _is_warp_range(found: Attribute) -> bool:
    if not isinstance(found, bindings_of(found).ir.DenseI32ArrayAttr) or len(found) != 2:
        return False
    first, count = found
    return first >= 0 and count >= 1 and first + count <= MAX_WARPS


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
    attributes={
        "strategy": choice_attribute(
            STRATEGIES, "This kernel's scheduler, unless the lowering is given one other than auto."
        ),
        "swizzle": i32_attribute(
            1, MAX_TILES, "Orders the tiles in groups of this many rows (y), column by column."
        ),
        "claim": choice_attribute(
            ("early", "late"),
            "Whether the next tile is claimed before the body, which hides the latency, or after "
            "it, which balances better. The default is early for `clc` and late for `atomic`. "
            "Under `even_tiles` it is early, which then means before a run's last tile.",
        ),
        "stages": i32_attribute(
            1,
            MAX_STAGES,
            "Slots in the ring that hands tiles to the warps. Clusters and roles default to 2.",
        ),
        "max_workers": i32_attribute(1, MAX_TILES, "The most workers that a launch may start."),
        "max_batch": i32_attribute(
            1,
            MAX_BATCH,
            "The most tiles that `atomic` claims at once. Lower it where most tiles return at once "
            "and a few are very heavy. Other strategies have no batches.",
        ),
        "even_tiles": unit_attribute(
            "The tiles cost about the same. `atomic` then claims long runs, each half as long as "
            "the last. It and `static` put a run in one `scf.for`, which a later pass can pipeline."
        ),
        "dependent_launch": unit_attribute(
            "The kernel may start before its predecessor in the stream ends. It waits for that "
            "one at its start, and lets its own successor start after the loop."
        ),
        "overlap_tiles": unit_attribute(
            "Leaves out the barrier between tiles: the body orders its shared memory by itself."
        ),
        "warps": AttributeDefinition(
            f"array<i32: first, count> within {MAX_WARPS} warps",
            _is_warp_range,
            "Makes this loop a warp role: only these warps run it, and every role sees the same "
            "tiles in the same order. No barrier lies between a role's tiles.",
        ),
        "issuer": unit_attribute(
            "This role's first thread claims the tiles. The default is the role with the lowest "
            "warp. An issuer with an empty body is a dedicated scheduler warp."
        ),
    },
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

    The logical grid is then an upper bound. The op stands once, before the loops, and its operand
    is the same in every thread. A cluster runs whole if its first block is below the count.
    """,
    operands=("index",),
)


def create_loop(builder: Builder, carried: Sequence[Value], **options: Any) -> Operation:
    """A loop with an empty body block. Options are its attributes, as Python values."""
    for name in options:
        if name not in LOOP.attributes:
            raise CompileError(
                f"the loop has no option '{name}'; {suggestion(name, LOOP.attributes)}"
            )
    attributes = {
        name: _as_attribute(builder, name, value)
        for name, value in options.items()
        if value is not None and value is not False
    }
    types = [value.type for value in carried]
    loop = builder.op(LOOP.name, carried, types, regions=1, extra=attributes)
    builder.block(loop, ["index", "index", "index", *types])
    return loop


def has_empty_body(loop: Operation) -> bool:
    return all(op.name == YIELD.name for op in children(loop))


def expose_symbols(loop: Operation) -> Operation:
    """The loop, remade with an empty second region if its finished body names a symbol."""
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


def _as_attribute(builder: Builder, name: str, value: Any) -> Attribute:
    def is_i32(item: Any) -> bool:
        return type(item) is int and abs(item) <= MAX_TILES

    found = None
    if value is True:
        found = builder.attribute("unit")
    elif isinstance(value, str):
        found = builder.string(value)
    elif is_i32(value):
        found = builder.attribute(f"{value} : i32")
    elif isinstance(value, tuple | list) and len(value) == 2 and all(map(is_i32, value)):
        found = builder.attribute(f"array<i32: {value[0]}, {value[1]}>")
    definition = LOOP.attributes[name]
    if found is None or not definition.accepts(found):
        raise CompileError(f"loop option '{name}' must be {definition.form}, found {value!r}")
    return found


class PersistentLoop:
    """Builds a `clc.persistent_loop` at the current insertion point.

        with PersistentLoop(zero, swizzle=4) as loop:
            x, y, z = loop.tile
            (total,) = loop.carried
            loop.yield_(arith.addf(total, memref.load(values, [x])))
        (total,) = loop.results

    Keyword options are the op's attributes. Under a DSL's own MLIR package, pass one of its
    locations as `loc`, unless there are carried values to tell the package by.
    """

    def __init__(self, *carried: Value, loc: Location | None = None, **options: Any) -> None:
        values = unwrapped(getattr(item, "result", item) for item in carried)
        known = [loc] if loc is not None else values
        ir = (bindings_of(known[0]) if known else UPSTREAM).ir
        self._builder = Builder(loc or ir.Location.current, ir.InsertionPoint.current)
        # Inside a pass, MLIR aborts on any write to this flag.
        if not self._builder.context.allow_unregistered_dialects:
            self._builder.context.allow_unregistered_dialects = True
        self.operation = create_loop(self._builder, values, **options)
        self._body = self.operation.regions[0].blocks[0]
        self._inside = ir.InsertionPoint(self._body)

    @property
    def tile(self) -> tuple[Value, ...]:
        return tuple(self._body.arguments)[:3]

    @property
    def carried(self) -> tuple[Value, ...]:
        return tuple(self._body.arguments)[3:]

    @property
    def results(self) -> tuple[Value, ...]:
        return tuple(self.operation.results)

    def yield_(self, *values: Value) -> None:
        """End the tile. A loop that carries nothing need not call this."""
        builder = Builder(self._builder.location, self._builder.ir.InsertionPoint.current)
        builder.op(YIELD.name, unwrapped(getattr(item, "result", item) for item in values))

    def __enter__(self) -> Self:
        self._inside.__enter__()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        last = _last_op(self._body)
        if last is None or not (last.name == YIELD.name or last.successors):
            self.yield_()
        self._inside.__exit__(kind, error, traceback)
        self.operation = expose_symbols(self.operation)
