"""Invalidates a tile's mbarriers at its end, so that the next tile may set them up again."""

from ..analysis.mbarriers import NVGPU_INIT, SetUp
from ..analysis.persistent_kernel import PersistentKernel
from ..analysis.uniformity import Group, Uniformity
from ..ir.bindings import unwrapped
from ..ir.builder import Builder, Expr
from .machines.base import Machine, Scope

_SHARED_POINTER = "!llvm.ptr<3>"
_NONE = -1
_ADDRESS_BYTES = 4


class MbarrierRenewal:
    """Each thread records the address of each barrier that it initialises, in stack slots.

    This works under any guard and for any address. LLVM keeps the slots in registers, or folds them
    away.
    """

    def __init__(self, kernel: PersistentKernel, machine: Machine) -> None:
        """This only reads the kernel, and must come before anything changes it."""
        self._machine, self._loop = machine, kernel.issuer.loop
        threads = Uniformity(kernel.dependence, machine.target.warp_size)
        self._set_ups = [(it, _sharing_group(it, threads)) for it in kernel.verdict.renewed]
        self._slot_count = sum(it.runs for it, _ in self._set_ups)

    def note_set_ups(self) -> None:
        machine, builder = self._machine, self._machine.builder
        with builder.at(machine.entry.operations[0]):
            count = builder.const(self._slot_count)
            self._slots = builder.expr("llvm.alloca", [count], "!llvm.ptr", elem_type="i32")
        with builder.at(self._loop.regions[0].blocks[0].operations[0]):
            for slot in range(self._slot_count):
                builder.op("llvm.store", [builder.const(_NONE), self._slot(slot)])
        first = 0
        for set_up, group in self._set_ups:
            with builder.at(set_up.op):
                address = _address(set_up, builder)
                for condition in self._conditions(set_up, group):
                    address = condition.select(address, _NONE)
                builder.op("llvm.store", [address, self._slot(_run(set_up, builder) + first)])
            first += set_up.runs

    def invalidate(self, scope: Scope) -> None:
        """Emit the invalidations at the tile's end, in all threads. A barrier must follow."""
        builder = self._machine.builder
        self._machine.barrier(scope)
        for slot in range(self._slot_count):
            address = builder.expr("llvm.load", [self._slot(slot)], "i32")
            with builder.when(address.ne(_NONE)):
                barrier = builder.expr("llvm.inttoptr", [address], _SHARED_POINTER)
                builder.op("nvvm.mbarrier.inval", [barrier])

    def _slot(self, index: Expr | int) -> Expr:
        return self._machine.builder.offset(self._slots, index * _ADDRESS_BYTES)

    def _conditions(self, set_up: SetUp, group: Group | None) -> list[Expr]:
        machine, conditions = self._machine, []
        if set_up.predicate is not None:
            predicate = Expr(machine.builder, set_up.predicate)
            conditions.append(predicate.eq(0) if set_up.is_negated else predicate)
        if group is not None:
            thread = machine.thread_index()
            in_group = thread if group == Group.BLOCK else thread % machine.target.warp_size
            conditions.append(in_group.eq(0))
        return conditions


def _sharing_group(set_up: SetUp, threads: Uniformity) -> Group | None:
    """The threads that all set up the one barrier, of which only the first may invalidate it."""
    values = [*set_up.address, *([] if set_up.predicate is None else [set_up.predicate])]
    for group in (Group.BLOCK, Group.WARP):
        if threads.all_run(set_up.op.block, group) and threads.agree_on(values, group):
            return group
    return None


def _address(set_up: SetUp, builder: Builder) -> Expr:
    """The barrier's address in shared memory, as an i32."""
    if set_up.op.name == NVGPU_INIT:
        return builder.expr("nvgpu.mbarrier.get", set_up.address, "i32")
    address = Expr(builder, set_up.address[0])
    if not set_up.is_shared and "ptr" not in str(address.type):
        address = builder.expr("llvm.inttoptr", [address], "!llvm.ptr")
    if str(address.type) == "!llvm.ptr":
        address = builder.expr("llvm.addrspacecast", [address], _SHARED_POINTER)
    if "ptr" in str(address.type):
        address = builder.expr("llvm.ptrtoint", [address], "i32")
    return address.to("i32") + set_up.offset


def _run(set_up: SetUp, builder: Builder) -> Expr | int:
    """The number of times that this op has already run in the tile."""
    index: Expr | int = 0
    for loop, values in set_up.loops:
        counter = Expr(builder, unwrapped(loop.regions[0].blocks[0].arguments)[0])
        index = ((counter - values.start) // values.step).to("i32") + index * len(values)
    return index
