"""Reads the tensors of torch and CuPy, and any library's streams.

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
from ..errors import LaunchError, shown
from .device import DEFAULT_STREAM
from .memory import DeviceArray

HOST = -1
IN_HOST_MEMORY = "is in host memory; move it to the GPU, or run NumPy arrays with `kernel.simulate`"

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
        raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", default_stream)
        return Framework(_locate_torch, element_view, raw_stream)
    if cupy and issubclass(tensor_type, cupy.ndarray):
        return Framework(_locate_cupy, _view_of_bytes, lambda it: _cupy_stream(cupy, it))
    if issubclass(tensor_type, DeviceArray):
        return Framework(DeviceArray._locate, _view_of_bytes, default_stream)
    return None


def default_stream(device: int) -> int:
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


def element_view(address: int, layout: Layout) -> ArrayView:
    dtype, shape, strides = layout
    return ArrayView(address, _dtype_name(dtype), shape, strides)


@functools.lru_cache(maxsize=64)
def _dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def _view_of_bytes(address: int, layout: Layout) -> ArrayView:
    dtype, shape, strides = layout
    if any(stride % dtype.itemsize for stride in strides):
        raise LaunchError(f"byte strides {strides} are not whole elements; pass a contiguous copy")
    return element_view(
        address, (dtype, shape, tuple(stride // dtype.itemsize for stride in strides))
    )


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
    if not isinstance(handle, int) or not 0 <= handle < 2**64:
        raise LaunchError(
            f"stream must be a stream of torch, CuPy or cuda.core, or a handle, found "
            f"{shown(stream)}"
        )
    return handle or DEFAULT_STREAM
