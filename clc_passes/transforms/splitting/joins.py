"""Emits the later pieces' starts, and the join."""

from collections.abc import Mapping, Sequence

from ...analysis.cuts.reduction import Reduction
from ...analysis.cuts.tile import TileAnalysis
from ...analysis.effects import OP_TABLE
from ...analysis.reductions import terms
from ...analysis.reductions.joins import Folds
from ...analysis.reductions.lifting import reduction_kind
from ...analysis.reductions.selections import later
from ...analysis.reductions.terms import Term
from ...dialect.loop import YIELD
from ...dialect.plan_ops import JOIN_PIECES
from ...ir.bindings import Location, Operation, Value, unwrapped
from ...ir.traversal import terminator, users
from .editing import BOUNDS, Language, after, move_after, remade, set_yielded
from .emitting import Emitter


def start_tracks(
    tile: TileAnalysis,
    reduction: Reduction,
    folds: Folds,
    starts: Mapping[Term, Term],
    is_first: Value,
) -> None:
    """Only the first piece keeps the kernel's own starts."""
    for track in reduction.tracks:
        own, loop, position = track.state, track.first.loop.carried.loop, track.first.position
        if folds.later_starts.get(own, starts[own]) is not starts[own]:
            start = unwrapped(loop.operands)[BOUNDS + position]
            emitter = Emitter(tile, loop, {own: start})
            other = emitter.emit(folds.later_starts[own], start.type)
            chosen = emitter.builder.expr("arith.select", [is_first, start, other], start.type)
            loop.operands[BOUNDS + position] = chosen.value


def carry_flags(
    tile: TileAnalysis, reduction: Reduction, folds: Folds, language: Language
) -> tuple[list[Operation], dict[Term, Value]]:
    """Remake the loops that must also carry flags. Returns them, and each state's last value."""
    tracks, loops, ends = reduction.tracks, [], dict[Term, Value]()
    shapes = {it: tracks[it.detail[0].track].start.type for it in folds.flags}
    for number, loop in enumerate(reduction.loops):
        op, body = loop.carried.loop, loop.carried.body
        states = {at: tracks[it].state for at, it in loop.tracks.items()}
        known = {own: loop.carried.arguments[at] for at, own in states.items()}
        starts, updates = list[Value](), list[Value]()
        for flag in (it for it, iterations in folds.flags.items() if iterations[number] is not it):
            states[len(op.results) + len(starts)] = flag
            starts.append(ends.get(flag) or Emitter(tile, op, {}).emit(terms.FALSE, shapes[flag]))
            (known[flag],) = unwrapped([body.add_argument(starts[-1].type, op.location)])
            emitter = Emitter(tile, terminator(body), known)
            updates.append(emitter.emit(folds.flags[flag][number], shapes[flag]))
        if starts:
            op = _carrying_more(op, starts, updates, language)
        ends |= {own: unwrapped(op.results)[at] for at, own in states.items()}
        loops.append(op)
    return loops, ends


def _carrying_more(
    loop: Operation, starts: list[Value], updates: list[Value], language: Language
) -> Operation:
    body, results = loop.regions[0].blocks[0], unwrapped(loop.results)
    set_yielded(body, [*unwrapped(terminator(body).operands), *updates])
    new = remade(loop, [*unwrapped(loop.operands), *starts], [it.type for it in results + starts])
    for old, result in zip(results, unwrapped(new.results), strict=False):
        old.replace_all_uses_with(result)
    language.discard([loop])
    return new


def join_tracks(
    tile: TileAnalysis,
    folds: Folds,
    ends: dict[Term, Value],
    last: Operation,
    location: Location | None,
) -> Operation:
    """Emit the join after `last`. It takes only the values used later, and those that they need."""
    wanted = [own for own, it in ends.items() if users(it)]
    while more := [it for it in ends if it not in wanted and folds.needs(wanted, it)]:
        wanted += more
    wanted = [it for it in ends if it in wanted]
    for own in wanted:
        is_needed = folds.needs([it for it in wanted if it is not own], own)
        if own in folds.operators and not is_needed:
            ends[own], last = _reduced(ends[own], folds.operators[own], last)
    builder = after(last)
    builder.location = location or last.location
    values = [ends[it] for it in wanted] or [builder.const(0).value]
    types = [it.type for it in values]
    join = builder.op(JOIN_PIECES.name, values, types, regions=1)
    for value, result in zip(values, unwrapped(join.results), strict=True):
        value.replace_all_uses_except(result, join)
    if any(folds.operators.get(it) != "add" for it in wanted):
        with builder.at(block := builder.block(join, types * 2)):
            end = builder.op(YIELD.name)
        names = [*wanted, *map(later, wanted)]
        emitter = Emitter(tile, end, dict(zip(names, unwrapped(block.arguments), strict=True)))
        set_yielded(block, [emitter.emit(folds.join(own), ends[own].type) for own in wanted])
    return join


def _reduced(value: Value, operator: str, last: Operation) -> tuple[Value, Operation]:
    """Reduce a tensor before the join if the same operator does so afterwards, to store less."""
    ops: list[Operation] = []
    found, end = (value, last), value
    while (
        len(using := users(end)) == 1
        and using[0].block == last.block
        and len(using[0].operands) == 1
    ):
        op, kind = using[0], OP_TABLE.operator(using[0])
        if kind != "reshape" and (kind != "reduce" or reduction_kind(op) != operator):
            break
        ops.append(op)
        end = unwrapped(op.results)[0]
        if kind == "reduce":
            move_after(found[1], ops)
            found, ops = (end, op), []
    return found


def guard_own_join(
    tile: TileAnalysis, folds: Folds, join: Operation, states: Sequence[object]
) -> None:
    """Keep a floor out of the results of a kernel's own `combine`. `states` are its operands'."""
    if not any(it in folds.keeps for it in states):
        return
    block = join.regions[0].blocks[0]
    arguments, given = unwrapped(block.arguments), unwrapped(terminator(block).operands)
    known: dict[Term, Value] = {}
    for own, first, second in zip(states, arguments, arguments[len(states) :], strict=False):
        known |= {own: first, later(own): second} if isinstance(own, Term) else {}
    emitter = Emitter(tile, terminator(block), known)
    for position, (own, value) in enumerate(zip(states, given, strict=True)):
        if isinstance(own, Term) and own in folds.keeps:
            choices = [emitter.emit(folds.keeps[own], value.type), known[own], value]
            terminator(block).operands[position] = emitter.builder.expr(
                "arith.select", choices, value.type
            ).value
