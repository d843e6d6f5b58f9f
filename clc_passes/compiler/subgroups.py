"""Lowers the gpu dialect's subgroup ops, which upstream's conversions do not."""

import math
from collections.abc import Callable

from ..analysis.effects.accesses import keyword
from ..conversion.machines import make_machine
from ..conversion.machines.base import Machine
from ..errors import OpError
from ..hardware.targets import Target
from ..ir.bindings import Operation
from ..ir.builder import Expr
from ..ir.traversal import ancestors, attribute, descendants, replace_op

_KINDS_WITHOUT_SUFFIX = ("add", "mul", "and", "or", "xor")


def expand_subgroup_ops(device: Operation, target: Target) -> None:
    for op in descendants(device):
        if op.name in _EXPANSIONS and not _upstream_lowers(op, target):
            function = next(it for it in ancestors(op) if "function_type" in it.attributes)
            machine = make_machine(function, target)
            machine.builder.location = op.location
            with machine.builder.at(op):
                replace_op(op, [_EXPANSIONS[op.name](op, machine).value])


def _upstream_lowers(op: Operation, target: Target) -> bool:
    return target.vendor == "amd" and op.name == "gpu.subgroup_broadcast"


def _shuffle(op: Operation, value: Expr, lane: Expr, mode: str, warp_size: int) -> Expr:
    if str(value.type) not in ("i32", "f32"):
        raise OpError(op, f"takes only i32 and f32, found {value.type}", "convert it first")
    builder = value.builder
    operands = [value, lane, builder.const(warp_size)]
    shuffle = builder.op(
        "gpu.shuffle", operands, [value.type, "i1"], mode=f"#gpu<shuffle_mode {mode}>"
    )
    return builder.wrap(shuffle.results)[0]


def _reduce(op: Operation, machine: Machine) -> Expr:
    """Reduce by butterfly shuffles, which leave the result in every lane."""
    builder, warp_size = machine.builder, machine.target.warp_size
    if machine.block is None or math.prod(machine.block) % warp_size:
        raise OpError(
            op,
            "needs whole warps",
            f"use it in a kernel whose 'known_block_size' is a multiple of {warp_size}",
        )
    (value,) = builder.wrap(op.operands)
    kind = keyword(op.attributes["op"])
    if kind in _KINDS_WITHOUT_SUFFIX:
        kind += "f" if str(value.type) == "f32" else "i"
    size, stride = attribute(op, "cluster_size"), op.attributes["cluster_stride"].value
    lanes = warp_size if size is None else size.value
    if lanes * stride > warp_size:
        raise OpError(op, f"spans {lanes * stride} lanes, but a warp has {warp_size}", "use fewer")
    for step in range(lanes.bit_length() - 1):
        other = _shuffle(op, value, builder.const(stride << step), "xor", warp_size)
        value = builder.expr(f"arith.{kind}", [value, other], value.type)
    return value


def _broadcast(op: Operation, machine: Machine) -> Expr:
    value, *lane = machine.builder.wrap(op.operands)
    if not lane:
        raise OpError(op, "cannot find the first active lane", "use 'specific_lane'")
    return _shuffle(op, value, lane[0], "idx", machine.target.warp_size)


_EXPANSIONS: dict[str, Callable[[Operation, Machine], Expr]] = {
    "gpu.subgroup_size": lambda _, it: it.builder.const(it.target.warp_size, "index"),
    "gpu.subgroup_id": lambda _, it: (it.thread_index() // it.target.warp_size).to("index"),
    "gpu.num_subgroups": lambda _, it: it.warp_count().to("index"),
    "gpu.subgroup_reduce": _reduce,
    "gpu.subgroup_broadcast": _broadcast,
}
