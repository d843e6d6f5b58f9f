"""From a lowered `gpu.module` to LLVM IR, PTX and a cubin."""

import re
import subprocess
import tempfile
from pathlib import Path

from ..bindings import UPSTREAM, Operation, children
from ..dialect.kernel import cluster_size, kernels_in, symbol_name
from ..errors import CompileError, OpError
from ..targets import Target
from . import backend

TO_NVVM = (
    f"convert-nvgpu-to-nvvm,{backend.TO_CONTROL_FLOW},convert-gpu-to-nvvm,"
    "convert-vector-to-llvm,convert-nvvm-to-llvm,convert-to-llvm,reconcile-unrealized-casts"
)

_PTXAS_TIMEOUT_SECONDS = 600
_PTXAS_ERROR = re.compile(r"^ptxas (?:\S+, line (\d+); )?(?:error|fatal)\s*: (.*)", re.MULTILINE)


def target_attribute(target: Target) -> str:
    return f'#nvvm.target<O = 3, chip = "{target.name}", features = "+ptx{target.ptx_version}">'


def to_llvm(device: Operation, target: Target) -> str:
    _to_nvvm(device)
    return backend.llvm_ir(device, "nvptx64-nvidia-cuda")


def to_assembly(device: Operation, target: Target) -> str:
    """This consumes `device`."""
    _to_nvvm(device)
    ir, context = UPSTREAM.ir, device.context
    holder = ir.Operation.parse("module {}", context=context).operation
    holder.regions[0].blocks[0].append(device)
    if _calls_libdevice(device):
        link = ir.StringAttr.get(_libdevice(), context)
        linked = f"[{target_attribute(target).removesuffix('>')}, link = [{link}]>]"
        device.attributes["targets"] = ir.Attribute.parse(linked, context)
    backend.run_pipeline(holder, "gpu-module-to-binary{format=isa}")
    (binary,) = children(holder)
    assembly = UPSTREAM.submodule("dialects.gpu").ObjectAttr(binary.attributes["objects"][0]).object
    return assembly.rstrip(b"\0").decode()


def assemble(ptx: str, device: Operation, target: Target) -> bytes:
    from cuda import pathfinder

    ptxas = pathfinder.find_nvidia_binary_utility("ptxas")
    if ptxas is None:
        raise CompileError(
            "ptxas was not found; run `pip install nvidia-cuda-nvcc`, or set CUDA_HOME to a toolkit"
        )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx, encoding="utf-8")
        command = [ptxas, f"-arch={target.name}", "kernel.ptx", "-o", "kernel.cubin"]
        try:
            done = subprocess.run(
                command,
                cwd=folder,
                capture_output=True,
                errors="replace",
                timeout=_PTXAS_TIMEOUT_SECONDS,
            )
            if done.returncode == 0:
                return Path(folder, "kernel.cubin").read_bytes()
        except (OSError, subprocess.TimeoutExpired) as error:
            raise CompileError(f"{ptxas} failed: {error}; reinstall nvidia-cuda-nvcc") from None
    raise _ptxas_error(done, ptx, device, target)


def _ptxas_error(
    done: subprocess.CompletedProcess[str], ptx: str, device: Operation, target: Target
) -> CompileError:
    """Blame the kernel that ptxas names, or the one around the line that it names."""
    found = _PTXAS_ERROR.search(done.stderr)
    if found is None:
        return CompileError(
            f"{done.args[0]} failed with status {done.returncode}: {done.stderr.strip()}\n"
            f"check that it is from CUDA 13 or later, and knows {target.name}"
        )
    line, cause = found.groups()
    lines = ptx.split("\n")[: int(line or 0)]
    names = re.findall(r"\.entry (\S+)\(", "\n".join(lines))[-1:] or re.findall(r"'(\S+)'", cause)
    culprit = next((it for it in kernels_in(device) if symbol_name(it) in names), device)
    fix = "change that instruction, or the target"
    if "too much shared" in cause:
        fix = "use less, or move it to 'gpu.dynamic_shared_memory'"
    elif not lines:
        fix = "see the PTX with --emit ptx"
    where = f" at `{' '.join(lines[-1].split())}`" if lines else ""
    return OpError(culprit, f"was refused by ptxas for {target.name}{where}: {cause}; {fix}")


def _to_nvvm(device: Operation) -> None:
    ir, context = UPSTREAM.ir, device.context
    for kernel in kernels_in(device):
        # Only a gpu.func gets these from upstream's conversion.
        if kernel.name != "gpu.func":
            kernel.attributes["nvvm.kernel"] = ir.UnitAttr.get(context)
            if (cluster := cluster_size(kernel)) != (1, 1, 1):
                kernel.attributes["nvvm.cluster_dim"] = ir.DenseI32ArrayAttr.get(cluster, context)
    backend.run_pipeline(device, TO_NVVM)
    backend.check_is_lowered(device, "nvvm")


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
