"""The counter in global memory that software schedulers draw tiles from."""

from ...ir.builder import Expr
from ...ir.llvm_enums import AtomicOp, Ordering
from ..machines.base import Machine

_ONE_WORKER_DONE = 1 << 32


def worker_index(machine: Machine) -> Expr:
    return machine.block_id(0) // machine.cluster[0]


def worker_count(machine: Machine) -> Expr:
    return machine.grid_dim(0) // machine.cluster[0]


class TileCounter:
    """One 64-bit word: tiles drawn in its low half, and workers done in its high half.

    Sharing a word orders a worker's last draw before its sign-off without any fence.
    """

    def __init__(self, machine: Machine, address: Expr) -> None:
        self._machine = machine
        self._builder = machine.builder
        self._address = address
        self._atomic = {
            "ordering": str(Ordering.MONOTONIC),
            "syncscope": self._builder.string(machine.device_scope),
            "alignment": "8",
        }

    def _add(self, amount: Expr) -> Expr:
        operands = [self._address, amount]
        return self._builder.expr(
            "llvm.atomicrmw", operands, "i64", bin_op=str(AtomicOp.ADD), **self._atomic
        )

    def draw(self, count: Expr) -> Expr:
        """Claim `count` tiles, and give the first one's index. Each worker starts on its own."""
        return self._add(count.to("i64")).to("i32") + worker_count(self._machine)

    def sign_off(self) -> None:
        """Count the worker as done, after its last draw. The last one zeroes the counter."""
        builder = self._builder
        done = (self._add(builder.const(_ONE_WORKER_DONE, "i64")) >> 32).to("i32") + 1
        with builder.when(done.eq(worker_count(self._machine))):
            builder.op("llvm.store", [builder.const(0, "i64"), self._address], **self._atomic)
