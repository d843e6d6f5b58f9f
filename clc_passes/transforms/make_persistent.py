"""The pass that wraps an ordinary kernel's body in `clc.persistent_loop`."""

import warnings
from dataclasses import dataclass

from ..analysis.code import KernelCode
from ..analysis.effects import Effect
from ..analysis.verification import judge_ordinary, kernels_with_callees, verify
from ..contract.options import LoopOptions
from ..dialect.kernel import LAUNCH, is_function, kernels_in, record_plain_reason
from ..dialect.loop import LOOP, expose_symbols
from ..errors import CompileError, OpError
from ..hardware.limits import MAX_TILES
from ..ir.bindings import Operation
from ..ir.pass_base import Pass, option
from ..ir.symbols import Callees
from ..ir.traversal import descendants
from .fresh_block import refresh_each_run
from .hoist import hoist_set_up
from .wrap import wrap_in_loop


@dataclass(frozen=True)
class MakePersistent(Pass):
    """Wrap each ordinary kernel's body in clc.persistent_loop.

    A return ends the tile. Set-up that is the same for every tile moves in front of the loop,
    such as filling a shared-memory table that the rest only reads. Kernels that already schedule
    their tiles are left alone. So is one that is not proved safe to repeat in a block: it stays a
    plain grid, and `clc.plain_reason` says why.
    """

    name = "clc-make-persistent"

    swizzle: int = option(0, "order the tiles in groups of this many rows; 0 keeps the order")
    split: bool = option(False, "let the library cut each kernel's reduction loop")

    def __post_init__(self) -> None:
        if not 0 <= self.swizzle <= MAX_TILES:
            raise CompileError(f"swizzle must be from 0 to {MAX_TILES}, found {self.swizzle}")

    def apply(self, root: Operation) -> None:
        _check_none_is_missed(root)
        if not root.context.allow_unregistered_dialects:
            raise CompileError(
                "clc ops are unregistered; set `allow_unregistered_dialects` on the context first"
            )
        for kernel, callees in kernels_with_callees(root):
            options = LoopOptions(swizzle=self.swizzle or None, split=self.split or None)
            make_persistent(kernel, callees, options)
        verify(root)


def _check_none_is_missed(root: Operation) -> None:
    ops = descendants(root)
    for op in ops:
        if op.name == "gpu.launch":
            raise OpError(op, "is not yet a kernel to wrap", "run --gpu-kernel-outlining first")
    # No error, since a compiler may send a module of device functions through the same passes.
    if not kernels_in(root) and any(map(is_function, ops)):
        message = (
            f"{MakePersistent.name} found functions but no kernel, and changed nothing; "
            "give each kernel the unit attribute 'gpu.kernel'"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=3)


def make_persistent(kernel: Operation, callees: Callees, options: LoopOptions) -> None:
    code = KernelCode(kernel, callees)
    has_loop = any(op.name == LOOP.name for op in code.own)
    if has_loop or code.having(Effect.REQUESTS) or LAUNCH in kernel.attributes:
        return
    verdict = judge_ordinary(code)
    if verdict.against_auto:
        record_plain_reason(kernel, verdict.against_auto.reason)
    if not verdict.obstacle:
        refresh_each_run(code)
        loop = wrap_in_loop(kernel, options)
        hoist_set_up(loop, KernelCode(kernel, callees))
        expose_symbols(loop)
