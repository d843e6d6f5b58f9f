"""Recognises ops that no tile affects, and evaluates functions of the thread index."""

import math
import operator
from collections.abc import Callable
from contextlib import suppress

from ..hardware.limits import Dim3
from ..ir.bindings import Operation, Value, unwrapped
from ..ir.traversal import defining_op, own_name
from .effects import OP_TABLE, Trait
from .grid_ids import gpu_axis, grid_id

THREAD_IDS = (
    "gpu.thread_id",
    "gpu.lane_id",
    "gpu.subgroup_id",
    "nvvm.read.ptx.sreg.tid.",
    "nvvm.read.ptx.sreg.laneid",
    "rocdl.workitem.id.",
)
PLACE_IN_CLUSTER = ("gpu.cluster_block_id", "nvvm.read.ptx.sreg.cluster.cta")


def is_pure(op: Operation) -> bool:
    """Whether the op's results depend on its operands and the launch alone."""
    if found := grid_id(op):
        return not found.names_tile
    return op.name == own_name(op) and OP_TABLE.has(op, Trait.PURE)


def is_worker_id(op: Operation) -> bool:
    """Whether the op reads a thread's place in its worker, which no tile changes."""
    return op.name.startswith(THREAD_IDS + PLACE_IN_CLUSTER)


def _unsigned(number: int) -> int:
    return number % 2**64


_COMPARISONS: list[Callable[[int, int], bool]] = [operator.eq, operator.ne]
_COMPARISONS += [operator.lt, operator.le, operator.gt, operator.ge] * 2
_FIRST_UNSIGNED_COMPARISON = 6

# By the op's name without its dialect. `_ON_NATURALS` is valid only for numbers >= 0.
_ARITHMETIC: dict[str, Callable[..., int]] = {
    name: function
    for names, function in (
        ("addi add", operator.add),
        ("subi sub", operator.sub),
        ("muli mul", operator.mul),
        ("andi and", operator.and_),
        ("ori or", operator.or_),
        ("xori xor", operator.xor),
        ("select", lambda condition, first, second: first if condition else second),
        ("index_cast trunci trunc casts", int),
        ("unrealized_conversion_cast", int),
    )
    for name in names.split()
}
_ON_NATURALS: dict[str, Callable[..., int]] = {
    name: function
    for names, function in (
        ("divui divsi floordivsi udiv sdiv divu divs", operator.floordiv),
        ("remui remsi urem srem remu rems", operator.mod),
        ("shrui shrsi lshr ashr shru shrs", operator.rshift),
        ("shli shl", lambda number, by: number << min(by, 64)),
        ("minui minsi minu mins", min),
        ("maxui maxsi maxu maxs", max),
        ("extsi sext", int),
    )
    for name in names.split()
}
_ZERO_EXTENSIONS = ("index_castui", "extui", "zext", "castu")
_WARP_BROADCASTS = {"nvvm.shfl.sync": 1, "gpu.shuffle": 0, "gpu.subgroup_broadcast": 0}


class ThreadEvaluator:
    """Works out a function of the thread index for every thread of a block."""

    def __init__(self, block: Dim3, warp_size: int) -> None:
        self._block = block
        self._warp_size = warp_size
        self._threads = range(math.prod(block))
        self._known: dict[Value, list[int] | None] = {}

    def evaluate(self, value: Value) -> list[int] | None:
        """The value in each thread, or None if it depends on anything else."""
        pending = [value]
        while pending:
            op = defining_op(pending[-1])
            operands = [] if op is None else unwrapped(op.operands)
            if missing := [operand for operand in operands if operand not in self._known]:
                pending += missing
                continue
            current = pending.pop()
            inputs = [it for operand in operands if (it := self._known[operand]) is not None]
            known = (
                op is not None
                and len(inputs) == len(operands)
                and unwrapped(op.results)[0] == current
            )
            self._known[current] = _wrapped(self._apply(op, inputs), current) if known else None
        return self._known[value]

    def _apply(self, op: Operation, inputs: list[list[int]]) -> list[int] | None:
        if op.name in _WARP_BROADCASTS or (inputs and OP_TABLE.has(op, Trait.WARP_WIDE)):
            lanes = inputs[_WARP_BROADCASTS.get(op.name, 0)]
            uniform = all(lanes[t] == lanes[t - t % self._warp_size] for t in self._threads)
            return lanes if uniform else None
        if not inputs:
            return self._leaf(op)
        name = op.name.partition(".")[2]
        if name in ("cmpi", "icmp"):
            predicate = op.attributes["predicate"].value
            if predicate >= _FIRST_UNSIGNED_COMPARISON:
                inputs = [list(map(_unsigned, lanes)) for lanes in inputs]
            return list(map(_COMPARISONS[predicate], *inputs))
        if name in _ZERO_EXTENSIONS:
            bits = getattr(unwrapped(op.operands)[0].type, "width", 64)
            return [number % 2**bits for number in inputs[0]]
        if name in _ON_NATURALS and min(map(min, inputs)) >= 0:
            with suppress(ZeroDivisionError):
                return list(map(_ON_NATURALS[name], *inputs))
        return list(map(_ARITHMETIC[name], *inputs)) if name in _ARITHMETIC else None

    def _leaf(self, op: Operation) -> list[int] | None:
        name = op.name
        if name.endswith(".constant"):
            number = getattr(op.attributes["value"], "value", None)
            return [int(number)] * len(self._threads) if isinstance(number, int) else None
        if name in ("gpu.subgroup_size", "nvvm.read.ptx.sreg.warpsize"):
            return [self._warp_size] * len(self._threads)
        if name == "gpu.subgroup_id":
            return [thread // self._warp_size for thread in self._threads]
        if name in ("gpu.lane_id", "nvvm.read.ptx.sreg.laneid"):
            return [thread % self._warp_size for thread in self._threads]
        is_size = name.startswith(("gpu.block_dim", "nvvm.read.ptx.sreg.ntid."))
        if not (is_size or name.startswith(THREAD_IDS)):
            return None
        axis = gpu_axis(op) if name.startswith("gpu.") else "xyz".index(name[-1])
        size, stride = self._block[axis], math.prod(self._block[:axis])
        return [size if is_size else thread // stride % size for thread in self._threads]


def _wrapped(lanes: list[int] | None, value: Value) -> list[int] | None:
    """Wrap the numbers to `value`'s type: 0 or 1 for an i1, and signed for other types."""
    bits = getattr(value.type, "width", 64)
    half = 2 ** (bits - 1) if bits > 1 else 0
    return lanes and [(number + half) % 2**bits - half for number in lanes]
