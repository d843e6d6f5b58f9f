"""Launches a wrapped kernel under `auto`, in whichever form is fastest for the launch's shape.

It times launches that the program makes anyway, and reads each time only once that is ready.
"""

import collections
import operator
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import triton
from triton.runtime.errors import PTXASError

from ...contract.grid import check_grid
from ...contract.options import LONGEST_FIRST
from ...contract.strategies import PLAIN_GRID
from ...errors import CompileError
from ...hardware.limits import MAX_TILES
from ..lowering.traits import Traits
from . import contest, workers
from .contest import Choice
from .refusals import target_of

_LAUNCHES_BETWEEN_CONTESTS = 2048
_PLANNERS_HOST_NS = 40_000
"""About the most that a planner adds to the host's part of a launch."""
_LAUNCHES_BETWEEN_LOOKS = 4
_KNOWN_SHAPES = 4096
_LEADING_ARGUMENTS = 3


class _Form(NamedTuple):
    run: Callable[..., None]
    function: int
    packed_metadata: Any


class _Timed(NamedTuple):
    form: str
    stopwatch: Any
    tiles: int


class _Shape:
    """Launches whose grids and integer arguments are alike to within a factor of two."""

    def __init__(self, choice: Choice, form: _Form, rivals: list[str]) -> None:
        self.choice, self.form, self.rivals = choice, form, rivals
        self.untimed_launches = 0
        self.contest: contest.Contest | None = None
        self.planned: collections.deque[str] = collections.deque()
        self.timed: list[_Timed] = []
        """The launches of the contest's last plan."""
        self.waits_for_backlog = False
        """The choice is faster only on the GPU, and so far the GPU has waited for the host."""


class Chooser:
    def __init__(self, kernel: Any, run: Callable[..., None], device: int) -> None:
        """`kernel` is the plain form, loaded on `device`, and `run` is Triton's launcher for it."""
        self._metadata, self._recompile, self._device = kernel.metadata, kernel.recompile, device
        self._traits = Traits(*kernel.metadata.clc_traits)
        self._run, self._residents = run, workers.residents(kernel, device)
        self._forms = {PLAIN_GRID.name: _Form(run, kernel.function, kernel.packed_metadata)}
        self._kernels: list[Any] = []  # A kernel unloads its binary when it dies.
        self._least_tiles = contest.least_tiles(self._traits, self._residents)
        types = enumerate(kernel.src.signature.values(), _LEADING_ARGUMENTS)
        places = [at for at, it in types if isinstance(it, str) and it[0] in "iu"]
        self._integers = operator.itemgetter(*places, *places[:1]) if places else lambda _: ()
        self._by_launch: dict[Any, _Shape] = {}
        self._by_magnitudes: dict[Any, _Shape] = {}
        self._lock = threading.Lock()
        self._latest: _Shape | None = None

    def launch(
        self, x: int, y: int, z: int, stream: int, function: int, packed: Any, *rest: Any
    ) -> None:
        """Takes what Triton's launcher takes."""
        if not self._least_tiles <= int(x) * int(y) * int(z) <= MAX_TILES:
            self._run(x, y, z, stream, function, packed, *rest)
            return
        key = x, y, z, self._integers(rest)
        self._latest = shape = self._by_launch.get(key) or self._shape_of(key)
        shape.untimed_launches -= 1
        if shape.untimed_launches < 0 and self._launch_timed(shape, (x, y, z), stream, rest):
            return
        if shape.waits_for_backlog:
            asks_gpu = shape.untimed_launches % _LAUNCHES_BETWEEN_LOOKS == 0
            if not workers.is_ahead_of_gpu(self._device, stream, asks_gpu):
                self._run(x, y, z, stream, function, packed, *rest)
                return
            shape.waits_for_backlog = False
        run, function, packed = shape.form
        run(x, y, z, stream, function, packed, *rest)

    def latest_choice(self) -> Choice | None:
        """For the last launch that had a choice, or None while its forms are being timed."""
        if self._latest is None:
            return Choice(PLAIN_GRID.name, f"the grid has fewer than {self._least_tiles:,} tiles")
        return self._latest.choice if self._latest.contest is None else None

    def _shape_of(self, key: Any) -> _Shape:
        x, y, z, integers = key
        check_grid(self._metadata.name, (int(x), int(y), int(z)), (1, 1, 1))
        tiles = int(x) * int(y) * int(z)
        magnitudes = tuple(int(it).bit_length() for it in (tiles, x, y, z, *integers))
        with self._lock:
            for known in (self._by_launch, self._by_magnitudes):
                if len(known) >= _KNOWN_SHAPES:
                    known.clear()
            if magnitudes not in self._by_magnitudes:
                rivals = contest.rivals(self._traits, target_of(self._metadata), tiles)
                self._load(contest.likely(self._traits, rivals))
                guess = contest.first_guess(self._traits, tiles)
                self._by_magnitudes[magnitudes] = _Shape(guess, self._form(guess.form), rivals)
            shape = self._by_launch[key] = self._by_magnitudes[magnitudes]
        return shape

    def _launch_timed(self, shape: _Shape, grid: Any, stream: int, rest: Any) -> bool:
        """Make the launch a part of the shape's contest, if that needs one now."""
        with self._lock:
            if not shape.planned:
                self._plan(shape)
            if not shape.planned:
                return False
            # An order's launch takes the host longer, which would hide what it gains on the GPU.
            stopwatch = workers.stopwatch(self._device, stream, LONGEST_FIRST in shape.rivals)
            if stopwatch is None:
                return False
            run, function, packed = self._form(shape.planned[0])
            with stopwatch:
                run(*grid, stream, function, packed, *rest)
            tiles = int(grid[0]) * int(grid[1]) * int(grid[2])
            shape.timed.append(_Timed(shape.planned.popleft(), stopwatch, tiles))
        return True

    def _plan(self, shape: _Shape) -> None:
        times: list[float] = []
        for _, stopwatch, tiles in reversed(shape.timed):
            if (nanoseconds := stopwatch.nanoseconds()) is None:
                return
            times.insert(0, max(nanoseconds, 1) / tiles)
        timed, shape.timed = shape.timed, []
        try:
            if shape.contest is None:
                shape.contest = contest.contest(self._traits, shape.rivals, self._residents)
                shape.planned += next(shape.contest)
            else:
                shape.planned += shape.contest.send(times)
            self._load(list(shape.planned))
        except StopIteration as ended:
            shape.choice, shape.form = ended.value, self._form(ended.value.form)
            shape.contest, shape.untimed_launches = None, _LAUNCHES_BETWEEN_CONTESTS
            is_order = shape.choice.form == LONGEST_FIRST
            shape.waits_for_backlog = is_order and _costs_host_more(timed, times)

    def _form(self, name: str) -> _Form:
        self._load([name])
        return self._forms[name]

    def _load(self, names: list[str]) -> None:
        """The plain kernel stands in for a form that does not fit the GPU."""
        for name in set(names) - self._forms.keys():
            try:
                kernel = self._recompile(**contest.options_of(name))
                form = _Form(kernel.run, kernel.function, kernel.packed_metadata)
                self._kernels.append(kernel)
            except (CompileError, PTXASError, triton.OutOfResources):
                form = self._forms[PLAIN_GRID.name]
            self._forms[name] = form


def _costs_host_more(timed: list[_Timed], times: list[float]) -> bool:
    """Whether the order gains less than its planner costs a host that the GPU has waited for."""
    ordered, plain = (
        min(time * it.tiles for it, time in zip(timed, times, strict=True) if it.form == form)
        for form in (LONGEST_FIRST, PLAIN_GRID.name)
    )
    return plain - ordered < _PLANNERS_HOST_NS and all(it.stopwatch.was_idle for it in timed)
