"""Ops that read a block's place in the grid, which a persistent kernel must reinterpret."""

from typing import Literal, NamedTuple, TypeAlias

from ..ir.bindings import Operation
from ..ir.symbols import intrinsic

Meaning: TypeAlias = Literal["block", "cluster", "global_thread", "blocks", "clusters"]

_GPU_OPS: dict[str, Meaning] = {
    "gpu.block_id": "block",
    "gpu.cluster_id": "cluster",
    "gpu.global_id": "global_thread",
    "gpu.grid_dim": "blocks",
    "gpu.cluster_dim": "clusters",
}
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
        return self.meaning in ("block", "cluster", "global_thread")


def gpu_axis(op: Operation) -> int:
    """The `dimension` of a gpu dialect op. It prints as `#gpu<dim x>`."""
    return "xyz".index(str(op.attributes["dimension"])[-2])


def grid_id(op: Operation) -> GridId | None:
    name = op.name
    if name in _GPU_OPS:
        return GridId(_GPU_OPS[name], gpu_axis(op))
    return _register_id((name.startswith("llvm.") and intrinsic(op)) or name)


def _register_id(name: str) -> GridId | None:
    register, _, axis = name.rpartition(".")
    if register in _REGISTERS and axis in ("x", "y", "z"):
        return GridId(_REGISTERS[register], "xyz".index(axis))
    return None
