"""From a lowered `gpu.module` to LLVM IR, PTX and a cubin."""

import re

from ..dialect.kernel import cluster_size, kernels_in, parameters
from ..errors import CompileError
from ..hardware.targets import TARGETS, Target
from ..ir.bindings import UPSTREAM, Operation
from ..ir.builder import Builder
from ..ir.llvm_enums import Ordering
from ..ir.symbols import symbol_name
from ..ir.traversal import attribute, children, descendants
from . import backend
from .ptxas import assemble

_TO_NVVM = "convert-gpu-to-nvvm,convert-nvvm-to-llvm"
_DATA_LAYOUT = "e-p6:32:32-i64:64-i128:128-i256:256-v16:16-v32:32-n16:32:64"
# These ops' operands in shared memory may be swizzled, in a pattern that repeats every 1024 bytes.
_SWIZZLING_OPS = ("nvvm.cp.async.bulk.tensor", "nvvm.wgmma", "nvvm.tcgen05", "nvgpu.")
_TENSOR_MAP = "!nvgpu.tensormap.descriptor<"

__all__ = ["assemble", "target_attribute", "to_assembly", "to_llvm"]


def target_attribute(target: Target) -> str:
    return f'#nvvm.target<O = 3, chip = "{target.name}", features = "+ptx{target.ptx_version}">'


def to_llvm(device: Operation, target: Target) -> str:
    _to_nvvm(device, target)
    return backend.llvm_ir(device, "nvptx64-nvidia-cuda")


def to_assembly_with_lines(device: Operation, target: Target) -> str:
    return to_assembly(device, target, has_lines=True)


def to_assembly(device: Operation, target: Target, has_lines: bool = False) -> str:
    """Compile `device` to PTX, which destroys it. It must be alone in its module."""
    _to_nvvm(device, target)
    if has_lines:
        scopes = "ensure-debug-info-scope-on-llvm-func{emission-kind=DebugDirectivesOnly}"
        backend.run_pipeline(device.parent, scopes)
    ir, context = UPSTREAM.ir, device.context
    holder = device.parent
    attached = target_attribute(TARGETS[target.llvm_name or target.name])
    if _calls_libdevice(device):
        link = ir.StringAttr.get(_libdevice(), context)
        attached = f"{attached.removesuffix('>')}, link = [{link}]>"
    device.attributes["targets"] = ir.Attribute.parse(f"[{attached}]", context)
    backend.run_pipeline(holder, "gpu-module-to-binary{format=isa}")
    (binary,) = children(holder)
    assembly = UPSTREAM.submodule("dialects.gpu").ObjectAttr(binary.attributes["objects"][0]).object
    header = f".version {target.ptx_version / 10}\n.target {target.name}"
    return re.sub(r"\.version \S+\n\.target \w+", header, assembly.rstrip(b"\0").decode(), count=1)


def _to_nvvm(device: Operation, target: Target) -> None:
    ir, context = UPSTREAM.ir, device.context
    for kernel in kernels_in(device):
        _pass_tensor_maps_as_pointers(kernel)
        # Only a gpu.func gets these from upstream's conversion.
        if kernel.name != "gpu.func":
            kernel.attributes["nvvm.kernel"] = ir.UnitAttr.get(context)
            if (cluster := cluster_size(kernel)) != (1, 1, 1):
                kernel.attributes["nvvm.cluster_dim"] = ir.DenseI32ArrayAttr.get(cluster, context)
    _fence_ordered_updates(device)
    names = {op.name for op in descendants(device)}
    swizzles = any(name.startswith(_SWIZZLING_OPS) for name in names)
    # Under LLVM's default layout an i64 is aligned to 4, and is loaded in two halves.
    device.attributes["llvm.data_layout"] = ir.StringAttr.get(_DATA_LAYOUT, context)
    if any(name.startswith("nvgpu.") for name in names):
        backend.run_pipeline(device, "convert-nvgpu-to-nvvm")
    backend.convert(device, target, _TO_NVVM)
    backend.check_is_lowered(device, "nvvm")
    backend.place_dynamic_shared_memory(device, alignment=1024 if swizzles else 128)
    _state_alignments(device)


def _state_alignments(device: Operation) -> None:
    """Align arrays that state no alignment. LLVM 22 loads them 16 bytes at a time regardless."""
    for op in children(device):
        if op.name == "llvm.mlir.global" and attribute(op, "alignment") is None:
            spelling = str(op.attributes["global_type"])
            if spelling.startswith(("!llvm.array", "!llvm.struct")):
                widest = 32 if "vector<" in spelling else 16
                op.attributes["alignment"] = Builder.before(op).attribute(str(widest))


def _fence_ordered_updates(device: Operation) -> None:
    """Put fences around an ordered `atomicrmw`, which LLVM 22 would turn into a relaxed `atom`."""
    for op in descendants(device):
        if op.name != "llvm.atomicrmw":
            continue
        ordering, scope = Ordering(op.attributes["ordering"].value), attribute(op, "syncscope")
        if ordering == Ordering.MONOTONIC:
            continue
        before = Builder.before(op)
        after = Builder(op.location, before.ir.InsertionPoint.after(op))
        if ordering != Ordering.ACQUIRE:
            first = ordering if ordering == Ordering.SEQUENTIAL else Ordering.RELEASE
            before.op("llvm.fence", ordering=str(first), syncscope=scope)
        if ordering != Ordering.RELEASE:
            after.op("llvm.fence", ordering=str(Ordering.ACQUIRE), syncscope=scope)
        op.attributes["ordering"] = before.attribute(str(Ordering.MONOTONIC))


def _pass_tensor_maps_as_pointers(kernel: Operation) -> None:
    """Retype tensor-map parameters as pointers. Upstream's conversion handles only their uses."""
    ir, arguments = UPSTREAM.ir, parameters(kernel)
    maps = [it for it in arguments if str(it.type).startswith(_TENSOR_MAP)]
    if not maps:
        return
    builder = Builder.at_start(kernel.regions[0].blocks[0], kernel.location)
    for argument in maps:
        cast = builder.op("builtin.unrealized_conversion_cast", [argument], [argument.type])
        argument.replace_all_uses_except(cast.result, cast)
        argument.set_type(builder.type("!llvm.ptr"))
    function_type = ir.FunctionType.get([it.type for it in arguments], [], kernel.context)
    kernel.attributes["function_type"] = ir.TypeAttr.get(function_type, kernel.context)


def _calls_libdevice(device: Operation) -> bool:
    return any(
        op.name == "llvm.func" and symbol_name(op).startswith("__nv_") for op in children(device)
    )


def _libdevice() -> str:
    from cuda import pathfinder

    try:
        return pathfinder.find_bitcode_lib("device")
    except pathfinder.BitcodeLibNotFoundError:
        raise CompileError(
            "math ops need libdevice, which was not found; run `pip install nvidia-cuda-nvcc`, "
            "or set CUDA_HOME to a toolkit"
        ) from None
