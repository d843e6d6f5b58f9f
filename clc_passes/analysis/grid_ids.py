"""Recognises the ops that read the block's index or the grid's size.

In a persistent kernel, these must give the tile's index and the logical grid's size.
"""

import re
from typing import Literal, NamedTuple, TypeAlias

from ..errors import OpError
from ..ir.bindings import Operation, Type, unwrapped
from ..ir.symbols import intrinsic
from ..ir.traversal import attribute, constant

Meaning: TypeAlias = Literal["block", "cluster", "global_thread", "blocks", "clusters"]

_GPU_OPS: dict[str, Meaning] = {
    "gpu.block_id": "block",
    "gpu.cluster_id": "cluster",
    "gpu.global_id": "global_thread",
    "gpu.grid_dim": "blocks",
    "gpu.cluster_dim": "clusters",
}
_AXES = {name: axis for axis, names in enumerate(("0x", "1y", "2z")) for name in names}
_REGISTERS: dict[str, Meaning] = {
    "nvvm.read.ptx.sreg.ctaid": "block",
    "nvvm.read.ptx.sreg.clusterid": "cluster",
    "nvvm.read.ptx.sreg.nctaid": "blocks",
    "nvvm.read.ptx.sreg.nclusterid": "clusters",
    "rocdl.workgroup.id": "block",
    "rocdl.grid.dim": "blocks",
    "amdgcn.workgroup.id": "block",
}


class GridId(NamedTuple):
    meaning: Meaning
    axis: int

    @property
    def names_tile(self) -> bool:
        """Whether it is an index, which differs between tiles, and not a size."""
        return self.meaning in ("block", "cluster", "global_thread")


class IdRead(NamedTuple):
    """Describes a front end's op whose one integer result is an index or a size of the grid."""

    meaning: Meaning
    """`block` is the block's index and `blocks` the grid's size. `cluster` and `clusters` count
    clusters, and `global_thread` is the thread's index in the grid."""
    axis: int | str | None = None
    """The axis, or the name of the attribute that holds it. If None, the op's operand gives it."""


OWN_READS: dict[str, IdRead] = {}
"""By op name. `OpTable.add` fills it from each front end's rows."""


def gpu_axis(op: Operation) -> int:
    """The `dimension` of a gpu dialect op. It prints as `#gpu<dim x>` or `#gpu.dim<x>`."""
    return "xyz".index(str(op.attributes["dimension"])[-2])


def grid_id(op: Operation) -> GridId | None:
    name = op.name
    if name in _GPU_OPS:
        return GridId(_GPU_OPS[name], gpu_axis(op))
    if name in OWN_READS:
        return _front_end_id(op, OWN_READS[name])
    return _register_id((name.startswith("llvm.") and intrinsic(op)) or name)


def _front_end_id(op: Operation, row: IdRead) -> GridId:
    axis: object = row.axis
    if isinstance(axis, str):
        found = attribute(op, axis)
        axis = getattr(found, "value", None) if hasattr(found, "value") else str(found)[-2:-1]
    elif axis is None and len(op.operands):
        axis = constant(unwrapped(op.operands)[0])
    axis = _AXES.get(str(axis).lower())
    is_integer = [is_integer_type(it) for it in op.results.types] == [True]
    if axis is None or not is_integer or row.meaning not in _GPU_OPS.values():
        raise OpError(
            op,
            f"does not fit its row, {row}",
            "it needs one integer result, and a constant axis of x, y or z",
        )
    return GridId(row.meaning, axis)


def is_integer_type(type_: Type) -> bool:
    return re.fullmatch(r"i\d+|index", str(type_)) is not None


def _register_id(name: str) -> GridId | None:
    register, _, axis = name.rpartition(".")
    if register in _REGISTERS and axis in ("x", "y", "z"):
        return GridId(_REGISTERS[register], "xyz".index(axis))
    return None
