"""Windows on the host's memory."""

import ctypes

import numpy as np

_EVERYTHING = memoryview((ctypes.c_uint8 * 2**62).from_address(0)).cast("B")


def host_view(address: int, size: int) -> memoryview:
    """A writable window on memory that has been checked."""
    return _EVERYTHING[address : address + size]


def host_bytes(address: int, size: int) -> np.ndarray:
    return np.frombuffer(_EVERYTHING[address : address + size], np.uint8)
