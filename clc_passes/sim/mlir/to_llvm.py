"""Takes a kernel down to the `llvm` and `nvvm` dialects, checking memref indices on the way."""

from typing import Any

from ...dialect.kernel import kernels_in
from ...ir.bindings import UPSTREAM, Operation, handling_diagnostics, unwrapped
from ...ir.llvm_enums import Ordering
from ...ir.symbols import symbol_name
from ...ir.traversal import children, defining_op, descendants
from ...transforms.booleans import widen_boolean_accesses
from ...transforms.vectors import lower_vector_transfers
from ..engine.rules import RuleError
from ..engine.sites import Site
from ..models import faults
from ..models.registry import OPS
from ..native.jit import new_context
from .builder import builder_before, ir
from .calls import Calls, location_of, refusal, site_of
from .native_calls import caller_declarations

# These drop no dead code, so an unused load is still checked and an idle spin is still run.
_TO_BRANCHES = "gpu.module(lower-affine,convert-scf-to-cf)"
_TO_LLVM = """gpu.module(
    convert-nvgpu-to-nvvm, expand-strided-metadata,
    lower-affine, convert-scf-to-cf, convert-gpu-to-nvvm, convert-vector-to-llvm, arith-expand,
    convert-to-llvm{filter-dialects=arith,cf,complex,func,index,math,memref,ub,vector},
    reconcile-unrealized-casts)"""

_AS_WRITTEN = "sim.as_written"

# The position of the memref among an op's operands. Its indices follow it.
_MEMREF_OPERAND = {
    "memref.load": 0,
    "memref.store": 1,
    "memref.atomic_rmw": 1,
    "memref.generic_atomic_rmw": 0,
    "vector.load": 0,
    "vector.store": 1,
}


def parse_kernel(text: str, name: str) -> tuple[Operation, Operation]:
    """A module that holds kernel `name` and no other, and the `gpu.module` around it."""
    whole = ir.Module.parse(text, new_context()).operation
    found = [kernel for kernel in kernels_in(whole) if symbol_name(kernel) == name]
    if not found or found[0].parent.name != "gpu.module":
        raise RuleError("not-modelled", site_of(whole), f"has no kernel '{name}' in a 'gpu.module'")
    with whole.location:
        module = ir.Module.create().operation
    device = found[0].parent.clone(ir.InsertionPoint(module.regions[0].blocks[0])).operation
    for kernel in kernels_in(device):
        if symbol_name(kernel) != name:
            kernel.erase()
    return module, device


def lower(module: Operation, device: Operation, calls: Calls) -> None:
    lower_vector_transfers(device)
    _run(module, _TO_BRANCHES)
    widen_boolean_accesses(device)
    for op in descendants(device):
        if op.name in _MEMREF_OPERAND:
            _check_indices(op, calls)
        elif op.name == "cf.assert":
            b = builder_before(op)
            failed = b.binary("xor", b.wrap(op.operands)[0], 1)
            calls.replace(op, faults.assertion, site_of(op), [], when=failed)
        elif op.name.startswith("gpu.") and op.name in OPS:
            calls.replace(op, OPS[op.name], site_of(op), builder_before(op).wrap(op.operands))
        elif op.name == "llvm.atomicrmw":
            op.attributes[_AS_WRITTEN] = ir.UnitAttr.get()
        elif op.name.startswith("clc."):
            raise refusal(op, "must be lowered first: it")
    _declare_callers(device, calls)
    _run(module, _TO_LLVM)
    for op in descendants(device):
        # Upstream gives `memref.atomic_rmw` an ordering, which NVIDIA's back end then drops.
        if op.name == "llvm.atomicrmw" and _AS_WRITTEN not in op.attributes:
            op.attributes["ordering"] = builder_before(op).attribute(str(Ordering.MONOTONIC))


def lower_inline_ptx(module: Operation) -> None:
    """Turn `nvvm.inline_ptx`, once it is the only `nvvm` op left, into `llvm.inline_asm`."""
    _run(module, "convert-nvvm-to-llvm")


def _run(module: Operation, pipeline: str) -> None:
    manager = UPSTREAM.submodule("passmanager").PassManager.parse(
        f"builtin.module({pipeline})", module.context
    )
    manager.enable_verifier(False)
    errors: list[tuple[str, str]] = []

    def collect(diagnostic: Any) -> None:
        if diagnostic.severity == ir.DiagnosticSeverity.ERROR:
            errors.append((location_of(diagnostic), diagnostic.message))

    try:
        with handling_diagnostics(module.context, collect):
            manager.run(module)
    except ir.MLIRError:
        place, cause = errors[-1] if errors else (location_of(module), "a conversion failed")
        message = f"cannot be lowered for the CPU: {cause}"
        raise RuleError("not-modelled", Site("gpu.module", place), message) from None


def _declare_callers(device: Operation, calls: Calls) -> None:
    declarations = ir.Module.parse(caller_declarations(calls.arities), device.context)
    for declaration in list(children(declarations.operation)):
        device.regions[0].blocks[0].append(declaration)


def _check_indices(op: Operation, calls: Calls) -> None:
    """Test each index against its own axis, which catches more than the address alone would."""
    b = builder_before(op)
    memref, *indices = b.wrap(op.operands)[_MEMREF_OPERAND[op.name] :]
    source = defining_op(memref.value)
    if source is not None and source.name == "gpu.dynamic_shared_memory":
        return  # Its descriptor holds no size.
    extents = [1] * len(indices)
    if op.name.startswith("vector.") and not isinstance(memref.type.element_type, ir.VectorType):
        vector = unwrapped(op.results if op.name == "vector.load" else op.operands)[0]
        extents = (extents + list(vector.type.shape))[-len(indices) :] if indices else []
    site = site_of(op)
    site.attributes["memref"] = str(memref.type)
    for axis, (index, extent) in enumerate(zip(indices, extents, strict=True)):
        size = b.expr("memref.dim", [memref, b.const(axis, "index")], "index")
        outside = index >= size
        if extent > 1:
            outside = outside | (index + extent > size)
        operands = [b.word(axis), index, b.word(extent), size]
        calls.emit(b, faults.index_out_of_bounds, site, operands, when=outside)
