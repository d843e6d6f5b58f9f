"""Launches a kernel under `auto`, in whichever form is fastest for the launch's shape.

It times launches that the program makes anyway, and never waits for a time. A form that fails in
any way is dropped, and the plain kernel runs in its place.
"""

import collections
from collections.abc import Callable, Sequence
from operator import index
from typing import Any, NamedTuple

from ...contract.grid import check_grid, grid_rules
from ...contract.strategies import PLAIN_GRID
from ...hardware.limits import MAX_TILES, Dim3
from ..warning import cause_of
from . import autotuning, streams, tuners
from .autotuning import FormChoice
from .candidates import Candidates
from .launch_hooks import Hooks, TimedHooks
from .launcher import Queue
from .occupancy import multiprocessors, resident_programs
from .options_key import DECORATOR
from .shapes import integers_of, magnitudes_of

_LAUNCHES_BETWEEN_TUNINGS = 2048
_NEVER_AGAIN = 2**62
_KNOWN_SHAPES = 4096
_PLAIN = PLAIN_GRID.name


class _TimedLaunch(NamedTuple):
    stopwatch: Any
    tiles: int


class _Shape:
    """The state of autotuning for one shape of launch. `shapes.py` says what a shape is."""

    def __init__(
        self, magnitudes: Any, choice: FormChoice, candidates: list[str], tiles: int
    ) -> None:
        self.magnitudes, self.tiles = magnitudes, tiles
        self.choice, self.candidates = choice, candidates
        self.untimed_launches = 0 if candidates else _NEVER_AGAIN
        """The launches left until the shape is timed, or timed again."""
        self.is_decided = not candidates
        self.tuning: autotuning.Autotuning | None = None
        self.forms_to_time: collections.deque[str] = collections.deque()
        self.timed: list[_TimedLaunch] = []
        """The launches of this round of autotuning, whose times are yet to be read."""


class Chooser:
    def __init__(self, kernel: Any, device: int, bypass: Callable[[], None]) -> None:
        """`kernel` is the plain form, loaded on `device`.

        `bypass` is called if no grid can gain from another form. Later launches then skip us.
        """
        self._kernel, self._device, self._bypass = kernel, device, bypass
        self._candidates: Candidates = kernel.candidates
        self._plain, self._integers = kernel.queue, integers_of(kernel)
        self._queues: dict[str, Queue] = {_PLAIN: kernel.queue}
        self._residents = 0
        """The plain kernel's programs that fit on the GPU at once. It is 0 until the analysis."""
        # Before the analysis, we know only that reordering needs a loop and a second wave.
        least = multiprocessors(device) + 1 if self._candidates.may_loop else autotuning.LEAST_TILES
        self._least_tiles = 0 if self._candidates.policy.prepares_forms else least
        self._by_launch: dict[Any, _Shape] = {}
        self._by_magnitudes: dict[Any, _Shape] = {}
        self._latest: _Shape | None = None

    def launch(
        self, x: int, y: int, z: int, stream: int, function: int, packed: Any,
        hook_metadata: Any, enter: Any, leave: Any, *arguments: Any,
    ) -> None:  # fmt: skip
        """This replaces Triton's launcher, and takes the same arguments."""
        if not (getattr(enter, "calls", enter) or getattr(leave, "calls", leave)):
            enter = leave = None  # Even an empty chain of hooks costs a call into Python.
        grid, hooks = (index(x), index(y), index(z)), (hook_metadata, enter, leave)
        if self._least_tiles <= grid[0] * grid[1] * grid[2] <= MAX_TILES:
            key = grid, self._integers(arguments)
            self._latest = shape = self._by_launch.get(key) or self._shape_of(key, stream)
            shape.untimed_launches -= 1
            form, _, in_graphs = shape.choice
            is_due = shape.untimed_launches < 0
            if (is_due or in_graphs) and streams.is_capturing(stream):
                form = in_graphs or form
            elif is_due:
                if self._launch_timed(shape, grid, stream, hooks, arguments):
                    return
                form = shape.choice.form
            if form != _PLAIN:
                if leave is not None:
                    return self._launch_form(form, grid, stream, hooks, arguments)
                try:
                    return self._queues[form](grid, stream, hooks, arguments)
                except Exception as error:
                    return self._fall_back(form, error, grid, stream, hooks, arguments)
        self._plain(grid, stream, hooks, arguments)

    def latest_choice(self) -> FormChoice | None:
        """Return the latest shape's form, or None while its forms are being timed."""
        if self._latest is None:
            return self._no_choice()
        return self._latest.choice if self._latest.is_decided else None

    def has_settled_on_plain(self, tiles: int) -> bool:
        """Whether the latest launch, which had so many tiles, has a shape that will stay plain."""
        if tiles < self._least_tiles:
            return True
        if (shape := self._latest) is None:
            return False
        is_plain = shape.choice.form == _PLAIN and shape.choice.in_graphs in (None, _PLAIN)
        return is_plain and shape.is_decided

    def _no_choice(self) -> FormChoice:
        if self._least_tiles <= MAX_TILES:
            return FormChoice(_PLAIN, f"the grid has fewer than {self._least_tiles:,} tiles")
        reason = self._candidates.analysis.plain_reason or autotuning.ALIKE_AND_LARGE
        return FormChoice(_PLAIN, reason)

    def _shape_of(self, key: Any, stream: int) -> _Shape:
        """Find or create a launch's shape. A new one compiles its forms, except in a capture."""
        grid, integers = key
        tiles, magnitudes = grid[0] * grid[1] * grid[2], magnitudes_of(grid, integers)
        if shape := self._by_magnitudes.get(magnitudes):  # Only the exact values are new.
            if len(self._by_launch) < _KNOWN_SHAPES:
                self._by_launch[key] = shape
            return shape
        if tuners.is_trial():
            return _Shape(magnitudes, FormChoice(_PLAIN, "an autotuner is timing it"), [], tiles)
        with self._candidates.lock:
            may_compile = not streams.is_capturing(stream)
            if not self._residents:
                self._find_least_tiles(may_compile)
            if tiles < self._least_tiles or not self._is_legal(grid):
                return _Shape(magnitudes, self._no_choice(), [], tiles)
            if len(self._by_magnitudes) >= _KNOWN_SHAPES:
                self._by_launch.clear()
                self._by_magnitudes.clear()
            if magnitudes not in self._by_magnitudes:
                self._by_magnitudes[magnitudes] = self._new_shape(magnitudes, tiles, may_compile)
            return self._by_magnitudes[magnitudes]

    def _find_least_tiles(self, may_compile: bool) -> None:
        """Analyse the kernel, to find the smallest grid that could gain from another form."""
        traits = self._traits
        self._least_tiles, self._residents = MAX_TILES + 1, 1
        try:
            if traits and self._candidates.names(autotuning.LEAST_TILES):
                self._residents = resident_programs(self._kernel, self._device)
                self._least_tiles = autotuning.least_tiles(traits, self._residents)
        except Exception as error:
            self._candidates.dropped["every form"] = cause_of(error)
        if self._least_tiles > MAX_TILES:
            self._bypass()
        elif self._candidates.policy.prepares_forms:
            for name in self._candidates.names(autotuning.LEAST_TILES):
                self._load(name, may_compile)

    def _is_legal(self, grid: Dim3) -> bool:
        """Under `@persistent` a bad grid raises. Under `enable` the plain launch reports it."""
        if self._candidates.policy.asked_by == DECORATOR:
            check_grid(self._kernel.name, grid, (1, 1, 1))
        return not any(it.is_broken for it in grid_rules(grid, (1, 1, 1)))

    @property
    def _traits(self) -> Any:
        return self._candidates.analysis.traits

    def _new_shape(self, magnitudes: Any, tiles: int, may_compile: bool) -> _Shape:
        names = self._candidates.names(tiles)
        stored = self._stored_choice(magnitudes)
        if stored and autotuning.suits_any_data(self._traits, stored):
            needed = {stored.form, stored.in_graphs or _PLAIN}
            if needed <= {_PLAIN, *names} and all(self._load(it, may_compile) for it in needed):
                return _Shape(magnitudes, stored, [], tiles)
        loaded = [it for it in names if self._load(it, may_compile)]
        shape = _Shape(magnitudes, autotuning.first_guess(self._traits, loaded), loaded, tiles)
        if stored and loaded and {stored.form, stored.in_graphs} <= {None, _PLAIN, *loaded}:
            self._decide(shape, stored)
        return shape

    def _load(self, name: str, may_compile: bool) -> bool:
        """Compile and load a form if that is allowed now. Return whether it can be launched."""
        if may_compile and name not in self._queues:
            try:
                if kernel := self._candidates.kernel(name):
                    kernel._init_handles()
                    self._queues[name] = kernel.queue
            except Exception as error:
                self._candidates.dropped[name] = cause_of(error)
        return name in self._queues

    def _stored_choice(self, magnitudes: Any) -> FormChoice | None:
        if not (self._candidates.policy.remembers and (gpu := streams.model_of(self._device))):
            return None
        stored = self._candidates.store.read("choice", gpu, magnitudes)
        return FormChoice(*stored) if stored else None

    def _store_choice(self, shape: _Shape, choice: FormChoice) -> None:
        has_changed = (choice.form, choice.in_graphs) != (shape.choice.form, shape.choice.in_graphs)
        gpu = self._candidates.policy.remembers and streams.model_of(self._device)
        if gpu and (has_changed or not shape.is_decided):
            self._candidates.store.write(choice, "choice", gpu, shape.magnitudes)

    def _decide(self, shape: _Shape, choice: FormChoice) -> None:
        shape.choice, shape.is_decided, shape.tuning = choice, True, None
        shape.untimed_launches = _LAUNCHES_BETWEEN_TUNINGS

    def _fall_back(self, name: str, error: Exception, *launch: Any) -> None:
        # If the plain launch raises too, the caller is at fault, and the form is not dropped.
        self._plain(*launch)
        with self._candidates.lock:
            self._candidates.dropped.setdefault(name, cause_of(error))
            self._queues.pop(name, None)
            self._by_launch.clear()
            self._by_magnitudes.clear()

    def _launch_form(
        self, name: str, grid: Dim3, stream: int, hooks: Hooks, arguments: Sequence[Any],
        stopwatch: Any = None,
    ) -> None:  # fmt: skip
        """Launch with hooks that tell a failed launch from an exit hook that raised after it."""
        metadata, _, leave = hooks
        timed = TimedHooks(hooks, stopwatch) if stopwatch or leave else None
        queue = self._queues.get(name) or self._plain
        try:
            queue(grid, stream, (metadata, timed.enter, timed.leave) if timed else hooks, arguments)
        except Exception as error:
            if name == _PLAIN or (timed and timed.has_launched):
                raise
            self._fall_back(name, error, grid, stream, hooks, arguments)

    def _launch_timed(
        self, shape: _Shape, grid: Dim3, stream: int, hooks: Hooks, arguments: Sequence[Any]
    ) -> bool:
        """Launch and time the next form that autotuning wants. False if nothing was launched."""
        with self._candidates.lock:
            try:
                if not shape.forms_to_time:
                    self._advance_tuning(shape)
                if not shape.forms_to_time:
                    return False
                stopwatch = streams.stopwatch(self._device, stream)
            except Exception as error:
                self._candidates.dropped["timing"], shape.timed = cause_of(error), []
                shape.forms_to_time.clear()
                self._decide(shape, shape.choice)
                return False
            self._launch_form(shape.forms_to_time[0], grid, stream, hooks, arguments, stopwatch)
            shape.forms_to_time.popleft()
            shape.timed.append(_TimedLaunch(stopwatch, grid[0] * grid[1] * grid[2]))
        return True

    def _advance_tuning(self, shape: _Shape) -> None:
        """If the last round's times are ready, start the next round or take the decision."""
        times: list[float] = []
        for stopwatch, tiles in reversed(shape.timed):
            if (nanoseconds := stopwatch.nanoseconds()) is None:
                return
            times.insert(0, max(nanoseconds, 1) / tiles)
        shape.timed = []
        try:
            if shape.tuning is None:
                shape.tuning = autotuning.autotune(
                    self._traits, shape.candidates, shape.tiles, self._residents
                )
                shape.forms_to_time += next(shape.tuning)
            else:
                shape.forms_to_time += shape.tuning.send(times)
        except StopIteration as ended:
            self._store_choice(shape, ended.value)
            self._decide(shape, ended.value)
