"""Launches a wrapped kernel under `auto`, in whichever form is fastest for the launch's shape.

It times launches that the program makes anyway, and reads each time only once that is ready. A form
that fails in any way is dropped, and the plain kernel runs in its place.
"""

import collections
import operator
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from ...contract.grid import check_grid
from ...contract.strategies import PLAIN_GRID
from ...hardware.limits import MAX_TILES
from ..lowering.traits import Traits
from . import contest, streams
from .contest import Choice
from .launcher import is_heard
from .occupancy import residents
from .refusals import target_of

_LAUNCHES_BETWEEN_CONTESTS = 2048
_KNOWN_SHAPES = 4096
_LEADING_ARGUMENTS = 3
_PLAIN = PLAIN_GRID.name


class _Form(NamedTuple):
    run: Callable[..., None]
    function: int
    packed_metadata: Any


class _Timed(NamedTuple):
    stopwatch: Any
    tiles: int


class _Shape:
    """Launches whose grids and integer arguments are alike to within a factor of two."""

    def __init__(self, choice: Choice, rivals: list[str], tiles: int) -> None:
        self.choice, self.rivals, self.tiles = choice, rivals, tiles
        self.untimed_launches = 0
        self.contest: contest.Contest | None = None
        self.planned: collections.deque[str] = collections.deque()
        self.timed: list[_Timed] = []
        """The launches of the contest's last plan."""


class Chooser:
    def __init__(self, kernel: Any, run: Callable[..., None], device: int) -> None:
        """`kernel` is the plain form, loaded on `device`, and `run` is Triton's launcher for it."""
        self._metadata, self._recompile, self._device = kernel.metadata, kernel.recompile, device
        self._traits, self._run = Traits(**kernel.metadata.clc_traits), run
        self._forms = {_PLAIN: _Form(run, kernel.function, kernel.packed_metadata)}
        self._kernels: list[Any] = []  # A kernel unloads its binary when it dies.
        self.dropped: dict[str, str] = {}
        """Why each form that failed did so."""
        try:
            self._residents = residents(kernel, device)
            self._least_tiles = contest.least_tiles(self._traits, self._residents)
        except Exception as error:
            self.dropped["every form"], self._least_tiles = _cause(error), MAX_TILES + 1
        types = enumerate(kernel.src.signature.values(), _LEADING_ARGUMENTS)
        places = [at for at, it in types if isinstance(it, str) and it[0] in "iu"]
        self._integers = operator.itemgetter(*places, *places[:1]) if places else lambda _: ()
        self._by_launch: dict[Any, _Shape] = {}
        self._by_magnitudes: dict[Any, _Shape] = {}
        self._lock = threading.RLock()
        self._latest: _Shape | None = None

    def launch(
        self, x: int, y: int, z: int, stream: int, function: int, packed: Any, *rest: Any
    ) -> None:
        """Takes what Triton's launcher takes."""
        grid = operator.index(x), operator.index(y), operator.index(z)
        if not self._least_tiles <= grid[0] * grid[1] * grid[2] <= MAX_TILES:
            self._run(x, y, z, stream, function, packed, *rest)
            return
        key = grid, self._integers(rest)
        self._latest = shape = self._by_launch.get(key) or self._shape_of(key, stream)
        shape.untimed_launches -= 1
        is_due = shape.untimed_launches < 0
        is_captured = (is_due or shape.choice.in_graphs) and streams.is_capturing(stream)
        if is_due and not is_captured and self._launch_timed(shape, grid, stream, rest):
            return
        form = (is_captured and shape.choice.in_graphs) or shape.choice.form
        if form == _PLAIN:
            self._run(x, y, z, stream, function, packed, *rest)
        else:
            self._launch_form(form, grid, stream, rest)

    def latest_choice(self) -> Choice | None:
        """For the last launch that had a choice, or None while its forms are being timed."""
        if self._latest is None:
            return Choice(_PLAIN, f"the grid has fewer than {self._least_tiles:,} tiles")
        return self._latest.choice if self._latest.contest is None else None

    def _shape_of(self, key: Any, stream: int) -> _Shape:
        """A new shape's forms are all compiled now, but never during a capture."""
        grid, integers = key
        check_grid(self._metadata.name, grid, (1, 1, 1))
        tiles = grid[0] * grid[1] * grid[2]
        magnitudes = tuple(int(it).bit_length() for it in (tiles, *grid, *integers))
        with self._lock:
            for known in (self._by_launch, self._by_magnitudes):
                if len(known) >= _KNOWN_SHAPES:
                    known.clear()
            if magnitudes not in self._by_magnitudes:
                rivals = contest.rivals(self._traits, target_of(self._metadata), tiles)
                if streams.is_capturing(stream):
                    return self._new_shape(rivals, tiles)
                for name in rivals:
                    self._load(name)
                self._by_magnitudes[magnitudes] = self._new_shape(rivals, tiles)
            shape = self._by_launch[key] = self._by_magnitudes[magnitudes]
        return shape

    def _new_shape(self, rivals: list[str], tiles: int) -> _Shape:
        loaded = [it for it in rivals if it in self._forms]
        return _Shape(contest.first_guess(self._traits, loaded), loaded, tiles)

    def _load(self, name: str) -> None:
        if name not in self._forms and name not in self.dropped:
            try:
                kernel = self._recompile(**contest.options_of(name), is_rival=True)
                self._forms[name] = _Form(kernel.run, kernel.function, kernel.packed_metadata)
                self._kernels.append(kernel)
            except Exception as error:
                self.dropped[name] = _cause(error)

    def _drop(self, name: str, error: Exception) -> None:
        with self._lock:
            self.dropped[name] = _cause(error)
            self._forms.pop(name, None)
            self._by_launch.clear()
            self._by_magnitudes.clear()

    def _launch_form(
        self, name: str, grid: Any, stream: int, rest: Any, stopwatch: Any = None
    ) -> None:
        for_hooks, enter, leave, *arguments = rest
        hooks = _Hooks(enter, leave, stopwatch) if stopwatch or is_heard(leave) else None
        run, function, packed = self._forms.get(name) or self._forms[_PLAIN]
        try:
            if hooks:
                run(
                    *grid, stream, function, packed, for_hooks, hooks.enter, hooks.leave, *arguments
                )
            else:
                run(*grid, stream, function, packed, *rest)
        except Exception as error:
            if name == _PLAIN or (hooks and hooks.has_launched):
                raise
            # If this raises too, the fault is the caller's and the form stays.
            _, function, packed = self._forms[_PLAIN]
            self._run(*grid, stream, function, packed, *rest)
            self._drop(name, error)

    def _launch_timed(self, shape: _Shape, grid: Any, stream: int, rest: Any) -> bool:
        """Make the launch a part of the shape's contest, if that needs one now."""
        with self._lock:
            try:
                if not shape.planned:
                    self._plan(shape)
                if not shape.planned:
                    return False
                stopwatch = streams.stopwatch(self._device, stream)
            except Exception as error:
                self.dropped["timing"], shape.contest = _cause(error), None
                shape.planned.clear()
                shape.timed, shape.untimed_launches = [], _LAUNCHES_BETWEEN_CONTESTS
                return False
            self._launch_form(shape.planned[0], grid, stream, rest, stopwatch)
            shape.planned.popleft()
            shape.timed.append(_Timed(stopwatch, grid[0] * grid[1] * grid[2]))
        return True

    def _plan(self, shape: _Shape) -> None:
        if not shape.rivals:
            shape.untimed_launches = MAX_TILES
            return
        times: list[float] = []
        for stopwatch, tiles in reversed(shape.timed):
            if (nanoseconds := stopwatch.nanoseconds()) is None:
                return
            times.insert(0, max(nanoseconds, 1) / tiles)
        shape.timed = []
        try:
            if shape.contest is None:
                shape.contest = contest.contest(
                    self._traits, shape.rivals, shape.tiles, self._residents
                )
                shape.planned += next(shape.contest)
            else:
                shape.planned += shape.contest.send(times)
        except StopIteration as ended:
            shape.choice, shape.contest = ended.value, None
            shape.untimed_launches = _LAUNCHES_BETWEEN_CONTESTS


class _Hooks:
    """Triton's launcher calls these just around the driver, so the time leaves out our own code."""

    def __init__(self, enter: Any, leave: Any, stopwatch: Any) -> None:
        self._enter, self._leave, self._stopwatch = enter, leave, stopwatch
        self.has_launched = False

    def enter(self, metadata: Any) -> None:
        if is_heard(self._enter):
            self._enter(metadata)
        if self._stopwatch:
            self._stopwatch.start()

    def leave(self, metadata: Any) -> None:
        self.has_launched = True
        if self._stopwatch:
            self._stopwatch.stop()
        if is_heard(self._leave):
            self._leave(metadata)


def _cause(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]
