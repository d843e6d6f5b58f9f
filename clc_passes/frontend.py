"""The API for embedding the lowering in a compiler. The Triton and CuTe DSL adapters use it too.

A compiler describes itself in a `Frontend`, calls `lower(kernel, frontend, form)`, and launches the
kernel by the steps that it gets back. This module needs no MLIR of its own, and no other package.
"""

from .analysis.cost_hints import CostHints
from .analysis.effects import Access, Effect, Rows, Space, Trait
from .analysis.grid_ids import IdRead
from .analysis.roles import Role
from .contract.launch import Buffer, LaunchSteps, Memory
from .conversion.choice import stays_plain
from .conversion.driver import Draft, Lowered, lower, prepare
from .conversion.frontend import Form, Frontend
from .conversion.machines import make_machine
from .conversion.machines.base import STATE_ALIGNMENT, Machine, Scope, create_state_global
from .conversion.machines.nvvm import NvidiaMachine, grid_dependency, register
from .conversion.planning.language import WIDEST_ACCESS_BYTES, Language, pointer
from .conversion.respelling import Lack, respell
from .dialect.kernel import kernels_in
from .errors import OpError, Phrase
from .transforms.instrument import RECORD_FIELDS
from .transforms.marker_loop import counts_up_to, raise_marker_loop, really_carried
from .transforms.wrap import wrap_in_loop

__all__ = [  # noqa: RUF022 (grouped by use)
    # To describe a compiler, and to lower a kernel.
    "Frontend", "Rows", "Effect", "IdRead", "Trait", "Access", "Space", "Lack", "Phrase",
    "OpError", "Form", "kernels_in", "lower",
    # To launch it.
    "Lowered", "LaunchSteps", "Buffer", "Memory",
    # To turn a language's own `for` into the loop.
    "counts_up_to", "raise_marker_loop", "really_carried", "wrap_in_loop", "RECORD_FIELDS",
    # To pick a form from what the analysis finds.
    "prepare", "Draft", "CostHints", "stays_plain",
    # For a language that cannot hold nvvm ops, or whose values are not a thread's own.
    "Machine", "NvidiaMachine", "make_machine", "Scope", "Role", "register", "grid_dependency",
    "STATE_ALIGNMENT", "create_state_global", "Language", "WIDEST_ACCESS_BYTES", "pointer",
    "respell",
]  # fmt: skip
