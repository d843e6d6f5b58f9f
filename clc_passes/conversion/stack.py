"""Keeps a worker's stack from growing with each tile."""

from ..analysis.persistent_kernel import PersistentKernel
from ..dialect.loop import YIELD
from ..ir.bindings import Operation, unwrapped
from ..ir.traversal import children, defining_op, descendants, terminator
from .machines.base import Machine

_ALLOCAS = ("memref.alloca", "llvm.alloca")
_STACK_POINTER = {"nvidia": "!llvm.ptr", "amd": "!llvm.ptr<5>"}


def settle_allocas(kernel: PersistentKernel, machine: Machine) -> None:
    """Put fixed-size slots first in the kernel, and free the others at the end of each tile.

    LLVM takes a slot for a dynamic one if any branch comes before it, such as the scheduler's.
    """
    _hoist_fixed(list(children(kernel.op)), machine)
    for role in kernel.roles:
        if _hoist_fixed(descendants(role.loop), machine):
            _restore_stack_after_each_tile(role.loop, machine)


def _hoist_fixed(ops: list[Operation], machine: Machine) -> bool:
    """Hoist the slots of fixed size. Returns whether any of dynamic size is left."""
    any_dynamic = False
    for op in (it for it in ops if it.name in _ALLOCAS):
        sizes = [defining_op(size) for size in unwrapped(op.operands)]
        constants = [it for it in sizes if it is not None and it.name.endswith(".constant")]
        if len(constants) < len(sizes):
            any_dynamic = True
            continue
        for moved in (op, *constants):
            if moved != (first := machine.entry.operations[0].operation):
                moved.move_before(first)
    return any_dynamic


def _restore_stack_after_each_tile(loop: Operation, machine: Machine) -> None:
    builder, blocks = machine.builder, list(loop.regions[0].blocks)
    with builder.at(blocks[0].operations[0]):
        top = builder.expr("llvm.intr.stacksave", [], _STACK_POINTER[machine.target.vendor])
    for end in map(terminator, blocks):
        if end.name == YIELD.name:
            with builder.at(end):
                builder.op("llvm.intr.stackrestore", [top])
