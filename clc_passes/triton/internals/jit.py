"""The `@triton.jit` function that `persistent` gives."""

import collections
import functools
import hashlib
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import triton.language as tl
from triton.runtime.jit import JITFunction

from ...contract.options import TRITON_KEYWORDS, LoopOptions
from .backend import compile_persistent, make_backend
from .options_key import OPTIONS_KEY


def is_interpreted(kernel: object) -> bool:
    # Importing the class would need NumPy and more of Triton than a compile does.
    return type(kernel).__name__ == "InterpretedFunction"


def is_compilable(kernel: object) -> bool:
    return isinstance(kernel, JITFunction) and not kernel.is_gluon()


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

    def __init__(self, kernel: JITFunction, options: LoopOptions) -> None:
        self.__dict__.update(vars(kernel))
        self.device_caches: dict[int, Any] = collections.defaultdict(self.create_binder)
        self.pre_run_hooks = list(kernel.pre_run_hooks)
        self.loop_options = options

    @property
    def cache_key(self) -> str:
        key = f"{super().cache_key}-{self.loop_options}-{_package_hash()}"
        return hashlib.sha256(key.encode()).hexdigest()

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        # Quicker than Triton's closure, which pays for some of what a launch of workers adds.
        return functools.partial(self.run, grid=grid, warmup=False)

    def create_binder(self) -> tuple[Any, ...]:
        kernels, keys, target, _, binder = super().create_binder()
        self.compile = compile_persistent
        return kernels, keys, target, make_backend(target), binder

    def _pack_args(
        self, backend: Any, kwargs: dict[str, Any], bound: Any, specialization: Any, options: Any
    ) -> tuple[Any, ...]:
        """Take ours out of a launch's `options`, the keywords that name no parameter."""
        chosen = {name: options[name] for name in TRITON_KEYWORDS.names if name in options}
        others = {name: value for name, value in kwargs.items() if name not in chosen}
        others[OPTIONS_KEY] = TRITON_KEYWORDS.parse(chosen, self.loop_options)
        return super()._pack_args(backend, others, bound, specialization, options)


@functools.cache
def _package_hash() -> str:
    """A hash of our source, so that Triton's cache serves no other version's kernels."""
    sources = sorted(Path(__file__).parents[2].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
