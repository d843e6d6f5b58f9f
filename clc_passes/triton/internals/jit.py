"""The subclass of Triton's `JITFunction` that `persistent` returns."""

import collections
import functools
import hashlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import triton.language as tl
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction

from ...contract.options import TRITON_KEYWORDS, LoopOptions
from ..version import package_hash
from .caches import DEVICE_CACHES, Setting
from .launch_compile import compile_for_launch
from .options_key import DECORATOR, CompileRequest, LaunchPolicy


def is_compilable(kernel: object) -> bool:
    return isinstance(kernel, JITFunction)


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
        """Only `compare` passes a `request`. Then `enable` and stored choices do not apply."""
        self.__dict__.update(vars(kernel))
        self.device_caches = collections.defaultdict(self.create_binder)
        self.pre_run_hooks = list(kernel.pre_run_hooks)
        self.loop_options, self._request = options, request
        self._is_gluon = kernel.is_gluon()

    def setting_under(self, enabled: Setting | None) -> Setting:
        """Merge the options of `enable` with the decorator's, which take precedence."""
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
        # This is quicker than Triton's closure, which offsets some of our own host time.
        return functools.partial(self.run, grid=grid, warmup=False)

    @property
    def compile(self) -> Callable[..., Any]:
        return compile_for_launch

    @compile.setter
    def compile(self, _: object) -> None:
        """Ignore Triton, which resets this for each device while other threads may launch."""

    @property
    def ASTSource(self) -> type:
        if not self._is_gluon:
            return ASTSource
        from triton.experimental.gluon._runtime import GluonASTSource

        return GluonASTSource

    @ASTSource.setter
    def ASTSource(self, _: object) -> None:
        """Ignore Triton, as for `compile`."""
