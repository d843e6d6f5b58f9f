"""Device memory that is lent to launches, and how to tell that they are done with it."""

import ctypes
from typing import Any

from cuda.bindings import driver as cuda

from .device import check

_libc = ctypes.CDLL(None)
_libc.calloc.restype = ctypes.c_void_p


class GraphHold:
    """Lasts as long as a graph, or any executable or clone made from it."""

    def __init__(self, graph: Any) -> None:
        # The driver calls the destructor on a thread of its own, even while Python exits, so it
        # must not be Python code. `time(&word)` is a C function that makes a word non-zero.
        self._destroyed = ctypes.c_int64.from_address(_libc.calloc(1, 8))
        destructor = cuda.CUhostFn(ctypes.cast(_libc.time, ctypes.c_void_p).value)
        flags = int(cuda.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
        held = cuda.cuUserObjectCreate(ctypes.addressof(self._destroyed), destructor, 1, flags)
        move = int(cuda.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE)
        check(cuda.cuGraphRetainUserObject(graph, check(held), 1, move))

    def has_ended(self) -> bool:
        """Once this is true, it must not be asked again."""
        if not self._destroyed.value:
            return False
        _libc.free(ctypes.byref(self._destroyed))
        return True


class StreamHold:
    """Lasts until what is now queued on a stream has run."""

    def __init__(self, stream: int) -> None:
        self._event = check(cuda.cuEventCreate(int(cuda.CUevent_flags.CU_EVENT_DISABLE_TIMING)))
        check(cuda.cuEventRecord(self._event, stream))

    def has_ended(self) -> bool:
        if cuda.cuEventQuery(self._event)[0]:
            return False
        cuda.cuEventDestroy(self._event)
        return True


def stream_identity(stream: int) -> int:
    """A handle is reused while the old stream's kernels still run, and the default stream's is the
    same in each green context. An id is neither."""
    failed, boxed = result = cuda.cuStreamGetId(stream)
    return int(check(result, "use the stream") if failed else boxed)


def capture_of(stream: int) -> tuple[int, Any]:
    """The id of a stream's capture, and its graph."""
    capture = cuda.cuStreamGetCaptureInfo(stream)
    check(capture, "use the stream")
    return int(capture[2]), capture[3]


def zero(addresses: list[int], size: int) -> None:
    # The caller's stream may be capturing, and the default one waits for other streams.
    stream = check(cuda.cuStreamCreate(int(cuda.CUstream_flags.CU_STREAM_NON_BLOCKING)))
    for address in addresses:
        check(cuda.cuMemsetD8Async(address, 0, size, stream))
    check(cuda.cuStreamSynchronize(stream))
    check(cuda.cuStreamDestroy(stream))
