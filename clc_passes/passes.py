"""All of our passes. Each works in any MLIR package: see `Pass.apply` and `Pass.add_to`."""

from dataclasses import dataclass

from .analysis.verification import verify
from .conversion.lower_helpers import LowerHelpers
from .conversion.lower_loop import LowerPersistentLoop
from .ir.bindings import Operation
from .ir.pass_base import Pass
from .transforms.derive_split import DeriveSplit
from .transforms.instrument import Instrument
from .transforms.make_persistent import MakePersistent

__all__ = [
    "PASSES",
    "DeriveSplit",
    "Instrument",
    "LowerHelpers",
    "LowerPersistentLoop",
    "MakePersistent",
    "Verify",
]


@dataclass(frozen=True)
class Verify(Pass):
    """Verify the clc ops and attributes, which MLIR's own verifier does not know."""

    name = "clc-verify"

    def apply(self, root: Operation) -> None:
        verify(root)


PASSES: dict[str, type[Pass]] = {
    it.name: it
    for it in (Verify, MakePersistent, DeriveSplit, Instrument, LowerPersistentLoop, LowerHelpers)
}
