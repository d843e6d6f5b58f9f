"""Describes Triton and Gluon to the shared lowering: their ops, their machine and their terms."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NoReturn

from ...dialect.loop import LOOP
from ...frontend import Frontend, Lack, Language, OpError, Phrase, Role
from ...hardware.targets import Target
from ...ir.bindings import Operation
from ...ir.builder import Builder
from ...ir.locations import outside
from ...ir.symbols import Callees
from ...ir.traversal import OPAQUE_PREFIX, descendants
from . import partitions, splitting, ttir
from .machine import TritonMachine
from .op_rows import GLUON_ROWS, TRITON_ROWS
from .plan_language import TritonLanguage

_SUBJECTS = {
    "tt.elementwise_inline_asm": "the assembly",
    "tt.extern_elementwise": "the external function",
    "tt.grid_dependency_launch_dependents": "gdc_launch_dependents()",
    "scf.for": "this loop",
    "tt.atomic_rmw": "this atomic",
    "tt.store": "tl.store",
    "tt.load": "tl.load",
}
_TERMS = {
    **{f"clc.{name}": f"{name}()" for name in ("split_range", "join_pieces", "tile_cost")},
    Phrase.ENDS_THREAD: "ends the worker",
    Phrase.END_TILE: "put the rest of the tile under an `if` instead",
    Phrase.WOULD_SIGNAL: "would signal dependents on the worker's first tile",
    Phrase.SIGNAL_LATER: "move it after the loop",
    Phrase.SEES_LAUNCH: "would see the worker and not the tile",
    Phrase.PASS_INDEX: "pass it tl.program_id or tl.num_programs",
    Phrase.WRITE_LOOP: "write the loop over tiles() yourself",
}


class TritonFrontend(Frontend):
    """The front end for one kernel, whose program has `blocks` blocks of `warps` warps."""

    rows = TRITON_ROWS, GLUON_ROWS
    lacks = Lack.NONE
    terms = MappingProxyType(_TERMS)

    def __init__(self, warps: int, blocks: int, saves_registers: bool) -> None:
        self._warps, self._blocks, self._saves_registers = warps, blocks, saves_registers
        self.run_attributes: Mapping[str, str] | None = None

    def machine(self, kernel: Operation, target: Target) -> TritonMachine:
        self.used_machine = TritonMachine(kernel, target, self._blocks)
        if self.run_attributes is not None:
            self.used_machine.run_attributes = self.run_attributes
        return self.used_machine

    def language(self, builder: Builder) -> Language:
        return TritonLanguage(builder, self._saves_registers)

    def roles(self, kernel: Operation) -> tuple[Role, ...] | None:
        loops = [op for op in descendants(kernel) if op.name == LOOP.name]
        return partitions.find_roles(kernel, loops, Callees(kernel.parent), self._warps)

    def stays_whole(self, refusal: OpError) -> NoReturn:
        raise splitting.stays_whole_error(refusal)

    def reworded(self, error: OpError) -> OpError:
        error.location = outside(error.location, ttir.LIBRARY_FOLDERS)
        return super().reworded(error)

    def subject_of(self, op_name: str) -> str | None:
        if op_name.startswith(OPAQUE_PREFIX):
            own = op_name.removeprefix(OPAQUE_PREFIX)
            return _SUBJECTS.get(own, f"'{own}'")
        return super().subject_of(op_name)
