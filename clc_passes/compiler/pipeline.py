"""The compile pipeline, from verified IR to the binary that a driver loads."""

import io
import itertools
from collections.abc import Callable, Iterator

from ..dialect.kernel import is_kernel
from ..dialect.loop import LOOP
from ..errors import CompileError, OpError, suggestion
from ..hardware.targets import Target
from ..ir.bindings import UPSTREAM, Context, Operation
from ..ir.pass_base import Pass
from ..ir.traversal import children, descendants
from ..passes import LowerHelpers, LowerPersistentLoop
from . import amd, nvidia, worker
from .diagnostics import reporting
from .launched_clusters import adopt_launched_clusters
from .outlining import outline_launches
from .resources import check_resources
from .sizes import check_sizes
from .source import new_context

FORMATS = ("mlir", "llvm", "ptx", "cubin", "amdgcn", "hsaco")
_TRANSLATIONS_PER_CONTEXT = 16
_VENDOR_FORMATS = {"nvidia": ("ptx", "cubin"), "amd": ("amdgcn", "hsaco")}
_BACKENDS = {"nvidia": nvidia, "amd": amd}


def device_modules(module: Operation) -> list[Operation]:
    found = [op for op in children(module) if op.name == "gpu.module"]
    nested = [op for op in children(module) if op.name == "builtin.module"]
    return found + [device for inner in nested for device in device_modules(inner)]


def prepare(module: Operation) -> None:
    """Mark uniform reductions, outline launches and record their cluster shapes."""
    ops = descendants(module)
    for op in ops:
        if op.name == "gpu.all_reduce" and _all_threads_reach(op):
            op.attributes["uniform"] = UPSTREAM.ir.UnitAttr.get(op.context)
    if launches := [op for op in ops if op.name == "gpu.launch"]:
        outline_launches(launches)
    adopt_launched_clusters(module)


def _all_threads_reach(op: Operation) -> bool:
    """Whether `op` is in the first block of a kernel, or of a loop that has no warp role."""
    parent = op.parent
    if op.block != parent.regions[0].blocks[0]:
        return False
    if parent.name == LOOP.name:
        return "warps" not in parent.attributes and _all_threads_reach(parent)
    return parent.name == "gpu.launch" or is_kernel(parent)


def attach_target(module: Operation, target: Target) -> None:
    """Make `target` the only one of each `gpu.module`. Bare kernels are first put into one."""
    ir, context = UPSTREAM.ir, module.context
    ops = list(children(module))
    if any(map(is_kernel, ops)) and not device_modules(module):
        device = ir.Operation.parse("gpu.module @kernels {}", context=context).operation
        device.location = module.location
        module.regions[0].blocks[0].append(device)
        for op in ops:
            device.regions[0].blocks[0].append(op)
    attached = f"[{_BACKENDS[target.vendor].target_attribute(target)}]"
    for device in device_modules(module):
        device.attributes["targets"] = ir.Attribute.parse(attached, context)


def lowering_passes(strategy: str) -> list[Pass]:
    return [LowerPersistentLoop(strategy=strategy), LowerHelpers()]


def lower(module: Operation, target: Target, strategy: str = "auto") -> None:
    """Rewrite all `clc.*` ops for `target`."""
    with reporting():
        attach_target(module, target)
        for step in lowering_passes(strategy):
            step.apply(module)
        module.verify()


def emit(module: Operation, target: Target, format: str) -> str | bytes:
    """A lowered module in one of `FORMATS`. The module is left as it is."""
    formats = ("mlir", "llvm", *_VENDOR_FORMATS[target.vendor])
    if format not in formats:
        hint = f"use {', '.join(formats)}" if format in FORMATS else suggestion(format, formats)
        raise CompileError(f"cannot emit '{format}' for {target.name}; {hint}")
    if format == "mlir":
        return str(module)
    with reporting():
        devices = device_modules(module)
        if not devices:
            raise OpError(module, "has no 'gpu.module' to compile", "put the kernels in one")
        if len(devices) > 1:
            raise OpError(
                devices[1],
                f"is the second in this file, but one {format} output holds one",
                "merge them, or give each a file",
            )
        if format == "llvm":
            return llvm_ir(devices[0], target)
        if format in ("ptx", "amdgcn"):
            return assembly(devices[0], target)
        return binary(lambda: assembly(devices[0], target), devices[0], target)


def llvm_ir(device: Operation, target: Target) -> str:
    return _translate(device, target, _BACKENDS[target.vendor].to_llvm)


def assembly(device: Operation, target: Target) -> str:
    """PTX, or AMD's assembly."""
    return _translate(device, target, _BACKENDS[target.vendor].to_assembly)


def ptx_with_lines(device: Operation, target: Target) -> str:
    """The same code as `assembly` gives, with the source line of each instruction."""
    return _translate(device, target, nvidia.to_assembly_with_lines)


def binary(make_assembly: Callable[[], str], device: Operation, target: Target) -> bytes:
    """A cubin or an hsaco. The assembler may start up while its input is being made."""
    return _BACKENDS[target.vendor].assemble(make_assembly, device, target)


def _translate(
    device: Operation, target: Target, translate: Callable[[Operation, Target], str]
) -> str:
    check_resources(device, target)
    check_sizes(device)
    bytecode = io.BytesIO()
    device.write_bytecode(bytecode)
    try:
        return worker.call(_translate_copy, bytecode.getvalue(), target, translate)
    except OSError as cause:
        raise CompileError(
            f"could not start LLVM's back end in a helper process ({cause}); check that "
            "`sys.executable` is a Python, and that the working and temporary directories exist"
        ) from None
    except worker.WorkerDied as cause:
        raise OpError(
            device,
            f"could not be compiled for {target.name} ({cause})",
            "check that this chip has each of its ops, and that its inline assembly is well formed",
        ) from None


def _recycled_contexts() -> Iterator[Context]:
    """Reuse each context a few times. A new one is slow to make, but an old one keeps growing."""
    while True:
        yield from itertools.repeat(new_context(), _TRANSLATIONS_PER_CONTEXT)


_contexts = _recycled_contexts()


def _translate_copy(
    bytecode: bytes, target: Target, translate: Callable[[Operation, Target], str]
) -> str:
    with reporting():
        module = UPSTREAM.ir.Module.parse(bytecode, next(_contexts))
        (device,) = children(module.operation)
        return translate(device, target)
