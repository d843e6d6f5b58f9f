"""The pass that lowers every `clc.*` op other than the loop."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from ..dialect import cancel
from ..dialect.attached_target import attached_target
from ..dialect.verifier import verify_ops
from ..errors import OpError
from ..hardware.targets import Target, find_target
from ..ir.bindings import Operation
from ..ir.builder import Builder, Exprs
from ..ir.pass_base import Pass, option
from ..ir.traversal import descendants, replace_op
from . import helper_lowerings as helper_ops
from .machines import nvvm
from .respelling import Lack, assumed_lacks, respell

Lowering: TypeAlias = Callable[[Operation, Builder, Target], Exprs]


def _require_clc(op: Operation, target: Target) -> None:
    if not target.has_clc:
        raise OpError(
            op,
            f"needs sm_100 or later, and the target is {target.name}",
            "use 'clc.persistent_loop', which has a scheduler for every chip",
        )


def _try_cancel(op: Operation, builder: Builder, target: Target) -> Exprs:
    _require_clc(op, target)
    multicast = "multicast" in op.attributes
    if multicast and not target.has_clc_multicast:
        raise OpError(
            op,
            f"cannot multicast on {target.name}",
            f"compile for {target.name}a or {target.name}f",
        )
    slot, barrier = builder.wrap(op.operands)
    nvvm.try_cancel(slot, barrier, multicast)
    return []


def _load_result(op: Operation, builder: Builder, target: Target) -> Exprs:
    _require_clc(op, target)
    return [nvvm.load_response(*builder.wrap(op.operands))]


def _is_canceled(op: Operation, builder: Builder, target: Target) -> Exprs:
    _require_clc(op, target)
    return [nvvm.is_canceled(*builder.wrap(op.operands))]


def _first_cta_id(op: Operation, builder: Builder, target: Target) -> Exprs:
    _require_clc(op, target)
    (response,) = builder.wrap(op.operands)
    return [nvvm.first_cta_id(response, op.attributes["dim"].value)]


LOWERINGS: dict[str, Lowering] = {
    cancel.TRY_CANCEL.name: _try_cancel,
    cancel.LOAD_RESULT.name: _load_result,
    cancel.IS_CANCELED.name: _is_canceled,
    cancel.FIRST_CTA_ID.name: _first_cta_id,
    **helper_ops.LOWERINGS,
}


@dataclass(frozen=True)
class LowerHelpers(Pass):
    """Lower the raw CLC ops and the helper ops to the target's instructions."""

    name = "clc-lower-helpers"

    target: str = option("", "the chip, in place of the one attached to the gpu.module")

    def __post_init__(self) -> None:
        if self.target:
            find_target(self.target)

    def apply(self, root: Operation) -> None:
        if any(op.name.startswith("clc.") for op in descendants(root)):
            verify_ops(root)
            lower_helpers(
                root, find_target(self.target) if self.target else None, assumed_lacks(root)
            )


def lower_helpers(root: Operation, target: Target | None, lacks: Lack) -> None:
    """Without `target`, each op takes that of its module."""
    ours = [op for op in descendants(root) if op.name in LOWERINGS]
    targets = [target or attached_target(op) for op in ours]
    for op, own in zip(ours, targets, strict=True):
        results = LOWERINGS[op.name](op, Builder.before(op), own)
        replace_op(op, [result.value for result in results])
    if targets:
        respell(root, lacks, targets[0])
