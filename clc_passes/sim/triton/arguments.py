"""Converts a Triton kernel's arguments to the parameters of its PTX, as Triton's launcher does."""

import numbers
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...contract.signature import ScalarParameter
from ...errors import LaunchError
from .. import tensors
from ..arguments import words_of
from ..tensor_map import TensorMap
from .functions import Pointer

_FLOATS = {"fp16": "f16", "bf16": "bf16", "fp32": "f32", "f32": "f32", "fp64": "f64"}
_DESCRIPTOR = re.compile(r"tensordesc<(\w+)\[([^\]]*)\]")
_DTYPES = {
    **{f"fp{bits}": (f"float{bits}",) for bits in (16, 32, 64)},
    **{f"{it}{bits}": (f"int{bits}", f"uint{bits}") for it in "iu" for bits in (16, 32, 64)},
    **dict.fromkeys(("i1", "u1", "i8", "u8"), ("int8", "uint8", "bool")),
    "bf16": ("bfloat16", "uint16", "int16"),
    "fp8e4nv": ("float8_e4m3fn", "uint8", "int8"),
    "fp8e5": ("float8_e5m2", "uint8", "int8"),
}
"""The dtypes that each of Triton's types accepts. A type that NumPy lacks may come as bits."""


class Arguments:
    def __init__(self, kernel: Any, checks_types: bool = True) -> None:
        """`checks_types` may be off if Triton derived the kernel's types from these arguments."""
        self._checks_types = checks_types
        self.arrays: dict[str, np.ndarray] = {}
        """The arrays behind the pointers and descriptors, by name and in order."""
        self.storages: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        """Each tensor argument, with the whole storage that it is a view of."""
        self.has_bare_addresses = False
        self._name, source = kernel.metadata.name, kernel.src
        self._function = getattr(source, "fn", None)
        self._types = {str(name): type_ for name, type_ in source.signature.items()}
        if self._function is not None:
            own = self._function.arg_names
            self._types = {it: self._types.get(it, "constexpr") for it in own}
        self._attributes = getattr(source, "attrs", {})
        self._constants = getattr(source, "constants", {})
        self._maps = iter(getattr(kernel.metadata, "tensordesc_meta", None) or ())

    def overlap(self, pairs: Sequence[Sequence[int]]) -> bool:
        arrays = list(self.arrays.values())
        return any(np.may_share_memory(arrays[one], arrays[other]) for one, other in pairs)

    def flattened(self, arguments: Sequence[Any]) -> list[tuple[str, Any]]:
        """A name and a value for each of the author's parameters in the PTX."""
        names = [name for name, type_ in self._types.items() if type_ != "constexpr"]
        # Triton makes a constant of an argument that is 1 or None. It may be given or left out.
        declared = [it.name for it in getattr(self._function, "params", ()) if not it.is_constexpr]
        if len(arguments) not in (len(names), len(declared or names)):
            raise LaunchError(
                f"kernel '{self._name}' takes {len(names)} arguments ({', '.join(names)}), but was "
                f"given {len(arguments)}; leave out its constexprs"
            )
        given = zip(names if len(arguments) == len(names) else declared, arguments, strict=True)
        order = list(self._types)
        return [
            pair
            for name, value in given
            for pair in self._values(name, (order.index(name),), self._types[name], value)
        ]

    def _values(
        self, name: str, path: tuple[int, ...], type_: Any, value: Any
    ) -> Iterator[tuple[str, Any]]:
        if isinstance(type_, tuple):
            if not isinstance(value, tuple | list) or len(value) != len(type_):
                raise self._error(name, type_, f"expected a tuple of {len(type_)}")
            for index, pair in enumerate(zip(type_, value, strict=True)):
                yield from self._values(f"{name}[{index}]", (*path, index), *pair)
            return
        try:
            values = self._converted(f"argument '{name}'", path, type_, value)
        except LaunchError as error:
            raise self._error(name, type_, error) from None
        yield from ((f"argument '{name}'", it) for it in values)

    def _error(self, name: str, type_: Any, cause: object) -> LaunchError:
        return LaunchError(f"kernel '{self._name}', argument '{name}' ({type_}): {cause}")

    def _converted(self, name: str, path: tuple[int, ...], type_: str, value: Any) -> list[Any]:
        if type_ == "constexpr":
            fixed = self._constants.get(path, value) if self._checks_types else value
            if fixed is not value and not np.array_equal(getattr(fixed, "value", fixed), value):
                raise LaunchError(f"the kernel was compiled for {fixed!r}; compile it again")
            return []
        if type_.startswith("tensordesc"):
            return self._descriptor(name, type_, value)
        if type_ in _FLOATS:
            [word] = words_of(ScalarParameter(_FLOATS[type_]), value)
            return [word.to_bytes(int(type_[-2:]) // 8, "little")]
        if type_[0] == "*":
            value = self._pointer(name, type_[1:].removeprefix("k"), value)
        else:
            value = int(value) if isinstance(value, np.bool_) else value
            value = ScalarParameter(f"i{type_[1:]}").check(value)
        number = value.ctypes.data if isinstance(value, np.ndarray) else value
        for attribute, divisor in self._attributes.get(path, ()):
            if attribute == "tt.divisibility" and number % divisor:
                what = "an address" if type_[0] == "*" else "a number"
                raise LaunchError(
                    f"the kernel was compiled for {what} that {divisor} divides, found {number}"
                )
        return [value]

    def _pointer(self, name: str, element: str, value: Any) -> np.ndarray | int:
        array = _array_of(value)
        if isinstance(array, np.ndarray):
            # What `triton.reinterpret` gives has a type of its own.
            if isinstance(value, np.ndarray) or tensors.is_tensor(value):
                self._check_type(element, array)
            self.arrays[name] = array
            if tensors.is_tensor(value) and array.size:
                self.storages[f"the storage of {name}"] = array, tensors.elements_of_storage(value)
            return array
        address = value.data_ptr() if hasattr(value, "data_ptr") else value or 0
        if not isinstance(address, numbers.Integral) or (address and self._checks_types):
            raise LaunchError(f"expected a NumPy array or a tensor, found {type(value).__name__}")
        self.arrays[name] = np.empty(0, np.uint8)
        self.has_bare_addresses |= bool(address)
        return int(address)

    def _check_type(self, element: str, array: np.ndarray) -> None:
        names = _DTYPES.get(element)
        if (
            self._checks_types
            and names
            and not (array.dtype.name in names and array.dtype.isnative)
        ):
            raise LaunchError(f"expected elements of {names[0]}, found {array.dtype}; convert them")

    def _descriptor(self, name: str, type_: str, value: Any) -> list[Any]:
        if not (found := _DESCRIPTOR.match(type_)):
            raise LaunchError("only tiled descriptors are modelled; run this kernel on a GPU")
        fill = value.fill if isinstance(value, TensorMap) else getattr(value, "padding", "zero")
        array = memory = value.array if isinstance(value, TensorMap) else _array_of(value)
        if hasattr(value, "block_shape"):
            array, memory = _described(value)
        rank = found[2].count(",") + 1
        if not isinstance(array, np.ndarray) or array.ndim != rank:
            raise LaunchError(f"expected an array, a tensor or a TensorDescriptor of {rank} axes")
        self._check_type(found[1], array)
        self.arrays[name] = memory
        layout = [*array.shape, *(it // array.itemsize for it in array.strides)]
        if (stated := next(self._maps, None)) is None:
            # Without TMA, a descriptor is a pointer, a layout, and flags that vary by release.
            rounds = [getattr(value, "round_f32_to_tf32", False)] * _has_rounding_flag()
            return [array, *layout, fill == "nan", *rounds, *layout]
        swizzle, is_padded = (0, 32, 64, 128)[stated["swizzle"]], stated["fp4_padded"]
        box = stated["block_size"]
        return [TensorMap(array, box, swizzle=swizzle, fill=fill, padded_fp4=is_padded), *layout]


def _array_of(value: Any) -> Any:
    if isinstance(value, Pointer):
        return value.array
    is_reinterpreted = type(value).__name__ == "TensorWrapper"
    return tensors.as_array(value.base if is_reinterpreted else value)


def _described(descriptor: Any) -> tuple[np.ndarray, np.ndarray]:
    """The array that a `TensorDescriptor` describes, and the part of it that is really there."""
    tensor = descriptor.base
    if not isinstance(base := _array_of(tensor), np.ndarray):
        raise LaunchError(f"expected a descriptor of a tensor, found one of {type(base).__name__}")
    shape, strides = ([*map(int, it)] for it in (descriptor.shape, descriptor.strides))
    array = tensors.array_at(base.ctypes.data, base.dtype, shape, strides)
    room = tensors.storage_of(tensor) if tensors.is_tensor(tensor) else base
    end = np.lib.array_utils.byte_bounds(room)[1]
    if np.lib.array_utils.byte_bounds(array)[1] <= end:
        return array, array
    count = (end - base.ctypes.data) // base.itemsize
    return array, tensors.array_at(base.ctypes.data, base.dtype, [count], [1])


def _has_rounding_flag() -> bool:
    from triton.tools.tensor_descriptor import TensorDescriptor

    return hasattr(TensorDescriptor, "round_f32_to_tf32")
