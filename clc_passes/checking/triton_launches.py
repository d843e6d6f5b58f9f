"""Passes NumPy arrays to a kernel of Triton or Gluon, as its launcher would pass tensors."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..contract.convention import LaunchConvention
from ..contract.signature import ScalarParameter, Signature
from ..errors import LaunchError
from ..sim.arguments import words_of
from ..sim.tensor_map import TensorMap
from .launches import Launch, simulator_for

_SCRATCH = ("global_scratch", "profile_scratch")
_FLOATS = {"fp16": "f16", "bf16": "bf16", "fp32": "f32", "f32": "f32", "fp64": "f64"}
_DESCRIPTOR = re.compile(r"tensordesc<\D+(\d+)\w*\[([^\]]*)\]")


def is_compiled(kernel: Any) -> bool:
    return all(hasattr(kernel, it) for it in ("asm", "metadata", "src"))


def launch_of(kernel: Any, arguments: Sequence[Any], grid: Any, workers: int) -> Launch:
    metadata = kernel.metadata
    if metadata.target.backend != "cuda":
        raise LaunchError(f"kernel '{metadata.name}' has no PTX; compile it for a chip of NVIDIA's")
    strategy = getattr(metadata, "clc_strategy", None)
    convention = getattr(kernel, "_convention", LaunchConvention(*filter(None, [strategy])))
    values = Arguments(kernel).flattened(arguments)
    simulator = simulator_for(
        kernel.asm["ptx"], metadata.name, f"{metadata.name}.ptx", convention, len(_SCRATCH)
    )
    blocks = metadata.num_ctas
    x, y, z = Signature(metadata.name, (), None, (1, 1, 1), 0, convention).check_grid(grid)
    memory = {name: array for name, array in values if isinstance(array, np.ndarray)}
    memory |= {name: it.array for name, it in values if isinstance(it, TensorMap)}
    forms = (convention.steps((x, y, z), (1, 1, 1), workers, forced) for forced in (0, 1))
    units = max(x * y * z, *(math.prod(it.grid) for it in forms))
    for name in _SCRATCH:
        size = getattr(metadata, f"{name}_size", 0) * blocks * units
        memory[f"Triton's {name}"] = _aligned_zeros(size, getattr(metadata, f"{name}_align", 1))
        values.append((name, memory[f"Triton's {name}"]))
    options = {
        "grid": (x, y, z),
        "counts_clusters": True,
        "block": metadata.num_warps * 32,
        "cluster": (blocks, 1, 1),
        "dynamic_shared_memory": metadata.shared,
        "memory": memory,
        "names": list(memory),
    }
    return Launch(simulator, [_raw(it) for _, it in values], options)


def _raw(value: Any) -> Any:
    """With no array in it, so that reports call each array by the kernel's name for it."""
    if isinstance(value, np.ndarray):
        return value.ctypes.data
    return bytes(value) if isinstance(value, TensorMap) else value


def _aligned_zeros(size: int, alignment: int) -> np.ndarray:
    room = np.zeros(size + alignment, np.uint8)
    return room[-room.ctypes.data % alignment :][:size]


class Arguments:
    def __init__(self, kernel: Any) -> None:
        self._name, source = kernel.metadata.name, kernel.src
        self._function = getattr(source, "fn", None)
        self._types = {str(name): type_ for name, type_ in source.signature.items()}
        if self._function is not None:
            own = self._function.arg_names
            self._types = {it: self._types.get(it, "constexpr") for it in own}
        self._attributes = getattr(source, "attrs", {})
        self._constants = getattr(source, "constants", {})
        self._maps = iter(getattr(kernel.metadata, "tensordesc_meta", None) or ())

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
            values = self._converted(path, type_, value)
        except LaunchError as error:
            raise self._error(name, type_, error) from None
        yield from ((f"argument '{name}'", it) for it in values)

    def _error(self, name: str, type_: Any, cause: object) -> LaunchError:
        return LaunchError(f"kernel '{self._name}', argument '{name}' ({type_}): {cause}")

    def _converted(self, path: tuple[int, ...], type_: str, value: Any) -> list[Any]:
        if type_ == "constexpr":
            fixed = self._constants.get(path, value)
            if fixed is not value and not np.array_equal(getattr(fixed, "value", fixed), value):
                raise LaunchError(f"the kernel was compiled for {fixed!r}; compile it again")
            return []
        if type_.startswith("tensordesc"):
            return self._descriptor(type_, value)
        if type_ in _FLOATS:
            [word] = words_of(ScalarParameter(_FLOATS[type_]), value)
            return [word.to_bytes(int(type_[-2:]) // 8, "little")]
        if type_[0] == "*" and not isinstance(value, np.ndarray):
            if value is None or (isinstance(value, int) and not value):
                return [0]
            raise LaunchError(f"expected a NumPy array, found {type(value).__name__}")
        if type_[0] != "*":
            value = ScalarParameter(f"i{type_[1:]}").check(
                int(value) if isinstance(value, np.bool_) else value
            )
        number = value.ctypes.data if type_[0] == "*" else value
        for attribute, divisor in self._attributes.get(path, ()):
            if attribute == "tt.divisibility" and number % divisor:
                what = "an address" if type_[0] == "*" else "a number"
                raise LaunchError(
                    f"the kernel was compiled for {what} that {divisor} divides, found {number}"
                )
        return [value]

    def _descriptor(self, type_: str, value: Any) -> list[Any]:
        fill = value.fill if isinstance(value, TensorMap) else "zero"
        array = value.array if isinstance(value, TensorMap) else value
        if not (found := _DESCRIPTOR.match(type_)):
            raise LaunchError("only tiled descriptors are modelled; run this kernel on a GPU")
        bits, rank = int(found[1]), found[2].count(",") + 1
        if not isinstance(array, np.ndarray) or (array.ndim, array.itemsize) != (
            rank,
            math.ceil(bits / 8),
        ):
            raise LaunchError(f"expected a NumPy array of {rank} axes and {bits} bits an element")
        layout = [*array.shape, *(it // array.itemsize for it in array.strides)]
        if (stated := next(self._maps, None)) is None:
            # With no TMA it is a pointer, its layout, and flags that vary by release.
            return [array, *layout, fill == "nan", *[False] * _has_rounding_flag(), *layout]
        swizzle, is_padded = (0, 32, 64, 128)[stated["swizzle"]], stated["fp4_padded"]
        box = stated["block_size"]
        return [TensorMap(array, box, swizzle=swizzle, fill=fill, padded_fp4=is_padded), *layout]


def _has_rounding_flag() -> bool:
    from triton.tools.tensor_descriptor import TensorDescriptor

    return hasattr(TensorDescriptor, "round_f32_to_tf32")
