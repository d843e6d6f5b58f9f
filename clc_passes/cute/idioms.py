"""Rewrites CuTe DSL's idioms into forms that the passes recognise."""

import re

from ..analysis.grid_ids import grid_id
from ..dialect.loop import LOOP
from ..frontend import grid_dependency, really_carried, register
from ..hardware.limits import Dim3
from ..ir.bindings import Operation, unwrapped
from ..ir.builder import Builder
from ..ir.symbols import assembly
from ..ir.traversal import constant, descendants, terminator, users

_GRID_DEPENDENCY = re.compile(r"\s*griddepcontrol\.(wait|launch_dependents);\s*")
_SHARED = re.compile(r"smem|tmem|ptr<[367]>|, 3>")


def normalize(kernel: Operation, cluster: Dim3) -> None:
    _erase_dead_arithmetic(descendants(kernel))
    ops = descendants(kernel)
    if not any(map(_may_use_shared_memory, ops)):
        # The lowering cannot see into CuTe's ops, and would put a barrier between all tiles.
        for loop in (op for op in ops if op.name == LOOP.name):
            loop.attributes["overlap_tiles"] = Builder.before(loop).attribute("unit")
    for op in ops:
        if dependency := _GRID_DEPENDENCY.fullmatch(assembly(op) or ""):
            grid_dependency(Builder.before(op), dependency[1])
            op.erase()
        elif (found := grid_id(op)) and found.meaning == "block":
            _use_place_in_cluster(op, found.axis, cluster[found.axis])


def bypass_unchanged(kernel: Operation) -> None:
    """Use values directly where a loop or a branch passes them on unchanged.

    CuTe DSL threads every named value through such ops, which hides the ones that really change.
    """
    for op in reversed(descendants(kernel)):
        if op.name == "scf.for":
            really_carried(op)
        elif op.name == "scf.if" and len(op.results):
            first, second = (unwrapped(terminator(it.blocks[0]).operands) for it in op.regions)
            for result, one, other in zip(unwrapped(op.results), first, second, strict=True):
                if one == other:
                    result.replace_all_uses_with(one)


def _may_use_shared_memory(op: Operation) -> bool:
    if op.name.endswith(("call", "inline_asm", "inline_ptx")):
        text = assembly(op)
        return text is None or "shared" in text or "smem" in text
    return any(_SHARED.search(str(type_)) for type_ in op.results.types)


def _use_place_in_cluster(block_id: Operation, axis: int, blocks: int) -> None:
    """Rewrite `block_idx() % 2` as the block's place in its cluster, where they are equal.

    That does not depend on the tile, so it is allowed outside the loop.
    """
    (value,) = unwrapped(block_id.results)
    for user in users(value):
        if user.name in ("arith.remsi", "arith.remui"):
            divisor = constant(unwrapped(user.operands)[1])
            if divisor is not None and divisor > 0 and blocks % divisor == 0:
                place = register(Builder.before(user), "cluster.ctaid", axis)
                user.operands[0] = place.value


def _erase_dead_arithmetic(ops: list[Operation]) -> None:
    """CuTe DSL's pipelines work out coordinates from the block index that they never use."""
    for op in reversed(ops):
        if op.name.startswith("arith.") and not any(map(users, unwrapped(op.results))):
            op.erase()
