"""Checks the CUDA driver's results, and describes each GPU."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from cuda.bindings import driver as cuda

from ..errors import LaunchError
from ..hardware.targets import TARGETS, Target

DEFAULT_STREAM = 1  # CU_STREAM_LEGACY, which is also how DLPack names it


def check(result: tuple[Any, ...], doing: str = "call the CUDA driver") -> Any:
    """Raise if a driver call failed. Otherwise return its first output, if it has one."""
    if result[0]:
        description = cuda.cuGetErrorString(result[0])[1] or b"unknown error"
        raise LaunchError(f"cannot {doing}: {description.decode()} ({result[0].name})")
    return result[1] if len(result) > 1 else None


def is_capturing(stream: int) -> bool:
    """This is also true if the query fails, so that the caller's next call reports the error."""
    failed, status = cuda.cuStreamIsCapturing(stream)
    return bool(failed or status)


@dataclass(frozen=True, eq=False)
class Device:
    """A GPU with its primary context, which is the one that torch, CuPy and JAX use."""

    ordinal: int
    context: int
    name: str
    sm: int
    """Compute capability times ten."""
    multiprocessors: int
    shared_memory_bytes: int
    """The most shared memory that one block can have."""

    def runs(self, target: Target) -> bool:
        """Machine code also runs on later chips of its generation, unless it is an `a` target's."""
        if target.suffix == "a":
            return target.sm == self.sm
        return target.sm // 10 == self.sm // 10 and target.sm <= self.sm

    @property
    def target(self) -> Target | None:
        """The most capable target that runs here."""
        fitting = filter(self.runs, TARGETS.values())
        return max(fitting, key=lambda it: (it.sm, it.suffix == "a", it.name), default=None)

    def is_current(self) -> bool:
        """Whether the thread is in the primary context, or in a green one that is part of it."""
        if int(cuda.cuCtxGetCurrent()[1] or 0) == self.context:
            return True
        failed, green = cuda.cuStreamGetGreenCtx(DEFAULT_STREAM)
        return not failed and int(green) != 0 and int(cuda.cuCtxGetDevice()[1]) == self.ordinal

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """Makes driver calls go to this GPU, then leaves the thread as it was."""
        check(cuda.cuCtxPushCurrent(self.context))
        try:
            yield
        finally:
            cuda.cuCtxPopCurrent()

    @contextlib.contextmanager
    def capture_safe(self) -> Iterator[None]:
        """Like `current`, but in relaxed capture mode.

        In CUDA's default mode, an allocation, a free or a wait in any thread invalidates a capture
        that is under way. So each such call that the library makes unasked must be inside this.
        """
        relaxed = cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        mode = check(cuda.cuThreadExchangeStreamCaptureMode(relaxed))
        try:
            with self.current():
                yield
        finally:
            cuda.cuThreadExchangeStreamCaptureMode(mode)

    def ensure_context(self) -> None:
        """Give a thread that has no context the primary one, as CUDA's runtime does."""
        if not int(cuda.cuCtxGetCurrent()[1] or 0):
            check(cuda.cuCtxSetCurrent(self.context))


def _start_driver() -> None:
    try:
        status = cuda.cuInit(0)[0]
    except RuntimeError:
        cause = "no NVIDIA driver is installed"
    else:
        if not status:
            return
        cause = f"the NVIDIA driver reports {status.name}"
    raise LaunchError(f"no GPU to launch on: {cause}; `kernel.simulate` needs none")


@functools.cache
def device_at(ordinal: int) -> Device:
    _start_driver()
    handle = check(cuda.cuDeviceGet(ordinal), f"open GPU {ordinal}")

    def read(name: str) -> int:
        attribute = getattr(cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return check(cuda.cuDeviceGetAttribute(attribute, handle))

    return Device(
        ordinal,
        int(check(cuda.cuDevicePrimaryCtxRetain(handle), f"open GPU {ordinal}")),
        check(cuda.cuDeviceGetName(256, handle)).partition(b"\0")[0].decode(),
        10 * read("COMPUTE_CAPABILITY_MAJOR") + read("COMPUTE_CAPABILITY_MINOR"),
        read("MULTIPROCESSOR_COUNT"),
        read("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
    )


def current_device() -> Device:
    """The GPU that this thread has selected, or else the first."""
    _start_driver()
    status, ordinal = cuda.cuCtxGetDevice()
    return device_at(0 if status else int(ordinal))


def present_target() -> Target | None:
    """The target to compile for to launch here, or None if there is no GPU that we know."""
    try:
        return current_device().target
    except LaunchError:
        return None
