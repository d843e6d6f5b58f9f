"""`TensorMap`, the argument that stands for a `CUtensorMap`."""

import numbers
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from ..errors import LaunchError, shown
from .models.tensor_maps import CHUNK, ELEMENTS, MAX_BOX, MAX_RANK, encoded

_SWIZZLES = (0, 32, 64, 128)
_PADDED_FP4 = 12


@dataclass(frozen=True, eq=False)
class TensorMap:
    """Describes an array to TMA, which copies one `box` at a time. Raises `LaunchError`.

    `box` has the array's axes in the array's order, so the last is the contiguous one. `swizzle` is
    the span in bytes: 0, 32, 64 or 128. `fill` is what lies outside the array: "zero" or "nan".
    `padded_fp4` reads each byte as two values, which take a byte each in shared memory.
    """

    array: np.ndarray
    box: Sequence[int]
    _: KW_ONLY
    swizzle: int = 0
    fill: str = "zero"
    padded_fp4: bool = False

    def __post_init__(self) -> None:
        if problem := self._problem():
            raise LaunchError(f"TensorMap: {problem}")

    def _problem(self) -> str | None:
        array, box = self.array, self.box
        if not isinstance(array, np.ndarray) or array.dtype.hasobject:
            return f"expected a NumPy array of numbers, found {type(array).__name__}"
        if not 1 <= array.ndim <= MAX_RANK or not array.size or array.itemsize not in (1, 2, 4, 8):
            return f"expected 1 to {MAX_RANK} axes, none empty, found {array.dtype}{array.shape}"
        if not (
            isinstance(box, Sequence | np.ndarray)
            and len(box) == array.ndim
            and all(isinstance(it, numbers.Integral) and 1 <= int(it) <= MAX_BOX for it in box)
        ):
            return f"box must have {array.ndim} sizes from 1 to {MAX_BOX}, found {shown(box)}"
        if self.swizzle not in _SWIZZLES or self.fill not in ("zero", "nan"):
            return f"swizzle must be one of {_SWIZZLES}, and fill 'zero' or 'nan'"
        *outer, inner = array.strides
        stepped = [it for it, size in zip(outer, array.shape, strict=False) if size > 1]
        is_dense = inner == array.itemsize or array.shape[-1] == 1
        if not is_dense or any(it % CHUNK or it < 0 for it in (*stepped, array.ctypes.data)):
            return (
                f"rows must be contiguous and start at multiples of {CHUNK} bytes, found strides "
                f"{array.strides}; pass a slice of a padded copy"
            )
        row = box[-1] * array.itemsize
        if row % CHUNK or row > (self.swizzle or row):
            return (
                f"a row of the box must be a multiple of {CHUNK} bytes, and fit in the swizzle's "
                f"span, found {row} bytes"
            )
        return None

    def __bytes__(self) -> bytes:
        array = self.array
        names = [it.name for it in ELEMENTS]
        name = array.dtype.name.replace("float", "f").replace("uint", "u").replace("int", "s")
        code = names.index(name if name in names else f"u{8 * array.itemsize}")
        sizes = [array.shape[-1] << self.padded_fp4, *array.shape[-2::-1]][: array.ndim]
        fields: dict[str, Sequence[int]] = {
            "global_address": [array.ctypes.data],
            "rank": [array.ndim - 1],
            "elemtype": [_PADDED_FP4 if self.padded_fp4 else code],
            "swizzle_mode": [_SWIZZLES.index(self.swizzle)],
            "fill_mode": [self.fill == "nan"],
            "global_stride": array.strides[:-1][::-1],
            "global_dim": sizes,
            "box_dim": self.box[::-1],
        }
        return encoded(fields)
