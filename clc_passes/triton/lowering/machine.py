"""Emits a scheduler's steps, barriers, shared memory and parameters into a Triton kernel."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import ClassVar

from ...contract.convention import AddedParameter
from ...frontend import Machine, Scope, make_machine
from ...hardware.targets import Target
from ...ir.bindings import Operation, Value, unwrapped
from ...ir.builder import Builder, Expr
from ...ir.symbols import address_of
from ...ir.traversal import descendants
from ..version import triton_features
from . import partitions, ttir
from .library import STATE_SYMBOL, Library

_NATIVE = ("arith.", "scf.")
_VALUES_PER_CALL = 2


class TritonMachine(Machine):
    """Triton's IR accepts arith and scf ops. A step with any others becomes a `Library` call."""

    run_attributes: Mapping[str, str] = MappingProxyType({ttir.FLATTEN: "unit"})
    can_recompute: ClassVar[bool] = False

    def __init__(self, kernel: Operation, target: Target, blocks: int = 1) -> None:
        """A program of several `blocks` is a cluster, but has a single index in Triton's grid."""
        if target.has_clusters:  # Triton always compiles for the chip's own features.
            target = dataclasses.replace(target, suffix="a")
        super().__init__(kernel, target)
        self.cluster_blocks = blocks
        self._has_slot_ring = target.has_clusters and bool(
            blocks > 1 or partitions.specializations(kernel)
        )
        self._worker_warps: int | None = None
        self.library = Library(kernel.context, target)
        self.state_bytes = 0
        self._vendor = make_machine(kernel, target)
        self._vendor.builder = self.builder

    @property
    def vendor(self) -> Machine:
        return self._vendor

    def thread_id(self, axis: int) -> Expr:
        return self._vendor.thread_id(axis)

    def thread_index(self) -> Expr:
        """The thread's index in its partition, which may start at any warp of the block."""
        index = self.thread_id(0)
        return index % (self._worker_warps * self.target.warp_size) if self._worker_warps else index

    def thread_in_role(self, warps: range | None) -> Expr:
        return self.thread_index()

    def cluster_rank(self) -> Expr:
        if self.cluster_blocks == 1:
            return self.builder.const(0)
        return self._vendor.block_id(0) % self.cluster_blocks

    def block_dim(self, axis: int) -> Expr:
        return self._vendor.block_dim(axis)

    def clock(self) -> Expr:
        return self._vendor.clock()

    def warp_uniform(self, value: Expr) -> Expr:
        return self._vendor.warp_uniform(value)

    def execution_id(self) -> Expr | None:
        return self._vendor.execution_id()

    def add_parameters(self, added: Sequence[AddedParameter]) -> dict[AddedParameter, Expr]:
        self.added = super().add_parameters(added)
        return self.added

    def block_id(self, axis: int) -> Expr:
        return self._read_grid(ttir.PROGRAM_ID, axis)

    def grid_dim(self, axis: int) -> Expr:
        return self._read_grid(ttir.NUM_PROGRAMS, axis)

    def as_block_id(self, hardware_id: Expr, axis: int) -> Expr:
        return hardware_id if axis else hardware_id // self.cluster_blocks

    def _read_grid(self, name: str, axis: int) -> Expr:
        outside = Builder.at_start(self.entry, self.builder.location)
        return Expr(self.builder, outside.expr(name, [], "i32", axis=f"{axis} : i32").value)

    def barrier(self, scope: Scope) -> None:
        """Emit Triton's own barrier, which it narrows under warp specialization."""
        if scope == Scope.NONE:
            return
        if scope == Scope.CLUSTER:
            self._in_all_warps("cluster_barrier", lambda: self._vendor.barrier(scope))
        elif triton_features().has_ttg_barrier:
            self.builder.op(ttir.opaque("ttg.barrier"), addrSpace="1 : i32")
        else:
            self.builder.op(ttir.opaque("gpu.barrier"))

    def role_barrier(self, warps: range) -> None:
        self.barrier(Scope.BLOCK)

    def wait_for_cluster_start(self) -> None:
        roles = partitions.holder_of_roles(self.kernel)
        if roles is None or not triton_features().shares_cluster_barrier:
            self._in_all_warps("start", self._vendor.wait_for_cluster_start)
        else:
            Builder.before(roles).op(ttir.opaque("ttng.cluster_barrier"), relaxed="true")

    def _in_all_warps(self, name: str, build: Callable[[], None]) -> None:
        partitions.in_all_warps(self.kernel, self.builder, lambda: self.effect(name, build))

    def reserve_state(self, byte_count: int) -> None:
        self.state_bytes = byte_count
        self.library.declare_state(byte_count)

    def state_address(self) -> Expr:
        return address_of(self.builder, STATE_SYMBOL, "!llvm.ptr<3>")

    def step(self, name: str, build: Callable[[], Sequence[Expr]]) -> Sequence[Expr]:
        builder = self.builder
        holder = builder.op(ttir.opaque("step"), regions=1)
        block = builder.block(holder)
        self._worker_warps = partitions.worker_warps(holder)
        with builder.at(block):
            results = list(build())
        ops = descendants(holder)
        if all(op.name.startswith(_NATIVE) for op in ops):
            builder.move_here([op.operation for op in block.operations])
        else:
            if self._has_slot_ring and any(op.name == "scf.if" for op in ops):
                # Without this, LLVM makes one lane's branch the loop's back edge. ptxas then treats
                # the whole tile as divergent, and keeps its addresses out of uniform registers.
                with builder.at(block):
                    builder.op("nvvm.bar.warp.sync", [builder.const(-1)])
                ops = descendants(holder)
            results = self._outline(name, holder, ops, results)
        holder.erase()
        return results

    def _outline(
        self, name: str, holder: Operation, ops: list[Operation], results: list[Expr]
    ) -> list[Expr]:
        """Move the step into the library, and call it.

        A call returns one i64, which holds two values. For more, extra calls come first, and they
        repeat only the step's reads.
        """
        builder = self.builder
        defined = ttir.defined_by(ops)
        used = dict.fromkeys(operand for op in ops for operand in unwrapped(op.operands))
        captured = builder.wrap(it for it in used if it not in defined) or [builder.const(0)]
        new = list(dict.fromkeys(it.value for it in results if it.value in defined))
        outside: dict[Value, Expr] = {}
        for first in range(0, len(new) or 1, _VALUES_PER_CALL):
            wanted = new[first : first + _VALUES_PER_CALL]
            only_reads = first + _VALUES_PER_CALL < len(new)
            symbol = self.library.add(name, holder, captured, builder.wrap(wanted), only_reads)
            packed = ttir.call_extern(builder, symbol, captured)
            for half, value in enumerate(wanted):
                outside[value] = (packed >> 32 * half).to(value.type)
        return [outside.get(it.value, it) for it in results]
