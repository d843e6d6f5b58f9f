"""A kernel's parameters and launch shape, and the checks that launch and simulation share."""

import math
import numbers
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from ..errors import LaunchError, shown
from ..hardware.limits import MAX_BLOCK, MAX_THREADS, Dim3
from .convention import LaunchConvention
from .grid import check_grid

# MLIR type: its size, and the NumPy names of the dtypes it accepts. Integers are signless.
ELEMENT_TYPES: dict[str, tuple[int, tuple[str, ...]]] = {
    "i1": (1, ("bool",)),
    **{f"i{bits}": (bits // 8, (f"int{bits}", f"uint{bits}")) for bits in (8, 16, 32, 64)},
    **{f"si{bits}": (bits // 8, (f"int{bits}",)) for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": (bits // 8, (f"uint{bits}",)) for bits in (8, 16, 32, 64)},
    "index": (8, ("int64", "uint64")),
    **{f"f{bits}": (bits // 8, (f"float{bits}",)) for bits in (16, 32, 64)},
    "bf16": (2, ("bfloat16",)),
    "f8E4M3FN": (1, ("float8_e4m3fn",)),
    "f8E5M2": (1, ("float8_e5m2",)),
}


class ArrayView(NamedTuple):
    """An array in host or device memory. `dtype` is NumPy's name, and strides count elements."""

    address: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass(frozen=True)
class ScalarParameter:
    type: str

    def check(self, argument: Any) -> int | float:
        """The argument as a Python number."""
        size, (dtype, *_) = ELEMENT_TYPES[self.type]
        if "float" in dtype:
            if not isinstance(argument, numbers.Real):
                raise LaunchError(f"expected a number, found {type(argument).__name__}")
            try:
                return float(argument)
            except OverflowError:
                raise LaunchError(f"{shown(argument)} does not fit in {self.type}") from None
        if not isinstance(argument, numbers.Integral):
            raise LaunchError(f"expected an integer, found {type(argument).__name__}")
        bits = 1 if self.type == "i1" else size * 8
        if not -(2 ** (bits - 1)) <= int(argument) < 2**bits:
            raise LaunchError(f"{shown(int(argument))} does not fit in {bits} bits")
        return int(argument)


@dataclass(frozen=True)
class PointerParameter:
    """An `!llvm.ptr`. It accepts any array, and is passed the array's address."""

    type: str
    alignment: int

    def check(self, array: ArrayView) -> tuple[int, ...]:
        _check_alignment(array, self.alignment)
        return (array.address,)


@dataclass(frozen=True)
class MemrefParameter:
    """A ranked memref. None stands for a dynamic size or stride."""

    type: str
    alignment: int
    element: str
    shape: tuple[int | None, ...]
    strides: tuple[int | None, ...] | None
    """None for the identity layout, which is contiguous and row-major."""
    offset: int

    def check(self, array: ArrayView) -> tuple[int, ...]:
        """Check an array, and return its descriptor's 64-bit words: two pointers, offset, sizes,
        strides."""
        size, dtypes = ELEMENT_TYPES[self.element]
        if array.dtype not in dtypes:
            raise LaunchError(f"expected dtype {' or '.join(dtypes)}, found {array.dtype}")
        if len(array.shape) != len(self.shape) or any(
            wanted not in (None, found)
            for wanted, found in zip(self.shape, array.shape, strict=True)
        ):
            wanted_shape = ", ".join("?" if it is None else str(it) for it in self.shape)
            raise LaunchError(f"expected shape ({wanted_shape}), found {array.shape}")
        _check_alignment(array, self.alignment)
        base = array.address - self.offset * size
        return (base, base, self.offset, *array.shape, *self._strides_of(array))

    def _strides_of(self, array: ArrayView) -> tuple[int, ...]:
        contiguous = [math.prod(array.shape[axis + 1 :]) for axis in range(len(array.shape))]
        wanted = tuple(
            found if stride is None else stride
            for stride, found in zip(self.strides or contiguous, array.strides, strict=True)
        )
        # Frameworks report any stride for an axis that is never stepped along.
        if 0 not in array.shape and any(
            extent > 1 and stride != found
            for extent, stride, found in zip(array.shape, wanted, array.strides, strict=True)
        ):
            raise LaunchError(
                f"expected strides {wanted}, found {array.strides}; "
                "pass a contiguous copy, or give the memref a strided layout"
            )
        return wanted


Parameter: TypeAlias = ScalarParameter | PointerParameter | MemrefParameter


def _check_alignment(array: ArrayView, alignment: int) -> None:
    if array.address % alignment and 0 not in array.shape:
        raise LaunchError(
            f"expected an address aligned to {alignment} bytes, found {array.address:#x}; "
            "pass a copy in place of the slice"
        )


@dataclass(frozen=True)
class Signature:
    """All that a launcher must know about a lowered kernel."""

    name: str
    parameters: tuple[Parameter | str, ...]
    """The kernel's own parameters, without the added ones. A str is a type that we cannot pass."""
    block: Dim3 | None
    cluster: Dim3
    dynamic_shared_memory: int
    convention: LaunchConvention

    def check_count(self, arguments: Sequence[Any]) -> list[Parameter]:
        """Check that each parameter has an argument and can be passed, and return the
        parameters."""
        if len(arguments) != len(self.parameters):
            types = ", ".join(getattr(it, "type", str(it)) for it in self.parameters)
            raise LaunchError(
                f"kernel '{self.name}' takes {len(self.parameters)} arguments ({types}), "
                f"but was given {len(arguments)}"
            )
        for index, parameter in enumerate(self.parameters):
            if isinstance(parameter, str):
                raise self.argument_error(
                    index,
                    "cannot be passed from Python; use scalars, and pointers or ranked memrefs "
                    "to global memory",
                )
        return [it for it in self.parameters if not isinstance(it, str)]

    def argument_error(self, index: int, cause: object) -> LaunchError:
        parameter = self.parameters[index]
        type_ = getattr(parameter, "type", parameter)
        return LaunchError(f"kernel '{self.name}', argument {index} ({type_}): {cause}")

    def check_grid(self, grid: int | Sequence[int]) -> Dim3:
        """Check the logical grid, and return it as three sizes."""
        sizes = self.sizes("grid", grid)
        check_grid(self.name, sizes, self.cluster)
        return sizes

    def check_block(self, block: int | Sequence[int] | None) -> Dim3:
        """Check the caller's block size against the kernel's own, and return the one to use."""
        if block is None:
            if self.block is None:
                raise LaunchError(
                    f"kernel '{self.name}' has no 'known_block_size'; add it, or pass a block size"
                )
            block = self.block
        sizes = self.sizes("block", block)
        for axis, size, limit in zip("xyz", sizes, MAX_BLOCK, strict=True):
            if not 1 <= size <= limit:
                raise LaunchError(
                    f"kernel '{self.name}': block size {axis} must be from 1 to {limit}, "
                    f"found {shown(size)}"
                )
        if self.block not in (None, sizes):
            raise LaunchError(
                f"kernel '{self.name}' was compiled for block {self.block}, not {sizes}; "
                "leave the block size out"
            )
        if math.prod(sizes) > MAX_THREADS:
            raise LaunchError(
                f"kernel '{self.name}': block {sizes} has more than {MAX_THREADS} threads"
            )
        return sizes

    def sizes(self, what: str, given: Any) -> Dim3:
        try:
            sizes = [operator.index(it) for it in (given if hasattr(given, "__len__") else [given])]
        except TypeError:
            sizes = []
        if not 1 <= len(sizes) <= 3:
            raise LaunchError(
                f"kernel '{self.name}': {what} must be one to three integers, found {shown(given)}"
            )
        x, y, z = (*sizes, 1, 1)[:3]
        return x, y, z
