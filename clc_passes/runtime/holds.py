"""Tells when launches have finished with the memory that was lent to them."""

import ctypes
import weakref
from typing import Any

from cuda.bindings import driver as cuda

from .device import check

_libc = ctypes.CDLL(None)
_libc.calloc.restype = ctypes.c_void_p


class GraphHold:
    """A hold that ends when a graph, and all its executables and clones, are destroyed."""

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
        return bool(self._destroyed.value)

    def close(self) -> None:
        """Call it once, after the hold has ended."""
        _libc.free(ctypes.byref(self._destroyed))


class StreamHold:
    """A hold that ends when the work queued on a stream before the last `extend` has run."""

    def __init__(self) -> None:
        self._event = check(cuda.cuEventCreate(int(cuda.CUevent_flags.CU_EVENT_DISABLE_TIMING)))
        weakref.finalize(self, cuda.cuEventDestroy, self._event).atexit = False

    def extend(self, stream: int) -> None:
        check(cuda.cuEventRecord(self._event, stream))

    def has_ended(self) -> bool:
        return not cuda.cuEventQuery(self._event)[0]
