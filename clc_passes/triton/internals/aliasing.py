"""Finds launches in which a written tensor overlaps one that the plan assumes is unchanged.

Such a launch runs without its plan. The host checks this because the kernel knows only addresses,
and not the sizes of tensors.
"""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any


def alias_test(kernel: Any) -> Callable[[Sequence[Any]], bool] | None:
    """Return a test of a launch's arguments for such an overlap, or None if none can matter."""
    paths = list(_tensor_paths(tuple(kernel.src.signature.values())))
    watched = kernel.metadata.clc_watched_pairs
    positions = sorted({it for pair in watched for it in pair})
    pairs = [(positions.index(read), positions.index(written)) for read, written in watched]
    getters = [_getter(paths[it]) for it in positions]

    def are_aliased(arguments: Sequence[Any]) -> bool:
        spans = [_span(get(arguments)) for get in getters]
        for read, written in pairs:
            (start, end), (other_start, other_end) = spans[read], spans[written]
            if start < other_end and other_start < end:
                return True
        return False

    return are_aliased if pairs else None


def tensors_of(kernel: Any, arguments: Sequence[Any]) -> list[Any]:
    """The pointers and descriptors among a launch's arguments, in the order of the kernel's IR."""
    paths = _tensor_paths(tuple(kernel.src.signature.values()))
    return [_getter(it)(arguments) for it in paths]


def _getter(path: tuple[int, ...]) -> Callable[[Sequence[Any]], Any]:
    if len(path) == 1:
        return operator.itemgetter(*path)
    return functools.partial(functools.reduce, operator.getitem, path)


def _tensor_paths(types: tuple[Any, ...]) -> Iterator[tuple[int, ...]]:
    """Yield the indices of each tensor in a signature, whose parameters may be nested tuples."""
    for place, type_ in enumerate(types):
        if isinstance(type_, tuple):
            yield from ((place, *it) for it in _tensor_paths(type_))
        elif type_.startswith(("*", "tensordesc")):
            yield (place,)


def _span(tensor: Any) -> tuple[int, int]:
    """Return a torch tensor's range of addresses. It is empty for other kinds of pointer."""
    if not hasattr(tensor, "is_contiguous"):
        tensor = getattr(tensor, "base", None)  # A descriptor or `triton.reinterpret` has one.
        if not hasattr(tensor, "is_contiguous"):
            return 0, 0
    start = tensor.data_ptr()
    if tensor.is_contiguous():
        return start, start + tensor.nbytes
    last = sum(map(operator.mul, tensor.shape, strides := tensor.stride())) - sum(strides)
    return start, start + (last + 1) * tensor.element_size()
