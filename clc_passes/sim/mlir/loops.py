"""Classifies a kernel's loops in the `llvm` dialect: counted, or waiting for another block."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping

from ...ir.bindings import Block, Operation, Value, unwrapped
from ...ir.traversal import attribute, ops_of, terminator, users
from ..engine.shared import SHARED_SPACES
from .builder import address_space

_UNEQUAL = 1
"""The `llvm.icmp` predicates with higher numbers are inequalities such as `slt`."""
_READING_ASM = re.compile(r"\b(atom|ld(\.global)?\.(acquire|relaxed|volatile))\.")


def back_edges(function: Operation) -> Iterator[tuple[Block, Block]]:
    """Yield each branch that goes backwards, as its block and its target. Every loop has one."""
    seen = set()
    for block in function.regions[0].blocks:
        seen.add(block)
        yield from ((block, it) for it in terminator(block).successors if it in seen)


def is_counted(latch: Block, header: Block) -> bool:
    """Whether a loop steps a variable and tests it against a bound, as an `scf.for` does."""
    again, branches = terminator(latch), (terminator(header), terminator(latch))

    def is_tested(value: Value) -> bool:
        tests = [it for it in users(value) if it.name == "llvm.icmp"]
        return any(
            it.attributes["predicate"].value > _UNEQUAL
            and any(user in branches for user in users(it.results[0]))
            for it in tests
        )

    return any(
        step.name in ("llvm.add", "llvm.sub")
        and again in users(step.results[0])
        and (is_tested(variable) or is_tested(step.results[0]))
        for variable in unwrapped(header.arguments)
        for step in users(variable)
    )


def waits_on_global_memory(functions: Mapping[str, Operation], kernel: str) -> bool:
    """Whether some loop reads global memory that another block may be writing."""
    visited = set()

    def polls(name: str, is_repeated: bool) -> bool:
        if (name, is_repeated) in visited or name not in functions:
            return False
        visited.add((name, is_repeated))
        function = functions[name]
        looping = _looping_blocks(function)
        for block in function.regions[0].blocks:
            repeats = is_repeated or block in looping
            for op in ops_of(block):
                callee = attribute(op, "callee") if op.name == "llvm.call" else None
                if polls(callee.value, repeats) if callee else repeats and _is_poll(op):
                    return True
        return False

    return polls(kernel, False)


def _is_poll(op: Operation) -> bool:
    if op.name in ("llvm.inline_asm", "nvvm.inline_ptx"):
        return bool(_READING_ASM.search(str(op)))
    if op.name not in ("llvm.load", "llvm.atomicrmw", "llvm.cmpxchg"):
        return False
    ordering = attribute(op, "ordering")
    return (
        (ordering is None or ordering.value > 0 or "volatile_" in op.attributes)
        and address_space(op.operands[0].type) not in SHARED_SPACES
        and bool(users(op.results[0]))
    )


def _looping_blocks(function: Operation) -> set[Block]:
    following = {it: list(terminator(it).successors) for it in function.regions[0].blocks}
    preceding: dict[Block, list[Block]] = {block: [] for block in following}
    for block, successors in following.items():
        for successor in successors:
            preceding[successor].append(block)
    looping: set[Block] = set()
    for latch, header in back_edges(function):
        looping |= _reach(header, following.__getitem__) & _reach(latch, preceding.__getitem__)
    return looping


def _reach(start: Block, neighbours: Callable[[Block], Iterable[Block]]) -> set[Block]:
    found, pending = {start}, [start]
    while pending:
        fresh = set(neighbours(pending.pop())) - found
        found |= fresh
        pending += fresh
    return found
