"""The pass that lowers `clc.persistent_loop`."""

from dataclasses import dataclass

from ..analysis.code import Code
from ..analysis.verification import judge_ordinary, kernels_with_callees, persistent_kernels
from ..contract.strategies import AUTO, STRATEGY_NAMES, check_strategy_name
from ..dialect.attached_target import attached_target
from ..dialect.kernel import LAUNCH, PLAIN_REASON, cluster_size
from ..dialect.loop import LOOP
from ..errors import CompileError, OpError
from ..hardware.limits import MAX_TILES
from ..hardware.targets import find_target
from ..ir.bindings import Operation
from ..ir.pass_base import Pass, option
from ..ir.symbols import symbol_name
from ..ir.traversal import ancestors, children, descendants
from ..transforms.derive_split import DeriveSplit
from .choice import stays_plain
from .launch_func import rewrite_launch
from .lower_kernel import lower_kernel
from .machines import make_machine
from .planning.choice import check_none_left


@dataclass(frozen=True)
class LowerPersistentLoop(Pass):
    """Lower clc.persistent_loop to a hardware or software tile scheduler.

    Software strategies add parameters to the kernel, and each `gpu.launch_func` of it is rewritten
    to match. The convention is recorded on the kernel as `clc.launch`.
    """

    name = "clc-lower-persistent-loop"

    strategy: str = option(AUTO, f"{', '.join(STRATEGY_NAMES[:-1])} or {STRATEGY_NAMES[-1]}")
    target: str = option("", "the chip, in place of the one attached to the gpu.module")
    launch_workers: int = option(
        1024, "the workers that a gpu.launch_func starts, where the loop has no max_workers"
    )

    def __post_init__(self) -> None:
        check_strategy_name(self.strategy)
        if self.target:
            find_target(self.target)
        if not 1 <= self.launch_workers <= MAX_TILES:
            raise CompileError(
                f"launch-workers must be from 1 to {MAX_TILES}, found {self.launch_workers}"
            )

    def apply(self, root: Operation) -> None:
        DeriveSplit().apply(root)
        chosen = find_target(self.target) if self.target else None
        launches = _launches(root)
        self._check_plain_kernels(root)
        for kernel in persistent_kernels(root, chosen.warp_size if chosen else None):
            target = chosen or attached_target(kernel.op)
            machine = make_machine(kernel.op, target)
            convention = lower_kernel(kernel, machine, self.strategy)
            for launch in launches.get(_symbol_path(kernel.op), ()):
                rewrite_launch(launch, convention, cluster_size(kernel.op), self.launch_workers)
        check_none_left(root)

    def _check_plain_kernels(self, root: Operation) -> None:
        """Those that `--clc-make-persistent` left alone cannot have a strategy with a loop."""
        for kernel, callees in kernels_with_callees(root):
            if PLAIN_REASON in kernel.attributes and LAUNCH not in kernel.attributes:
                code = Code(kernel, callees)
                if not any(op.name == LOOP.name for op in code.own):
                    stays_plain(judge_ordinary(code), self.strategy)


def _symbol_path(kernel: Operation) -> tuple[Operation, str, str] | None:
    module = kernel.parent
    if module.name != "gpu.module":
        return None
    return module.parent, symbol_name(module), symbol_name(kernel)


def _launches(root: Operation) -> dict[object, list[Operation]]:
    """The `gpu.launch_func` ops, by the kernel they start."""
    found: dict[object, list[Operation]] = {}
    host = root.parent if root.name == "gpu.module" and root.parent is not None else root
    pending = [host]
    while pending:
        module = pending.pop()
        for child in children(module):
            if child.name == "builtin.module":
                pending.append(child)
            elif child.name != "gpu.module":
                for op in descendants(child):
                    if op.name == "gpu.launch_func":
                        found.setdefault((module, *op.attributes["kernel"].value), []).append(op)
                    elif op.name == LOOP.name and _is_in_launch(op):
                        raise OpError(op, "is in 'gpu.launch'; run --gpu-kernel-outlining first")
    return found


def _is_in_launch(op: Operation) -> bool:
    return any(outer.name == "gpu.launch" for outer in ancestors(op))
