"""Saves the arguments of a captured launch at each replay of its graph.

A warm-up often runs on dummy lengths, so only a replay shows the real work. The graph gets nodes
that copy the launch's small tensors. No reference to a tensor is kept, since that would change
which memory torch's graphs may reuse.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from cuda.bindings import driver as cuda

from ...runtime.allocators import DriverAllocator
from ...runtime.device import check, device_at
from ..comparing.copies import each_tensor, storage_key, tensors_in, view_of
from .profiled_kernel import CannotMeasureError

_SMALL_BYTES = 2**24
_BUDGET_BYTES = 2**30


@dataclass(frozen=True)
class _TensorLocation:
    """A tensor's layout, and where its storage can be found."""

    address: int
    byte_count: int
    device: Any
    dtype: Any
    layout: tuple[Any, ...]

    def tensor(self) -> Any:
        construct = torch._C._construct_storage_from_data_pointer
        return view_of(
            construct(self.address, self.device, self.byte_count), self.dtype, self.layout
        )


class Snapshots:
    """The memory is never freed, since a graph may be replayed until the process ends."""

    def __init__(self) -> None:
        self._bytes_left = _BUDGET_BYTES

    def take(self, arguments: Sequence[Any], stream: int) -> tuple[Any, ...]:
        """Return the arguments with a `_TensorLocation` for each tensor. `stream` is capturing."""
        addresses: dict[int, int] = {}
        for tensor in tensors_in(tuple(arguments)):
            if (key := storage_key(tensor)) not in addresses:
                addresses[key] = self._keep(tensor, stream)

        def placed(tensor: Any) -> _TensorLocation:
            layout = tensor.storage_offset(), tensor.shape, tensor.stride()
            size = tensor.untyped_storage().nbytes()
            return _TensorLocation(
                addresses[storage_key(tensor)], size, tensor.device, tensor.dtype, layout
            )

        return each_tensor(tuple(arguments), placed)

    def _keep(self, tensor: Any, stream: int) -> int:
        """Return the address at which the tensor's data can be read after a replay.

        A large tensor, such as a cache of keys, is not copied. It may hold other values by then,
        which is harmless unless they are indices.
        """
        address, size = storage_key(tensor), tensor.untyped_storage().nbytes()
        if size == 0 or (size > _SMALL_BYTES and _holds_no_indices(tensor)):
            return address
        allocator = DriverAllocator(device_at(torch.cuda.current_device()))
        if size > self._bytes_left or not (copy := allocator.allocate(size)):
            raise CannotMeasureError("there is no room to keep its arguments in the graph")
        self._bytes_left -= size
        check(cuda.cuMemcpyAsync(copy, address, size, stream), "keep a launch's arguments")
        return copy


def _holds_no_indices(tensor: Any) -> bool:
    return tensor.dtype.is_floating_point or tensor.dtype.itemsize == 1


def restored(snapshot: tuple[Any, ...]) -> tuple[Any, ...]:
    """The arguments of the latest replay."""
    return each_tensor(snapshot, _TensorLocation.tensor, _TensorLocation)
