"""A private copy of `triton.compile`, whose back end has our stages."""

import functools
import types
from typing import Any

from triton._C.libtriton import llvm
from triton.backends.compiler import GPUTarget
from triton.compiler import compiler

from ...analysis.tile_costs import TileCosts
from ...contract.options import LoopOptions
from ...contract.plan import PLANNER_THREADS
from ..lowering.library import STEP_PREFIX
from ..lowering.planner import PlannerStep
from . import frame, planner, registers
from .compiled import PersistentCompiledKernel
from .options_key import OPTIONS_KEY, REQUEST_KEY, Request
from .stages import NeedsEarlyWrapError, Stages

_FRAME_OPTIONS = ("num_warps", "launch_pdl", "ptx_version")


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
            options = super().parse_options(given)
            vars(options)[OPTIONS_KEY] = LoopOptions(*given.get(OPTIONS_KEY, ()))
            vars(options)[REQUEST_KEY] = Request(*given.get(REQUEST_KEY, ()))
            return options

        def add_stages(self, stages: dict[str, Any], options: Any, language: Any) -> None:
            super().add_stages(stages, options, language)
            ours = Stages(stages, options, functools.partial(_compile_frame, self.target, options))
            stages.update({name: getattr(ours, name) for name in stages if hasattr(ours, name)})

    return Backend


def make_backend(target: GPUTarget) -> Any:
    base: Any = type(compiler.make_backend(target))
    return _backend_class(base, target.backend == "cuda")(target)


# Triton's hook for stages is one for the whole process, so it would reach other threads' kernels.
_compile = _private_copy(
    compiler.compile, make_backend=make_backend, CompiledKernel=PersistentCompiledKernel
)


def compile_persistent(
    source: Any, target: GPUTarget, options: dict[str, Any], **others: Any
) -> PersistentCompiledKernel:
    def with_changes(key: str, **changes: Any) -> PersistentCompiledKernel:
        kind = LoopOptions if key == OPTIONS_KEY else Request
        changed = kind(*options.get(key, ()))._replace(**changes)
        return compile_persistent(source, target, options | {key: changed}, **others)

    try:
        kernel = _compile(source, target=target, options=options, **others)
    except NeedsEarlyWrapError:
        return with_changes(REQUEST_KEY, may_wrap_late=False)
    if registers.is_flattened_with_spills(kernel):
        unflattened = with_changes(OPTIONS_KEY, even_tiles=False)
        if registers.decline_flatten(kernel, unflattened):
            return unflattened
    if step := kernel.metadata.clc_planner_step:
        _add_planner(kernel, PlannerStep._make(step), target)
    kernel.recompile = functools.partial(with_changes, OPTIONS_KEY)
    return kernel


def _add_planner(kernel: PersistentCompiledKernel, step: PlannerStep, target: GPUTarget) -> None:
    kernel.planner_parameters = planner.parameters_of(step, list(kernel.src.signature.values()))
    options = {"num_warps": PLANNER_THREADS // target.warp_size}
    source = planner.source(step, kernel.planner_parameters)
    request = {REQUEST_KEY: Request(planner_step=step)}
    kernel.planner = _compile(source, target=target, options=options | request)


def _compile_frame(
    target: GPUTarget, theirs: Any, loop: LoopOptions, costs: TileCosts, uses_shared_memory: bool
) -> Any:
    options = {name: getattr(theirs, name) for name in _FRAME_OPTIONS}
    options |= {OPTIONS_KEY: loop, REQUEST_KEY: Request(frame_costs=costs)}
    return _compile(frame.source(uses_shared_memory), target=target, options=options)
