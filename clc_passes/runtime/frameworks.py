"""Reads other libraries' tensors and streams.

DLPack serves any library, but an export costs more than a whole launch. So torch and CuPy, which
also have a current stream, are read directly.
"""

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from cuda.bindings import driver as cuda

from ..contract.signature import ArrayView
from ..errors import LaunchError
from .device import DEFAULT_STREAM
from .memory import DeviceArray

HOST = -1
IN_HOST_MEMORY = "is in host memory; move it to the GPU, or run NumPy arrays with `kernel.simulate`"
_DLPACK_CPU = 1

Layout: TypeAlias = tuple[Any, Any, Any]
"""A dtype, a shape and strides, as the library states them. It is hashable."""


@dataclass(frozen=True, slots=True)
class Framework:
    locate: Callable[[Any], tuple[int, int, Layout]]
    """A tensor's address, the ordinal of its GPU or `HOST`, and its layout."""
    view: Callable[[int, Layout], ArrayView]
    current_stream: Callable[[int], int]
    """The stream that the library now uses on a GPU."""


@functools.lru_cache(maxsize=64)
def framework_of(tensor_type: type) -> Framework | None:
    """None for a type that must be exported first."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and issubclass(tensor_type, torch.Tensor):
        # `torch.cuda.current_stream` builds an object, which takes as long as the launch.
        raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", _default_stream)
        return Framework(_locate_torch, _view, raw_stream)
    if cupy and issubclass(tensor_type, cupy.ndarray):
        return Framework(_locate_cupy, _view_of_bytes, lambda it: _cupy_stream(cupy, it))
    if issubclass(tensor_type, DeviceArray):
        return Framework(DeviceArray._locate, _view_of_bytes, _default_stream)
    return None


def _default_stream(device: int) -> int:
    return DEFAULT_STREAM


def _locate_torch(tensor: Any) -> tuple[int, int, Layout]:
    try:
        layout = tensor.dtype, tuple(tensor.shape), tensor.stride()
        return tensor.data_ptr(), tensor.get_device(), layout
    except RuntimeError as error:
        raise LaunchError(f"expected a dense tensor, but torch says: {error}") from None


def _locate_cupy(array: Any) -> tuple[int, int, Layout]:
    memory = array.data
    return memory.ptr, memory.device_id, (array.dtype, array.shape, array.strides)


def _cupy_stream(cupy: Any, device: int) -> int:
    return cupy.cuda.get_current_stream(device).ptr


def _view(address: int, layout: Layout) -> ArrayView:
    dtype, shape, strides = layout
    return ArrayView(address, _dtype_name(dtype), shape, strides)


@functools.lru_cache(maxsize=64)
def _dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def _view_of_bytes(address: int, layout: Layout) -> ArrayView:
    dtype, shape, strides = layout
    if any(stride % dtype.itemsize for stride in strides):
        raise LaunchError(f"byte strides {strides} are not whole elements; pass a contiguous copy")
    return _view(address, (dtype, shape, tuple(stride // dtype.itemsize for stride in strides)))


def _locate_export(export: Any) -> tuple[int, int, Layout]:
    shape, strides = tuple(export.shape), export.strides
    if strides is None:
        strides, step = (), 1
        for extent in reversed(shape):
            strides, step = (step, *strides), step * extent
    device = max(export.device_id, 0) if export.is_device_accessible else HOST
    return export.ptr, device, (export.dtype, shape, strides)


EXPORTED = Framework(_locate_export, _view, _default_stream)


def export(tensor: Any, stream: int) -> Any:
    """A view for `EXPORTED`. The tensor's library makes `stream` wait until it is written."""
    from cuda.core.utils import StridedMemoryView  # slow to import, and often not needed

    name = type(tensor).__name__
    if not (hasattr(tensor, "__dlpack__") or hasattr(tensor, "__cuda_array_interface__")):
        raise LaunchError(f"expected a tensor of torch, CuPy, JAX or DLPack, found {name}")
    try:
        if not hasattr(tensor, "__dlpack__") or tensor.__dlpack_device__()[0] != _DLPACK_CPU:
            return StridedMemoryView.from_any_interface(tensor, stream_ptr=stream)
    except Exception as error:  # Each library has exceptions of its own.
        raise LaunchError(f"cannot share this {name} without a copy: {error}") from None
    raise LaunchError(IN_HOST_MEMORY)


def stream_handle(stream: Any) -> int:
    """The `CUstream` of a stream of torch, CuPy, cuda.core or cuda.bindings, or of an integer."""
    if isinstance(stream, int | cuda.CUstream):
        handle = int(stream)
    elif hasattr(stream, "cuda_stream"):
        handle = stream.cuda_stream
    elif hasattr(stream, "__cuda_stream__"):
        handle = stream.__cuda_stream__()[1]
    else:
        handle = getattr(stream, "ptr", -1)
    if not 0 <= handle < 2**64:
        raise LaunchError(
            f"stream must be a stream of torch, CuPy or cuda.core, or a handle, found {stream!r}"
        )
    return handle or DEFAULT_STREAM
