"""All use of Triton's internals. Nothing here changes Triton itself, or any other kernel.

A `PersistentFunction` compiles through a private copy of `triton.compile`, whose back end lowers
the loop before the `ttir` stage and links the scheduler's steps in the `llir` stage.
"""

import collections
import copy
import functools
import hashlib
import inspect
import re
import tempfile
import types
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import triton
import triton.language as tl
from triton._C.libtriton import ir, llvm, passes
from triton.backends.compiler import GPUTarget
from triton.compiler import compiler
from triton.runtime import driver
from triton.runtime.jit import JITFunction

from ..contract.convention import LaunchConvention
from ..errors import CompileError, suggestion
from ..hardware.targets import Target, find_target
from . import workers as launch
from .library import LIBRARY_NAME, STEP_PREFIX, place_state
from .lower_ttir import Lowered, lower
from .options import LoopOptions
from .ttir import TILES_SYMBOL

_OPTIONS = "clc_options"
"""Where `LoopOptions` lie among Triton's options, and so in its cache keys and metadata."""
_INVALID_ATTRIBUTE = "clc_has_no_dialect"
_REFUSED_OPTIONS = {
    "num_ctas": (1, "a persistent Triton kernel has no clusters"),
    "launch_cooperative_grid": (False, "a persistent kernel's programs do not all run at once"),
    "clc": (False, "@persistent already schedules the kernel, with CLC where the GPU has it"),
}


def tiles(*arguments: Any, _semantic: Any = None, **options: Any) -> Any:
    """Marks the loop over a worker's tiles: `for _ in range(tiles()):`.

    Code before and after the loop runs once for each worker. In the body, `tl.program_id` is the
    tile. Under `TRITON_INTERPRET=1` each worker has one tile.
    """
    if arguments or options:
        raise CompileError("tiles() takes no arguments in Triton; give options to @persistent(...)")
    if _semantic is None and triton.knobs.runtime.interpret:
        return 1
    if _semantic is None or not hasattr(_semantic.builder.options, _OPTIONS):
        raise CompileError("tiles() is only for a kernel that has @persistent over its @triton.jit")
    builder = _semantic.builder
    operands, result = [builder.get_int32(0)], builder.get_int32_ty()
    marker = builder.create_extern_elementwise("", "", TILES_SYMBOL, operands, result, False)
    return tl.tensor(marker, tl.int32)


tiles.__triton_builtin__ = True  # type: ignore[attr-defined]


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
        self.compile = _compile
        return kernels, keys, target, _make_backend(target), binder

    def _pack_args(
        self, backend: Any, kwargs: dict[str, Any], bound: Any, specialization: Any, options: Any
    ) -> tuple[Any, ...]:
        """`options` are the keywords that name no parameter of the kernel."""
        chosen = {name: options[name] for name in LoopOptions._fields if name in options}
        others = {name: value for name, value in kwargs.items() if name not in chosen}
        others[_OPTIONS] = self.loop_options._replace(**chosen).checked()
        return super()._pack_args(backend, others, bound, specialization, options)


def compile_for(
    kernel: PersistentFunction,
    signature: dict[str, Any],
    constexprs: dict[str, Any],
    divisors: dict[str, int],
    target: Target,
    options: dict[str, Any],
) -> Any:
    """Compile with no GPU. `divisors` are known to divide those arguments, or their addresses."""
    gpu = gpu_target(target)
    known = [*vars(compiler.make_backend(gpu).parse_options({})), *LoopOptions._fields]
    for name in options.keys() - {*known, *_REFUSED_OPTIONS}:
        raise CompileError(f"unknown option '{name}' for {target.name}; {suggestion(name, known)}")
    try:
        _make_backend(gpu).parse_options(options)
    except (AssertionError, TypeError, ValueError) as error:
        raise CompileError(f"Triton refuses options {options} for {target.name}: {error}") from None
    attributes = {
        (kernel.arg_names.index(name),): [["tt.divisibility", divisor]]
        for name, divisor in divisors.items()
    }
    source = compiler.ASTSource(kernel, signature, constexprs, attributes)
    return _compile(source, target=gpu, options={**options, _OPTIONS: kernel.loop_options})


def gpu_target(target: Target) -> GPUTarget:
    if target.vendor == "nvidia":
        return GPUTarget("cuda", target.sm, target.warp_size)
    return GPUTarget("hip", target.name, target.warp_size)


@functools.cache
def _package_hash() -> str:
    """Keeps Triton's cache from serving a kernel that another version of the lowering made."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


class _Stages:
    """Our additions to one compile."""

    lowered: Lowered

    def __init__(self, stages: dict[str, Callable[..., Any]], options: Any) -> None:
        self._make_ttir, self._make_llir = stages["ttir"], stages["llir"]
        self._options = options

    def ttir(self, module: Any, metadata: dict[str, Any]) -> Any:
        options = self._options
        _inline(module)
        self.lowered = lower(
            _generic_text(module),
            find_target(options.arch.replace("sm", "sm_")),
            options.num_warps * options.warp_size,
            getattr(options, _OPTIONS),
            dependent_launch=bool(getattr(options, "launch_pdl", False)),
        )
        metadata["clc_strategy"] = self.lowered.convention.strategy
        with tempfile.NamedTemporaryFile("w", suffix=".ttir", encoding="utf-8") as file:
            print(self.lowered.ttir, file=file, flush=True)
            persistent = ir.parse_mlir_module(file.name, module.context)
        persistent.context = module.context
        return self._make_ttir(persistent, metadata)

    def llir(self, module: Any, metadata: dict[str, Any]) -> str:
        if self.lowered.library is None:
            return self._make_llir(module, metadata)
        with tempfile.NamedTemporaryFile("w", suffix=".ll", encoding="utf-8") as file:
            print(self.lowered.library, file=file, flush=True)
            libraries = (*self._options.extern_libs, (LIBRARY_NAME, file.name))
            vars(self._options)["extern_libs"] = libraries
            text = self._make_llir(module, metadata)
        if state_bytes := self.lowered.state_bytes:
            text, metadata["shared"] = place_state(text, metadata["shared"], state_bytes)
        return text


def _inline(module: Any) -> None:
    """No more of Triton's passes than this: its later ones would hoist `tl.program_id`."""
    manager = ir.pass_manager(module.context)
    passes.common.add_inliner(manager)
    passes.common.add_canonicalizer(manager)
    passes.common.add_symbol_dce(manager)
    manager.run(module, "clc_inline")


def _generic_text(module: Any) -> str:
    """Triton has no flag for it, but MLIR prints invalid IR generically. This spoils `module`."""
    module.set_attr(_INVALID_ATTRIBUTE, ir.builder(module.context).get_unit_attr())
    return re.sub(rf"(?m)^(\}}\) \{{){_INVALID_ATTRIBUTE}(, )?", r"\1", module.str())


def _private_copy(function: Any, **names: Any) -> Any:
    """One of Triton's functions, with some of its globals replaced."""
    scope = function.__globals__ | names
    return types.FunctionType(
        function.__code__, scope, argdefs=function.__defaults__, closure=function.__closure__
    )


def _link_needed(module: Any, paths: list[str]) -> None:
    """NVIDIA's back end reads all libraries or none, and libdevice takes as long as a small kernel.

    The scheduler's library is the last, and calls no other.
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
            for name, (allowed, reason) in _REFUSED_OPTIONS.items():
                if given.get(name) not in (None, allowed):
                    raise CompileError(f"cannot use {name}={given[name]}: {reason}; leave it out")
            options = super().parse_options(given)
            vars(options)[_OPTIONS] = LoopOptions(*given.get(_OPTIONS, ()))
            return options

        def add_stages(self, stages: dict[str, Any], options: Any, language: Any) -> None:
            super().add_stages(stages, options, language)
            ours = _Stages(stages, options)
            stages.update(ttir=ours.ttir, llir=ours.llir)

    return Backend


def _make_backend(target: GPUTarget) -> Any:
    base: Any = type(compiler.make_backend(target))
    return _backend_class(base, target.backend == "cuda")(target)


class PersistentCompiledKernel(compiler.CompiledKernel):
    """Is launched with the logical grid and the kernel's own arguments, under any strategy."""

    def __init__(self, source: Any, *others: Any) -> None:
        super().__init__(copy.copy(source), *others)
        max_workers = LoopOptions(*getattr(self.metadata, _OPTIONS)).max_workers
        self._convention = LaunchConvention(self.metadata.clc_strategy, max_workers)
        self.src.signature = source.signature | launch.added_parameters(self._convention)

    def launch_metadata(self, *arguments: Any) -> Any:
        # Triton builds it even for no listener. Sparing that pays for finding the counter.
        knobs = triton.knobs.runtime
        enter, leave = knobs.launch_enter_hook, knobs.launch_exit_hook
        if getattr(enter, "calls", enter) or getattr(leave, "calls", leave):
            return super().launch_metadata(*arguments)
        return None

    def _init_handles(self) -> None:
        if self.module is not None:
            return
        # Another thread may launch meanwhile, and must never see the launcher unwrapped.
        loaded = copy.copy(self)
        compiler.CompiledKernel._init_handles(loaded)
        if self._convention.takes_grid:
            loaded._run = loaded._launch_workers()
        self.__dict__.update(vars(loaded))
        loaded.module = None  # or it would unload the binary when it dies

    def _launch_workers(self) -> Callable[..., None]:
        run, metadata = self._run, self.metadata
        device = driver.active.get_current_device()
        is_amd = metadata.target.backend == "hip"
        if is_amd:
            properties = driver.active.utils.get_device_properties(device)
            residents = launch.amd_residents(properties, metadata.num_warps, metadata.shared)
        else:
            threads = metadata.num_warps * metadata.warp_size
            residents = launch.nvidia_residents(device, self.function, threads, metadata.shared)
        limit = launch.worker_limit(self._convention, residents)
        counter_for = None
        if self._convention.takes_counter:
            counter_for = launch.amd_counter if is_amd else launch.nvidia_counters(device)

        def launch_workers(
            x: int, y: int, z: int, stream: int, function: int, packed: Any,
            for_hooks: Any, enter: Any, leave: Any, *arguments: Any,
        ) -> None:  # fmt: skip
            if not (getattr(enter, "calls", enter) or getattr(leave, "calls", leave)):
                enter = leave = None  # Even an empty chain of hooks costs a call into Python.
            workers = launch.worker_count(x, y, z, limit)
            given = (workers, 1, 1, stream, function, packed, for_hooks, enter, leave, *arguments)
            if counter_for is None:
                run(*given, x, y, z)
                return
            with counter_for(stream) as counter:
                run(*given, x, y, z, counter)

        return launch_workers


# Triton's hook for stages is one for the whole process, so it would reach other threads' kernels.
_compile = _private_copy(
    compiler.compile, make_backend=_make_backend, CompiledKernel=PersistentCompiledKernel
)
