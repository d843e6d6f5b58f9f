"""Gives each tile of a kernel that is about to be wrapped what a fresh block would give it."""

from ..analysis.code import KernelCode
from ..analysis.dependence import Dependence
from ..analysis.effects import Effect
from ..dialect.kernel import by_value_parameters
from ..ir.bindings import Attribute, Operation, Value
from ..ir.builder import Builder
from ..ir.traversal import terminator


def refresh_each_run(code: KernelCode) -> None:
    _copy_changed_parameters(code)
    for end in map(terminator, code.kernel.regions[0].blocks):
        if end.name.endswith(".return"):
            _finish_copies(code, Builder.before(end))


def _copy_changed_parameters(code: KernelCode) -> None:
    """A struct that is passed by value is the thread's own, and the kernel may write to it."""
    if by_value := by_value_parameters(code.kernel):
        memory = Dependence(code).memory
        changed = [it for it in by_value if memory.may_change(it)]
        for parameter in changed:
            if "nvvm.grid_constant" not in by_value[parameter]:
                _work_on_copy(code.kernel, parameter, by_value[parameter])


def _work_on_copy(kernel: Operation, parameter: Value, stated: Attribute) -> None:
    builder = Builder.at_start(kernel.regions[0].blocks[0], kernel.location)
    struct = stated["llvm.byval"]
    alignment = stated["llvm.align"] if "llvm.align" in stated else None  # noqa: SIM401
    one = builder.expr("llvm.mlir.constant", [], "i32", value="1 : i32")
    copy = builder.expr("llvm.alloca", [one], parameter.type, elem_type=struct, alignment=alignment)
    parameter.replace_all_uses_with(copy.value)
    # By bytes, since a union may keep data where its type has padding.
    null = builder.expr("llvm.mlir.zero", [], "!llvm.ptr")
    end = builder.expr(
        "llvm.getelementptr",
        [null],
        null.type,
        elem_type=struct,
        rawConstantIndices="array<i32: 1>",
    )
    size = builder.expr("llvm.ptrtoint", [end], "i64")
    builder.op("llvm.intr.memcpy", [copy, parameter, size], isVolatile="false")


def _finish_copies(code: KernelCode, builder: Builder) -> None:
    """A block may end with copies in flight, but they must not land in the next tile's buffers."""
    if code.having(Effect.COPIES_IN):
        builder.op("nvvm.cp.async.commit.group")
        builder.op("nvvm.cp.async.wait.group", n="0 : i32")
    if code.having(Effect.BULK_OUT):
        builder.op("nvvm.cp.async.bulk.commit.group")
        builder.op("nvvm.cp.async.bulk.wait_group", group="0 : i32", read="unit")
