"""Turns NumPy arrays into the pointers and tensors that a CuTe DSL function takes."""

import ctypes
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...errors import LaunchError
from ..engine.cpu_memory import cpu_bytes


class _Words:
    """Raw bytes that CuTe DSL accepts as an argument."""

    def __init__(self, data: bytes) -> None:
        self._data = ctypes.create_string_buffer(data)

    def __c_pointers__(self) -> list[int]:
        return [ctypes.addressof(self._data)]


def arrays_in(arguments: Sequence[Any]) -> dict[int, np.ndarray]:
    """The array arguments, by position. A `cute.Tensor` gives the bytes that it spans."""
    arrays = {}
    for index, argument in enumerate(arguments):
        if isinstance(argument, np.ndarray):
            arrays[index] = argument
        elif hasattr(argument, "dynamic_shapes_mask"):
            if getattr(argument.memspace, "name", "") != "generic":
                raise LaunchError(f"argument {index} is on a GPU; make it from a NumPy array")
            last = sum((n - 1) * it for n, it in zip(argument.shape, argument.stride, strict=True))
            size = ((last + 1) * argument.element_type.width + 7) // 8
            arrays[index] = cpu_bytes(argument.data_ptr, max(size, 0))
    return arrays


def packed(function: Any, arguments: Sequence[Any], types: list[str]) -> tuple[list[Any], Any]:
    """Return the addresses of the arguments, one for each of `types`, and the objects that own
    them.
    """
    parameters = function.execution_args.signature.parameters
    streams = [name for name, it in parameters.items() if "stream" in str(it.annotation).lower()]
    names = [it for it in parameters if it not in streams or len(arguments) == len(parameters)]
    if len(arguments) != len(names):
        raise LaunchError(
            f"the function takes {len(names)} arguments ({', '.join(names)}), but was given "
            f"{len(arguments)}; leave out its constexprs"
        )
    given = dict(zip(names, arguments, strict=True)) | dict.fromkeys(streams, _Words(bytes(8)))
    values: list[Any] = []
    remaining = iter(types)
    for name in parameters:
        value = given[name]
        own = "".join(next(remaining, "") for _ in range(_count(value)))
        values.append(_words(name, value, own) if isinstance(value, np.ndarray) else value)
    try:
        pointers, owners = function.generate_execution_args(*values)
    except Exception as error:  # CuTe DSL has no one class of errors.
        raise LaunchError(f"CuTe DSL refuses the arguments: {error}") from None
    if len(pointers) != len(types):
        raise LaunchError("the arguments are not of the kinds that the function was compiled for")
    return [getattr(it, "value", it) for it in pointers], (values, pointers, owners)


def _count(value: Any) -> int:
    """How many parameters of the host code an argument fills."""
    return sum(map(_count, value)) if isinstance(value, tuple | list) else int(value is not None)


def _words(name: str, array: np.ndarray, type_: str) -> _Words:
    """Pack an array as a pointer, or as a tensor whose layout is static or wholly dynamic."""
    if "ptr" not in type_:
        raise LaunchError(f"argument '{name}' is no pointer or tensor; pass a number")
    widths = re.findall(r"\bi(32|64)\b", type_)
    strides = [it // array.itemsize for it in array.strides]
    dense = max(
        (at for at, it in enumerate(strides) if it == 1), key=array.shape.__getitem__, default=-1
    )
    numbers = (
        [*array.shape, *(it for at, it in enumerate(strides) if at != dense)] if widths else []
    )
    if len(numbers) != len(widths):
        raise LaunchError(
            f"argument '{name}' has a layout that is partly dynamic; pass from_dlpack(array), "
            "marked as it was for cute.compile"
        )
    fields = [("", "u8"), *(("", f"i{int(it) // 8}") for it in widths)]
    return _Words(np.array((array.ctypes.data, *numbers), np.dtype(fields, align=True)).tobytes())
