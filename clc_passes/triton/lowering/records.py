"""The input and the output of the lowering."""

from dataclasses import dataclass

from ...contract.options import LoopOptions
from ...contract.plan import Plan
from ...contract.strategies import PLAIN_GRID
from ...frontend import CostHints
from ...hardware.targets import Target
from .traits import Traits


@dataclass(frozen=True)
class Lowered:
    ttir: str | None = None
    """None if Triton is to go on with the kernel as it was."""
    library: str | None = None
    """The LLVM IR that `ttir` calls, if any."""
    state_bytes: int = 0
    strategy: str = PLAIN_GRID.name
    plain_reason: str | None = None
    """If a loop would be unsafe, so that the kernel stays a plain grid: the line and the cause."""
    whole_reason: str = ""
    """If tiles stay whole under `split=True`: the line and the cause."""
    is_spliced: bool = False
    """Whether the kernel's finished PTX goes into the template of `loop`, or else of its plan."""
    loop: tuple[LoopOptions, CostHints] | None = None
    traits: Traits | None = None
    """Set if the kernel's launches may choose its form."""
    plan: Plan | None = None
    watched_pairs: tuple[tuple[int, int], ...] = ()
    """Tensors that must not overlap for the plan to be used, by their order among the tensors."""
    uses_triton_clc: bool = False
    """Whether `ttir` is one tile, for Triton's `clc=True` to put in a loop."""


@dataclass(frozen=True)
class CompileOptions:
    """The fields that `CompileRequest` has too are explained there."""

    target: Target
    threads: int
    loop: LoopOptions
    chooses_at_launch: bool
    may_splice: bool
    template_costs: CostHints | None
    blocks: int = 1
    """The blocks of one program, which Triton calls `num_ctas`."""
    is_candidate: bool = False
    is_template: bool = False
    is_instrumented: bool = False
    saves_registers: bool = False
