"""Which values are the same in all threads, and which may differ between them."""

from collections.abc import Iterator

from ..dialect.kernel import block_size
from ..ir.bindings import Operation, Value, unwrapped
from ..ir.traversal import defining_op, descendants
from .grid_ids import gpu_axis, grid_id
from .thread_values import PLACE_IN_CLUSTER, THREAD_IDS, is_pure, is_worker_id

_BLOCK_REDUCTIONS = ("gpu.all_reduce", "nvvm.barrier")
_JOINS = ("scf.if", "scf.index_switch", "scf.execute_region")


class Provenance:
    """Whether values are computed by pure ops from some block arguments, and perhaps from ids."""

    def __init__(self, arguments: list[Value], with_ids: bool) -> None:
        self._accepted = set(arguments)
        self._with_ids = with_ids

    @classmethod
    def grid_uniform(cls, kernel: Operation) -> "Provenance":
        """For values that are surely the same in every thread of the launch."""
        return cls(unwrapped(kernel.regions[0].blocks[0].arguments), with_ids=False)

    def holds_for(self, value: Value) -> bool:
        seen, pending = set[Value](), [value]
        while pending:
            if (current := pending.pop()) in seen or current in self._accepted:
                continue
            op = defining_op(current)
            if op is None or not (is_pure(op) or (self._with_ids and _is_id(op))):
                return False
            seen.add(current)
            pending += unwrapped(op.operands)
        self._accepted |= seen
        return True


def _is_id(op: Operation) -> bool:
    return is_worker_id(op) or grid_id(op) is not None


def thread_dependent(kernel: Operation, or_block: bool = False) -> set[Value]:
    """The values computed from a thread's place in its block, or else in its cluster."""
    names = (*THREAD_IDS, "gpu.global_id", "nvvm.elect.sync", *PLACE_IN_CLUSTER * or_block)
    block = block_size(kernel)
    pending = [
        result
        for op in descendants(kernel)
        if op.name.startswith(names)
        and (block is None or (axis := _thread_axis(op)) is None or block[axis] > 1)
        for result in unwrapped(op.results)
    ]
    found = set(pending)
    while pending:
        for use in pending.pop().uses:
            fresh = set(_fed_by(use.owner.operation, use.operand_number)) - found
            found |= fresh
            pending += fresh
    return found


def _thread_axis(op: Operation) -> int | None:
    if op.name in ("gpu.thread_id", "gpu.global_id"):
        return gpu_axis(op)
    has_axis = op.name.startswith(THREAD_IDS) and op.name.endswith((".x", ".y", ".z"))
    return "xyz".index(op.name[-1]) if has_axis else None


def _fed_by(op: Operation, index: int) -> Iterator[Value]:
    """The values that take from one operand of `op`."""
    if op.name == "scf.yield" and op.parent.name in _JOINS:
        yield unwrapped(op.parent.results)[index]
    elif op.name in ("cf.br", "llvm.br", "cf.cond_br", "llvm.cond_br"):
        passed = [it for block in op.successors for it in unwrapped(block.arguments)]
        conditions = len(op.operands) - len(passed)
        if index >= conditions:
            yield passed[index - conditions]
    elif op.name not in _BLOCK_REDUCTIONS:
        yield from unwrapped(op.results)
