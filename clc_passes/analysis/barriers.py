"""Block barriers that some threads would miss. Those would meet the scheduler's, or hang."""

import functools
import itertools
from collections.abc import Callable

from ..dialect.kernel import block_size
from ..errors import OpError
from ..ir.bindings import Operation, Value, unwrapped
from ..ir.symbols import Callees
from ..ir.traversal import attribute
from . import control_flow
from .divergence import Provenance, thread_dependent
from .placement import enclosing
from .roles import Role
from .thread_values import ThreadEvaluator

_BLOCK_BARRIERS = ("gpu.barrier", "gpu.all_reduce", "nvvm.barrier0", "rocdl.barrier")
_CLUSTER_ARRIVE, _CLUSTER_WAIT = "nvvm.cluster.arrive", "nvvm.cluster.wait"
_THREAD_COUNT = 1
_LET_ALL_ARRIVE = "guard the work with the condition, and let every thread reach the barrier"


def is_block_barrier(op: Operation) -> bool:
    if op.name == "nvvm.barrier":
        operands = attribute(op, "operandSegmentSizes")
        return operands is None or not operands[_THREAD_COUNT]
    return op.name in _BLOCK_BARRIERS


def check_barriers(
    kernel: Operation,
    ops: list[Operation],
    roles: tuple[Role, ...],
    callees: Callees,
    warp_size: int,
) -> None:
    barriers = _barriers(ops, callees)
    if not barriers:
        return
    if len(roles) > 1:
        arrivals = [op for op in ops if op.name.startswith(_CLUSTER_ARRIVE)]
        _check_none_between_roles(barriers, arrivals, roles, kernel)
    around = {barrier: enclosing(barrier, kernel) for barrier in barriers}
    by_role = [[it for it in barriers if role.loop in around[it]] for role in roles]
    diverges = _divergence_test(kernel, warp_size)
    for role, own in zip(roles, by_role, strict=True):
        if own and not all(by_role):
            raise OpError(
                own[0],
                "waits for the whole block, but another role never arrives; use 'nvvm.barrier' "
                "with an id and this role's thread count",
            )
        paths = [enclosing(barrier, role.loop) for barrier in own]
        for branch in control_flow.deciding_branches([path[-1].block for path in paths]):
            if any(map(diverges, unwrapped(branch.operands)[:1])):
                raise OpError(
                    branch,
                    "lets some threads end the tile before a barrier that the others wait at; "
                    + _LET_ALL_ARRIVE,
                )
        given = [unwrapped(op.regions[0].blocks[0].arguments) for op in (kernel, role.loop)]
        _check_arms(paths, diverges, Provenance(given[0] + given[1][:3], with_ids=True))


def _waits(op: Operation) -> bool:
    return is_block_barrier(op) or op.name == _CLUSTER_WAIT


def _barriers(ops: list[Operation], callees: Callees) -> list[Operation]:
    """The ops that wait for the whole block, by themselves or in a function that they call."""
    return [op for op in ops if _waits(op) or callees.may_run(op, _waits)]


def _divergence_test(kernel: Operation, warp_size: int) -> Callable[[Value], bool]:
    dependent = functools.cache(lambda: thread_dependent(kernel))
    block = block_size(kernel)
    evaluator = block and ThreadEvaluator(block, warp_size)

    def diverges(condition: Value) -> bool:
        if condition not in dependent():
            return False
        lanes = evaluator and evaluator.evaluate(condition)
        return not lanes or len(set(lanes)) > 1

    return diverges


def _check_arms(
    paths: list[list[Operation]], diverges: Callable[[Value], bool], from_indices: Provenance
) -> None:
    """Barriers in several divergent arms may pair up. Those in one alone cannot.

    Threads may well agree on a condition that takes in loaded or carried values.
    """
    arms: dict[tuple[Value, bool], Operation] = {}
    for path in paths:
        for inner, outer in itertools.pairwise(path):
            if outer.name == "scf.if" and diverges(condition := unwrapped(outer.operands)[0]):
                arms.setdefault((condition, inner.block == outer.regions[0].blocks[0]), path[0])
                break
    if len(arms) == 1 and all(from_indices.holds_for(condition) for condition, _ in arms):
        (barrier,) = arms.values()
        raise OpError(
            barrier,
            f"waits for the whole block, under a condition on the thread index; {_LET_ALL_ARRIVE}",
        )


def _check_none_between_roles(
    barriers: list[Operation], arrivals: list[Operation], roles: tuple[Role, ...], kernel: Operation
) -> None:
    """The later role would wait there for the earlier one, which waits for it to take its tiles."""
    around_loops = [op for role in roles for op in enclosing(role.loop, kernel)]

    def is_between(op: Operation) -> bool:
        return len({it.is_before_in_block(op) for it in around_loops if it.block == op.block}) > 1

    arrives_between = any(map(is_between, arrivals))
    for barrier in filter(is_between, barriers):
        if barrier.name != _CLUSTER_WAIT or arrives_between:
            raise OpError(
                barrier,
                "waits for the whole block between two roles, which must run at the same time; "
                "move it before the first role or after the last",
            )
