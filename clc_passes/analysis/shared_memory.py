"""A conservative analysis of which ops may write shared memory."""

import re
from collections.abc import Iterable

from ..dialect.addresses import is_shared
from ..ir.bindings import Operation, Value, unwrapped
from ..ir.symbols import assembly, intrinsic
from .code import KernelCode
from .effects import Effect
from .thread_values import is_pure

LOADS = ("memref.load", "vector.load", "vector.maskedload", "vector.transfer_read", "llvm.load")

_GENERIC = re.compile(
    r"(vector<.*)?!llvm\.ptr>?$|"
    r"memref<(?!.*(space<(?!generic|0)\w+>|, [1-9]\d*( : \w+)?)>$)"
)
_KNOWN_DIALECTS = frozenset(
    "affine amdgpu arith builtin cf clc complex func gpu index llvm math memref nvgpu nvvm rocdl "  # noqa: SIM905
    "scf ttir ub vector".split()
)
_HARMLESS = (*LOADS, "affine.load", "vector.gather", "clc.yield", "clc.cvta_shared", "nvvm.mapa")
_CASTS = ("memref.memory_space_cast", "llvm.addrspacecast", "builtin.unrealized_conversion_cast")
_ESCAPES = (*_CASTS, "llvm.inttoptr", "llvm.ptrtoint", "memref.extract_aligned_pointer_as_index")
_REMOTE_ASSEMBLY = re.compile(r"mapa|shared(::|\.)cluster")


def _is_foreign(op: Operation) -> bool:
    return op.name.partition(".")[0] not in _KNOWN_DIALECTS


class SharedMemoryUse:
    """How one kernel uses shared memory. Triton's ops are ignored, since Triton orders them."""

    def __init__(self, code: KernelCode) -> None:
        self._ops, self._effects = list(code.effects), code.effects
        users = [op for op in self._ops if any(map(is_shared, unwrapped(op.operands)))]
        self._has_any = bool(users) or any(map(self._has_hidden_buffers, self._ops))
        self._has_generic_aliases = any(
            op.name in _ESCAPES or assembly(op) or intrinsic(op) or op.name.startswith("clc.user.")
            for op in users
        )

    def _has_hidden_buffers(self, op: Operation) -> bool:
        """Whether the op may use shared memory that no operand shows, as `gpu.all_reduce` does."""
        return (
            _is_foreign(op)
            or bool(self._effects[op] & (Effect.SHARED | Effect.EXTERNAL))
            or "shared" in (assembly(op) or "")
        )

    def may_point_to(self, value: Value) -> bool:
        return is_shared(value) or (
            self._has_generic_aliases and _GENERIC.match(str(value.type)) is not None
        )

    def writers(self, ops: Iterable[Operation]) -> list[Operation]:
        """The ops among `ops` that may write shared memory."""
        return [op for op in ops if self._has_any and self._may_write(op)]

    def _may_write(self, op: Operation) -> bool:
        effects = self._effects[op]
        if _is_foreign(op) or effects & (Effect.EXTERNAL | Effect.UNKNOWN):
            return True
        if effects & (Effect.SHARED | Effect.ANYWHERE) and Effect.WRITES in effects:
            return True
        if is_pure(op) or op.name in _HARMLESS or op.name.startswith(("scf.", "cf.")):
            return False
        uses_descriptor = op.name.startswith(("nvvm.wgmma", "nvvm.tcgen05", "nvgpu."))
        return uses_descriptor or any(map(self.may_point_to, unwrapped(op.operands)))

    @property
    def reaches_other_blocks(self) -> bool:
        """Whether a block may touch the shared memory of another in its cluster."""
        return any(
            _is_foreign(op)
            or Effect.EXTERNAL in self._effects[op]
            or op.name == "nvvm.mapa"
            or (op.name.startswith(("nvvm.", "nvgpu.")) and _is_multicast(op))
            or _REMOTE_ASSEMBLY.search(assembly(op) or "")
            or _REMOTE_ASSEMBLY.search(intrinsic(op) or "")
            or any(str(it.type) == "!llvm.ptr<7>" for it in unwrapped(op.operands))
            for op in self._ops
        )


def _is_multicast(op: Operation) -> bool:
    """Whether a copy or a commit may have a multicast mask, which is an i16 operand."""
    return any(str(operand.type) == "i16" for operand in unwrapped(op.operands))
