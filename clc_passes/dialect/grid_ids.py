"""Ops that read a block's place in the grid, which a persistent kernel must reinterpret."""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

from ..bindings import Operation, attribute, children, descendants
from ..errors import OpError
from .kernel import symbol_name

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


def intrinsic(op: Operation) -> str | None:
    """The LLVM intrinsic that `op` calls, less its "llvm."."""
    if op.name == "llvm.call_intrinsic":
        return op.attributes["intrin"].value.removeprefix("llvm.")
    callee = (referenced_symbol(op) or "") if op.name == "llvm.call" else ""
    return callee.removeprefix("llvm.") if callee.startswith("llvm.") else None


def assembly(op: Operation) -> str | None:
    """The text of an inline-asm op."""
    name = {"llvm.inline_asm": "asm_string", "nvvm.inline_ptx": "ptxCode"}.get(op.name)
    return None if name is None else op.attributes[name].value


def referenced_symbol(op: Operation) -> str | None:
    """The function that `op` calls, or the symbol whose address it takes."""
    name = {
        "func.call": "callee",
        "llvm.call": "callee",
        "func.constant": "value",
        "llvm.mlir.addressof": "global_name",
        "memref.get_global": "name",
    }.get(op.name)
    symbol = None if name is None else attribute(op, name)
    return None if symbol is None else symbol.value


class Callees:
    """One module's functions, and the globals that may point to them, indexed once."""

    def __init__(self, module: Operation) -> None:
        self._defined = {
            symbol_name(op): op
            for op in children(module)
            if ("function_type" in op.attributes or op.name == "llvm.mlir.global")
            and "sym_name" in op.attributes
            and len(op.regions)
            and len(op.regions[0].blocks)
        }
        self._running: dict[Callable[[Operation], bool], set[str]] = {}

    def may_run(self, call: Operation, is_wanted: Callable[[Operation], bool]) -> bool:
        """Whether `call` is a call that may come to a wanted op, at any depth."""
        if call.name not in ("func.call", "llvm.call"):
            return False
        if is_wanted not in self._running:
            self._running[is_wanted] = self._functions_running(is_wanted)
        return referenced_symbol(call) in self._running[is_wanted]

    def _functions_running(self, is_wanted: Callable[[Operation], bool]) -> set[str]:
        callers: dict[str | None, set[str]] = defaultdict(set)
        found = set()
        for name, function in self._defined.items():
            for op in descendants(function):
                callers[referenced_symbol(op)].add(name)
                if is_wanted(op):
                    found.add(name)
        pending = list(found)
        while pending:
            fresh = callers[pending.pop()] - found
            found |= fresh
            pending += fresh
        return found

    def ops_reached_from(self, ops: list[Operation]) -> list[Operation]:
        """The ops of every function that `ops` may call, directly or not."""
        reached: list[Operation] = []
        seen: set[str] = set()
        pending = [ops] if self._defined else []
        while pending:
            for name in map(referenced_symbol, pending.pop()):
                if name in self._defined and name not in seen:
                    seen.add(name)
                    pending.append(descendants(self._defined[name]))
                    reached += pending[-1]
        return reached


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
