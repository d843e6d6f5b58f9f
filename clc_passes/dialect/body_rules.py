"""What a tile may not do, since its threads outlive it."""

from ..bindings import Operation, descendants, plain
from ..errors import OpError
from . import control_flow, threads
from .grid_ids import assembly
from .placement import enclosing
from .roles import Role


def check_no_exit(ops: list[Operation]) -> None:
    for op in ops:
        words = (assembly(op) or "").replace(";", " ").split()
        if op.name == "nvvm.exit" or "exit" in words or "s_endpgm" in words:
            raise OpError(
                op,
                "ends the thread before its persistent loop is done, which loses tiles; "
                "end the tile with 'clc.yield' instead",
            )


def check_no_signal(body: list[Operation]) -> None:
    for op in body:
        if op.name == "nvvm.griddepcontrol" and "launch_dependents" in str(op.attributes["kind"]):
            raise OpError(
                op,
                "would signal on the worker's first tile; remove it, and give the loop the "
                "'dependent_launch' attribute",
            )


def is_block_barrier(op: Operation) -> bool:
    if op.name == "nvvm.barrier":
        return len(op.operands) == 0 or len(op.results) > 0
    return op.name in ("gpu.barrier", "gpu.all_reduce", "nvvm.barrier0", "rocdl.barrier")


def check_barriers(roles: tuple[Role, ...]) -> None:
    """Refuse block barriers that some threads would miss, and meet the scheduler's instead."""
    barriers = [list(filter(is_block_barrier, descendants(role.loop))) for role in roles]
    for role, own in zip(roles, barriers, strict=True):
        if own and not all(barriers):
            raise OpError(
                own[0],
                "waits for the whole block, but another role never arrives; use 'nvvm.barrier' "
                "with an id and this role's thread count",
            )
        blocks = [enclosing(barrier, role.loop)[-1].block for barrier in own]
        for branch in control_flow.deciding_branches(blocks):
            if any(map(threads.depends_on_thread, plain(branch.operands)[:1])):
                raise OpError(
                    branch,
                    "lets some threads end the tile before a barrier that the others wait at; "
                    "guard the work with the condition, and let every thread reach the barrier",
                )
