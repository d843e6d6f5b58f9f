"""AMD's side of the lowering."""

from ...hardware.amd_registers import MESSAGE_NUMBERS, REGISTER_NUMBERS
from ...hardware.targets import Target
from ...ir.builder import Builder, Expr
from .base import Machine, Scope

# Where code objects of version 5 and later keep each size among a kernel's hidden arguments.
HIDDEN_ARGUMENTS = {
    f"rocdl.{name}.{axis}": (start + index * bits // 8, f"i{bits}")
    for name, start, bits in (("grid.dim", 0, 32), ("workgroup.dim", 12, 16))
    for index, axis in enumerate("xyz")
}


class AmdMachine(Machine):
    def thread_id(self, axis: int) -> Expr:
        return self._read("workitem.id", axis)

    def block_dim(self, axis: int) -> Expr:
        return self._read_size("workgroup.dim", axis)

    def block_id(self, axis: int) -> Expr:
        return self._read("workgroup.id", axis)

    def grid_dim(self, axis: int) -> Expr:
        return self._read_size("grid.dim", axis)

    def clock(self) -> Expr:
        # The cycle counter has only 20 bits on some chips.
        return realtime(self.builder).to("i32")

    def barrier(self, scope: Scope) -> None:
        if scope != Scope.NONE:
            self.builder.op("rocdl.barrier")

    def _read_size(self, name: str, axis: int) -> Expr:
        """After MLIR 22 there is no such op, and the gpu dialect's needs ROCm's device library."""
        if self.builder.has_op(op_name := f"rocdl.{name}.{'xyz'[axis]}"):
            return self._read(name, axis)
        return hidden_argument(self.builder, op_name).to("i32")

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


def hidden_argument(builder: Builder, op_name: str) -> Expr:
    offset, type_ = HIDDEN_ARGUMENTS[op_name]
    arguments = call_intrinsic(builder, "llvm.amdgcn.implicitarg.ptr", "!llvm.ptr<4>")
    return builder.expr("llvm.load", [builder.offset(arguments, offset)], type_, invariant="unit")


def realtime(builder: Builder) -> Expr:
    """Read the constant-rate clock. LLVM adds the wait, which differs from family to family."""
    return call_intrinsic(builder, "llvm.readsteadycounter", "i64")


def sm_id(builder: Builder, target: Target) -> Expr:
    """Concatenate the fields of the chip's `placement` into one id."""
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
