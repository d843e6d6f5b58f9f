"""A private copy of `triton.compile`, whose back end has our stages."""

import functools
import types
from typing import Any

from triton._C.libtriton import llvm
from triton.backends.compiler import GPUTarget
from triton.compiler import compiler

from ...contract.options import LoopOptions
from ...errors import CompileError
from ..lowering.library import STEP_PREFIX
from .compiled import PersistentCompiledKernel
from .options_key import OPTIONS_KEY
from .stages import Stages

REFUSED_OPTIONS = {
    "num_ctas": (1, "a persistent Triton kernel has no clusters"),
    "launch_cooperative_grid": (False, "a persistent kernel's programs do not all run at once"),
    "clc": (False, "@persistent already schedules the kernel, with CLC where the GPU has it"),
}


def _private_copy(function: Any, **names: Any) -> Any:
    """One of Triton's functions, with some of its globals replaced."""
    scope = function.__globals__ | names
    return types.FunctionType(
        function.__code__, scope, argdefs=function.__defaults__, closure=function.__closure__
    )


def _link_needed(module: Any, paths: list[str]) -> None:
    """Link only the scheduler's library, which is the last, unless the kernel calls into others.

    NVIDIA's back end reads all libraries or none, and libdevice takes as long as a small kernel.
    """
    declared = [it.name for it in module.get_functions() if it.is_declaration()]
    needs_others = any(not name.startswith(("llvm.", STEP_PREFIX)) for name in declared)
    llvm.link_extern_libs(module, paths if needs_others else paths[-1:])


@functools.cache
def _backend_class(base: Any, is_nvidia: bool) -> type:
    class Backend(base):
        if is_nvidia:
            make_llir = _private_copy(
                base.make_llir,
                llvm=types.SimpleNamespace(**vars(llvm) | {"link_extern_libs": _link_needed}),
            )

        def parse_options(self, given: dict[str, Any]) -> Any:
            for name, (allowed, reason) in REFUSED_OPTIONS.items():
                if given.get(name) not in (None, allowed):
                    raise CompileError(f"cannot use {name}={given[name]}: {reason}; leave it out")
            options = super().parse_options(given)
            vars(options)[OPTIONS_KEY] = LoopOptions(*given.get(OPTIONS_KEY, ()))
            return options

        def add_stages(self, stages: dict[str, Any], options: Any, language: Any) -> None:
            super().add_stages(stages, options, language)
            ours = Stages(stages, options)
            stages.update(ttir=ours.ttir, llir=ours.llir)

    return Backend


def make_backend(target: GPUTarget) -> Any:
    base: Any = type(compiler.make_backend(target))
    return _backend_class(base, target.backend == "cuda")(target)


# Triton's hook for stages is one for the whole process, so it would reach other threads' kernels.
compile_persistent = _private_copy(
    compiler.compile, make_backend=make_backend, CompiledKernel=PersistentCompiledKernel
)
