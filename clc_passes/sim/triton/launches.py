"""Passes arrays and tensors to a kernel of Triton or Gluon, as its launcher would."""

import math
import numbers
import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ...contract.convention import LaunchConvention
from ...contract.plan import Plan
from ...contract.signature import ScalarParameter, Signature
from ...errors import LaunchError
from .. import tensors
from ..arguments import words_of
from ..launch_check import LaunchCheck, simulator_for
from ..tensor_map import TensorMap
from .advice import Advice
from .functions import Pointer

_SCRATCH = ("global_scratch", "profile_scratch")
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
"""What each of Triton's types takes. One that NumPy itself lacks may be given as bits."""


def is_compiled(kernel: Any) -> bool:
    return all(hasattr(kernel, it) for it in ("asm", "metadata", "src"))


def convention_of(kernel: Any) -> LaunchConvention:
    metadata = kernel.metadata
    if not hasattr(metadata, "clc_strategy"):
        return LaunchConvention()
    plan = metadata.clc_plan and Plan(**metadata.clc_plan)
    return LaunchConvention.of(
        metadata.clc_strategy, metadata.clc_options.get("max_workers"), False, plan
    )


def launch_from_triton(
    kernel: Any, grid: Any, arguments: Sequence[Any], workers: int, memory: Mapping[str, np.ndarray]
) -> LaunchCheck:
    """From what Triton gives to its launcher, which includes the constexprs."""
    try:
        grid = [operator.index(it) for it in grid]
    except TypeError:
        raise LaunchError(
            f"kernel '{kernel.name}' needs a grid of integers, found {grid}"
        ) from None
    declared = getattr(getattr(kernel.src, "fn", None), "params", None)
    if declared is not None and len(declared) == len(arguments):
        arguments = [
            value for it, value in zip(declared, arguments, strict=True) if not it.is_constexpr
        ]
    return launch_of(kernel, arguments, grid, workers, memory, checks_types=False)


def launch_of(
    kernel: Any,
    arguments: Sequence[Any],
    grid: Any,
    workers: int,
    others: Mapping[str, np.ndarray],
    checks_types: bool = True,
) -> LaunchCheck:
    """`others` are arrays that the kernel finds through addresses in its arguments."""
    metadata = kernel.metadata
    if metadata.target.backend != "cuda":
        raise LaunchError(f"kernel '{metadata.name}' has no PTX; compile it for a chip of NVIDIA's")
    convention, own = convention_of(kernel), Arguments(kernel, checks_types)
    values = own.flattened(arguments)
    simulator = simulator_for(
        kernel.asm["ptx"], metadata.name, f"{metadata.name}.ptx", convention, len(_SCRATCH)
    )
    blocks, memory = metadata.num_ctas, dict(own.arrays)
    x, y, z = Signature(metadata.name, (), None, (1, 1, 1), 0, convention).check_grid(grid)
    forms = (convention.steps((x, y, z), (1, 1, 1), workers, forced) for forced in (0, 1))
    units = max(x * y * z, *(math.prod(it.grid) for it in forms))
    for name in _SCRATCH:
        size = getattr(metadata, f"{name}_size", 0) * blocks * units
        memory[f"Triton's {name}"] = _aligned_zeros(size, getattr(metadata, f"{name}_align", 1))
        values.append((name, memory[f"Triton's {name}"]))
    raw = [_raw(it) for _, it in values]
    text = kernel.asm.get("ttgir", "")
    if own.has_bare_addresses or "tt.int_to_ptr" in text or "ptr<!tt.ptr" in text:
        addresses = np.array([it % 2**64 for it in raw if isinstance(it, int)], np.uint64)
        others = {**tensors.storages_at([addresses, *memory.values()]), **others}
    wider = {name: it for name, (view, it) in own.storages.items() if it.size > view.size}
    # A view with a stride of 0 often stands for an axis whose index the kernel adds by itself.
    restrided = {name: it for name, (view, it) in own.storages.items() if 0 in view.strides}
    options = {
        "grid": (x, y, z),
        "counts_clusters": True,
        "has_replicas": True,
        "block": metadata.num_warps * 32,
        "cluster": (blocks, 1, 1),
        "dynamic_shared_memory": metadata.shared,
        "memory": memory | restrided | dict(others),
        "names": list(memory),
    }
    if convention.plan and own.overlap(getattr(metadata, "clc_watched_pairs", ())):
        options["plans"] = False  # As in a real launch.
    return LaunchCheck(simulator, raw, options, advice=Advice(kernel), storages=wider)


def _raw(value: Any) -> Any:
    """With no array in it, so that reports call each array by the kernel's name for it."""
    if isinstance(value, np.ndarray):
        return value.ctypes.data
    return bytes(value) if isinstance(value, TensorMap) else value


def _aligned_zeros(size: int, alignment: int) -> np.ndarray:
    room = np.zeros(size + alignment, np.uint8)
    return room[-room.ctypes.data % alignment :][:size]


class Arguments:
    def __init__(self, kernel: Any, checks_types: bool = True) -> None:
        """Where Triton has derived the kernel's types from the arguments, they need no check."""
        self._checks_types = checks_types
        self.arrays: dict[str, np.ndarray] = {}
        """Of the pointers and descriptors, by name and in order."""
        self.storages: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        """Each tensor, and all that it is a view of."""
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
            # With no TMA it is a pointer, its layout, and flags that vary by release.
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
