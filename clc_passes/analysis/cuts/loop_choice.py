"""Picks the loops to cut: the tile's first long loop, and the loops after it in its block."""

from ...ir.bindings import Operation, unwrapped
from ...ir.traversal import ancestors, descendants, ops_of, own_name, users
from ..cost_hints import reads_tile
from ..dependence import Walk
from ..effects import Effect
from ..grid_ids import grid_id
from ..reductions.carried import BOUNDS, is_shaped
from ..reductions.polynomials import expand
from ..reductions.terms import make
from .refusal import CannotCutError
from .tile import TileAnalysis

FEWEST_ITERATIONS = 8
"""A shorter loop is not cut, since each piece runs at least four iterations."""
_OTHER_LOOPS = ("scf.while", "affine.for", "scf.parallel", "scf.forall")


def counted_loops(tile: TileAnalysis) -> list[Operation]:
    """The tile's `scf.for` loops that are nested in nothing but `scf.if` ops."""
    loops = (op for op in descendants(tile.loop) if own_name(op) == "scf.for")
    return [
        it
        for it in loops
        if all(own_name(outer) == "scf.if" for outer in tile.within(it)[1:])
        and not tile.dependence.flow.repeats(it.block)
    ]


def working_loops(tile: TileAnalysis) -> list[Operation]:
    """The counted loops, without scalar loops that only compute another loop's bounds."""
    loops = counted_loops(tile)
    loops = [it for it in loops if _moves_tensors(tile, it)] or loops
    bounds = [it for loop in loops for it in unwrapped(loop.operands)[:BOUNDS]]
    searched = tile.dependence.trace(Walk(with_control=False), bounds).values
    return [
        it for it in loops if searched.isdisjoint(unwrapped(it.results)) or _moves_tensors(tile, it)
    ]


def _moves_tensors(tile: TileAnalysis, loop: Operation) -> bool:
    accesses = tile.footprints.accesses(loop, Effect.READS | Effect.WRITES)
    return any(is_shaped(it) for op in accesses for it in unwrapped((*op.operands, *op.results)))


def trip_count(tile: TileAnalysis, loop: Operation) -> int | None:
    """The loop's trip count, if it is a constant."""
    start, end, step = (tile.lifter.term(it) for it in unwrapped(loop.operands)[:BOUNDS])
    length = expand(make("sub", end, start)).number
    return None if length is None or not step.number else max(-int(-length // step.number), 0)


def row_from(first: Operation, loops: list[Operation]) -> list[Operation]:
    """The loops among `loops` in the block of `first`, from `first` on."""
    ops = ops_of(first.block)
    return [it for it in ops[ops.index(first) :] if it in loops]


def choose_loops(tile: TileAnalysis) -> list[Operation]:
    """The loops to cut. No long loop may precede them, since every piece would repeat it."""
    loops = working_loops(tile)
    long = [
        it
        for it in loops
        if (iterations := trip_count(tile, it)) is None or iterations >= FEWEST_ITERATIONS
    ]
    firsts = [it for it in long if all(tile.exclude(other, it) for other in long[: long.index(it)])]
    if not firsts:
        raise _no_long_loop(tile, loops)

    def weight(row: list[Operation]) -> tuple[bool, int]:
        has_results = any(users(it) for loop in row for it in unwrapped(loop.results))
        return has_results, sum(len(descendants(it)) for it in row)

    row = max((row_from(it, loops) for it in firsts), key=weight)
    while row[-1] not in long:
        row.pop()
    if _shares_by_stride(tile, row[0]):
        raise CannotCutError(
            row[0], "this loop already shares the work among the programs by a fixed stride"
        )
    return row


def _no_long_loop(tile: TileAnalysis, loops: list[Operation]) -> CannotCutError:
    for op in tile.code.with_called(descendants(tile.loop)):
        if own_name(op) in _OTHER_LOOPS or (
            len(op.successors) and tile.dependence.flow.repeats(op.block)
        ):
            return CannotCutError(
                op,
                "this loop's iterations cannot be counted beforehand",
                "write it as a `for` over a range",
            )
        if own_name(op) == "scf.for" and tile.loop not in ancestors(op):
            return CannotCutError(op, "this loop is in a function that is not inlined", "inline it")
    if loops:
        longest = max(loops, key=lambda it: trip_count(tile, it) or 0)
        return CannotCutError(
            longest,
            f"this loop has only {trip_count(tile, longest)} iterations, too few to be worth a cut",
        )
    return CannotCutError(tile.loop, "the kernel has no loop to cut")


def _shares_by_stride(tile: TileAnalysis, loop: Operation) -> bool:
    """Whether it is a grid-stride loop, which already spreads the work over the blocks."""
    start, _, step = unwrapped(loop.operands)[:BOUNDS]
    ids = map(grid_id, tile.dependence.sources(Walk(with_control=False), [step]))
    if any(it and not it.names_tile for it in ids):
        return True
    atoms = expand(tile.lifter.term(start))
    first = atoms.atoms[0].detail if list(atoms.values()) == [1] and len(atoms.atoms) == 1 else None
    sources = getattr(first[0], "values", ()) if first else ()
    ops = list(tile.dependence.sources(Walk(with_control=False), sources))
    starts_at_id = len(ops) == 1 and reads_tile(ops[0])
    has_inner_loop = any(own_name(it) == "scf.for" for it in descendants(loop))
    is_map = has_inner_loop or not any(map(users, unwrapped(loop.results)))
    return starts_at_id and tile.lifter.term(step).number != 1 and is_map
