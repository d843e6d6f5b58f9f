"""Sends the launches of CuTe DSL to the checker.

CuTe DSL still compiles each function and packs its arguments. Only the call of the host code is
replaced, by a call of the same code against stand-ins for CUDA.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import pytest
import torch

from ..errors import LaunchError
from ..hardware.targets import TARGETS, Target
from ..sim.cute.cuda_runtime import UnsupportedHostCodeError
from ..sim.cute.launches import HostCode
from ..sim.cute.planned_simulator import PlannedSimulator
from ..sim.launch_check import LaunchCheck
from ..sim.triton.patching import patch
from .cute_tensors import GpuExport, memory_of, needs_export
from .import_hooks import after_import

_Run = Callable[[Any, Callable[[HostCode], object]], None]
"""Checks the launches of a compiled function, given a way to call its host code."""


@contextlib.contextmanager
def simulated_cute(
    target: Target, workers: int, check: Callable[[str, LaunchCheck], None]
) -> Iterator[None]:
    def run(function: Any, call: Callable[[HostCode], object]) -> None:
        __tracebackhide__ = True
        if not function.__ptx__ or function.ir_module is None:
            pytest.skip("--clc-check cannot run a CuTe DSL function that has no PTX")
        if function.engine is None:
            raise LaunchError(
                f"the CuTe DSL function was not compiled to run on {target.name}; leave out its "
                "--gpu-arch, or name that chip with --clc-target"
            )
        try:
            host = HostCode(function, workers, memory_of)
            launches = host.launches(lambda: call(host))
        except UnsupportedHostCodeError as error:
            pytest.skip(f"--clc-check cannot run this CuTe DSL function: {error}")
        for launch in launches:
            assert isinstance(launch.simulator, PlannedSimulator)
            check(launch.simulator.name, launch)

    with contextlib.ExitStack() as stack:
        best = f"sm_{target.sm}a"
        settings = {
            "CUTE_DSL_ARCH": best if best in TARGETS else target.name,
            "CUTE_DSL_LINEINFO": "1",
            "CUTE_DSL_DISABLE_FILE_CACHING": "1",  # That cache has no PTX.
            "CUTE_DSL_DUMP_DIR": os.environ.get("CUTE_DSL_DUMP_DIR")
            or stack.enter_context(tempfile.TemporaryDirectory()),
        }
        stack.enter_context(mock.patch.dict(os.environ, settings))
        patches: dict[str, Callable[[contextlib.ExitStack, Any], None]] = {
            "cuda.bindings.driver": _provide_context,
            "cutlass.base_dsl.compiler": _keep_ptx,
            "cutlass.base_dsl.export.external_binary_module": _skip_binaries,
            "cutlass.cute.runtime": _export_tensors,
            "cutlass.utils.hardware_info": _describe_card,
            "cutlass.cutlass_dsl.cuda_jit_executor": functools.partial(_catch_plain_calls, run),
            "cutlass.cutlass_dsl.tvm_ffi_provider": functools.partial(_catch_ffi_calls, run),
        }
        for name, action in patches.items():
            after_import(stack, name, functools.partial(action, stack))
        yield


def _provide_context(stack: contextlib.ExitStack, driver: Any) -> None:
    """Libraries make sure of a current context before they ask about the card."""
    success = driver.CUresult.CUDA_SUCCESS
    patch(
        stack,
        driver,
        cuCtxGetCurrent=lambda: (success, driver.CUcontext(1)),
        cuCtxSetCurrent=lambda context: (success,),
    )


def _keep_ptx(stack: contextlib.ExitStack, module: Any) -> None:
    """Set the option itself, since its environment variable also turns off the cache, and warns."""
    apply = module.CompileOptions.apply_envar_settings

    def apply_with_ptx(options: Any, *arguments: Any) -> None:
        options.options[module.KeepPTX].value = True
        apply(options, *arguments)

    patch(stack, module.CompileOptions, apply_envar_settings=apply_with_ptx)


def _skip_binaries(stack: contextlib.ExitStack, module: Any) -> None:
    def skip(*_: Any, **__: Any) -> None:
        reason = "--clc-check cannot run CuTe DSL code that is loaded from a file, which has no PTX"
        pytest.skip(reason, allow_module_level=True)

    patch(stack, module.ExternalBinaryModule, __init__=skip)


def _export_tensors(stack: contextlib.ExitStack, module: Any) -> None:
    create = module._Tensor.__init__

    def create_on_gpu(self: Any, tensor: Any, *arguments: Any, **keywords: Any) -> None:
        self._clc_source = GpuExport(tensor) if needs_export(tensor) else tensor
        create(self, self._clc_source, *arguments, **keywords)

    patch(stack, module._Tensor, __init__=create_on_gpu)


def _describe_card(stack: contextlib.ExitStack, module: Any) -> None:
    card = torch.cuda.get_device_properties(0)
    count = card.multi_processor_count
    patch(
        stack,
        module.HardwareInfo,
        __init__=lambda self, device_id=0: None,
        get_device_multiprocessor_count=lambda self: count,
        get_max_active_clusters=lambda self, cluster_size, stream=None: count // cluster_size,
        get_l2_cache_size_in_bytes=lambda self: card.L2_cache_size,
    )


def _catch_plain_calls(run: _Run, stack: contextlib.ExitStack, module: Any) -> None:
    compiled = module.CudaDialectJitCompiledFunction
    run_itself, bind = compiled.run_compiled_program, compiled.to

    def run_checked(function: Any, pointers: list[Any]) -> Any:
        __tracebackhide__ = True
        if not function.has_gpu_module:
            return run_itself(function, pointers)
        run(function, lambda host: host.call(pointers))
        return 0

    def to(function: Any, device: Any = None) -> Any:
        return function if function.has_gpu_module else bind(function, device)

    patch(stack, compiled, run_compiled_program=run_checked, to=to)


def _catch_ffi_calls(run: _Run, stack: contextlib.ExitStack, module: Any) -> None:
    """Call the function's own entry point for TVM FFI, so that it still checks the arguments."""
    tvm_ffi = sys.modules["tvm_ffi"]

    def call(function: Any, *arguments: Any) -> None:
        __tracebackhide__ = True
        exports: list[GpuExport] = []

        def on_gpu(value: Any) -> Any:
            if isinstance(value, tuple | list):
                return value if isinstance(value, tvm_ffi.Shape) else tuple(map(on_gpu, value))
            if not needs_export(value):
                return value
            exports.append(GpuExport(value.detach()))
            return tvm_ffi.from_dlpack(exports[-1])

        given = on_gpu(arguments)
        run(function, lambda host: tvm_ffi.Function.__from_extern_c__(host.ffi_entry)(*given))

    def call_by_position(function: Any, *arguments: Any) -> None:
        __tracebackhide__ = True
        convert = function.execution_args.convert_python_pointer_args_for_tvm_ffi
        call(function, *convert(arguments, {})[0])

    patch(stack, module.TVMFFIJitCompiledFunction, __call__=call_by_position)
    patch(
        stack,
        module.TVMFFIJitCompiledFunctionWithKwargs,
        _create_tvm_ffi_function=lambda function: functools.partial(call, function),
    )
