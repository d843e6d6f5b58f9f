"""Finds block barriers that some threads would miss.

Such a barrier would hang, or would pair up with one of the scheduler's barriers.
"""

import itertools
from collections.abc import Hashable

from ..errors import OpError, Phrase
from ..ir.bindings import Operation, Value, unwrapped
from ..ir.symbols import referenced_symbol
from ..ir.traversal import descendants, own_name
from . import control_flow
from .code import KernelCode
from .dependence import Dependence
from .effects import CALLS, Effect, effects_of
from .placement import enclosing
from .roles import Role
from .uniformity import Uniformity

_LET_ALL_ARRIVE = "guard the work with the condition, and let every thread reach the barrier"


def is_block_barrier(op: Operation) -> bool:
    return effects_of(op) == Effect.BLOCK_SYNC


def check_barriers(dependence: Dependence, threads: Uniformity, roles: tuple[Role, ...]) -> None:
    code, kernel = dependence.code, dependence.code.kernel
    by_function = _barriers(code)
    if not (barriers := by_function.pop(kernel, [])):
        return
    if len(roles) > 1:
        _check_none_between_roles(code, barriers, roles)
    around = {barrier: enclosing(barrier, kernel) for barrier in barriers}
    by_role = [[it for it in barriers if role.loop in around[it]] for role in roles]
    for role, own in zip(roles, by_role, strict=True):
        if own and not all(by_role):
            raise OpError(
                own[0],
                "waits for the whole block, but another role never arrives",
                Phrase.USE_ROLE_BARRIER,
            )
        _check_all_arrive(own, role.loop, dependence, threads)
        if len(own) == 1:  # With more, threads that miss one barrier may pair up at another.
            function = code.callees[referenced_symbol(own[0])]
            _check_all_arrive(by_function.get(function, []), function, dependence, threads)


def _barriers(code: KernelCode) -> dict[Operation, list[Operation]]:
    """For each function, the ops that wait for the whole block, directly or through a call."""
    waits = code.having(Effect.BLOCK_SYNC | Effect.CLUSTER_WAIT)
    found = {op for op in waits if Effect.GUARDED not in code.effects[op]}
    if not found:
        return {}
    bodies = {code.kernel: code.own} | {it: descendants(it) for it in code.references}
    while calls := {
        call
        for function, references in code.references.items()
        if not found.isdisjoint(bodies[function])
        for call in references
        if own_name(call) in CALLS and call not in found
    }:
        found |= calls
    return {function: [op for op in ops if op in found] for function, ops in bodies.items()}


def _check_all_arrive(
    barriers: list[Operation], scope: Operation, dependence: Dependence, threads: Uniformity
) -> None:
    paths = [enclosing(barrier, scope) for barrier in barriers]
    for branch in control_flow.deciding_branches([path[-1].block for path in paths]):
        if any(map(threads.differ_on, unwrapped(branch.operands)[:1])):
            raise OpError(
                branch,
                "lets some threads end the tile before a barrier that the others wait at",
                _LET_ALL_ARRIVE,
            )
    # Barriers in several divergent arms may pair up. Barriers in only one arm cannot.
    arms: dict[tuple[Hashable, bool], tuple[Operation, Value]] = {}
    for path in paths:
        for inner, outer in itertools.pairwise(path):
            is_if = own_name(outer) == "scf.if"
            if is_if and threads.differ_on(condition := unwrapped(outer.operands)[0]):
                arm = dependence.value_key(condition), inner.block == outer.regions[0].blocks[0]
                arms.setdefault(arm, (path[0], condition))
                break
    for barrier, condition in arms.values():
        if len(arms) == 1 and threads.is_from_indices(condition):
            raise OpError(
                barrier,
                "waits for the whole block, under a condition on the thread index",
                _LET_ALL_ARRIVE,
            )


def _check_none_between_roles(
    code: KernelCode, barriers: list[Operation], roles: tuple[Role, ...]
) -> None:
    """Refuse a block barrier between two roles' loops, since it deadlocks.

    The later role would wait there for the earlier one, which cannot finish until the later role
    has taken its tiles.
    """
    around_loops = [op for role in roles for op in enclosing(role.loop, code.kernel)]

    def is_between(op: Operation) -> bool:
        return len({it.is_before_in_block(op) for it in around_loops if it.block == op.block}) > 1

    arrives_between = any(map(is_between, code.having(Effect.CLUSTER_ARRIVE, code.own)))
    for barrier in filter(is_between, barriers):
        if Effect.CLUSTER_WAIT not in code.effects[barrier] or arrives_between:
            raise OpError(
                barrier,
                "waits for the whole block between two roles, which must run at the same time",
                "move it before the first role or after the last",
            )
