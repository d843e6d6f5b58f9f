"""Hooks into the launches of Inductor's kernels, which do not go through `JITFunction`.

Inductor compiles and tunes them as usual. The winning config's *launcher* computes the grid and
calls a *runner*. Only the runner is replaced, so nothing of ours gets into Inductor's caches or its
compile workers.
"""

import functools
import sys
import types
import weakref
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, TypeAlias

import triton
from triton.compiler import ASTSource
from triton.runtime import driver

from ..internals.launch_hooks import Hooks
from ..version import unknown_torch
from ..warning import cause_of, warn_once
from .imports import after_import

Runner: TypeAlias = Callable[..., None]
"""Takes the grid's three sizes, the stream, and what `InductorKernel.unpack` takes."""
Wrapper: TypeAlias = Callable[["InductorKernel", Runner], Runner]

MODULE = "torch._inductor.runtime.triton_heuristics"
_NO_HOOKS = None, None, None

_wrappers: list[Wrapper] = []
_tuners: weakref.WeakSet[Any] = weakref.WeakSet()
"""The tuners that `_adopt` has handled. Each has Inductor's `run` as an instance attribute, so that
later launches skip our patched method."""


class InductorKernel:
    """One of Inductor's kernels, with the config that its tuner has chosen."""

    def __init__(self, tuner: Any, launcher: Any) -> None:
        self.name: str = tuner.fn.__name__
        self.wrapper_state: dict[Any, Any] = {}
        """The wrappers keep their state here, since each `switch` calls them again."""
        self._tuner, self._config = weakref.proxy(tuner), launcher.config
        self._is_static = getattr(launcher, "_is_static", False)

    @functools.cached_property
    def compile_inputs(self) -> tuple[Any, Any, dict[str, Any]]:
        """The source, the target and the options with which Inductor compiled it."""
        tuner = self._tuner
        # A kernel that comes from a worker or from a cache has lost its Python function.
        function = tuner.fn if tuner.fn.fn is not None else tuner._reload_kernel().fn
        meta = tuner._create_compile_meta(self._config)
        source = ASTSource(function, meta["signature"], meta["constants"], meta["configs"][0])
        options = tuner._create_compile_options(self._config, meta)
        return source, driver.active.get_current_target(), options

    def wrap_again(self) -> None:
        """Have the wrappers called again at the next launch."""
        vars(self._tuner).pop("run", None)

    def unpack(self, rest: Sequence[Any]) -> tuple[Hooks, Sequence[Any]]:
        """The hooks and the kernel's arguments, as Triton's launcher takes them."""
        if self._is_static:
            return _NO_HOOKS, self._with_constants((*rest, None))
        return (rest[2], rest[3], rest[4]), rest[5:]

    def check(self, rest: Sequence[Any]) -> None:
        """Raise unless `unpack` understands what the runner was given."""
        types_ = list(self.compile_inputs[0].signature.values())
        expected = len(types_) - types_.count("constexpr") if self._is_static else len(types_) + 5
        if len(rest) != expected:
            raise TypeError(f"its launcher passes {len(rest)} arguments, not {expected}")

    @functools.cached_property
    def _with_constants(self) -> Callable[[Sequence[Any]], Sequence[Any]]:
        """Reinserts the constexprs, which Inductor's launcher omits and Triton's expects."""
        types_ = self.compile_inputs[0].signature.values()
        given = iter(range(len(types_)))
        places = [-1 if it == "constexpr" else next(given) for it in types_]
        return itemgetter(*places) if len(places) > 1 else lambda rest: rest[:1]


def switch(wrapper: Wrapper, is_on: bool) -> None:
    """Add or remove a wrapper of each kernel's runner. Inductor is patched while there is one."""
    others = [it for it in _wrappers if it is not wrapper]
    _wrappers[:] = [*others, wrapper] if is_on else others
    for tuner in list(_tuners):
        _release(tuner)
    if is_on and "torch" in sys.modules and _is_unknown():
        return
    _watch_for_import()
    _update_patch(sys.modules.get(MODULE))


def warn_of_plain(error: Exception) -> None:
    """Warn once, without the kernel's name, since the likely cause is torch's release."""
    warn_once(f"a kernel of Inductor's runs plain, and others may too: {cause_of(error)}")


def _is_unknown() -> bool:
    if reason := unknown_torch(sys.modules["torch"].__version__):
        warn_once(f"{reason}, so the kernels that Inductor writes run plain")
    return bool(reason)


@functools.cache
def _watch_for_import() -> None:
    after_import({MODULE: _update_patch})


def _update_patch(module: Any) -> None:
    if (tuners := getattr(module, "CachingAutotuner", None)) is None:
        return
    theirs = getattr(tuners.run, "clc_original", None)
    if _wrappers and not theirs and not _is_unknown():
        tuners.run, tuners.launchers = _adopting(tuners.run), _LaunchersSetter()
    elif theirs and not _wrappers:
        tuners.run = theirs
        del tuners.launchers


class _LaunchersSetter:
    """A descriptor that undoes the adoption when a tuner gets new launchers, as for pickling.

    It has no `__get__`, so reading the attribute stays as fast as before.
    """

    def __set__(self, tuner: Any, launchers: list[Any]) -> None:
        state = vars(tuner)
        if launchers != state.get("launchers"):
            state.pop("run", None)
        state["launchers"] = launchers


def _adopting(theirs: Callable[..., Any]) -> Callable[..., Any]:
    def run(tuner: Any, *arguments: Any, stream: Any, **keywords: Any) -> Any:
        # Only Inductor's own benchmarks pass keywords.
        if not keywords and _adopt(tuner, arguments) and type(tuner).run is run:
            tuner.run = types.MethodType(theirs, tuner)
        return theirs(tuner, *arguments, stream=stream, **keywords)

    vars(run)["clc_original"] = theirs
    return run


def _adopt(tuner: Any, arguments: tuple[Any, ...]) -> bool:
    """Wrap the runner of the tuner's final launcher. False if that is not yet known."""
    if sys.modules["torch"]._guards.TracingContext.try_get() is not None:
        return False
    if tuner.triton_interpret or tuner.device_props.type != "cuda":
        _tuners.add(tuner)
        return True
    if len(tuner.launchers) != 1 or not hasattr(tuner.launchers[0], "clc_kernel"):
        _finish_tuning(tuner, arguments)
    if len(tuner.launchers) != 1:
        return False
    launcher = _original(tuner.launchers[0])
    try:
        # A launcher that stores its binary is building an AOT package, which runs without Python.
        _use(tuner, [launcher if launcher.store_cubin else _wrapped(tuner, launcher)])
    except Exception as error:
        warn_of_plain(error)
    _tuners.add(tuner)
    return True


def _release(tuner: Any) -> None:
    _tuners.discard(tuner)
    _use(tuner, [_original(it) for it in tuner.launchers])
    vars(tuner).pop("run", None)


def _finish_tuning(tuner: Any, arguments: tuple[Any, ...]) -> None:
    """Do the tuning that Inductor's `run` starts with, so that we can wrap the first launch too."""
    import torch

    if getattr(tuner, "_plugins", None) or tuner.inductor_meta.get("combo_tuning_groups"):
        return
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    if not tuner.launchers:
        tuner.precompile()
    if len(tuner.launchers) > 1:
        tuner.autotune_to_one_config(*arguments)
    (launcher,) = tuner.launchers
    is_descended = getattr(launcher.config, "found_by_coordesc", False)
    if tuner.inductor_meta.get("coordinate_descent_tuning") and not is_descended:
        tuner.launchers = [tuner.coordinate_descent_tuning(launcher, *arguments)]


def _wrapped(tuner: Any, launcher: Any) -> Any:
    """Return a copy of the launcher that calls the wrapped runner."""
    if "clc_kernel" not in vars(launcher):
        build = getattr(tuner, "_build_fast_launcher", lambda _: None)
        launcher.clc_runner = (build(launcher) or launcher).__globals__["runner"]
        launcher.clc_kernel = InductorKernel(tuner, launcher)
    runner = launcher.clc_runner
    for wrapper in _wrappers:
        runner = wrapper(launcher.clc_kernel, runner)
    if runner is launcher.clc_runner:
        return launcher
    ours = types.FunctionType(launcher.__code__, launcher.__globals__ | {"runner": runner})
    vars(ours).update(vars(launcher), clc_original=launcher, _is_static=False)
    return ours


def _original(launcher: Any) -> Any:
    return getattr(launcher, "clc_original", launcher)


def _use(tuner: Any, launchers: list[Any]) -> None:
    if launchers != tuner.launchers:
        tuner.launchers = launchers
        if hasattr(tuner, "_cached_launcher"):
            tuner._cached_launcher = None
