"""Copies of a launch's arguments. Tensors that share memory still do so in a copy."""

import copy
from collections.abc import Callable
from typing import Any

import torch


class Copies:
    """Launches take `arguments` and `keywords`. `restore` resets those to the original data."""

    def __init__(
        self, arguments: tuple[Any, ...], keywords: dict[str, Any], only: set[int] | None = None
    ) -> None:
        """With `only`, a tensor whose `storage_key` is not in it is passed on as it is."""
        self._only = only
        self._originals: dict[int, Any] = {}
        self._bytes: dict[int, Any] = {}
        self._types: dict[int, list[Any]] = {}
        self._changed: set[int] = set()
        self.arguments = each_tensor(arguments, self._copy)
        self.keywords = {name: each_tensor(it, self._copy) for name, it in keywords.items()}

    def _copy(self, tensor: Any) -> Any:
        key = storage_key(tensor)
        if self._only is not None and key not in self._only:
            return tensor
        if key not in self._bytes:
            whole = view_of(tensor.untyped_storage(), torch.uint8)
            self._originals[key], self._bytes[key] = whole, whole.clone()
        layout = tensor.storage_offset(), tensor.shape, tensor.stride()
        self._types.setdefault(key, []).append(tensor.dtype)
        return view_of(self._bytes[key].untyped_storage(), tensor.dtype, layout)

    def restore(self, everything: bool = False) -> None:
        for key in self._bytes if everything else self._changed:
            self._bytes[key].copy_(self._originals[key])

    def current(self, key: int) -> Any:
        return _typed(self._bytes[key], self._types[key])

    def of_one_type(self) -> list[Any]:
        """The copies of the storages that hold tensors of a single type."""
        return [self.current(key) for key, types in self._types.items() if len(set(types)) == 1]

    def original(self, key: int) -> Any:
        return _typed(self._originals[key], self._types[key])

    def outputs(self) -> dict[int, Any]:
        """Return copies of the storages that the last launch changed, each in its first type."""
        found = {
            key: _typed(whole.clone(), self._types[key])
            for key, whole in self._bytes.items()
            if not torch.equal(whole, self._originals[key])
        }
        self._changed |= found.keys()
        return found


def _typed(whole: Any, types: list[Any]) -> Any:
    return whole.view(types[0]) if len(whole) % types[0].itemsize == 0 else whole


def storage_key(tensor: Any) -> int:
    return tensor.untyped_storage().data_ptr()


def view_of(storage: Any, dtype: Any, layout: tuple[Any, ...] = ()) -> Any:
    """`layout` is an offset, a shape and strides. Without it, the view is of the whole storage."""
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, *layout)


def each_tensor(value: Any, change: Callable[[Any], Any], kind: type = torch.Tensor) -> Any:
    """A copy of an argument, or of a tuple of them, with each tensor changed."""
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, tuple):
        items = [each_tensor(it, change, kind) for it in value]
        return getattr(value, "_make", tuple)(items)
    if isinstance(getattr(value, "base", None), kind):  # A descriptor or `reinterpret` has a base.
        value = copy.copy(value)
        value.base = change(value.base)
        if hasattr(value, "data"):  # `reinterpret` keeps a second reference.
            value.data = value.base
    return value


def tensors_in(value: Any) -> list[Any]:
    found: list[Any] = []
    each_tensor(value, found.append)
    return found
