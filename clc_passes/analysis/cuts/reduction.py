"""Classifies the values that the cut loops carry.

A *position*, such as a pointer or a counter, is recomputed by each piece for itself. A *track*,
such as a sum, is joined across the pieces. A track may pass from one loop into the next.
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...ir.bindings import Operation, Value, unwrapped
from ...ir.traversal import defining_op, own_name, terminator, users
from ..dependence import Walk
from ..effects import Effect
from ..reductions.carried import Carried, Increment, element_type, holds_floats, is_shaped
from ..reductions.folds import prove_folds
from ..reductions.joins import Assumptions, Folds, Iteration, UnprovedTrackError, state_of
from ..reductions.lifting import Lifter
from ..reductions.terms import Term
from .refusal import CannotCutError, name_of
from .tile import TileAnalysis


@dataclass
class CutLoop:
    """One loop, with each live carried value in `steps`, `replayed` or `tracks`, by its index."""

    carried: Carried
    steps: dict[int, list[Increment]] = field(default_factory=dict)
    """The values that advance by a fixed amount in each iteration."""
    replayed: set[int] = field(default_factory=set)
    """The values that a piece recomputes, by running their ops for the iterations before it."""
    tracks: dict[int, int] = field(default_factory=dict)
    """The values that are joined, each with the number of its track."""

    @property
    def replays_all(self) -> bool:
        """Whether a piece must replay all earlier iterations, and not only the last one."""
        return any(self.carried.sources(self.carried.updates[at]) for at in self.replayed)


class TrackSite(NamedTuple):
    """One carried value of one loop."""

    loop: CutLoop
    position: int

    @property
    def result(self) -> Value:
        return self.loop.carried.results[self.position]

    @property
    def name(self) -> str:
        return name_of(self.loop.carried.arguments[self.position], self._update)

    @property
    def op(self) -> Operation:
        carried = self.loop.carried
        return (carried.is_inside(self._update) and defining_op(self._update)) or carried.loop

    @property
    def _update(self) -> Value:
        """The value assigned to it, looking into branches and inner loops, for error messages."""
        value = self.loop.carried.updates[self.position]
        while (op := defining_op(value)) and own_name(op) in ("scf.if", "scf.for"):
            position = unwrapped(op.results).index(value)
            given = (unwrapped(terminator(it.blocks[0]).operands)[position] for it in op.regions)
            if (inner := next(filter(defining_op, given), None)) is None:
                break
            value = inner
        return value


@dataclass
class Track:
    state: Term
    first: TrackSite
    last: TrackSite

    @property
    def start(self) -> Value:
        return self.first.loop.carried.starts[self.first.position]


class Reduction:
    def __init__(
        self,
        tile: TileAnalysis,
        loops: Sequence[Operation],
        joined: Container[Value] = (),
        ignored: Container[Value] = (),
    ) -> None:
        """Results in `joined` always become tracks. Loop arguments in `ignored` are skipped."""
        self._tile, self._joined = tile, joined
        self.loops = [CutLoop(Carried(it, tile.footprints)) for it in loops]
        self.tracks: list[Track] = []
        for loop in self.loops:
            self._classify(loop, ignored)

    def _classify(self, loop: CutLoop, ignored: Container[Value]) -> None:
        carried = loop.carried
        live = {at for at in carried.live if carried.arguments[at] not in ignored}
        steering = carried.needed_by({at for at in live if carried.uses[at]})
        for position in sorted(live):
            is_joined = carried.results[position] in self._joined
            if not is_joined and (steps := carried.steps(position)) is not None:
                loop.steps[position] = steps
            elif not is_joined and self._can_replay(carried, position, position in steering):
                loop.replayed.add(position)
            elif position in steering:
                raise self._scan_error(loop, position)
            else:
                self._add_to_track(TrackSite(loop, position))
        for position in carried.needed_by(loop.replayed) & loop.tracks.keys():
            raise self._scan_error(loop, position)

    def _can_replay(self, carried: Carried, position: int, steers: bool) -> bool:
        """Whether a piece can cheaply recompute the value that earlier iterations would leave.

        It can for data that the previous iteration loaded, and for an offset that scalars advance.
        """
        needed, footprints = carried.needed_by({position}), self._tile.footprints
        if users(carried.results[position]) or not users(carried.arguments[position]):
            return False
        is_recurrence = bool(carried.sources(carried.updates[position]))
        if is_recurrence and (
            not steers or any(holds_floats(carried.arguments[at]) for at in needed)
        ):
            return False
        inputs = self._inputs(carried, needed)
        if any(footprints.effects(it) & (Effect.WRITES | Effect.OBSERVES) for it in inputs):
            return False
        reads = [it for it in inputs if footprints.effects(it) & Effect.READS]
        # An earlier piece may already have overwritten what the replay would load.
        if any(footprints.conflict(it, carried.loop) for it in reads):
            return False
        if not is_recurrence:
            return True
        loads = [it for it in reads if not len(it.regions)]
        are_scalars = not any(is_shaped(it) for op in loads for it in unwrapped(op.results))
        all_loads = footprints.accesses(carried.loop, Effect.READS)
        saves_loads = not loads or len(loads) < len(all_loads)
        return are_scalars and saves_loads and all(map(self._tile.memory.is_global, loads))

    def _inputs(self, carried: Carried, positions: set[int]) -> list[Operation]:
        def is_end(value: Value) -> bool:
            return value in carried.arguments or not carried.is_inside(value)

        updates = [carried.updates[at] for at in positions]
        return list(self._tile.dependence.sources(Walk(with_shared=True, stops_at=is_end), updates))

    def _scan_error(self, loop: CutLoop, position: int) -> CannotCutError:
        carried, site = loop.carried, TrackSite(loop, position)
        uses = (
            it
            for at in sorted(carried.live)
            if position in carried.needed_by({at})
            for it in carried.uses[at]
        )
        use = next(uses, site.op)
        effects = self._tile.footprints.effects(use)
        if Effect.WRITES in effects:
            verb = "stores"
        elif Effect.READS in effects:
            verb = "loads by"
        else:
            verb = "uses"
        return CannotCutError(
            use,
            f"the loop {verb} the running value of {site.name}, which a piece that starts midway "
            "cannot know",
            "work it out from the loop's index, or use it only after the loop",
        )

    def _add_to_track(self, site: TrackSite) -> None:
        start = site.loop.carried.starts[site.position]
        for number, track in enumerate(self.tracks):
            if (
                track.last.result == start
                and track.last.loop is not site.loop
                and len(users(start)) == 1
            ):
                track.last, site.loop.tracks[site.position] = site, number
                return
        site.loop.tracks[site.position] = number = len(self.tracks)
        self.tracks.append(Track(state_of(number, start, element_type(start)), site, site))

    def iterations(self) -> tuple[list[Iteration], bool]:
        """Each loop's body, and whether any is that of an inner loop, which may run zero times."""
        found, is_nested = [], False
        for loop in self.loops:
            carried, tracks = loop.carried, loop.tracks
            while inner := self._passed_on(carried, tracks):
                (carried, tracks), is_nested = inner, True
            arguments = {track: carried.arguments[at] for at, track in tracks.items()}
            lifter = Lifter(
                self._tile.vocabulary, carried, {it: at for at, it in arguments.items()}
            )
            found.append(
                Iteration(lifter, arguments, {it: carried.updates[at] for at, it in tracks.items()})
            )
        return found, is_nested

    def _passed_on(
        self, carried: Carried, tracks: dict[int, int]
    ) -> tuple[Carried, dict[int, int]] | None:
        """The inner loop that makes all of an iteration's updates to the tracks, if there is
        one."""
        makers = [defining_op(carried.updates[at]) for at in tracks]
        loop = makers[0] if makers else None
        if (
            loop is None
            or own_name(loop) != "scf.for"
            or any(it is None or it != loop for it in makers)
        ):
            return None
        inner = Carried(loop, self._tile.footprints)
        places = {at: inner.results.index(carried.updates[at]) for at in tracks}
        for at, place in places.items():
            if inner.starts[place] != carried.arguments[at] or len(users(inner.starts[place])) > 1:
                return None
        own = set(places.values())
        if inner.needed_by(inner.needed_by(own) - own) & own:
            return None
        return inner, {place: tracks[at] for at, place in places.items()}

    def starts(self) -> dict[Term, Term]:
        """Each state's initial value if that is a constant, and otherwise the state itself."""
        lifted = ((it.state, self._tile.lifter.term(it.start)) for it in self.tracks)
        return {own: own if start.number is None else start for own, start in lifted}

    def needs_first(self, folds: Folds) -> bool:
        """Whether the first piece starts from other values than the later pieces."""
        starts = self.starts()
        return any(it is not starts.get(own, it) for own, it in folds.later_starts.items())

    def prove(self, assumptions: Assumptions) -> Folds:
        iterations, is_nested = self.iterations()
        may_be_empty = assumptions.may_be_empty or is_nested
        try:
            return prove_folds(
                iterations, self.starts(), assumptions._replace(may_be_empty=may_be_empty)
            )
        except UnprovedTrackError as error:
            site = self.tracks[error.track].last
            origins = self._tile.vocabulary.origins.get(error.term, ()) if error.term else ()
            op = next(filter(None, (defining_op(it.value) for it in origins)), site.op)
            raise CannotCutError(op, f"{site.name} {error.cause}") from None
