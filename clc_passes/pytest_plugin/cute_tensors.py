"""Hands simulated tensors to CuTe DSL as a GPU's, and finds those that a launch can reach."""

from __future__ import annotations

import ctypes
import weakref
from typing import Any

import numpy as np
import torch

from ..sim import tensors
from .torch_tensors import is_on_gpu, is_out_of_reach

_DLPACK_CUDA, _DEVICE_OFFSET = 2, 8
"""DLPack's number for CUDA, and where a `DLTensor` has that number."""
_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_live: weakref.WeakSet[GpuExport] = weakref.WeakSet()


class GpuExport:
    """A tensor that DLPack places on the GPU. CuTe DSL compiles other code for the CPU's memory."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor, self.array = tensor, tensors.as_array(tensor)
        _live.add(self)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CUDA, 0

    def __dlpack__(self, **_: Any) -> Any:
        with tensors.without_torch_modes():
            capsule = self._tensor.__dlpack__()
        device = _capsule_address(capsule, b"dltensor") + _DEVICE_OFFSET
        (ctypes.c_int * 2).from_address(device)[:] = [*self.__dlpack_device__()]
        return capsule


def needs_export(value: Any) -> bool:
    with tensors.without_torch_modes():
        return isinstance(value, torch.Tensor) and is_on_gpu(value)


def memory_of(parameters: list[bytes]) -> dict[str, np.ndarray]:
    """The tensors that a kernel's parameters point into.

    One that went through DLPack has the bounds of its view, and any other those of its storage.
    """
    words = np.frombuffer(b"".join(it[: len(it) // 8 * 8] for it in parameters), np.uint64)
    views, is_bare = {}, np.ones(words.size, bool)
    for array in [it.array for it in _live]:
        start, end = np.lib.array_utils.byte_bounds(array)
        if (is_inside := (start <= words) & (words < end)).any():
            views[f"the {array.dtype} tensor of shape {array.shape} at {start:#x}"] = array
            is_bare &= ~is_inside
    views = dict(sorted(views.items()))
    return views | tensors.storages_at([words[is_bare], *views.values()], is_out_of_reach)
