"""AMD's side of the lowering."""

from ...hardware.amd_registers import MESSAGE_NUMBERS, REGISTER_NUMBERS
from ...hardware.targets import Target
from ...ir.builder import Builder, Expr
from .base import Machine, Scope


class AmdMachine(Machine):
    def thread_id(self, axis: int) -> Expr:
        return self._read("workitem.id", axis)

    def block_dim(self, axis: int) -> Expr:
        return self._read_size("workgroup.dim", "gpu.block_dim", axis)

    def block_id(self, axis: int) -> Expr:
        return self._read("workgroup.id", axis)

    def grid_dim(self, axis: int) -> Expr:
        return self._read_size("grid.dim", "gpu.grid_dim", axis)

    def clock(self) -> Expr:
        # The cycle counter has only 20 bits on some chips.
        return realtime(self.builder).to("i32")

    def barrier(self, scope: Scope) -> None:
        if scope != Scope.NONE:
            self.builder.op("rocdl.barrier")

    def _read_size(self, name: str, portable: str, axis: int) -> Expr:
        """After MLIR 22, only the gpu dialect has these."""
        if self.builder.has_op(f"rocdl.{name}.x"):
            return self._read(name, axis)
        dimension = f"#gpu<dim {'xyz'[axis]}>"
        return self.builder.expr(portable, [], "index", dimension=dimension).to("i32")

    def _read(self, name: str, axis: int) -> Expr:
        return self.builder.expr(f"rocdl.{name}.{'xyz'[axis]}", [], "i32")


def call_intrinsic(builder: Builder, name: str, result: str, *operands: Expr) -> Expr:
    return builder.expr(
        "llvm.call_intrinsic",
        operands,
        result,
        intrin=builder.string(name),
        operandSegmentSizes=f"array<i32: {len(operands)}, 0>",
        op_bundle_sizes="array<i32>",
    )


def realtime(builder: Builder) -> Expr:
    """Read the constant-rate clock. LLVM adds the wait, which differs from family to family."""
    return call_intrinsic(builder, "llvm.readsteadycounter", "i64")


def sm_id(builder: Builder, target: Target) -> Expr:
    """The fields of the chip's `placement`, side by side."""
    answers = {
        name: call_intrinsic(builder, "llvm.amdgcn.s.sendmsg.rtn", "i32", builder.const(number))
        for name, number in MESSAGE_NUMBERS.items()
        if any(field.source == name for field in target.placement)
    }
    fields, shift = [], 0
    for source, offset, width in target.placement:
        if source in answers:
            field = answers[source] >> offset & (1 << width) - 1
        else:
            encoded = REGISTER_NUMBERS[source] | offset << 6 | width - 1 << 11
            field = call_intrinsic(builder, "llvm.amdgcn.s.getreg", "i32", builder.const(encoded))
        fields.append(field << shift)
        shift += width
    return sum(fields[1:], fields[0])
