"""The `@triton.jit` function that `persistent` gives."""

import collections
import functools
import hashlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import triton.language as tl
from triton.compiler import ASTSource
from triton.runtime import Autotuner, Heuristics
from triton.runtime.jit import JITFunction

from ...contract.options import TRITON_KEYWORDS, LoopOptions
from ..version import package_hash
from .backend import compile_persistent, make_backend
from .options_key import OPTIONS_KEY, REQUEST_KEY, Request, by_name

_OF_LAUNCH = Request(chooses_at_launch=True)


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

    def __init__(
        self, kernel: JITFunction, options: LoopOptions, request: Request = _OF_LAUNCH
    ) -> None:
        self.__dict__.update(vars(kernel))
        self.device_caches: dict[int, Any] = collections.defaultdict(self.create_binder)
        self.pre_run_hooks = list(kernel.pre_run_hooks)
        self.loop_options, self._request = options, request
        self._is_gluon = kernel.is_gluon()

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
        return compile_persistent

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

    def create_binder(self) -> tuple[Any, ...]:
        kernels, keys, target, _, binder = super().create_binder()
        return kernels, keys, target, make_backend(target), binder

    def _pack_args(
        self, backend: Any, kwargs: dict[str, Any], bound: Any, specialization: Any, options: Any
    ) -> tuple[Any, ...]:
        """Take ours out of a launch's `options`, the keywords that name no parameter."""
        chosen = {name: options[name] for name in TRITON_KEYWORDS.names if name in options}
        others = {name: value for name, value in kwargs.items() if name not in chosen}
        others[OPTIONS_KEY] = by_name(TRITON_KEYWORDS.parse(chosen, self.loop_options))
        others[REQUEST_KEY] = by_name(self._request)
        return super()._pack_args(backend, others, bound, specialization, options)
