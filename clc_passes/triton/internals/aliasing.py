"""Finds launches whose output overlaps a tensor that their tiles' costs are loaded from.

Such a launch gets no plan. The kernel itself can only see that two addresses are equal.
"""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any


def alias_test(kernel: Any) -> Callable[[Sequence[Any]], bool] | None:
    """It takes a launch's arguments. None if no launch of the kernel needs it."""
    paths = list(_tensor_paths(tuple(kernel.src.signature.values())))
    pairs = [(paths[read], paths[written]) for read, written in kernel.metadata.clc_watched_pairs]

    def are_aliased(arguments: Sequence[Any]) -> bool:
        return any(
            _overlap(*(functools.reduce(operator.getitem, it, arguments) for it in pair))
            for pair in pairs
        )

    return are_aliased if pairs else None


def tensors_of(kernel: Any, arguments: Sequence[Any]) -> list[Any]:
    """The pointers and descriptors among a launch's arguments, in the order of the kernel's IR."""
    paths = _tensor_paths(tuple(kernel.src.signature.values()))
    return [functools.reduce(operator.getitem, it, arguments) for it in paths]


def _tensor_paths(types: tuple[Any, ...]) -> Iterator[tuple[int, ...]]:
    for place, type_ in enumerate(types):
        if isinstance(type_, tuple):
            yield from ((place, *it) for it in _tensor_paths(type_))
        elif type_.startswith(("*", "tensordesc")):
            yield (place,)


def _overlap(one: Any, other: Any) -> bool:
    if not (hasattr(one, "untyped_storage") and hasattr(other, "untyped_storage")):
        return False
    low, high = sorted((one, other), key=lambda it: it.data_ptr())
    distance = high.data_ptr() - low.data_ptr()
    if distance >= low.untyped_storage().nbytes():
        return False
    last = sum((size - 1) * stride for size, stride in zip(low.shape, low.stride(), strict=True))
    return distance <= last * low.element_size()
