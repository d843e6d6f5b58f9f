"""From a lowered `gpu.module` to LLVM IR, AMD's assembly and an hsaco, without ROCm's libraries."""

import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..conversion.machines.rocdl import HIDDEN_ARGUMENTS, hidden_argument
from ..dialect.kernel import block_size, kernels_in
from ..errors import OpError
from ..hardware.limits import MAX_THREADS
from ..hardware.targets import Target
from ..ir.bindings import UPSTREAM, Operation
from ..ir.builder import Builder
from ..ir.symbols import referenced_symbol, symbol_name
from ..ir.traversal import children, descendants, replace_op
from . import amd_tools, backend

_TRIPLE = "amdgcn-amd-amdhsa"

# The functions of ROCm's library whose LLVM intrinsics are as accurate. Sin, cos and pow are not.
_EXPANDED = re.compile(
    r"__ocml_(?:(ceil|floor|fabs|sqrt|rsqrt)_f\d+|(exp|exp2|log|log2|log10)_f(?:16|32))"
)
_NEWER_THAN_ROCM = re.compile(r" (?:nocreateundeforpoison|captures\(none\))")


def target_attribute(target: Target) -> str:
    flags = "" if target.warp_size == 64 else ", flags = {no_wave64}"
    return f'#rocdl.target<O = 3, chip = "{target.name}"{flags}>'


def to_llvm(device: Operation, target: Target) -> str:
    _to_rocdl(device, target)
    return backend.llvm_ir(device, _TRIPLE)


def to_assembly(device: Operation, target: Target) -> str:
    _to_rocdl(device, target)
    _check_is_self_contained(device)
    text = backend.llvm_ir(device, _TRIPLE)
    source = re.sub(
        r"(?m)^(declare|attributes) .*", lambda it: _NEWER_THAN_ROCM.sub("", it[0]), text
    )
    options = ("-O3", f"-mcpu={target.name}")
    with _blaming(device, target):
        optimized = amd_tools.run("opt", *options, source=source.encode())
        assembly = amd_tools.run("llc", *options, source=optimized).decode(errors="replace")
        # llc does not check inline assembly when it writes text, so assemble that too.
        _object_file(assembly, target)
    if assembly.count("\t.amdhsa_kernel ") != len(kernels_in(device)):
        raise OpError(
            device,
            f"lost a kernel in llc, which drops those with a feature that {target.name} lacks",
            "remove the kernel's 'target_features'",
        )
    return assembly


def assemble(make_assembly: Callable[[], str], device: Operation, target: Target) -> bytes:
    assembly = make_assembly()
    with _blaming(device, target), tempfile.TemporaryDirectory() as folder:
        unlinked, linked = Path(folder, "kernel.o"), Path(folder, "kernel.hsaco")
        unlinked.write_bytes(_object_file(assembly, target))
        amd_tools.run("ld.lld", "-shared", "--no-undefined", str(unlinked), "-o", str(linked))
        return linked.read_bytes()


def _object_file(assembly: str, target: Target) -> bytes:
    options = (f"-triple={_TRIPLE}", f"-mcpu={target.name}", "-filetype=obj")
    return amd_tools.run("llvm-mc", *options, source=assembly.encode())


@contextmanager
def _blaming(device: Operation, target: Target) -> Iterator[None]:
    try:
        yield
    except amd_tools.ToolFailed as failure:
        kernels = kernels_in(device)
        raise OpError(
            kernels[0] if len(kernels) == 1 else device,
            f"was refused for {target.name} by {failure}",
            "check that this chip has each of its ops, and that its inline assembly is well formed",
        ) from None


def _to_rocdl(device: Operation, target: Target) -> None:
    for op in descendants(device):
        if op.name == "cf.assert":
            _assert_by_trap(op)
    backend.convert(device, target, f"convert-gpu-to-rocdl{{chipset={target.name} runtime=HIP}}")
    backend.check_is_lowered(device, "rocdl")
    for kernel in kernels_in(device):
        _mark_kernel(kernel)
    for op in descendants(device):
        if op.name in HIDDEN_ARGUMENTS:
            _read_hidden_argument(op)
        elif op.name == "llvm.alloca" and str(op.result.type) == "!llvm.ptr":
            _make_private(op)
        elif op.name == "llvm.call" and (found := _EXPANDED.fullmatch(referenced_symbol(op) or "")):
            _expand(op, found[1] or found[2])


def _mark_kernel(kernel: Operation) -> None:
    """Add the attributes that upstream gives only to a gpu.func. LLVM's default is 256 threads."""
    ir, context, attributes = UPSTREAM.ir, kernel.context, kernel.attributes
    attributes["rocdl.kernel"] = ir.UnitAttr.get(context)
    if (block := block_size(kernel)) is not None:
        attributes["rocdl.reqd_work_group_size"] = ir.DenseI32ArrayAttr.get(block, context)
    elif not any(f"rocdl.{it}flat_work_group_size" in attributes for it in ("", "max_")):
        attributes["rocdl.flat_work_group_size"] = ir.StringAttr.get(f"1,{MAX_THREADS}", context)


def _assert_by_trap(op: Operation) -> None:
    """Replace an assertion by a trap, since printing its message would need ROCm's device
    library."""
    builder = Builder.before(op)
    with builder.when(builder.wrap(op.operands)[0].eq(0)):
        builder.op("llvm.intr.trap")
    op.erase()


def _read_hidden_argument(op: Operation) -> None:
    builder = Builder.before(op)
    size = hidden_argument(builder, op.name)
    if size.type != op.result.type:
        size = builder.expr("llvm.zext", [size], op.result.type)
    replace_op(op, [size.value])


def _make_private(op: Operation) -> None:
    """Move an alloca to address space 5, where AMD's stack is."""
    builder = Builder.before(op)
    slot = builder.expr(
        op.name,
        builder.wrap(op.operands),
        "!llvm.ptr<5>",
        **{
            name: op.attributes[name]
            for name in ("elem_type", "alignment")
            if name in op.attributes
        },
    )
    replace_op(op, [builder.expr("llvm.addrspacecast", [slot], op.result.type).value])


def _expand(call: Operation, name: str) -> None:
    """Replace a call of ROCm's math library by LLVM's intrinsic."""
    builder, type_ = Builder.before(call), call.result.type
    operands = builder.wrap(call.operands)
    result = builder.expr(f"llvm.intr.{name.replace('rsqrt', 'sqrt')}", operands, type_)
    if name == "rsqrt":
        one = builder.expr("llvm.mlir.constant", [], type_, value=f"1.0 : {type_}")
        result = builder.expr("llvm.fdiv", [one, result], type_)
    replace_op(call, [result.value])


def _check_is_self_contained(device: Operation) -> None:
    declared = {
        symbol_name(op)
        for op in children(device)
        if op.name == "llvm.func" and len(op.regions[0].blocks) == 0
    }
    for op in descendants(device):
        name = referenced_symbol(op) or ""
        if name in declared and not name.startswith("llvm."):
            fix = "define it in this 'gpu.module'"
            if name.startswith(("__ocml_", "__ockl_")):
                fix = "it is in ROCm's device libraries, so emit llvm and compile that with hipcc"
            raise OpError(op, f"needs '{name}', which is not defined", fix)
