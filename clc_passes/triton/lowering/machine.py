"""How the schedulers' steps, barriers, state and parameters enter a Triton kernel."""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

from ...contract.convention import AddedParameter
from ...conversion.machines import make_machine
from ...conversion.machines.base import Machine, Scope
from ...hardware.targets import Target
from ...ir.bindings import Operation, Value, unwrapped
from ...ir.builder import Builder, Expr
from ...ir.symbols import address_of
from ...ir.traversal import descendants
from ..version import triton_release
from . import ttir
from .library import STATE_SYMBOL, Library

_NATIVE = ("arith.", "scf.")
_VALUES_PER_CALL = 2


class TritonMachine(Machine):
    """Triton holds arith and scf ops, so a step with others becomes a call into a `Library`."""

    run_marks: ClassVar[Mapping[str, str]] = {ttir.FLATTEN: "unit"}
    can_recompute: ClassVar[bool] = False

    def __init__(self, kernel: Operation, target: Target) -> None:
        super().__init__(kernel, target)
        self.library = Library(kernel.context, target)
        self.state_bytes = 0
        self._vendor = make_machine(kernel, target)
        self._vendor.builder = self.builder

    def thread_id(self, axis: int) -> Expr:
        return self._vendor.thread_id(axis)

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

    def _read_grid(self, name: str, axis: int) -> Expr:
        outside = Builder.at_start(self.entry, self.builder.location)
        return Expr(self.builder, outside.expr(name, [], "i32", axis=f"{axis} : i32").value)

    def barrier(self, scope: Scope) -> None:
        """Emit Triton's own barrier, which it narrows under warp specialization."""
        if scope == Scope.NONE:
            return
        if triton_release() == (3, 6):
            self.builder.op(ttir.opaque("gpu.barrier"))
        else:
            self.builder.op(ttir.opaque("ttg.barrier"), addrSpace="1 : i32")

    def barrier_in_step(self) -> None:
        self._vendor.barrier(Scope.BLOCK)

    def reserve_state(self, byte_count: int) -> None:
        self.state_bytes = byte_count
        self.library.declare_state(byte_count)

    def state_address(self) -> Expr:
        return address_of(self.builder, STATE_SYMBOL, "!llvm.ptr<3>")

    def step(self, name: str, build: Callable[[], Sequence[Expr]]) -> Sequence[Expr]:
        builder = self.builder
        holder = builder.op(ttir.opaque("step"), regions=1)
        block = builder.block(holder)
        with builder.at(block):
            results = list(build())
        ops = descendants(holder)
        if all(op.name.startswith(_NATIVE) for op in ops):
            builder.move_here([op.operation for op in block.operations])
        else:
            results = self._outline(name, holder, ops, results)
        holder.erase()
        return results

    def _outline(
        self, name: str, holder: Operation, ops: list[Operation], results: list[Expr]
    ) -> list[Expr]:
        """Call the step in the library.

        A call gives one i64. A step with more new values only reads, so it can be repeated.
        """
        builder = self.builder
        defined = _defined_by(ops)
        used = dict.fromkeys(operand for op in ops for operand in unwrapped(op.operands))
        captured = builder.wrap(it for it in used if it not in defined) or [builder.const(0)]
        new = list(dict.fromkeys(it.value for it in results if it.value in defined))
        outside: dict[Value, Expr] = {}
        for first in range(0, len(new) or 1, _VALUES_PER_CALL):
            wanted = new[first : first + _VALUES_PER_CALL]
            symbol = self.library.add(name, holder, captured, builder.wrap(wanted))
            packed = ttir.call_extern(builder, symbol, captured)
            for half, value in enumerate(wanted):
                outside[value] = (packed >> 32 * half).to(value.type)
        return [outside.get(it.value, it) for it in results]


def _defined_by(ops: list[Operation]) -> set[Value]:
    blocks = [block for op in ops for region in op.regions for block in region.blocks]
    return {
        *(result for op in ops for result in unwrapped(op.results)),
        *(argument for block in blocks for argument in unwrapped(block.arguments)),
    }
