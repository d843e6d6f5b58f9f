"""Rewrites the scheduler's ops into a form that the LLVM in Triton 3.6 accepts."""

from ...frontend import Lack, respell
from ...hardware.targets import Target
from ...ir.bindings import Operation
from ...ir.builder import Builder
from ...ir.traversal import descendants, replace_op


def spell_for_triton(module: Operation, target: Target) -> None:
    respell(module, Lack.MBARRIER_SCOPES, target)
    for op in descendants(module):
        if op.name == "gpu.shuffle":
            _spell_for_amd(op)


def _spell_for_amd(shuffle: Operation) -> None:
    builder = Builder.before(shuffle)
    value, lane, _ = builder.wrap(shuffle.operands)
    found = builder.expr("rocdl.ds_bpermute", [lane * 4, value], "i32")
    replace_op(shuffle, [found.value, builder.const(1, "i1").value])
