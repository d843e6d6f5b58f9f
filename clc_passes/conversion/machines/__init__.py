"""One `Machine` for each vendor."""

from ...hardware.targets import Target
from ...ir.bindings import Operation
from .base import Machine
from .nvvm import NvidiaMachine
from .rocdl import AmdMachine

_MACHINES: dict[str, type[Machine]] = {"nvidia": NvidiaMachine, "amd": AmdMachine}


def make_machine(kernel: Operation, target: Target) -> Machine:
    return _MACHINES[target.vendor](kernel, target)
