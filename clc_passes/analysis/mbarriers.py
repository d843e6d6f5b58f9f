"""Finds the mbarriers that a tile initializes, and whether the loop can invalidate them after it.

A second `mbarrier.init` of a live barrier is illegal. An invalidation is legal once no thread and
no copy can still use the barrier. A block barrier ensures that for the threads. No copy is in
flight either, since a block of an ordinary kernel must not end with one.
"""

import math
import re
from collections.abc import Hashable
from typing import NamedTuple

from ..dialect.loop import LOOP
from ..dialect.plan_ops import SPLIT_RANGE
from ..ir.bindings import Operation, Value, unwrapped
from ..ir.symbols import assembly, intrinsic
from ..ir.traversal import ancestors, children, constant, operand_groups
from .dependence import Dependence, Walk
from .effects import Effect
from .flow import is_carried

MAX_SET_UPS = 64
"""The most barriers that one op may initialize. A thread keeps each address to the tile's end."""
NVGPU_INIT = "nvgpu.mbarrier.init"

_INIT = re.compile(
    r"\s*(?:@(?P<not>!?)\{?\$r?(?P<guard>\d+)\}?\s+)?mbarrier\.init(?P<shared>\.shared(?:::cta)?)?"
    r"\.b64\s+\[\s*\{?\$r?(?P<address>\d+)\}?\s*(?:\+\s*(?P<offset>\d+)\s*)?\][^;]*;\s*"
)
_WAIT = re.compile(r"mbarrier\.(try|test)[._]wait")
_ARRIVES_LATER = re.compile(r"cp\.async\.mbarrier\.arrive")
_COMMITS = re.compile(r"tcgen05\.commit")
"""A correct tensor-core pipeline may end with commits that no thread waits for."""
_LOOPS = ("scf.for", "scf.while", "affine.for")


class SetUp(NamedTuple):
    """An op that initializes an mbarrier."""

    op: Operation
    address: list[Value]
    """A pointer or an integer address, or else an nvgpu group and an index into it."""
    predicate: Value | None = None
    is_negated: bool = False
    offset: int = 0
    is_shared: bool = True
    """Whether an integer address is in the shared window, and not generic."""
    loops: tuple[tuple[Operation, range], ...] = ()
    """The `scf.for` ops around it within the tile, with their counters' values."""

    @property
    def runs(self) -> int:
        return math.prod(len(values) for _, values in self.loops)


def renewable_set_up(dependence: Dependence, op: Operation) -> SetUp | None:
    """Describe an `mbarrier.init` whose barrier the loop can invalidate after each tile.

    Returns None if the address cannot be known at the tile's end, or the kernel invalidates
    barriers.
    """
    code = dependence.code
    if code.having(Effect.INVALIDATES) or any(it.name == SPLIT_RANGE.name for it in code.own):
        return None
    if _matching(_COMMITS, list(code.effects)):
        return None
    if code.kernel not in ancestors(op) or (set_up := _parsed(op)) is None:
        return None
    loops = []
    for inner, outer in zip((op, *ancestors(op)), ancestors(op), strict=False):
        if dependence.flow.branches_back(inner.block) or "warps" in outer.attributes:
            return None
        if outer == code.kernel or outer.name == LOOP.name:
            break
        if outer.name == "scf.for":
            start, stop, step = (constant(it) for it in unwrapped(outer.operands)[:3])
            if start is None or stop is None or not step:
                return None
            loops.append((outer, range(start, stop, step)))
        elif outer.name not in ("scf.if", "scf.execute_region", "scf.index_switch"):
            return None
    set_up = set_up._replace(loops=tuple(loops))
    return set_up if set_up.runs <= MAX_SET_UPS else None


def _parsed(op: Operation) -> SetUp | None:
    operands = unwrapped(op.operands)
    if op.name == NVGPU_INIT:
        group, _, index, *predicate = operands
        return SetUp(op, [group, index], next(iter(predicate), None))
    if (text := assembly(op)) is None:
        is_plain = (intrinsic(op) or op.name).startswith("nvvm.mbarrier.init")
        predicate = [it for it in operands[2:] if str(it.type) == "i1"]
        return SetUp(op, operands[:1], next(iter(predicate), None)) if is_plain else None
    found = _INIT.fullmatch(text)
    has_outputs = any(str(it) != "!llvm.void" for it in op.results.types)
    if found is None or has_outputs or op.name not in ("llvm.inline_asm", "nvvm.inline_ptx"):
        return None
    predicate = operand_groups(op)[-1] if op.name == "nvvm.inline_ptx" else []
    if max(int(found["address"]), int(found["guard"] or 0)) >= len(operands):
        return None
    predicate += [operands[int(found["guard"])]] if found["guard"] else []
    if [str(it.type) for it in predicate] not in ([], ["i1"]):
        return None
    return SetUp(
        op, [operands[int(found["address"])]], next(iter(predicate), None), bool(found["not"]),
        int(found["offset"] or 0), bool(found["shared"]),
    )  # fmt: skip


def _matching(pattern: re.Pattern[str], ops: list[Operation]) -> list[Operation]:
    return [op for op in ops if pattern.search(assembly(op) or intrinsic(op) or op.name)]


def wait_across_tiles(dependence: Dependence, tile: list[Operation]) -> Operation | None:
    """Find a wait that is outside the tile, or whose phase comes from outside it.

    Such a wait would break, since a barrier that is initialized again restarts at phase 0.
    """
    inside = set(tile)
    for wait in _matching(_WAIT, list(dependence.code.effects)):
        walk = dependence.trace(Walk(with_control=False), unwrapped(wait.operands))
        writes = dependence.code.having(Effect.WRITES, list(walk.ops))
        if any(map(is_carried, walk.values)) or not inside.issuperset([wait, *writes]):
            return wait
    return None


def unawaited_copy(dependence: Dependence, tile: list[Operation]) -> Operation | None:
    """Find a copy or an asynchronous arrival that some path to the tile's end does not wait for.

    Such a kernel is wrong without a loop too, but may work by luck.
    """
    code, order = dependence.code, {op: index for index, op in enumerate(tile)}

    def is_by_thread(condition: Value) -> bool:
        sources = dependence.sources(Walk(with_control=False), [condition])
        return any(Effect.BY_THREAD in code.effects[it] for it in sources)

    def guards(op: Operation) -> set[Hashable]:
        return dependence.guards(op.block, ignore=is_by_thread)

    def follows(wait: Operation, copy: Operation) -> bool:
        if code.kernel not in ancestors(wait) or code.kernel not in ancestors(copy):
            return True
        loops = [it for it in ancestors(wait) if it.name in _LOOPS]
        shared = [it for it in loops if it in ancestors(copy)]
        if shared and guards(copy) - guards(next(children(shared[0]))):
            return True  # The copy refills a pipeline, and the last iterations skip it.
        place = next((it for it in reversed(loops) if it not in shared), wait)
        is_other_role = bool(dependence.guards(place.block) - dependence.guards(copy.block))
        is_later = order[wait] > order[copy] or is_other_role
        return (is_later and guards(place) <= guards(copy)) or (
            dependence.flow.branches_back(wait.block) and bool(guards(copy))
        )

    waits = _matching(_WAIT, tile)
    copies = code.having(Effect.BULK_IN, tile) + _matching(_ARRIVES_LATER, tile)
    return next((it for it in copies if not any(follows(wait, it) for wait in waits)), None)
