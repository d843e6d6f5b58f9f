"""From a lowered `gpu.module` to LLVM IR, PTX and a cubin."""

from ..dialect.kernel import cluster_size, kernels_in
from ..errors import CompileError
from ..hardware.targets import Target
from ..ir.bindings import UPSTREAM, Operation
from ..ir.symbols import symbol_name
from ..ir.traversal import children, descendants
from . import backend
from .ptxas import assemble

_TO_NVVM = "convert-gpu-to-nvvm,convert-nvvm-to-llvm"
_DATA_LAYOUT = "e-p6:32:32-i64:64-i128:128-i256:256-v16:16-v32:32-n16:32:64"
# Their operands in shared memory may be swizzled, in a pattern that repeats every 1024 bytes.
_SWIZZLING_OPS = ("nvvm.cp.async.bulk.tensor", "nvvm.wgmma", "nvvm.tcgen05", "nvgpu.")

__all__ = ["assemble", "target_attribute", "to_assembly", "to_llvm"]


def target_attribute(target: Target) -> str:
    return f'#nvvm.target<O = 3, chip = "{target.name}", features = "+ptx{target.ptx_version}">'


def to_llvm(device: Operation, target: Target) -> str:
    _to_nvvm(device, target)
    return backend.llvm_ir(device, "nvptx64-nvidia-cuda")


def to_assembly(device: Operation, target: Target) -> str:
    """This consumes `device`, which is alone in its module."""
    _to_nvvm(device, target)
    ir, context = UPSTREAM.ir, device.context
    holder = device.parent
    if _calls_libdevice(device):
        link = ir.StringAttr.get(_libdevice(), context)
        linked = f"[{target_attribute(target).removesuffix('>')}, link = [{link}]>]"
        device.attributes["targets"] = ir.Attribute.parse(linked, context)
    backend.run_pipeline(holder, "gpu-module-to-binary{format=isa}")
    (binary,) = children(holder)
    assembly = UPSTREAM.submodule("dialects.gpu").ObjectAttr(binary.attributes["objects"][0]).object
    return assembly.rstrip(b"\0").decode()


def _to_nvvm(device: Operation, target: Target) -> None:
    ir, context = UPSTREAM.ir, device.context
    for kernel in kernels_in(device):
        # Only a gpu.func gets these from upstream's conversion.
        if kernel.name != "gpu.func":
            kernel.attributes["nvvm.kernel"] = ir.UnitAttr.get(context)
            if (cluster := cluster_size(kernel)) != (1, 1, 1):
                kernel.attributes["nvvm.cluster_dim"] = ir.DenseI32ArrayAttr.get(cluster, context)
    names = {op.name for op in descendants(device)}
    swizzles = any(name.startswith(_SWIZZLING_OPS) for name in names)
    # Under LLVM's default layout an i64 is aligned to 4, and is loaded in two halves.
    device.attributes["llvm.data_layout"] = ir.StringAttr.get(_DATA_LAYOUT, context)
    if any(name.startswith("nvgpu.") for name in names):
        backend.run_pipeline(device, "convert-nvgpu-to-nvvm")
    backend.convert(device, target, _TO_NVVM)
    backend.check_is_lowered(device, "nvvm")
    backend.place_dynamic_shared_memory(device, alignment=1024 if swizzles else 128)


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
