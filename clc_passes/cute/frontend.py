"""Describes CuTe DSL to the shared lowering: its ops, its machine and its terms."""

from collections.abc import Sequence
from types import MappingProxyType

from ..contract.convention import COUNTER, AddedParameter
from ..dialect.verifier import OPS
from ..frontend import Frontend, Lack, Language, Machine, NvidiaMachine, OpError, Phrase
from ..hardware.targets import Target
from ..ir.bindings import Location, Operation
from ..ir.builder import Builder, Expr
from ..ir.locations import place_of
from .host import counters
from .op_rows import CUTE_ROWS

_SUBJECTS = {
    "clc.persistent_loop clc.tiles": "the tiles() loop",
    " ".join(f"nvvm.read.ptx.sreg.ctaid.{axis}" for axis in "xyz"): "block_idx()",
    " ".join(f"nvvm.read.ptx.sreg.clusterid.{axis}" for axis in "xyz"): "cluster_idx()",
    "llvm.inline_asm nvvm.inline_ptx": "inline assembly",
    "nvvm.barrier": "a barrier",
    "nvvm.griddepcontrol": "griddepcontrol_launch_dependents()",
    "lir.func cuda.kernel": "the kernel",
    "nvvm.mbarrier.init": "mbarrier_init(), which creating a pipeline also calls,",
    "nvvm.setmaxregister": "changing the number of registers",
    "cute_nvgpu.arch.sm100.alloc_tmem nvvm.tcgen05.alloc": "alloc_tmem()",
}
_TERMS = {name: f"{name.removeprefix('clc.')}()" for name in OPS} | {
    "clc.persistent_loop": "tiles()",
    "scf.for": "a plain 'for'",
    "scf.while": "a plain 'while'",
    Phrase.END_TILE: "put the rest of the tile under an `if` instead",
    Phrase.USE_ROLE_BARRIER: "use cute.arch.barrier() with an id and this role's thread count",
    Phrase.NEEDS_BLOCK_SIZE: "needs a constant block size",
    Phrase.STATE_BLOCK_SIZE: "launch it with one",
}


class CuteFrontend(Frontend):
    rows = CUTE_ROWS
    lacks = Lack.ATOMIC_ACCESSES | Lack.FENCES | Lack.WIDE_ASSEMBLY
    terms = MappingProxyType(_TERMS)
    subjects = MappingProxyType(
        {name: subject for names, subject in _SUBJECTS.items() for name in names.split()}
    )

    def __init__(self, fallback: Location | None = None) -> None:
        """CuTe DSL gives most ops no line, so a warning may have to point at `fallback`."""
        self._fallback = fallback

    def stays_whole(self, refusal: OpError) -> None:
        refusal.place = refusal.place or place_of(self._fallback)
        super().stays_whole(refusal)

    def machine(self, kernel: Operation, target: Target) -> Machine:
        return _CuteMachine(kernel, target)

    def language(self, builder: Builder) -> Language:
        return _CuteLanguage(builder)


class _CuteLanguage(Language):
    def discard(self, ops: Sequence[Operation]) -> None:
        """Move the ops to the scratch module, to be erased after any stray ops that use them."""
        builder = self.builder
        strays = builder.ir.InsertionPoint.current.block
        Builder.at_start(strays, builder.location).move_here(ops)


class _CuteMachine(NvidiaMachine):
    def add_parameters(self, added: Sequence[AddedParameter]) -> dict[AddedParameter, Expr]:
        """The host passes a handle in place of the counter's address."""
        handle = COUNTER._replace(type="i64")
        values = super().add_parameters([handle if it == COUNTER else it for it in added])
        if handle in values:
            values[COUNTER] = counters.counter_address(values.pop(handle), self.kernel)
        return values
