"""What a scheduler needs from the chip, and from the dialect that the kernel is written in."""

import abc
import enum
import math
import re
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import ClassVar

from ...contract.convention import AddedParameter
from ...dialect import kernel as kernel_ops
from ...hardware.targets import Target
from ...ir.asm import Asm
from ...ir.bindings import Operation
from ...ir.builder import Builder, Expr
from ...ir.symbols import address_of, assembly, create_global, symbol_name
from ...ir.traversal import descendants

STATE_ALIGNMENT = 16
_SWIZZLE_BYTES = 1024
_SWIZZLING = re.compile(r"async\.bulk|\.tma\.|wgmma|warpgroup\.mma|tcgen05")
_KEEP_WHOLE = Asm("// $state", {"state": "!llvm.ptr<3>"})


class Scope(enum.IntEnum):
    """The threads that a barrier makes wait."""

    NONE = 0
    BLOCK = 1
    CLUSTER = 2


class Machine(abc.ABC):
    """Emits hardware operations into one kernel. Ids and sizes are i32.

    There is a subclass for each vendor. A DSL adapter has one of its own, to change how steps,
    barriers, shared state or parameters enter its kernels.
    """

    cluster_may_shrink = False
    """Whether `cluster` is only preferred, and a worker may have a shape that divides it."""
    run_attributes: Mapping[str, str] = MappingProxyType({})
    """Attributes for the `scf.for` over a run of even tiles."""
    can_recompute: ClassVar[bool] = True
    """Whether the language still makes good code after `recompute.keep_in_tile`."""

    def __init__(self, kernel: Operation, target: Target) -> None:
        self.kernel = kernel
        self.target = target
        self.block = kernel_ops.block_size(kernel)
        self.cluster = kernel_ops.cluster_size(kernel)
        self.cluster_blocks = math.prod(self.cluster)
        self.entry = kernel.regions[0].blocks[0]
        self.builder = Builder.at_start(self.entry, kernel.location)
        self._state_symbol = f"__clc_state_{symbol_name(kernel)}"

    @property
    def device_scope(self) -> str:
        """LLVM's name for the scope of all threads on the device."""
        return "agent" if self.target.vendor == "amd" else "device"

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

    def as_block_id(self, hardware_id: Expr, axis: int) -> Expr:
        """Convert an index from the hardware to the units of `block_id`."""
        return hardware_id

    @abc.abstractmethod
    def clock(self) -> Expr:
        """A cheap clock that wraps. Only differences within one thread mean anything."""

    def warp_uniform(self, value: Expr) -> Expr:
        """Tell the compiler that an i32 is the same in all lanes of a warp."""
        return value

    def execution_id(self) -> Expr | None:
        """A number that no overlapping execution of a kernel has, if the chip gives one."""
        return None

    @property
    def vendor(self) -> "Machine":
        """The machine that emits the chip's own instructions, inside a step."""
        return self

    def sm_count(self) -> Expr | None:
        """About how many SMs the GPU has, if a kernel can ask."""
        return None

    def shuffle(self, value: Expr, lane: Expr, width: int) -> Expr:
        """Read an i32 from another lane. Exactly the warp's first `width` lanes must call it."""
        operands = [value, lane, self.builder.const(width)]
        op = self.builder.op("gpu.shuffle", operands, ["i32", "i1"], mode="#gpu<shuffle_mode idx>")
        return self.builder.wrap(op.results)[0]

    def reduce_lanes(self, kind: str, value: Expr, width: int) -> Expr | None:
        """The `add` or `umax` of those lanes' i32s, if one instruction gives it."""
        return None

    def ballot(self, condition: Expr, width: int) -> Expr | None:
        """A bit for each of those lanes, if one instruction gives it."""
        return None

    def sync_lanes(self, width: int) -> None:
        """Order the memory accesses of those lanes."""
        self.shuffle(self.builder.const(0), self.builder.const(0), width)

    @abc.abstractmethod
    def barrier(self, scope: Scope) -> None:
        """Make all threads of `scope` wait for each other. It may not stand inside a step."""

    def role_barrier(self, warps: range) -> None:
        """Make the threads of a warp role wait for each other."""
        raise NotImplementedError

    def wait_for_cluster_start(self) -> None:
        """A cluster barrier that orders nothing but the mbarrier inits fenced before it."""
        raise NotImplementedError(f"{self.target.name} has no clusters")

    def step(self, name: str, build: Callable[[], Sequence[Expr]]) -> Sequence[Expr]:
        """Emit one step of a scheduler. Outside of steps, the lowering emits only arith and scf.

        A DSL that cannot hold llvm or nvvm ops outlines the steps. Their results are i32 or i1,
        or one i64.
        A step that makes more than two new values makes them by reads, ahead of its other effects.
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

    def thread_in_role(self, warps: range | None) -> Expr:
        return self.thread_index() - (warps or [0])[0] * self.target.warp_size

    def cluster_rank(self) -> Expr:
        """The block's linear index in its cluster."""
        rank = self.builder.const(0)
        for axis in reversed(range(3)):
            if (size := self.cluster[axis]) > 1:
                rank = rank * size + self.block_id(axis) % size
        return rank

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
        ops = descendants(self.kernel)
        has_dynamic = any(op.name == "gpu.dynamic_shared_memory" for op in ops)
        # The kernel's own arrays keep their alignment. Dynamic memory states none, so a kernel may
        # count on its start being fit for a swizzled copy.
        must_pad = (has_dynamic or any(map(_is_unsized, ops))) and any(map(_may_swizzle, ops))
        byte_count += -byte_count % (_SWIZZLE_BYTES if must_pad else STATE_ALIGNMENT)
        self._declare_shared(self._state_symbol, byte_count, "internal")
        if must_pad:  # Or LLVM would drop the bytes that are never used.
            _KEEP_WHOLE.emit(self.builder, self.state_address())
        if has_dynamic:
            # Upstream's conversion would make it an internal array of no bytes, on top of our
            # state. It reuses this declaration instead, which lies past all static memory.
            self._declare_shared(f"__clc_dynamic_{symbol_name(self.kernel)}", 0, "external")

    def _declare_shared(self, name: str, byte_count: int, linkage: str) -> None:
        with self.builder.at(self.kernel):
            create_state_global(self.builder, name, byte_count, linkage)

    def state_address(self) -> Expr:
        return address_of(self.builder, self._state_symbol, "!llvm.ptr<3>")

    def add_parameters(self, added: Sequence[AddedParameter]) -> dict[AddedParameter, Expr]:
        """Give the kernel more parameters, after its own."""
        values = kernel_ops.add_parameters(self.kernel, [it.type for it in added]) if added else []
        return dict(zip(added, self.builder.wrap(values), strict=True))


def _is_unsized(op: Operation) -> bool:
    return op.name == "memref.get_global" and 0 in next(iter(op.results.types)).shape


def _may_swizzle(op: Operation) -> bool:
    return _SWIZZLING.search(assembly(op) or op.name) is not None


def create_state_global(builder: Builder, name: str, byte_count: int, linkage: str) -> None:
    type_ = f"!llvm.array<{byte_count} x i8>"
    create_global(builder, name, type_, linkage, address_space=3, alignment=STATE_ALIGNMENT)
