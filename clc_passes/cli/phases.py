"""Tracks a tool's current phase, for `--mlir-timing` and to name the phase after a crash."""

import ctypes
import faulthandler
import mmap
import os
import signal
import sys
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from ..errors import CompileError
from .tool import exit_status

_NAME_BYTES = 128


class Phases:
    def __init__(self) -> None:
        self._seconds: dict[str, float] = defaultdict(float)
        self._current = mmap.mmap(-1, _NAME_BYTES)  # shared with the child of `guard`

    @contextmanager
    def during(self, name: str) -> Iterator[None]:
        self._current[:] = name.encode()[:_NAME_BYTES].ljust(_NAME_BYTES, b"\0")
        start = time.perf_counter()
        try:
            yield
        finally:
            self._seconds[name] += time.perf_counter() - start

    def guard(self, prog: str, job: Callable[[], bool]) -> bool:
        """Run `job` in a child process, since MLIR's parser and passes abort on some input."""
        if (child := os.fork()) == 0:
            status = 1
            try:
                faulthandler.disable()
                status = exit_status(prog, job)
            except BaseException:
                traceback.print_exc()
            finally:
                _leave(status)
        # Forward SIGTERM, so that a timeout leaves no child running.
        previous = signal.signal(signal.SIGTERM, lambda number, _: os.kill(child, number))
        try:
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        finally:
            signal.signal(signal.SIGTERM, previous)
        if status < 0:
            name = self._current[:].rstrip(b"\0").decode() or "start-up"
            if -status in (signal.SIGTERM, signal.SIGKILL):
                raise CompileError(f"stopped in '{name}' by {signal.Signals(-status).name}")
            raise CompileError(f"crashed in '{name}', which cannot handle this input")
        return status == 0

    def report(self) -> str:
        """The timing report, in mlir-opt's layout. A pass that ran several times has one row."""
        total = sum(self._seconds.values())
        rule = f"==={'-' * 73}==="
        rows = [
            f"  {seconds:8.4f} ({100 * seconds / total:5.1f}%)  {name}"
            for name, seconds in (*self._seconds.items(), ("Total", total))
        ]
        heading = [rule, "... Execution time report ...".center(79).rstrip(), rule]
        heading += [f"  Total Execution Time: {total:.4f} seconds", ""]
        return "\n".join([*heading, "  ----Wall Time----  ----Name----", *rows])


def _leave(status: int) -> NoReturn:
    """Flush Python's buffers and those of a kernel's printf, and end the child process."""
    try:
        sys.stderr.flush()
        sys.stdout.flush()
        ctypes.CDLL(None).fflush(None)
    finally:
        os._exit(status)
