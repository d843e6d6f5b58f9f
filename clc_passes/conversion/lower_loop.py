"""The pass that lowers `clc.persistent_loop`."""

from dataclasses import dataclass

from ..analysis.verification import kernels_with_callees
from ..contract.strategies import AUTO, STRATEGY_NAMES, check_strategy_name
from ..dialect.attached_target import attached_target
from ..dialect.kernel import LAUNCH, PLAIN_REASON
from ..dialect.loop import LOOP, TILE_COUNT
from ..dialect.verifier import verify_ops
from ..errors import CompileError, OpError
from ..hardware.limits import MAX_TILES
from ..hardware.targets import find_target
from ..ir.bindings import Operation
from ..ir.pass_base import Pass, option
from ..ir.symbols import symbol_name
from ..ir.traversal import ancestors, children, descendants
from .driver import prepare
from .frontend import Form, Frontend
from .planning.choice import check_none_left
from .respelling import assumed_lacks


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
        verify_ops(root)
        launches = _launches(root)
        for kernel, callees in list(kernels_with_callees(root)):
            if not _needs_lowering(kernel):
                continue
            form = Form(self.target or attached_target(kernel), self.strategy, wrap=False)
            lowered = prepare(kernel, _PassFrontend(root), form, callees).lower_loops()
            if LAUNCH in kernel.attributes:
                for launch in launches.get(_symbol_path(kernel), ()):
                    lowered.rewrite(launch, self.launch_workers)
        check_none_left(root)


class _PassFrontend(Frontend):
    """The pass reports through diagnostics and attributes."""

    def __init__(self, root: Operation) -> None:
        self.lacks = assumed_lacks(root)

    def reworded(self, error: OpError) -> OpError:
        return error


def _needs_lowering(kernel: Operation) -> bool:
    """A kernel that `--clc-make-persistent` left plain is included, to check its strategy."""
    was_left = PLAIN_REASON in kernel.attributes and LAUNCH not in kernel.attributes
    return was_left or any(op.name in (LOOP.name, TILE_COUNT.name) for op in descendants(kernel))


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
                        raise OpError(op, "is in 'gpu.launch'", "run --gpu-kernel-outlining first")
    return found


def _is_in_launch(op: Operation) -> bool:
    return any(outer.name == "gpu.launch" for outer in ancestors(op))
