"""Ops that read a block's place in the grid, which a persistent kernel must reinterpret."""

import re
from typing import Literal, NamedTuple, TypeAlias

from ..errors import OpError
from ..ir.bindings import Operation
from ..ir.symbols import assembly, intrinsic, referenced_symbol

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
GRID_REGISTER = re.compile(r"[%$]n?(ctaid|clusterid)\b")
_IN_LIBRARY = re.compile(r"__ockl_get_(group_id|num_groups|global_)")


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
    return _register_id(intrinsic(op) or name)


def is_grid_function(symbol: str) -> bool:
    """Whether this LLVM intrinsic or library function reads the launched grid."""
    return bool(_register_id(symbol.removeprefix("llvm.")) or _IN_LIBRARY.match(symbol))


def _register_id(name: str) -> GridId | None:
    register, _, axis = name.rpartition(".")
    if register in _REGISTERS and axis in ("x", "y", "z"):
        return GridId(_REGISTERS[register], "xyz".index(axis))
    return None


def check_grid_ids(
    outside: list[Operation], inside: list[Operation], called: list[Operation]
) -> None:
    """Refuse each read that cannot be given its meaning: outside the loop, in a callee, in asm."""
    for op in outside:
        if (found := grid_id(op)) and found.names_tile and any(True for _ in op.result.uses):
            raise OpError(
                op,
                "is outside the persistent loop, where a block has no tile; move it into the body",
            )
    for op in called:
        if grid_id(op):
            raise OpError(
                op,
                "is in a function that a persistent kernel calls, where it would see the launch "
                "and not the tile; read it in the kernel and pass it as an argument",
            )
    for op in (*outside, *inside, *called):
        stale = GRID_REGISTER.search(assembly(op) or "") or _IN_LIBRARY.match(
            referenced_symbol(op) or ""
        )
        if stale:
            raise OpError(
                op,
                f"reads '{stale[0]}', which would see the launch and not the tile; "
                "use 'gpu.block_id' or 'gpu.grid_dim' and pass the value as an operand",
            )
