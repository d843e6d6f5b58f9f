"""Views torch's tensors as NumPy arrays of the same memory, without importing torch."""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import ml_dtypes  # noqa: F401 (it gives NumPy the names of the narrow floats)
import numpy as np

from ..errors import LaunchError
from .engine import unwritten
from .engine.cpu_memory import cpu_view

_LARGEST_TABLE = 2**20


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def without_torch_modes() -> contextlib.AbstractContextManager[Any]:
    """A context in which tensors show their real device, which `pytest --clc-check` hides."""
    torch = sys.modules.get("torch")
    return torch._C.DisableTorchFunction() if torch else contextlib.nullcontext()


def dtype_of(name: Any, size: int) -> np.dtype:
    """NumPy's type for one of torch's. One that NumPy lacks becomes plain bits."""
    with contextlib.suppress(TypeError):
        if (dtype := np.dtype(str(name).removeprefix("torch."))).itemsize == size:
            return dtype
    return np.dtype(f"u{size}")


def array_at(
    address: int, dtype: np.dtype, shape: Sequence[int], strides: Sequence[int]
) -> np.ndarray:
    """View the memory at `address` as an array. `strides` count elements."""
    if not all(shape):
        return np.empty(shape, dtype)
    last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    memory = cpu_view(address, (last + 1) * dtype.itemsize)
    return np.ndarray(shape, dtype, memory, strides=[it * dtype.itemsize for it in strides])


def as_array(value: Any) -> Any:
    """View a tensor as an array that does not own its memory. Return anything else unchanged."""
    if not is_tensor(value):
        return value
    with without_torch_modes():
        if value.device.type != "cpu":
            raise LaunchError(f"expected a tensor on the CPU, found one on {value.device}")
        try:
            layout = value.data_ptr(), tuple(value.shape), value.stride()
        except RuntimeError:
            layout = 0, (1,), (1,)
        if not layout[0] and all(layout[1]):
            raise LaunchError("expected a dense tensor that has memory; pass one")
        return array_at(layout[0], dtype_of(value.dtype, value.element_size()), *layout[1:])


def storage_of(tensor: Any) -> np.ndarray:
    """All the bytes that a tensor is a view of."""
    with without_torch_modes():
        storage = tensor.untyped_storage()
        return array_at(storage.data_ptr(), np.dtype(np.uint8), [storage.nbytes()], [1])


def elements_of_storage(tensor: Any) -> np.ndarray:
    memory, dtype = storage_of(tensor), as_array(tensor).dtype
    return memory[: memory.size - memory.size % dtype.itemsize].view(dtype)


def mark_unwritten(array: Any) -> Any:
    """Mark a dense array or tensor as memory that nothing has written, and return it.

    A kernel whose results depend on that memory then breaks the rule `unwritten-read`.
    """
    seen = as_array(array)
    if not isinstance(seen, np.ndarray) or seen.dtype.hasobject or not seen.flags.writeable:
        raise LaunchError(f"expected a writable array or tensor, found {type(array).__name__}")
    start, end = np.lib.array_utils.byte_bounds(seen)
    if seen.size and end - start != seen.nbytes:
        raise LaunchError("expected an array with no gaps; mark the one that it is a view of")
    unwritten.mark(start, seen.nbytes)
    return array


def storages_at(addresses: Iterable[np.ndarray]) -> dict[str, np.ndarray]:
    """Find the storages of the live tensors that `addresses` point into, directly or via tables.

    A kernel may be given tensors' addresses as integers, or in a tensor of integers.
    """
    torch = sys.modules.get("torch")
    if torch is None:
        return {}
    live: dict[int, Any] = {}
    with without_torch_modes():
        for tensor in (it for it in gc.get_objects() if issubclass(type(it), torch.Tensor)):
            with contextlib.suppress(RuntimeError):
                if tensor.device.type == "cpu" and tensor.untyped_storage().nbytes():
                    live.setdefault(tensor.untyped_storage().data_ptr(), tensor)
    live.pop(0, None)  # The fake tensors of torch.compile have no memory.
    starts, found, tables = np.array(sorted(live), np.uint64), {}, list(addresses)
    while tables and live:
        table = tables.pop()
        if table.dtype.name not in ("int64", "uint64") or table.size > _LARGEST_TABLE:
            continue
        numbers = table.astype(np.uint64).ravel()
        places = starts.searchsorted(numbers, "right") - 1
        for place in np.unique(places[places >= 0]).tolist():
            start = int(starts[place])
            name, memory = f"the tensor at {start:#x}", storage_of(live[start])
            if name not in found and numbers[places == place].min() < start + memory.size:
                found[name] = memory
                tables.append(as_array(live[start]))
    return found
