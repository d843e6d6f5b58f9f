"""NumPy arrays on the GPU, for programs that have no framework."""

import weakref
from typing import Any

import numpy as np
from cuda.bindings import driver as cuda

from .device import DEFAULT_STREAM, Device, check, current_device


class DeviceArray:
    """A contiguous copy of a NumPy array on the current GPU. Kernels take it as a tensor."""

    def __init__(self, array: np.ndarray) -> None:
        host = np.asarray(array, order="C")
        self.dtype, self.shape, self.strides = host.dtype, host.shape, host.strides
        self._device = current_device()
        with self._device.current():
            size = max(host.nbytes, 1)
            self._address = int(check(cuda.cuMemAlloc(size), f"allocate {size} bytes on the GPU"))
            weakref.finalize(self, _free, self._device, self._address).atexit = False
            check(cuda.cuMemcpyHtoD(self._address, host.ctypes.data, host.nbytes))
            check(cuda.cuStreamSynchronize(DEFAULT_STREAM))

    def numpy(self) -> np.ndarray:
        """Waits for all work on the GPU, and copies the array back."""
        host = np.empty(self.shape, self.dtype)
        with self._device.current():
            check(cuda.cuCtxSynchronize(), "finish the GPU's kernels")
            check(cuda.cuMemcpyDtoH(host.ctypes.data, self._address, host.nbytes))
        return host

    def _locate(self) -> tuple[int, int, Any]:
        return self._address, self._device.ordinal, (self.dtype, self.shape, self.strides)


def _free(device: Device, address: int) -> None:
    with device.capture_safe():
        cuda.cuMemFree(address)  # It waits for the kernels that still use the memory.
