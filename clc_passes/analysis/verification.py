"""Verifies each `clc` op, and then each kernel as a whole."""

from collections.abc import Iterator
from contextlib import suppress

from ..dialect.attached_target import attached_target
from ..dialect.kernel import kernels_in, states_cluster
from ..dialect.launches import NO_CLUSTER, launched_cluster, launches_of
from ..dialect.verifier import verify_ops
from ..errors import CompileError, OpError, Phrase
from ..ir.bindings import Operation
from ..ir.symbols import Callees, symbol_name
from .code import KernelCode
from .persistent_kernel import PersistentKernel, analyze
from .verdict import Obstacle, Verdict, judge

_NVIDIA_WARP_SIZE, _WIDE_WAVE_SIZE = 32, 64


def verify(root: Operation) -> None:
    """Raise `OpError` at the first fault at or below `root`."""
    verify_ops(root)
    list(persistent_kernels(root))


def persistent_kernels(root: Operation, warp_size: int | None = None) -> Iterator[PersistentKernel]:
    """Yield the kernels that have a loop. Each is checked just before it is yielded."""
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


def judge_ordinary(code: KernelCode) -> Verdict:
    """Decide whether an MLIR kernel with no loop may get one, also considering its launches."""
    verdict = judge(code, warp_size_of(code.kernel))
    if verdict.obstacle is None and not states_cluster(code.kernel):
        for launch in launches_of(code.kernel.parent).get(symbol_name(code.kernel), ()):
            if launched_cluster(launch) != NO_CLUSTER:
                cause = "launches clusters whose shape the kernel does not state"
                return Verdict(Obstacle(launch, cause, Phrase.STATE_CLUSTER))
    return verdict


def warp_size_of(kernel: Operation) -> int:
    """The attached target's warp size, or NVIDIA's if no target is attached yet."""
    return _warp_size(kernel) or _NVIDIA_WARP_SIZE


def _warp_size(kernel: Operation) -> int | None:
    try:
        return attached_target(kernel).warp_size
    except CompileError:
        return None


def _analyze(kernel: Operation, callees: Callees, warp_size: int | None) -> PersistentKernel | None:
    """With no target yet, accept a kernel that is valid for either warp size.

    The lowering checks again.
    """
    try:
        return analyze(kernel, callees, warp_size or _NVIDIA_WARP_SIZE)
    except OpError:
        if warp_size is None:
            with suppress(OpError):
                return analyze(kernel, callees, _WIDE_WAVE_SIZE)
        raise
