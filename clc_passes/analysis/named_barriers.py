"""Which of a block's named barriers a kernel uses."""

import re

from ..hardware.limits import NAMED_BARRIERS
from ..ir.bindings import Operation, Value, unwrapped
from ..ir.symbols import assembly
from ..ir.traversal import constant
from .code import KernelCode
from .effects import Effect
from .effects.instructions import barrier_id

_MAY_USE_BARRIER = (
    Effect.BLOCK_SYNC | Effect.GROUP_SYNC | Effect.GROUP_ARRIVE | Effect.EXTERNAL | Effect.UNKNOWN
)
_INSTRUCTION = re.compile(r"\bbar(?:rier)?(?:\.cta)?\.(sync|arrive|red)[\w.]*([^;]*)")
_COUNTED = re.compile(
    r"\s*bar(?:rier)?(?:\.cta)?\.sync(?:\.aligned)?\s+(\$?\d+)\s*,\s*(\$?\d+)\s*;\s*"
)
_WITHOUT_NAMED_BARRIER = ("gpu.barrier", "gpu.all_reduce", "nvvm.wgmma", "nvgpu.warpgroup.mma")


def named_barriers(code: KernelCode) -> set[int] | None:
    """The barrier ids that the kernel may use, always with 0. None if any id is not a constant."""
    ids = {number for op in code.having(_MAY_USE_BARRIER) for number in _ids_of(op)}
    return None if None in ids else {0, *filter(None, ids)}


def free_barrier(code: KernelCode) -> int | None:
    """The lowest id that is proved unused. A block reserves all barriers up to its highest id."""
    used = named_barriers(code)
    return None if used is None else min(set(range(NAMED_BARRIERS)) - used, default=None)


def counted_operands(op: Operation) -> tuple[Value | int | None, Value | int | None]:
    """The id and the thread count of a barrier that has a count. (None, None) for other ops."""
    operands = unwrapped(op.operands)
    if op.name == "nvvm.barrier" and len(operands) == 2 and not len(op.results):
        return operands[0], operands[1]
    found = _COUNTED.fullmatch(assembly(op) or "")
    if found is None or op.name != "llvm.inline_asm" or "=" in str(op.attributes["constraints"]):
        return None, None
    by_name = {f"${index}": it for index, it in enumerate(operands)}
    number, count = (int(it) if it.isdecimal() else by_name.get(it) for it in found.groups())
    return (None, None) if number is None or count is None else (number, count)


def _ids_of(op: Operation) -> list[int | None]:
    """The barrier ids that the op uses. None stands for an unknown id."""
    if (text := assembly(op)) is not None:
        if re.search(r"\bcall\b", text):
            return [None]
        ids = [barrier_id(kind == "red", operands) for kind, operands in _INSTRUCTION.findall(text)]
        return [int(it) if re.fullmatch(r"0|[1-9]\d*", it) else None for it in ids]
    if op.name.startswith(("nvvm.barrier0", *_WITHOUT_NAMED_BARRIER)):
        return []
    if op.name.startswith("nvvm.barrier"):
        return [constant(it) for it in unwrapped(op.operands)[:1]]
    return [None]
