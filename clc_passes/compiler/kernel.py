"""`compile`, and the `Kernel` that it returns."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..analysis.tensor_memory import tensor_memory_blocks
from ..dialect.kernel import kernels_in
from ..dialect.parameters import signature_of
from ..errors import CompileError, suggestion
from ..hardware.targets import Target, find_target
from ..ir.bindings import Operation
from ..ir.symbols import symbol_name
from ..passes import Instrument, MakePersistent
from . import isolation, pipeline, source
from .diagnostics import reporting
from .launched_clusters import require_cluster_shape
from .sizes import check_sizes

if TYPE_CHECKING:
    from ..runtime import Launcher
    from ..sim import Simulator


def compile(
    text: str,
    target: str,
    strategy: str = "auto",
    *,
    kernel: str | None = None,
    make_persistent: bool = False,
    instrument: bool = False,
    filename: str = "<string>",
) -> Kernel:
    """Compile one kernel of an MLIR module. No GPU is needed. Raises `CompileError`.

    `kernel` names it, where the module has several. `make_persistent` first wraps an ordinary
    kernel in the loop. `instrument` adds a last parameter in which each tile is timed: see
    `clc_passes.timeline`. `filename` is what errors call the text.
    """
    if not isinstance(text, str):
        raise CompileError(
            f"expected MLIR text, found {type(text).__name__}; pass str(module) or path.read_text()"
        )
    if _is_file_name(text):
        raise CompileError(
            f"expected MLIR text, found the file name {text!r}; pass Path({text!r}).read_text()"
        )
    chip, filename = find_target(str(target)), str(filename)
    arguments = text, chip, strategy, kernel, make_persistent, instrument, filename
    return _RemoteKernel(arguments) if isolation.is_needed() else _compile(*arguments)


def _compile(
    text: str, chip: Target, strategy: str, kernel: str | None, make_persistent: bool,
    instrument: bool, filename: str,
) -> Kernel:  # fmt: skip
    module = source.parse(text, filename)
    sources = {filename: text}
    with reporting(sources):
        pipeline.prepare(module)
        if make_persistent:
            MakePersistent().apply(module)
        if instrument:
            Instrument().apply(module)
        pipeline.lower(module, chip, strategy)
        function = _find_kernel(module, kernel, filename)
        require_cluster_shape(function)
        return Kernel(module, function, chip, sources)


def _is_file_name(text: str) -> bool:
    could_be_mlir = "{" in text or "\n" in text.strip() or text.lstrip().startswith("//")
    return not could_be_mlir and (text.strip().lower().endswith(".mlir") or os.path.exists(text))


def _find_kernel(module: Operation, name: str | None, filename: str) -> Operation:
    kernels = [it for device in pipeline.device_modules(module) for it in kernels_in(device)]
    names = [symbol_name(it) for it in kernels]
    if not kernels:
        raise CompileError(f"{filename}: error: no kernel found; mark a 'gpu.func' as 'kernel'")
    if name is None and len(kernels) > 1:
        raise CompileError(f"{filename}: error: several kernels; name one of: {', '.join(names)}")
    if name is not None and name not in names:
        raise CompileError(f"{filename}: error: no kernel '{name}'; {suggestion(str(name), names)}")
    if names.count(name or names[0]) > 1:
        raise CompileError(f"{filename}: error: several kernels are named '{name}'; rename one")
    return kernels[names.index(name or names[0])]


class Kernel:
    """A compiled kernel, made by `compile`."""

    def __init__(
        self, module: Operation, function: Operation, target: Target, sources: dict[str, str]
    ) -> None:
        self.target = target
        self.signature = signature_of(function)
        self._module = module
        self._device = function.parent
        self._function = function
        self._sources = sources
        if target.vendor == "nvidia":
            _ = self._binary  # Report ptxas's errors now. AMD's tools may not be installed.

    def __repr__(self) -> str:
        return f"<Kernel {self.name} for {self.target.name}, strategy {self.strategy}>"

    @property
    def name(self) -> str:
        return self.signature.name

    @property
    def strategy(self) -> str:
        """The strategy in use, never "auto". A kernel without a loop has "grid"."""
        return self.signature.convention.strategy

    @cached_property
    def mlir(self) -> str:
        """The module once every `clc.*` op is lowered, with its source locations."""
        return self._module.get_asm(enable_debug_info=True)

    @cached_property
    def llvm(self) -> str:
        with reporting(self._sources):
            return pipeline.llvm_ir(self._device, self.target)

    @property
    def ptx(self) -> str:
        self._require("nvidia", "ptx")
        return self._assembly

    @property
    def cubin(self) -> bytes:
        self._require("nvidia", "cubin")
        return self._binary

    @property
    def amdgcn(self) -> str:
        self._require("amd", "amdgcn")
        return self._assembly

    @property
    def hsaco(self) -> bytes:
        self._require("amd", "hsaco")
        return self._binary

    def launch(
        self,
        *arguments: Any,
        grid: int | Sequence[int],
        stream: Any = None,
        block: int | Sequence[int] | None = None,
        dynamic_shared_memory: int | None = None,
        max_workers: int | None = None,
    ) -> None:
        """Queue the kernel over the logical `grid`, on DLPack tensors. Raises `LaunchError`."""
        self._launcher.launch(arguments, grid, stream, block, dynamic_shared_memory, max_workers)

    def simulate(
        self,
        *arguments: Any,
        grid: int | Sequence[int],
        workers: int = 4,
        seed: int = 0,
        early_failure_rate: float = 0.0,
        block: int | Sequence[int] | None = None,
        dynamic_shared_memory: int | None = None,
        max_steps: int | None = None,
        pending: Sequence[int] = (),
    ) -> Any:
        """Run the lowered kernel on the CPU, on NumPy arrays in place. Raises `SimulationError`.

        `workers` are resident at once, `seed` picks the schedule, and `early_failure_rate` is how
        often a request fails although tiles are left. `max_steps` bounds an endless loop.
        `pending` are the positions of arguments that a dependent launch's predecessor writes.
        """
        return self.simulator.run(
            *arguments,
            grid=grid,
            workers=workers,
            seed=seed,
            early_failure_rate=early_failure_rate,
            block=block,
            dynamic_shared_memory=dynamic_shared_memory,
            max_steps=max_steps,
            pending=pending,
        )

    @cached_property
    def simulator(self) -> Simulator:
        """The MLIR simulator, or the PTX simulator if the kernel has an op that only that one
        models."""
        from ..sim import RuleError, Simulator

        with reporting(self._sources):
            check_sizes(self._device)
        # In generic form, since some upstream ops cannot parse their own custom form.
        text = self._module.get_asm(enable_debug_info=True, print_generic_op_form=True)
        try:
            return Simulator(text, self.signature, self.target)
        except RuleError:
            if self.target.vendor == "nvidia":
                with contextlib.suppress(RuleError):
                    return self.ptx_simulator
            raise

    @cached_property
    def ptx_simulator(self) -> Simulator:
        from ..sim.ptx_simulator import KernelPtxSimulator

        self._require("nvidia", "ptx")
        with reporting(self._sources):
            return KernelPtxSimulator(
                pipeline.ptx_with_lines(self._device, self.target), self.signature
            )

    @cached_property
    def _launcher(self) -> Launcher:
        from ..runtime import Launcher

        return Launcher(self.signature, self.target, self.cubin, self._tensor_memory_blocks)

    @cached_property
    def _tensor_memory_blocks(self) -> int:
        return tensor_memory_blocks(self._function, self.target)

    @cached_property
    def _assembly(self) -> str:
        with reporting(self._sources):
            return pipeline.assembly(self._device, self.target)

    @cached_property
    def _binary(self) -> bytes:
        with reporting(self._sources):
            return pipeline.binary(lambda: self._assembly, self._device, self.target)

    def _require(self, vendor: str, format: str) -> None:
        if self.target.vendor != vendor:
            raise CompileError(
                f"kernel '{self.name}' is for {self.target.name}, which has no {format}; "
                f"compile it for a chip of {vendor.upper()}'s"
            )


def _from_helper(name: str) -> Any:
    return cached_property(lambda kernel: getattr(kernel._remote, name))


class _RemoteKernel(Kernel):
    """A kernel whose IR lives in a helper process, since this one may hold another MLIR."""

    mlir, llvm = _from_helper("mlir"), _from_helper("llvm")
    _assembly, _binary = _from_helper("_assembly"), _from_helper("_binary")
    _tensor_memory_blocks = _from_helper("_tensor_memory_blocks")

    def __init__(self, arguments: tuple[Any, ...]) -> None:
        self._remote = isolation.Remote(_compile, *arguments)
        self.signature, self.target = self._remote.signature, arguments[1]

    @cached_property
    def simulator(self) -> Simulator:
        return self._remote.part("simulator")

    @cached_property
    def ptx_simulator(self) -> Simulator:
        return self._remote.part("ptx_simulator")
