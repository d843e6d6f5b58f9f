"""The `@triton.jit` function that `persistent` gives, wherever it stands among the decorators."""

import collections
import copy
import functools
import hashlib
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

import triton.language as tl
from triton.compiler import ASTSource
from triton.runtime import Autotuner, Heuristics
from triton.runtime.jit import JITFunction

from ...contract.options import TRITON_KEYWORDS, LoopOptions
from ..version import package_hash
from .caches import DEVICE_CACHES, Setting
from .launch_compile import compile_for_launch
from .options_key import DECORATOR, CompileRequest, LaunchPolicy

_MARK = "_clc_options"


def is_compilable(kernel: object) -> bool:
    return isinstance(kernel, JITFunction)


def is_tuner(kernel: object) -> bool:
    return isinstance(kernel, Autotuner | Heuristics)


def parameters(kernel: JITFunction) -> Mapping[str, inspect.Parameter]:
    return kernel.signature.parameters


def is_type(spelling: Any) -> bool:
    try:
        tl.str_to_ty(spelling, None)
    except (KeyError, TypeError, IndexError, AttributeError, ValueError):
        return False
    return True


class PersistentFunction(JITFunction):
    """A copy of a `@triton.jit` function, with caches of its own."""

    device_caches = DEVICE_CACHES

    def __init__(
        self, kernel: JITFunction, options: LoopOptions, request: CompileRequest | None = None
    ) -> None:
        """With a `request`, it is for a measurement, which no rule or kept choice reaches."""
        self.__dict__.update(vars(kernel))
        self.device_caches = collections.defaultdict(self.create_binder)
        self.pre_run_hooks = list(kernel.pre_run_hooks)
        self.loop_options, self._request = options, request
        self._is_gluon = kernel.is_gluon()

    def setting_under(self, enabled: Setting | None) -> Setting:
        """What `enable` asks for fills in the options that the decorator leaves open."""
        if self._request:
            return Setting(self.loop_options, self._request, LaunchPolicy(remembers=False))
        if enabled is None:
            return Setting(self.loop_options)
        both = enabled.options._replace(**self.loop_options.stated())
        options = self.loop_options if TRITON_KEYWORDS.conflict(both) else both
        asked_by = DECORATOR if self.loop_options.stated() else enabled.policy.asked_by
        return Setting(options, policy=enabled.policy._replace(asked_by=asked_by))

    def is_gluon(self) -> bool:
        return self._is_gluon

    @property
    def cache_key(self) -> str:
        key = f"{super().cache_key}-{self.loop_options}-{package_hash()}"
        return hashlib.sha256(key.encode()).hexdigest()

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        # Quicker than Triton's closure, which pays for some of what a launch of workers adds.
        return functools.partial(self.run, grid=grid, warmup=False)

    @property
    def compile(self) -> Callable[..., Any]:
        return compile_for_launch

    @compile.setter
    def compile(self, _: object) -> None:
        """Triton sets its own for each device, where another thread's launch could find it."""

    @property
    def ASTSource(self) -> type:
        if not self._is_gluon:
            return ASTSource
        from triton.experimental.gluon._runtime import GluonASTSource

        return GluonASTSource

    @ASTSource.setter
    def ASTSource(self, _: object) -> None:
        """As for `compile`."""


def with_function(kernel: Any, replace: Callable[[Any], Any]) -> Any:
    """A copy of the tuners over a function, over its replacement. A copy knows the configs that
    the original has found, and keeps its own findings to itself."""
    if not is_tuner(kernel):
        return replace(kernel)
    tuner = copy.copy(kernel)
    tuner.fn = with_function(kernel.fn, replace)
    if hasattr(kernel, "cache"):
        tuner.cache = _Findings(kernel.cache)
    return tuner


class _Findings(dict[Any, Any]):
    """An autotuner's cache of configs, which falls back on another's."""

    def __init__(self, others: Mapping[Any, Any]) -> None:
        self._others = others

    def __contains__(self, key: object) -> bool:
        return dict.__contains__(self, key) or key in self._others

    def __missing__(self, key: Any) -> Any:
        return self.setdefault(key, self._others[key])


def awaits_jit(function: object) -> bool:
    """Whether it is a Python function with a `jit` among its decorators."""
    try:
        source = inspect.getsource(function) if inspect.isfunction(function) else ""
    except OSError:
        return False
    return bool(re.search(r"^\s*@[\w.]*jit\b", source, re.M)) and _is_being_defined(function)


def _is_being_defined(function: Any) -> bool:
    """Afterwards, only the `fn` of a kernel leads to it."""
    return not any(
        isinstance(it, JITFunction) and it.fn is function for it in function.__globals__.values()
    )


def marked(function: Any, options: LoopOptions) -> Any:
    """`function`, such that the `@triton.jit` over it gives a persistent kernel."""
    _watch_for_marks()
    vars(function)[_MARK] = options
    return function


@functools.cache
def _watch_for_marks() -> None:
    theirs = JITFunction.__init__

    @functools.wraps(theirs)
    def initialize(kernel: Any, *arguments: Any, **keywords: Any) -> None:
        theirs(kernel, *arguments, **keywords)
        if (options := getattr(kernel.fn, "__dict__", {}).pop(_MARK, None)) is not None:
            plain, kernel.__class__ = copy.copy(kernel), PersistentFunction
            PersistentFunction.__init__(kernel, plain, options)

    JITFunction.__init__ = initialize
