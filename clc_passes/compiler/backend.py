"""The steps that both back ends share, to lower a `gpu.module` to the LLVM dialect."""

import re
from dataclasses import replace

from ..errors import OpError
from ..hardware.targets import Target
from ..ir.bindings import UPSTREAM, Operation
from ..ir.traversal import attribute, children, descendants
from ..transforms.booleans import widen_boolean_accesses
from ..transforms.vectors import lower_vector_transfers
from .diagnostics import Diagnostic, DiagnosticError, collecting
from .subgroups import expand_subgroup_ops

_LOWERED = ("llvm.", "nvvm.", "rocdl.")
_TO_CONTROL_FLOW = "expand-strided-metadata,lower-affine,convert-scf-to-cf"
_NOT_LEGALIZED = re.compile(r"failed to legalize (?:operation '([^']+)')?")
_REWRITE = "change its types or attributes, or rewrite it in simpler arith, memref, gpu or llvm ops"
_UNKNOWN_PARAMETER = (
    "has a parameter or a result whose type has no lowering; use numbers, vectors, pointers, "
    "and memrefs with a strided layout"
)
_CAUSES = {
    "gpu.all_reduce": "has a lowering only in a 'gpu.func', where all threads of the block reach "
    "it together; if they do, mark it 'uniform'",
    "gpu.func": _UNKNOWN_PARAMETER,
    "func.func": _UNKNOWN_PARAMETER,
}


def run_pipeline(device: Operation, pipeline: str) -> None:
    passmanager = UPSTREAM.submodule("passmanager")
    manager = passmanager.PassManager.parse(f"{device.name}({pipeline})", device.context)
    diagnostics: list[Diagnostic] = []
    try:
        with collecting(device.context, diagnostics):
            manager.run(device)
    except UPSTREAM.ir.MLIRError:
        failure = Diagnostic.at(device.location, f"'{pipeline}' failed")
        # A type converter's error has no location, so show the failing op's error first.
        diagnostics.sort(key=lambda it: it.line == 0)
        raise DiagnosticError(map(_explained, diagnostics or [failure])) from None


def _explained(diagnostic: Diagnostic) -> Diagnostic:
    """Add a cause and a fix to upstream's bare "failed to legalize"."""
    found = _NOT_LEGALIZED.match(diagnostic.message)
    if not found:
        return diagnostic
    name = found[1] or "builtin.unrealized_conversion_cast"
    cause = _CAUSES.get(name, f"has no lowering for this chip in this form; {_REWRITE}")
    return replace(diagnostic, message=f"'{name}' op {cause}")


def convert(device: Operation, target: Target, vendor_pipeline: str) -> None:
    """Run a vendor's conversions between the standard ones."""
    expand_subgroup_ops(device, target)
    lower_vector_transfers(device)
    run_pipeline(device, _TO_CONTROL_FLOW)
    widen_boolean_accesses(device)
    run_pipeline(device, f"{vendor_pipeline},reconcile-unrealized-casts")
    if any(not op.name.startswith(_LOWERED) for op in descendants(device)):
        run_pipeline(device, "convert-vector-to-llvm,convert-to-llvm,reconcile-unrealized-casts")


def check_is_lowered(device: Operation, dialect: str) -> None:
    """Refuse any op that the conversions have left in another dialect."""
    left = [op for op in descendants(device) if not op.name.startswith(("llvm.", f"{dialect}."))]
    # Casts are only a symptom, so blame another op if there is one.
    left.sort(key=lambda op: op.name == "builtin.unrealized_conversion_cast")
    if left:
        raise OpError(
            left[0],
            f"has no lowering to {dialect} with these types",
            f"rewrite it in arith, math, scf, cf, "
            f"memref, vector, gpu or {dialect} ops that have one",
        )


def place_dynamic_shared_memory(device: Operation, alignment: int) -> None:
    """Make dynamic shared memory external and aligned. Upstream's empty array overlaps others."""
    ir, context = UPSTREAM.ir, device.context
    for op in children(device):
        if op.name == "llvm.mlir.global" and _is_dynamic_shared_memory(op):
            stated = attribute(op, "alignment")
            wanted = max(alignment, 0 if stated is None else stated.value)
            op.attributes["alignment"] = ir.Attribute.parse(str(wanted), context)
            op.attributes["linkage"] = ir.Attribute.parse("#llvm.linkage<external>", context)


def _is_dynamic_shared_memory(variable: Operation) -> bool:
    is_empty = str(variable.attributes["global_type"]).startswith("!llvm.array<0 x")
    is_defined = "value" in variable.attributes or len(variable.regions[0].blocks) > 0
    return is_empty and not is_defined and variable.attributes["addr_space"].value == 3


def llvm_ir(device: Operation, triple: str) -> str:
    device.attributes["llvm.target_triple"] = UPSTREAM.ir.StringAttr.get(triple, device.context)
    return UPSTREAM.submodule("dialects.llvm").translate_module_to_llvmir(device)
