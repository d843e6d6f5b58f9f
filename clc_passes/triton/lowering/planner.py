"""A Triton kernel's planner: one step, which a kernel of its own calls."""

from typing import NamedTuple

from ...analysis.persistent_kernel import PersistentKernel
from ...conversion.lower_planner import lower_planner
from ...hardware.targets import Target
from ...ir.bindings import unwrapped
from ...ir.traversal import defining_op, descendants
from . import ttir
from .machine import TritonMachine
from .plan_language import TritonLanguage


class PlannerStep(NamedTuple):
    library: str
    symbol: str
    state_bytes: int
    parameters: list[int]
    """What it takes, as places among the kernel's parameters in the IR and then the plan's."""


def planner_step(copy: PersistentKernel, target: Target) -> PlannerStep:
    """Spoils a copy of the kernel."""
    machine = TritonMachine(copy.op, target)
    lower_planner(copy, machine, TritonLanguage(machine.builder))
    (call,) = (op for op in descendants(copy.op) if op.name == ttir.EXTERN)
    inputs = [
        unwrapped(cast.operands)[0] if (cast := defining_op(it)) else it
        for it in unwrapped(call.operands)
    ]
    places = list(map(unwrapped(machine.entry.arguments).index, inputs))
    library, symbol = machine.library.llvm_ir(), call.attributes["symbol"].value
    assert library is not None
    return PlannerStep(library, symbol, machine.state_bytes, places)
