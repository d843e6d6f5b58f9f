"""Follows a program's launches, and measures a few of each kernel's."""

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ...hardware.limits import Dim3
from ..internals import streams
from ..internals.shapes import integers_of, magnitudes_of
from ..warning import cause_of
from .findings import Findings
from .gpu_time import GpuTime
from .profiled_kernel import SPLIT, ProfiledKernel, Sample
from .snapshots import Snapshots, restored


@dataclass
class _Shape:
    """A kernel's launches of one shape, either outside graphs or in one graph."""

    profiled: ProfiledKernel
    findings: Findings
    grid: Dim3
    has_forms: bool
    latest: Sample | None = None
    rounds: int = 0
    """How often it has been launched, or how often its graph has been replayed."""
    launches_in_graph: int = 0
    snapshot: tuple[Any, ...] = ()

    def is_due(self) -> bool:
        """Whether to measure now: at first, and at each power of two if the data sets its time."""
        has_doubled = self.rounds.bit_count() == 1
        return self.has_forms and (self.rounds == 1 or (has_doubled and self.profiled.follows_data))


@dataclass
class _Graph:
    shapes: dict[Any, _Shape] = field(default_factory=dict)
    launches: list[Findings] = field(default_factory=list)


@dataclass
class WatchedKernel:
    """The session's state for one compiled kernel."""

    findings: Findings
    compile_inputs: Callable[[], tuple[Any, Any, dict[str, Any]]]
    profiled: ProfiledKernel | None = None
    has_failed: bool = False
    shapes: dict[Any, _Shape] = field(default_factory=dict)


class ProfileSession:
    def __init__(self, show_progress: Callable[[str], None]) -> None:
        self.findings: dict[str, Findings] = {}
        self.gpu_time, self._snapshots = GpuTime(), Snapshots()
        self._show_progress, self._lock = show_progress, threading.RLock()
        self._thread = threading.local()
        self._graphs: weakref.WeakKeyDictionary[Any, _Graph] = weakref.WeakKeyDictionary()
        self._capture: _Graph | None = None

    def findings_of(self, name: str, name_on_gpu: str) -> Findings:
        found = self.findings.setdefault(name, Findings(name))
        found.names_on_gpu.add(name_on_gpu)
        return found

    @property
    def is_busy(self) -> bool:
        """Whether this thread's launches are ours or torch's compiler's, not the program's."""
        is_compiling = torch._guards.TracingContext.try_get() is not None
        return getattr(self._thread, "is_busy", False) or is_compiling

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        before, self._thread.is_busy = getattr(self._thread, "is_busy", False), True
        try:
            yield
        finally:
            self._thread.is_busy = before

    @contextlib.contextmanager
    def uncounted(self) -> Iterator[None]:
        """Leave the launches and the GPU time inside out of the program's figures."""
        with self.busy(), contextlib.ExitStack() as stack:
            if self._capture is None:
                stack.enter_context(self.gpu_time.paused())
            yield

    def before_launch(
        self, kernel: WatchedKernel, grid: Dim3, stream: int, arguments: Callable[[], Sequence[Any]]
    ) -> None:
        """Count a launch, and perhaps measure it. Our errors become notes, and are not raised."""
        is_captured = streams.is_capturing(stream)
        if is_captured and self._capture is None:
            kernel.findings.note("not measured: it was captured without torch.cuda.CUDAGraph")
            return
        with self._lock, self.busy():
            if self._capture is None:
                self.gpu_time.start()
            graph = self._capture if is_captured else None
            if graph is None:
                kernel.findings.launches += 1
            else:
                graph.launches.append(kernel.findings)
            if kernel.has_failed:
                return
            try:
                kernel.profiled = kernel.profiled or ProfiledKernel(*kernel.compile_inputs())
                self._follow(kernel, kernel.profiled, graph, grid, stream, arguments())
            except Exception as error:
                kernel.has_failed = True
                kernel.findings.note(f"not measured: {cause_of(error)}")

    def _follow(
        self, kernel: WatchedKernel, profiled: ProfiledKernel, graph: _Graph | None,
        grid: Dim3, stream: int, arguments: Sequence[Any],
    ) -> None:  # fmt: skip
        shapes = kernel.shapes if graph is None else graph.shapes
        key = profiled, magnitudes_of(grid, integers_of(profiled.plain)(arguments))
        if (shape := shapes.get(key)) is None:
            forms = profiled.forms(grid[0] * grid[1] * grid[2])
            shape = shapes[key] = _Shape(profiled, kernel.findings, grid, bool(forms))
            kernel.findings.whole_reason = profiled.whole_reason
            if forms in ([], [SPLIT]):
                kernel.findings.note(profiled.why_plain(grid))
            if graph is not None and forms:
                with self._noting_faults(shape):
                    shape.snapshot = self._snapshots.take(arguments, stream)
        if graph is not None:
            shape.launches_in_graph += 1
        elif self._capture is None:  # Waiting for the GPU would invalidate a capture.
            shape.grid = grid
            self._count(shape, 1, lambda: arguments)

    def before_capture(self, graph: Any) -> None:
        with self._lock:
            self.gpu_time.start()
            self._capture = self._graphs[graph] = _Graph()

    def after_capture(self) -> None:
        self._capture = None

    def after_replay(self, graph: Any) -> None:
        if self._capture is not None or (known := self._graphs.get(graph)) is None:
            return
        with self._lock:
            for findings in known.launches:
                findings.launches += 1
            for shape in known.shapes.values():
                arguments = functools.partial(restored, shape.snapshot)
                self._count(shape, shape.launches_in_graph, arguments)

    def _count(self, shape: _Shape, launches: int, arguments: Callable[[], Sequence[Any]]) -> None:
        shape.rounds += 1
        if shape.is_due():
            if shape.latest is None:
                self._show_progress(f"measuring {shape.findings.name} on a grid of {shape.grid}")
            with self.uncounted(), self._noting_faults(shape):
                is_captured = shape.launches_in_graph > 0
                shape.latest = shape.profiled.sample(shape.grid, arguments(), is_captured)
                if shape.latest is None:
                    shape.has_forms = False
                    shape.findings.note(shape.profiled.why_plain(shape.grid))
                else:
                    shape.findings.samples.append(shape.latest)
        if shape.latest is not None:
            shape.latest.launches += launches

    @contextlib.contextmanager
    def _noting_faults(self, shape: _Shape) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            shape.has_forms = False
            shape.findings.note(f"not measured: {cause_of(error)}")
