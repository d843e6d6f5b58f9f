"""The GPU's time in each kernel of the program, from torch's profiler."""

import collections
import contextlib
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from ..internals.template import OwnFunction
from ..warning import cause_of


def clc_pause():  # type: ignore[no-untyped-def]
    pass


def clc_resume():  # type: ignore[no-untyped-def]
    pass


class GpuTime:
    """Runs torch's profiler. Two empty kernels bracket our own work, so that it is left out."""

    def __init__(self) -> None:
        self.microseconds: dict[str, float] = {}
        """The GPU's time by kernel name. It is filled in by `stop`."""
        self.failure: str | None = None
        self._profile: Any = None
        self._has_started, self._pauses = False, 0
        self._markers = [OwnFunction(it) for it in (clc_pause, clc_resume)]

    def start(self) -> None:
        """Only the main thread starts the profile, since torch must stop it in the same thread."""
        if self._has_started or threading.current_thread() is not threading.main_thread():
            return
        self._has_started = True
        if torch.autograd._profiler_enabled():
            self.failure = "the program runs torch's profiler itself"
            return
        try:
            torch.cuda.synchronize()
            profile = torch.autograd.profiler.profile(
                use_cpu=False, use_device="cuda", use_kineto=True
            )
            profile.__enter__()
            self._profile = profile
        except Exception as error:
            self.failure = cause_of(error)

    def stop(self) -> None:
        profile, self._profile = self._profile, None
        if profile is None:
            return
        try:
            profile.__exit__(None, None, None)
            self.microseconds = own_microseconds(
                (it.start_ns(), it.duration_ns(), it.name())
                for it in profile.kineto_results.events()
                if it.device_type() == torch.autograd.DeviceType.CUDA
            )
        except Exception as error:
            self.failure = cause_of(error)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._pauses += 1
        if self._pauses == 1:
            self._mark(self._markers[0])
        try:
            yield
        finally:
            self._pauses -= 1
            if self._pauses == 0:
                self._mark(self._markers[1])

    def _mark(self, marker: Any) -> None:
        torch.cuda.synchronize()
        if self._profile is not None:
            marker[(1,)]()
            torch.cuda.synchronize()


def own_microseconds(events: Iterable[tuple[int, int, str]]) -> dict[str, float]:
    """Each event is a start and a duration in nanoseconds, and a name."""
    found: dict[str, float] = collections.defaultdict(float)
    is_paused = False
    for _, nanoseconds, name in sorted(events):
        if name in (clc_pause.__name__, clc_resume.__name__):
            is_paused = name == clc_pause.__name__
        elif not (is_paused or name.startswith(("Memcpy", "Memset"))):
            found[name] += nanoseconds / 1000
    return dict(found)
