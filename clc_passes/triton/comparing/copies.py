"""Copies of a launch's arguments. Tensors that share memory still do so in a copy."""

import copy
from collections.abc import Callable
from typing import Any

import torch

SAME, CLOSE, DIFFERENT = "same", "close", "DIFFERS"
_ROUNDING_STEPS = 8
_LEAST_TOLERANCE = 1e-4


class Copies:
    """`arguments` and `keywords` are for the launches, and `restore` makes them fresh again."""

    def __init__(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self._originals: dict[int, Any] = {}
        self._bytes: dict[int, Any] = {}
        self._tensors: list[Any] = []
        self._changed: set[int] = set()
        self.arguments = _each_tensor(arguments, self._copy)
        self.keywords = {name: _each_tensor(it, self._copy) for name, it in keywords.items()}

    def _copy(self, tensor: Any) -> Any:
        storage = tensor.untyped_storage()
        key = storage.data_ptr()
        if key not in self._bytes:
            whole = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
            self._originals[key], self._bytes[key] = whole, whole.clone()
        layout = tensor.storage_offset(), tensor.shape, tensor.stride()
        empty = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
        self._tensors.append(empty.set_(self._bytes[key].untyped_storage(), *layout))
        return self._tensors[-1]

    def restore(self) -> None:
        for key in self._changed:
            self._bytes[key].copy_(self._originals[key])

    def outputs(self) -> dict[int, Any]:
        """After a launch: the memory that it changed, typed as the first tensor in it."""
        types = {it.untyped_storage().data_ptr(): it.dtype for it in reversed(self._tensors)}
        found = {}
        for key, whole in self._bytes.items():
            if not torch.equal(whole, self._originals[key]):
                found[key] = _typed(whole.clone(), types[whole.data_ptr()])
        self._changed |= found.keys()
        return found


def likeness(outputs: dict[int, Any], reference: dict[int, Any]) -> str:
    """Close is as close as adding floats in another order leaves them."""
    if outputs.keys() != reference.keys():
        return DIFFERENT
    pairs = [(outputs[key], reference[key]) for key in reference]
    unequal = [
        (a, b) for a, b in pairs if not torch.equal(a.view(torch.uint8), b.view(torch.uint8))
    ]
    if not unequal:
        return SAME
    return CLOSE if all(_are_close(*pair) for pair in unequal) else DIFFERENT


def _are_close(found: Any, expected: Any) -> bool:
    if not expected.dtype.is_floating_point:
        return False
    share = max(_ROUNDING_STEPS * torch.finfo(expected.dtype).eps, _LEAST_TOLERANCE)
    found, expected = found.float(), expected.float()
    finite = expected.nan_to_num(0, 0, 0)
    typical = finite.abs().sum(dtype=torch.float64).item() / max(finite.count_nonzero().item(), 1)
    return torch.allclose(found, expected, share, share * typical, equal_nan=True)


def _typed(whole: Any, dtype: Any) -> Any:
    return whole.view(dtype) if len(whole) % dtype.itemsize == 0 else whole


def _each_tensor(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, tuple):
        items = [_each_tensor(it, change) for it in value]
        return getattr(value, "_make", tuple)(items)
    if isinstance(getattr(value, "base", None), torch.Tensor):  # a descriptor, or `reinterpret`
        value = copy.copy(value)
        value.base = change(value.base)
    return value
