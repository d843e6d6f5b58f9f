"""How much tensor memory a kernel allocates, and how many of its blocks can share an SM."""

import re

from ..hardware.limits import NAMED_BARRIERS
from ..hardware.occupancy import blocks_sharing_tensor_memory
from ..hardware.targets import Target
from ..ir.bindings import Operation, unwrapped
from ..ir.symbols import Callees, assembly
from ..ir.traversal import constant, own_name
from .code import KernelCode
from .effects import CALLS, Effect
from .named_barriers import named_barriers

_COUNT = re.compile(r"tcgen05\.alloc[^;]*,\s*(\$?)(\d+)\s*;")


def allocated_columns(op: Operation) -> list[int | None]:
    """The columns of each allocation that an op makes.

    None stands for a count that is no constant.
    """
    operands = unwrapped(op.operands)
    if (text := assembly(op)) is None:
        return [next((constant(it) for it in operands if str(it.type) == "i32"), None)]
    by_number = [None] * len(op.results) + [constant(it) for it in operands]
    counts = [
        dict(enumerate(by_number)).get(int(number)) if is_operand else int(number)
        for is_operand, number in _COUNT.findall(text)
    ]
    return counts + [None] * (text.count("tcgen05.alloc") - len(counts))


def tensor_memory_blocks(kernel: Operation, target: Target) -> int:
    """How many blocks can hold tensor memory on one SM at once. It is 1 if the kernel uses none.

    A second block starts only once the first has given up its right to allocate. So the answer is
    also 1 for a kernel that gives it up late, and for one whose sizes are not known.
    """
    if not target.has_tensor_memory:
        return 1
    code = KernelCode(kernel, Callees(kernel.parent))
    allocations = code.having(Effect.ALLOCATES)
    counts = [count for op in allocations for count in allocated_columns(op)]
    if not (counts and all(counts) and _relinquishes_at_once(code, allocations[-1])):
        return 1
    barriers = max(named_barriers(code) or [NAMED_BARRIERS - 1]) + 1
    return blocks_sharing_tensor_memory(target, sum(filter(None, counts)), barriers)


def _relinquishes_at_once(code: KernelCode, allocation: Operation) -> bool:
    """Whether no loop, call or store lies between the last allocation and the relinquishing."""
    ops = code.own + code.called
    for op in ops[ops.index(allocation) :]:
        effects, name = code.effects[op], own_name(op)
        if Effect.RELINQUISHES in effects:
            return True
        is_work = Effect.WRITES in effects and not effects & (Effect.ALLOCATES | Effect.INITS)
        if is_work or name in CALLS or (len(op.regions) and name != "scf.if"):
            break
    return False
