"""Which values are the same in every thread of a launch."""

from ..ir.bindings import Operation, Value, unwrapped
from ..ir.traversal import defining_op
from .thread_values import is_pure


class GridUniform:
    """The values that pure ops compute from the kernel's arguments."""

    def __init__(self, kernel: Operation) -> None:
        self._accepted = set(unwrapped(kernel.regions[0].blocks[0].arguments))

    def holds_for(self, value: Value) -> bool:
        seen, pending = set[Value](), [value]
        while pending:
            if (current := pending.pop()) in seen or current in self._accepted:
                continue
            op = defining_op(current)
            if op is None or not is_pure(op):
                return False
            seen.add(current)
            pending += unwrapped(op.operands)
        self._accepted |= seen
        return True
