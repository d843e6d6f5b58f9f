"""Views of this process's memory, by address."""

import ctypes

import numpy as np

_EVERYTHING = memoryview((ctypes.c_uint8 * 2**62).from_address(0)).cast("B")


def cpu_view(address: int, size: int) -> memoryview:
    """A writable view of memory. The caller must have checked the bounds."""
    return _EVERYTHING[address : address + size]


def cpu_bytes(address: int, size: int) -> np.ndarray:
    return np.frombuffer(_EVERYTHING[address : address + size], np.uint8)
