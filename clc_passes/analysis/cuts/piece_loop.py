"""Finds the loop of a split that stays as written, and checks that it covers exactly the piece."""

from ...ir.bindings import Operation, Value, unwrapped
from ...ir.traversal import ancestors, defining_op
from ..dependence import Walk
from ..effects import OP_TABLE
from ..flow import is_carried
from ..pieces import SplitAndJoin, uncast
from ..reductions.carried import BOUNDS, Carried, holds_floats
from ..reductions.lifting import VIEWS
from ..reductions.polynomials import Polynomial, expand
from . import addresses
from .loop_choice import counted_loops
from .reduction import Reduction, TrackSite
from .refusal import CannotCutError
from .sinks import Sink, is_of_hardware, sinks_of
from .tile import TileAnalysis


def before_views(value: Value) -> Value:
    """The value that `value` was cast, reshaped or broadcast from."""
    while op := defining_op(value := uncast(value)):
        if OP_TABLE.operator(op) not in (*VIEWS, "widen", "round"):
            break
        value = unwrapped(op.operands)[0]
    return value


class PieceLoop:
    def __init__(self, tile: TileAnalysis, pieces: SplitAndJoin) -> None:
        assert pieces.split is not None
        self._tile, self._split = tile, pieces.split
        self._start, self._stop = unwrapped(pieces.split.results)
        self.op = self._find()
        self.carried = Carried(self.op, tile.footprints)
        joined = set(map(before_views, unwrapped(pieces.join.operands if pieces.join else ())))
        self.reduction = Reduction(tile, [self.op], joined, self._pipeline_state())
        (self.loop,) = self.reduction.loops
        self.placed = [at for at in self.loop.steps if self.is_relative(self.carried.starts[at])]
        """The advancing values that the kernel itself initializes from the piece's start."""
        self.end_tests: list[tuple[Operation, int]] = []
        """The comparisons with the piece's end that must use the whole range's end, by operand."""
        self._check_starts()
        self._check_uses(self._counts_from_zero())

    def is_relative(self, *values: Value) -> bool:
        """Whether any of the values is computed from the piece's start or stop."""
        walk = self._tile.dependence.trace(Walk(with_control=False, stops_at=is_carried), values)
        return not walk.values.isdisjoint((self._start, self._stop))

    def _sum(self, value: Value) -> Polynomial:
        return expand(self._tile.lifter.term(value))

    def _find(self) -> Operation:
        """The loop that ends at the piece's stop.

        Other loops on its range may only fill a pipeline.
        """
        ends = {it: unwrapped(it.operands)[1] for it in counted_loops(self._tile)}
        loops = [it for it, end in ends.items() if self.is_relative(end)]
        if not loops:
            raise CannotCutError(
                self._split,
                "no counted loop runs over this range",
                "write a `for` from one result to the other",
            )
        stop = self._tile.lifter.term(self._stop)
        return next((it for it in loops if self._sum(ends[it]).coefficient(stop)), loops[0])

    def _pipeline_state(self) -> set[Value]:
        """The carried values that track a pipeline's stage. They do not restart with the piece."""
        tile, found = self._tile, set[Value]()
        for argument, start in zip(self.carried.arguments, self.carried.starts, strict=True):
            if is_of_hardware(argument):
                found.add(argument)
            elif not holds_floats(argument):
                kinds = {kind for kind, _ in sinks_of(tile, [argument])}
                if kinds <= {Sink.PIPELINE} or (
                    tile.follows_worker([start]) and Sink.SOURCE not in kinds
                ):
                    found.add(argument)
        return found

    def _check_starts(self) -> None:
        for position in self.placed:
            if not addresses.moves_with(self._tile, self.loop, position, self._start):
                raise CannotCutError(
                    self.op,
                    f"{TrackSite(self.loop, position).name} starts from the piece's start, but "
                    "does not move on with the loop's index",
                    "leave the start out",
                )
            del self.loop.steps[position]
        starts = (
            self.carried.starts[at]
            for at in (*self.loop.tracks, *self.loop.steps, *self.loop.replayed)
        )
        if self._tile.follows_worker(starts):
            raise CannotCutError(
                self.op,
                "this loop starts from a value of the worker's last tile",
                "start from zero, and add that after the loop",
            )

    def _counts_from_zero(self) -> bool:
        """Check the loop's bounds.

        True if they are 0 and the piece's length, and not its own ends.
        """
        start, stop = self._sum(self._start), self._sum(self._stop)
        first, end, step = map(self._sum, self.carried.bounds)
        ratio = (
            self._sum(unwrapped(self._split.operands)[2]) * (step.inverse() or Polynomial())
        ).number
        if not ratio or ratio % 1:
            raise CannotCutError(
                self.op,
                "this loop's step does not divide the split's",
                "give the split the loop's step",
            )
        if not first and end == stop - start and not self.loop.replayed:
            return True
        if end != stop or (first != start and not self._is_lane_within_step(first - start)):
            raise CannotCutError(
                self.op,
                "this loop does not run over just the piece",
                "loop from its start to its stop",
            )
        return False

    def _is_lane_within_step(self, offset: Polynomial) -> bool:
        atom = offset.atoms[0] if offset.atoms else None
        if atom is None or offset != Polynomial.of(atom) or self.loop.replayed:
            return False
        value = self._tile.vocabulary.origins[atom][0].value
        lanes, steps = map(self._tile.threads.in_each_thread, (value, self.carried.bounds[2]))
        return bool(lanes and steps and 0 <= min(lanes) <= max(lanes) < min(steps))

    def _check_uses(self, is_from_zero: bool) -> None:
        """Check that only the loop's bounds and the pipeline depend on where the piece lies."""
        tile, index = self._tile, self.carried.index

        def is_harmless(op: Operation, position: int) -> bool:
            if op == self.op:
                return position < 2 or position - BOUNDS in self.placed
            operands, operator = unwrapped(op.operands), OP_TABLE.operator(op)
            if is_from_zero and operator == "add":
                return set(map(uncast, operands)) == {self._start, index}
            is_test = operator == "cmpi" and before_views(operands[position]) == self._stop
            if is_test and self.op in ancestors(op):
                kinds = {kind for kind, _ in sinks_of(tile, unwrapped(op.results))}
                if Sink.PIPELINE not in kinds:
                    self.end_tests.append((op, position))
                    return True
            return False

        roots = [self._start, self._stop, index] if is_from_zero else [self._start, self._stop]
        for kind, op in sinks_of(tile, roots, is_harmless):
            if kind == Sink.DATA or (kind == Sink.SOURCE and self.op in ancestors(op)):
                raise CannotCutError(
                    op,
                    "this depends on where the piece starts or stops, so a cut would change it",
                    "use the loop's index and the whole range's bounds",
                )
