"""Patches Triton and torch, so that a session sees each launch, autotuning run and graph."""

import contextlib
import functools
import re
import threading
import weakref
from collections.abc import Callable, Iterator
from operator import index
from typing import Any

import torch
from triton.compiler import ASTSource, CompiledKernel, make_backend
from triton.runtime import Autotuner

from ..internals import rules
from ..internals.compiled import LogicalGridKernel, PersistentCompiledKernel
from ..pytorch import inductor
from ..pytorch.imports import after_import
from .profiled_kernel import CannotMeasureError
from .session import ProfileSession, WatchedKernel

_LEADING_ARGUMENTS = 5
"""The number of arguments of Triton's launcher between the stream and the kernel's own."""


@contextlib.contextmanager
def watching(session: ProfileSession) -> Iterator[None]:
    ended = threading.Event()
    with contextlib.ExitStack() as undo:
        undo.callback(ended.set)

        def patch(owner: Any, name: str, wrap: Callable[[ProfileSession, Any], Any]) -> None:
            undo.callback(setattr, owner, name, original := getattr(owner, name))
            setattr(owner, name, wrap(session, original))

        def patch_inductor(module: Any) -> None:
            if not ended.is_set():  # The program may import Inductor after the session.
                patch(module.CachingAutotuner, "bench", _leave_uncounted)

        patch(CompiledKernel, "run", _watch_launches)
        patch(Autotuner, "_bench", _leave_uncounted)
        patch(torch.cuda.CUDAGraph, "capture_begin", _watch_capture_begin)
        patch(torch.cuda.CUDAGraph, "capture_end", _watch_capture_end)
        patch(torch.cuda.CUDAGraph, "replay", _watch_replays)
        patch(torch.autograd.profiler.profile, "_prepare_trace", _stop_our_profile_first)
        after_import({inductor.MODULE: patch_inductor})
        inductor.switch(wrapper := functools.partial(_watch_inductor_launches, session), True)
        undo.callback(inductor.switch, wrapper, False)
        undo.callback(session.gpu_time.stop)
        yield


def _watch_launches(session: ProfileSession, original: property) -> property:
    known: weakref.WeakKeyDictionary[Any, WatchedKernel] = weakref.WeakKeyDictionary()

    def run(kernel: Any, x: int, y: int, z: int, stream: int, *rest: Any) -> None:
        if not session.is_busy:
            if kernel not in known:
                findings = session.findings_of(kernel.src.name, kernel.name)
                findings.is_enabled |= isinstance(kernel, LogicalGridKernel)
                known[kernel] = WatchedKernel(
                    findings, functools.partial(_compile_inputs, weakref.proxy(kernel))
                )
            grid = index(x), index(y), index(z)
            session.before_launch(known[kernel], grid, stream, lambda: rest[_LEADING_ARGUMENTS:])
        original.__get__(kernel)(x, y, z, stream, *rest)

    def get(kernel: Any) -> Callable[..., None]:
        original.__get__(kernel)  # This loads the binary, whose handle the caller reads next.
        return functools.partial(run, kernel)

    return property(get)


def _compile_inputs(kernel: Any) -> tuple[Any, Any, dict[str, Any]]:
    """Recover a kernel's source, target and options. Triton keeps the options in its metadata."""
    if isinstance(kernel, PersistentCompiledKernel):
        raise CannotMeasureError("the program has given it options already")
    if not isinstance(kernel.src, ASTSource):
        raise CannotMeasureError("it was compiled from IR")
    metadata = kernel.metadata
    names = vars(make_backend(metadata.target).parse_options({}))
    options = {name: _hashable(getattr(metadata, name, None)) for name in names}
    # The metadata counts the warps of a kernel's partitions too.
    if warps := re.search(r'"ttg\.num-warps" = (\d+)', kernel.asm.get("ttgir", "")):
        options["num_warps"] = int(warps[1])
    return kernel.src, metadata.target, options


def _hashable(value: Any) -> Any:
    """The metadata is stored as JSON, which turns the options' tuples into lists."""
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def _watch_inductor_launches(
    session: ProfileSession, kernel: inductor.InductorKernel, original: inductor.Runner
) -> inductor.Runner:
    findings = session.findings_of(kernel.name, kernel.name)
    findings.is_enabled |= rules.matching(kernel.name) is not None
    watched = kernel.wrapper_state.setdefault(
        session, WatchedKernel(findings, lambda: kernel.compile_inputs)
    )

    def run(x: int, y: int, z: int, stream: int, *rest: Any) -> None:
        def arguments() -> Any:
            kernel.check(rest)
            return kernel.unpack(rest)[1]

        if not session.is_busy:
            session.before_launch(watched, (x, y, z), stream, arguments)
        with session.busy():  # Otherwise `_watch_launches` might count this launch again.
            original(x, y, z, stream, *rest)

    return run


def _leave_uncounted(session: ProfileSession, original: Callable[..., Any]) -> Callable[..., Any]:
    def bench(*arguments: Any, **keywords: Any) -> Any:
        with session.uncounted():
            return original(*arguments, **keywords)

    return bench


def _watch_capture_begin(
    session: ProfileSession, original: Callable[..., None]
) -> Callable[..., None]:
    def capture_begin(graph: Any, *arguments: Any, **keywords: Any) -> None:
        session.before_capture(graph)
        try:
            original(graph, *arguments, **keywords)
        except BaseException:
            session.after_capture()
            raise

    return capture_begin


def _watch_capture_end(
    session: ProfileSession, original: Callable[..., None]
) -> Callable[..., None]:
    def capture_end(graph: Any) -> None:
        try:
            original(graph)
        finally:
            session.after_capture()

    return capture_end


def _watch_replays(session: ProfileSession, original: Callable[..., None]) -> Callable[..., None]:
    def replay(graph: Any) -> None:
        original(graph)
        session.after_replay(graph)

    return replay


def _stop_our_profile_first(
    session: ProfileSession, original: Callable[..., None]
) -> Callable[..., None]:
    """Torch runs one profile at a time, so ours ends where the program starts its own."""

    def prepare_trace(profile: Any) -> None:
        session.gpu_time.stop()
        original(profile)

    return prepare_trace
