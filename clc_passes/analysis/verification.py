"""Verifies each `clc` op, and then each kernel as a whole."""

from collections.abc import Iterator
from contextlib import suppress

from ..dialect.attached_target import attached_target
from ..dialect.kernel import kernels_in, states_cluster
from ..dialect.verifier import verify_ops
from ..errors import CompileError, OpError
from ..ir.bindings import Operation
from ..ir.symbols import Callees, symbol_name
from ..ir.traversal import children, descendants
from .code import Code
from .persistent_kernel import PersistentKernel, analyze
from .verdict import Obstacle, Verdict, judge

_NVIDIA_WARP_SIZE, _WIDE_WAVE_SIZE = 32, 64
_LAUNCH_CLUSTER_X = 7


def verify(root: Operation) -> None:
    """Raise `OpError` at the first fault at or below `root`."""
    verify_ops(root)
    list(persistent_kernels(root))


def persistent_kernels(root: Operation, warp_size: int | None = None) -> Iterator[PersistentKernel]:
    """The kernels that have a loop, each checked as a whole just before it is given."""
    for kernel, callees in kernels_with_callees(root):
        if found := _analyze(kernel, callees, warp_size or _warp_size(kernel)):
            yield found


def kernels_with_callees(root: Operation) -> Iterator[tuple[Operation, Callees]]:
    callees: dict[Operation, Callees] = {}
    for kernel in kernels_in(root):
        module = kernel.parent
        if module not in callees:
            callees[module] = Callees(module)
        yield kernel, callees[module]


def judge_ordinary(code: Code) -> Verdict:
    """Of an MLIR kernel with no loop. Only NVIDIA's warps wait for their lanes."""
    verdict = judge(code, _warp_size(code.kernel) or _NVIDIA_WARP_SIZE)
    if verdict.obstacle is None and not states_cluster(code.kernel):
        for launch in _launches_of(code.kernel):
            if list(launch.attributes["operandSegmentSizes"])[_LAUNCH_CLUSTER_X]:
                cause = "launches clusters whose shape the kernel does not state"
                return Verdict(Obstacle(launch, cause, "give the kernel a 'known_cluster_size'"))
    return verdict


def _launches_of(kernel: Operation) -> list[Operation]:
    module = kernel.parent
    if module.name != "gpu.module" or module.parent is None:
        return []
    path = [symbol_name(module), symbol_name(kernel)]
    hosts = [it for it in children(module.parent) if not it.name.endswith(".module")]
    launches = (op for host in hosts for op in descendants(host) if op.name == "gpu.launch_func")
    return [op for op in launches if op.attributes["kernel"].value == path]


def _warp_size(kernel: Operation) -> int | None:
    try:
        return attached_target(kernel).warp_size
    except CompileError:
        return None


def _analyze(kernel: Operation, callees: Callees, warp_size: int | None) -> PersistentKernel | None:
    """With no target yet, either warp size will do. The lowering checks again."""
    try:
        return analyze(kernel, callees, warp_size or _NVIDIA_WARP_SIZE)
    except OpError:
        if warp_size is None:
            with suppress(OpError):
                return analyze(kernel, callees, _WIDE_WAVE_SIZE)
        raise
