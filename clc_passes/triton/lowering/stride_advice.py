"""Warns when `@persistent` is put on a kernel that is already persistent, by a fixed stride."""

import warnings

from ...analysis.code import KernelCode
from ...analysis.dependence import Dependence, Walk
from ...compiler.diagnostics import source_position
from ...ir.bindings import Value, unwrapped
from ...ir.traversal import defining_op
from . import ttir


def warn_of_stride_loop(code: KernelCode) -> None:
    dependence = Dependence(code)
    axes = {op.attributes["axis"].value for op in code.own if op.name == ttir.PROGRAM_ID}

    def follows(value: Value, name: str) -> bool:
        return any(op.name == name for op in dependence.sources(Walk(), [value]))

    for loop in (op for op in code.own if op.name == ttir.FOR):
        start, _, step, *_ = unwrapped(loop.operands)
        first = defining_op(start)
        starts_at_id = axes == {0} and first is not None and first.name == ttir.PROGRAM_ID
        if (starts_at_id and ttir.constant(step) not in (1, -1)) or (
            follows(start, ttir.PROGRAM_ID) and follows(step, ttir.NUM_PROGRAMS)
        ):
            message = (
                "this loop already shares the work among the programs by a fixed stride, so "
                "@persistent has nothing to balance; replace it by `for _ in range(tiles()):`, "
                "take the index from tl.program_id(0), and launch one program for each index"
            )
            warnings.warn_explicit(message, RuntimeWarning, *source_position(loop.location)[:2])
            return
