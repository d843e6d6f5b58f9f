"""The syntax of `clc-run`'s kernel arguments: numbers, `.npy` files and generated arrays."""

import math
import re
import tokenize
from collections.abc import Callable
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from ..contract.signature import ELEMENT_TYPES, MemrefParameter, Parameter, ScalarParameter
from ..errors import suggestion
from .tool import UsageError

Shape: TypeAlias = tuple[int, ...]

MAX_GENERATED_BYTES = 2**34

_NAMED_FILLS = ("zeros", "ones", "arange", "random")
_SHAPE = re.compile(r"((?:[0-9]{1,18}(?:x|\Z)){0,32})([a-z]\w*)?", re.ASCII)


def make_argument(text: str, parameter: Parameter, random: np.random.Generator) -> Any:
    """Parse one argument into a Python number, or a new contiguous array."""
    if isinstance(parameter, ScalarParameter):
        return _number(text, _dtype(parameter.type))
    if not isinstance(parameter, MemrefParameter):
        return make_array(text, None, None, random)
    static = tuple(size for size in parameter.shape if size is not None)
    dtype = _dtype(parameter.element)
    array = make_array(text, dtype, static if static == parameter.shape else None, random)
    if array.dtype.name not in ELEMENT_TYPES[parameter.element][1]:
        fix = f"save it with .astype('{dtype.name}')" if _is_file(text) else "leave the type out"
        raise UsageError(f"'{text}' holds {array.dtype.name}; {fix}")
    return array


def make_array(
    text: str, dtype: np.dtype | None, shape: Shape | None, random: np.random.Generator
) -> np.ndarray:
    """Parse an array. `dtype` and `shape` are the defaults for what `text` leaves out."""
    if _is_file(text):
        return _load(text, dtype)
    fill, _, layout = text.partition(":")
    given_shape, element = _layout(layout)
    shape, dtype = given_shape or shape, _dtype(element) if element else dtype
    if dtype is None:
        raise UsageError(f"a pointer has no element type; give one, as in '{fill}:1024xf32'")
    if "," in fill:
        return _listed(fill, shape, dtype)
    generate = _generator(fill, dtype, random)
    if shape is None:
        raise UsageError(f"the array needs a shape, as in '{fill}:1024' or '{fill}:16x64'")
    if math.prod(size or 1 for size in shape) * dtype.itemsize > MAX_GENERATED_BYTES:
        raise UsageError(
            f"the array is larger than {MAX_GENERATED_BYTES >> 30} GiB; launch it from Python"
        )
    return generate(math.prod(shape)).reshape(shape)


def _is_file(text: str) -> bool:
    return text.lower().endswith(".npy")


def is_float(dtype: np.dtype) -> bool:
    return "float" in dtype.name


def _dtype(element: str) -> np.dtype:
    name = ELEMENT_TYPES[element][1][0]
    return np.dtype(getattr(ml_dtypes, name, name))


def _layout(text: str) -> tuple[Shape, str | None]:
    layout = _SHAPE.fullmatch(text)
    if not layout:
        raise UsageError(f"expected a shape such as 1024, 16x64 or 16x64xf32, found '{text}'")
    sizes, element = layout.groups()
    if element is not None and element not in ELEMENT_TYPES:
        raise UsageError(f"unknown element type '{element}'; {suggestion(element, ELEMENT_TYPES)}")
    return tuple(int(size) for size in sizes.split("x") if size), element


def _number(text: str, dtype: np.dtype) -> int | float:
    if is_float(dtype):
        return _float(text, dtype)
    spelling = {"true": "1", "false": "0"}.get(text.lower(), text)
    try:
        value = int(spelling, 16 if "0x" in spelling.lower() else 10)
    except ValueError:
        raise UsageError(f"expected an integer, found '{text}'") from None
    bits = 1 if dtype.kind == "b" else dtype.itemsize * 8
    # MLIR's integers are signless, so the signed and the unsigned reading are both taken.
    if not (-(2 ** (bits - 1)) if dtype.kind == "i" else 0) <= value < 2**bits:
        raise UsageError(f"{text} does not fit in {dtype.name}")
    return value


def _float(text: str, dtype: np.dtype) -> float:
    try:
        value = float(text)
    except ValueError:
        raise UsageError(f"expected a number, found '{text}'") from None
    with np.errstate(all="ignore"):
        is_spelt_finite = any(map(str.isdigit, text))  # float("1e999") is infinite too
        if is_spelt_finite and not np.isfinite(np.array(value).astype(dtype)):
            raise UsageError(f"{text} does not fit in {dtype.name}")
    return value


def _typed(values: list[int | float], dtype: np.dtype) -> np.ndarray:
    if is_float(dtype):
        return np.array(values).astype(dtype)
    return np.array([value % 2**64 for value in values], np.uint64).astype(dtype)


def _listed(text: str, shape: Shape | None, dtype: np.dtype) -> np.ndarray:
    values = _typed([_number(it, dtype) for it in text.removesuffix(",").split(",")], dtype)
    if shape and math.prod(shape) != values.size:
        raise UsageError(f"shape {shape} takes {math.prod(shape)} values, found {values.size}")
    return values.reshape(shape or -1)


def _generator(
    fill: str, dtype: np.dtype, random: np.random.Generator
) -> Callable[[int], np.ndarray]:
    """A function from a count to that many values."""
    if fill == "arange":
        return lambda count: _arange(count, dtype)
    if fill == "random":
        integer_range = "0..1" if dtype.kind == "b" else "0..99"
        fill = "-1..1" if is_float(dtype) else integer_range
    if ".." in fill:
        low, high = (_number(it, dtype) for it in fill.split("..", 1))
        if not 0 <= high - low < math.inf:
            raise UsageError(f"expected a finite range LOW..HIGH with LOW <= HIGH, found '{fill}'")
        if is_float(dtype):
            return lambda count: random.uniform(low, high, count).astype(dtype)
        # Drawn in 64 unsigned bits and wrapped, since a signless range may span both readings.
        first, span = np.uint64(low % 2**64), min(int(high - low), 2**64 - 1)
        return lambda count: (first + random.integers(0, span, count, np.uint64, True)).astype(
            dtype
        )
    words = [*_NAMED_FILLS, "true", "false", "inf", "nan"]
    if fill[:1].isalpha() and fill not in words:
        raise UsageError(f"'{fill}' is no .npy file and no fill; {suggestion(fill, _NAMED_FILLS)}")
    value = _number({"zeros": "0", "ones": "1"}.get(fill, fill), dtype)
    return lambda count: _typed([value], dtype).repeat(count)


def _arange(count: int, dtype: np.dtype) -> np.ndarray:
    _number(str(max(count - 1, 0)), dtype)  # Raises if the last value does not fit.
    return np.arange(count).astype(dtype)


def _load(path: str, dtype: np.dtype | None) -> np.ndarray:
    try:
        # Mapped, so that a damaged header cannot ask for more memory than the file holds.
        stored = np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise UsageError(f"cannot read '{path}': {error.strerror}") from None
    except (ValueError, SyntaxError, TypeError, OverflowError, tokenize.TokenError):
        raise UsageError(
            f"'{path}' is cut short or is no .npy file of numbers; write it with numpy.save"
        ) from None
    # NumPy saves bfloat16 and the 8-bit floats as raw bytes.
    if dtype is not None and dtype.isbuiltin == 2 and stored.dtype == f"V{dtype.itemsize}":
        return np.array(stored, order="C").view(dtype)
    if stored.dtype.kind not in "biuf":
        raise UsageError(f"'{path}' holds {stored.dtype}; save it as integers or floats")
    return np.array(stored, stored.dtype.newbyteorder("="), order="C")
