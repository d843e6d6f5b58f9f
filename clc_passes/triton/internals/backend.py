"""A private copy of `triton.compile`, whose back end runs the stages of `stages.py`."""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import compiler

from ...analysis.cost_hints import CostHints
from ...contract.options import LoopOptions
from ..lowering.splitting import warn_of_whole_tiles
from ..version import package_hash
from . import flatten_spills, registers, template
from .compiled import PersistentCompiledKernel
from .ir_text import parse
from .options_key import (
    OPTIONS_KEY,
    REQUEST_KEY,
    CompileRequest,
    by_name,
    changed,
    options_in,
    request_in,
)
from .stages import CannotSpliceError, Stages

_TEMPLATE_OPTIONS = ("num_warps", "launch_pdl", "ptx_version")


def _private_copy(function: Any, **names: Any) -> Any:
    """Copy a function, and replace some of the globals that the copy sees."""
    scope = function.__globals__ | names
    return types.FunctionType(
        function.__code__, scope, argdefs=function.__defaults__, closure=function.__closure__
    )


@functools.cache
def _backend_class(base: Any) -> type:
    class Backend(base):
        recompile: Callable[..., Any]
        # Triton caches `hash` by instance, which would keep each back end and its kernel alive.
        _their_hash = inspect.unwrap(base.hash)

        def hash(self) -> str:
            return f"{self._their_hash()}-{package_hash()}"

        def parse_options(self, given: dict[str, Any]) -> Any:
            options = super().parse_options(given)
            vars(options)[OPTIONS_KEY] = by_name(options_in(given))
            vars(options)[REQUEST_KEY] = by_name(request_in(given))
            return options

        def add_stages(self, stages: dict[str, Any], options: Any, language: Any) -> None:
            super().add_stages(stages, options, language)
            compile_template = functools.partial(_compile_template, self.target, options)
            ours = Stages(stages, options, compile_template, self.recompile)
            stages.update({name: getattr(ours, name) for name in stages if hasattr(ours, name)})

    return Backend


def make_backend(target: GPUTarget) -> Any:
    base: Any = type(compiler.make_backend(target))
    return _backend_class(base)(target)


def compile_persistent(
    source: Any, target: GPUTarget, options: dict[str, Any], **others: Any
) -> PersistentCompiledKernel:
    """Compile with our stages, and again with other options if the result calls for it."""

    def recompile(**changes: Any) -> PersistentCompiledKernel:
        return compile_persistent(source, target, changed(options, **changes), **others)

    def own_backend(target: GPUTarget) -> Any:
        backend = make_backend(target)
        backend.recompile = recompile
        return backend

    # Triton's own hook for stages is global, so it would also affect other kernels.
    compile_ = _private_copy(
        compiler.compile, make_backend=own_backend, CompiledKernel=PersistentCompiledKernel
    )
    try:
        kernel = compile_(source, target=target, options=options, **others)
    except CannotSpliceError:
        return recompile(may_splice=False)
    if registers.needs_smaller_join(kernel.metadata):
        return recompile(saves_registers=True)
    if flatten_spills.is_flattened_with_spills(kernel):
        unflattened = recompile(even_tiles=False)
        if flatten_spills.decline_flatten(kernel, unflattened):
            return unflattened
    kernel.recompile = recompile
    if reason := kernel.metadata.clc_whole_reason:
        warn_of_whole_tiles(reason)
        kernel.recompile = functools.partial(recompile, split=False)
    return kernel


def first_module(source: Any, target: GPUTarget, given: dict[str, Any], text: str | None) -> Any:
    """Run Triton's front end. If an earlier compile kept its output as `text`, parse that."""
    backend, context = make_backend(target), ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    if text is not None:
        return parse(text, context)
    options = backend.parse_options(given)
    emitters = backend.get_codegen_implementation(options)
    module = source.make_ir(target, options, emitters, backend.get_module_map(), context)
    module.context = context
    return module


def lowered_fields(module: Any, target: GPUTarget, given: dict[str, Any]) -> dict[str, Any]:
    """Return the `clc_*` fields of the kernel's metadata, without compiling the kernel."""
    fields: dict[str, Any] = {}
    Stages({}, make_backend(target).parse_options(given), _never, _never).with_loop(module, fields)
    return fields


def _never(*_: Any, **__: Any) -> Any:
    raise AssertionError("an analysis compiles nothing")


def _compile_template(
    target: GPUTarget, theirs: Any, loop: LoopOptions, costs: CostHints, uses_shared_memory: bool
) -> Any:
    options = {name: getattr(theirs, name) for name in _TEMPLATE_OPTIONS}
    request = CompileRequest(is_template=True, template_costs=costs._asdict())
    options |= {OPTIONS_KEY: by_name(loop), REQUEST_KEY: by_name(request)}
    return compile_persistent(template.source(uses_shared_memory), target, options)
