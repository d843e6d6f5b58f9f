"""The pass that wraps an ordinary kernel's body in `clc.persistent_loop`."""

from dataclasses import dataclass

from ..analysis.body_rules import is_request
from ..analysis.verification import kernels_with_callees, verify
from ..contract.options import LoopOptions
from ..dialect.kernel import LAUNCH
from ..dialect.loop import LOOP, expose_symbols
from ..errors import CompileError, OpError
from ..hardware.limits import MAX_TILES
from ..ir.bindings import Operation
from ..ir.pass_base import Pass, option
from ..ir.traversal import descendants
from .hoist import hoist_set_up
from .wrap import wrap_in_loop

_ONCE_PER_BLOCK = ("nvvm.setmaxregister", "nvvm.tcgen05.relinquish_alloc_permit")


@dataclass(frozen=True)
class MakePersistent(Pass):
    """Wrap each ordinary kernel's body in clc.persistent_loop.

    A return ends the tile. Set-up that is the same for every tile moves in front of the loop,
    such as filling a shared-memory table that the rest only reads. Kernels that already schedule
    their tiles are left alone.
    """

    name = "clc-make-persistent"

    swizzle: int = option(0, "order the tiles in groups of this many rows; 0 keeps the order")

    def __post_init__(self) -> None:
        if not 0 <= self.swizzle <= MAX_TILES:
            raise CompileError(f"swizzle must be from 0 to {MAX_TILES}, found {self.swizzle}")

    def apply(self, root: Operation) -> None:
        if not root.context.allow_unregistered_dialects:
            raise CompileError(
                "clc ops are unregistered; set `allow_unregistered_dialects` on the context first"
            )
        for kernel, callees in kernels_with_callees(root):
            ops = descendants(kernel)
            called = callees.ops_reached_from(ops)
            schedules = any(op.name == LOOP.name or is_request(op) for op in ops + called)
            if schedules or LAUNCH in kernel.attributes:
                continue
            _check_can_repeat(ops + called)
            loop = wrap_in_loop(kernel, LoopOptions(swizzle=self.swizzle or None))
            hoist_set_up(loop, called)
            expose_symbols(loop)
        verify(root)


def _check_can_repeat(ops: list[Operation]) -> None:
    invalidates = any(op.name == "nvvm.mbarrier.inval" for op in ops)
    for op in ops:
        is_init = op.name in ("nvvm.mbarrier.init", "nvgpu.mbarrier.init")
        if op.name in _ONCE_PER_BLOCK or (is_init and not invalidates):
            raise OpError(
                op,
                "must run once in a block's life, not once for each tile; write the "
                "'clc.persistent_loop' by hand, with this op outside it",
            )
