"""Reads the tensors of any library, through DLPack or the CUDA array interface."""

import contextlib
import ctypes
from typing import Any, NamedTuple

from cuda.bindings import driver as cuda

from ..errors import LaunchError
from .device import Device, current_device, device_at
from .frameworks import HOST, IN_HOST_MEMORY, Framework, Layout, default_stream, element_view

_DLPACK_CPU = 1
# DLPack's type codes that cuda.core has no dtype for.
_NARROW_FLOATS = {
    7: "float8_e3m4",
    8: "float8_e4m3",
    9: "float8_e4m3b11fnuz",
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
    14: "float8_e8m0fnu",
}
# Where the type code lies in each kind of capsule.
_TYPE_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Export(NamedTuple):
    address: int
    device: int
    layout: Layout
    owner: Any
    """Keeps the tensor's memory alive."""


EXPORTED = Framework(lambda export: export[:3], element_view, default_stream)


class _DLPackTensor:
    """Forwards a tensor's DLPack export, and notes its type code."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor
        self.type_code = 0

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._tensor.__dlpack__(**options)
        name = _capsule_name(capsule)
        address = _capsule_pointer(capsule, name) + _TYPE_CODE_OFFSETS[name]
        self.type_code = ctypes.c_uint8.from_address(address).value
        return capsule


def export(tensor: Any, stream: int) -> Export:
    """Export a tensor. Its library makes `stream` wait until the tensor is written."""
    name = type(tensor).__name__
    if not (hasattr(tensor, "__dlpack__") or hasattr(tensor, "__cuda_array_interface__")):
        raise LaunchError(f"expected a tensor of torch, CuPy, JAX or DLPack, found {name}")
    try:
        # The library uses the current GPU's default stream and events, so select the tensor's GPU.
        device = _device_of(tensor)
        with contextlib.nullcontext() if device.is_current() else device.current():
            return _export(tensor, stream)
    except LaunchError:
        raise
    except Exception as error:  # Each library has exceptions of its own.
        raise LaunchError(f"cannot share this {name} without a copy: {error}") from None


def _device_of(tensor: Any) -> Device:
    if hasattr(tensor, "__dlpack__"):
        kind, ordinal = tensor.__dlpack_device__()
        if kind == _DLPACK_CPU:
            raise LaunchError(IN_HOST_MEMORY)
        return device_at(max(ordinal, 0))
    fallback = current_device()  # An empty array has no address.
    status, ordinal = cuda.cuPointerGetAttribute(
        cuda.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        tensor.__cuda_array_interface__["data"][0],
    )
    return fallback if status else device_at(int(ordinal))


def _export(tensor: Any, stream: int) -> Export:
    from cuda.core.utils import StridedMemoryView  # slow to import, and often not needed

    if hasattr(tensor, "__dlpack__"):
        source = _DLPackTensor(tensor)
        view = StridedMemoryView.from_dlpack(source, stream_ptr=stream)
        dtype = _NARROW_FLOATS.get(source.type_code) or view.dtype
    else:
        view = StridedMemoryView.from_cuda_array_interface(tensor, stream_ptr=stream)
        dtype = view.dtype
    shape, strides = tuple(view.shape), view.strides
    if strides is None:
        strides, step = (), 1
        for extent in reversed(shape):
            strides, step = (step, *strides), step * extent
    device = max(view.device_id, 0) if view.is_device_accessible else HOST
    return Export(view.ptr, device, (dtype, shape, strides), view)
