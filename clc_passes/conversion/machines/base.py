"""What a scheduler needs from the chip, and from the dialect that the kernel is written in."""

import abc
import enum
import math
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

from ...dialect import kernel as kernel_ops
from ...hardware.targets import Target
from ...ir.bindings import Operation
from ...ir.builder import Builder, Expr
from ...ir.symbols import symbol_name
from ...ir.traversal import descendants


class Scope(enum.IntEnum):
    """Whom a barrier holds."""

    NONE = 0
    BLOCK = 1
    CLUSTER = 2


class Machine(abc.ABC):
    """Emits hardware operations into one kernel. Ids and sizes are i32.

    There is a subclass for each vendor. A DSL adapter derives from those to change how steps,
    barriers, shared state or parameters enter its kernels.
    """

    device_scope: ClassVar[str]
    """LLVM's name for the scope of all threads on the device."""
    batch_ticks: int
    """Three to four microseconds on `clock`."""
    max_batch: int | None = None
    """An adapter that knows more of its kernel may set a lower cap, or change `batch_ticks`."""
    claim_ticks = 0
    """If set, batches stay long enough that the counter has this much time for each claim."""
    run_marks: ClassVar[Mapping[str, str]] = {}
    """Attributes for the `scf.for` over a run of even tiles."""

    def __init__(self, kernel: Operation, target: Target) -> None:
        self.kernel = kernel
        self.target = target
        self.block = kernel_ops.block_size(kernel)
        self.cluster = kernel_ops.cluster_size(kernel)
        self.cluster_blocks = math.prod(self.cluster)
        self.entry = kernel.regions[0].blocks[0]
        self.builder = Builder.at_start(self.entry, kernel.location)
        self._state_symbol = f"__clc_state_{symbol_name(kernel)}"

    @abc.abstractmethod
    def thread_id(self, axis: int) -> Expr: ...

    @abc.abstractmethod
    def block_dim(self, axis: int) -> Expr: ...

    @abc.abstractmethod
    def block_id(self, axis: int) -> Expr:
        """The block's index in the grid that was really launched."""

    @abc.abstractmethod
    def grid_dim(self, axis: int) -> Expr:
        """The size of the grid that was really launched."""

    @abc.abstractmethod
    def clock(self) -> Expr:
        """A cheap clock that wraps. Only differences within one thread mean anything."""

    @abc.abstractmethod
    def barrier(self, scope: Scope) -> None:
        """Never called inside a step."""

    def step(self, name: str, build: Callable[[], Sequence[Expr]]) -> Sequence[Expr]:
        """Emit one step of a scheduler. Outside of steps, the lowering emits only arith and scf.

        A DSL that cannot hold llvm or nvvm ops outlines the steps. Their results are i32 or i1.
        A step either has no effect but to read, or makes at most two new values.
        """
        return build()

    def effect(self, name: str, build: Callable[[], None]) -> None:
        """Emit a step that has no results."""

        def without_results() -> list[Expr]:
            build()
            return []

        self.step(name, without_results)

    def thread_index(self) -> Expr:
        """The thread's linear index in its block."""
        axes = [axis for axis in range(3) if self.block is None or self.block[axis] > 1] or [0]
        index = self.thread_id(axes[-1])
        for axis in reversed(axes[:-1]):
            index = index * self.block_extent(axis) + self.thread_id(axis)
        return index

    def block_extent(self, axis: int) -> Expr:
        return self.block_dim(axis) if self.block is None else self.builder.const(self.block[axis])

    def thread_count(self) -> Expr:
        if self.block is not None:
            return self.builder.const(math.prod(self.block))
        return self.block_dim(0) * self.block_dim(1) * self.block_dim(2)

    def warp_count(self) -> Expr:
        warp_size = self.target.warp_size
        if self.block is not None:
            return self.builder.const(math.ceil(math.prod(self.block) / warp_size))
        return (self.thread_count() + (warp_size - 1)) // warp_size

    def reserve_state(self, byte_count: int) -> None:
        """Set aside shared memory for the scheduler, aligned to 16."""
        self._declare_shared(self._state_symbol, byte_count, "internal")
        if any(op.name == "gpu.dynamic_shared_memory" for op in descendants(self.kernel)):
            # Upstream's conversion would make it an internal array of no bytes, on top of our
            # state. It reuses this declaration instead, which lies past all static memory.
            self._declare_shared(f"__clc_dynamic_{symbol_name(self.kernel)}", 0, "external")

    def _declare_shared(self, name: str, byte_count: int, linkage: str) -> None:
        builder = self.builder
        with builder.at(self.kernel):
            builder.op(
                "llvm.mlir.global",
                regions=1,
                sym_name=builder.string(name),
                global_type=f"!llvm.array<{byte_count} x i8>",
                linkage=f"#llvm.linkage<{linkage}>",
                addr_space="3 : i32",
                alignment="16",
            )

    def state_address(self) -> Expr:
        symbol = self.builder.ir.FlatSymbolRefAttr.get(self._state_symbol, self.builder.context)
        return self.builder.expr("llvm.mlir.addressof", [], "!llvm.ptr<3>", global_name=symbol)

    def add_parameters(self, types: Sequence[str]) -> list[Expr]:
        """Give the kernel more parameters, after its own."""
        return self.builder.wrap(kernel_ops.add_parameters(self.kernel, types))
