"""Passes a written view through a graph as its base tensor, with its offset, shape and strides.

Inductor can lose the offset of a view that an op writes, and it copies overlapping views
separately. It does neither to a base.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

_WHOLE = -1


def to_bases(
    read: Sequence[Any], written: Sequence[Any], base_of: Callable[[Any], Any]
) -> tuple[list[Any], list[Any], list[Any]]:
    """Return the numbers for `from_bases`, the other read tensors, and the written bases."""

    def whole(tensor: Any) -> Any:
        base = base_of(tensor)
        return tensor if base is None or base.dtype != tensor.dtype else base

    bases = {id(it): it for it in map(whole, written)}
    apart = {id(it): it for it in read if id(whole(it)) not in bases}
    places, numbers = [*apart, *bases], []
    for tensor in (*read, *written):
        if id(tensor) in places:
            numbers += [places.index(id(tensor)), _WHOLE]
        else:
            base = whole(tensor)
            offset = tensor.storage_offset() - base.storage_offset()
            numbers += [
                places.index(id(base)),
                tensor.ndim,
                offset,
                *tensor.shape,
                *tensor.stride(),
            ]
    return numbers, list(apart.values()), list(bases.values())


def from_bases(numbers: list[int], given: list[Any]) -> list[Any]:
    """Rebuild the tensors that `to_bases` was given."""
    tensors, rest = [], iter(numbers)
    for place in rest:
        tensor, rank = given[place], next(rest)
        if rank != _WHOLE:
            offset, *layout = itertools.islice(rest, 1 + 2 * rank)
            tensor = tensor.as_strided(
                layout[:rank], layout[rank:], tensor.storage_offset() + offset
            )
        tensors.append(tensor)
    return tensors
