"""Gives block ids and grid sizes their logical meaning."""

from ..analysis.grid_ids import GridId
from ..ir.bindings import Operation
from ..ir.builder import Expr, Exprs
from ..ir.traversal import replace_op
from .machines import nvvm
from .machines.base import Machine
from .schedulers.tile_space import TileSpace


def replace_grid_id(
    op: Operation, found: GridId, machine: Machine, space: TileSpace, tile: Exprs = ()
) -> None:
    axis = found.axis
    with machine.builder.at(op):
        value = tile[axis] if found.names_tile else space.grid_dim(axis)
        if found.meaning in ("cluster", "clusters"):
            value //= _cluster_extent(axis, machine)
        value = value.to(op.result.type)
        if found.meaning == "global_thread":
            value = _global_thread(value, axis, machine)
    replace_op(op, [value.value])


def _cluster_extent(axis: int, machine: Machine) -> Expr | int:
    if machine.cluster_may_shrink:
        return nvvm.register(machine.builder, "cluster.nctaid", axis)
    return machine.cluster[axis]


def _global_thread(block: Expr, axis: int, machine: Machine) -> Expr:
    """The result has the type of `block`, since a grid can have more than 2^32 threads."""
    size, thread = machine.step(
        "thread_id", lambda: [machine.block_extent(axis), machine.thread_id(axis)]
    )
    return block * size.to(block.type) + thread.to(block.type)
