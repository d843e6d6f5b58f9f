"""A kernel's ops together with those of the functions that it calls."""

from collections import defaultdict

from ..ir.bindings import Operation
from ..ir.symbols import Callees, referenced_symbol
from ..ir.traversal import descendants
from .effects import Effect, effects_of


class KernelCode:
    """All ops that a kernel can run, with their effects.

    Build a new one after any change to the kernel, since an op's hash depends on its operands.
    """

    def __init__(self, kernel: Operation, callees: Callees) -> None:
        self.kernel, self.callees = kernel, callees
        self.own = descendants(kernel)
        self.called = callees.ops_reached_from(self.own)
        self.effects = {op: effects_of(op, callees) for op in self.own + self.called}
        self.references: dict[Operation, list[Operation]] = defaultdict(list)
        """For each function, the ops that call it or take its address."""
        for op in self.effects:
            if (function := callees[referenced_symbol(op)]) is not None:
                self.references[function].append(op)
        self._with_effects = {op: effects for op, effects in self.effects.items() if effects}

    def having(self, effects: Effect, among: list[Operation] | None = None) -> list[Operation]:
        """The ops that have any of `effects`, in order."""
        found = [op for op, own in self._with_effects.items() if own & effects]
        if found and among is not None:
            wanted = set(among)
            return [op for op in found if op in wanted]
        return found

    def with_called(self, ops: list[Operation]) -> list[Operation]:
        """`ops`, followed by the ops of all functions that they call."""
        return ops + self.callees.ops_reached_from(ops)
