"""Stands in for `cuTensorMapEncodeTiled`, by which host code may make its tensor maps."""

import ctypes

from ...errors import LaunchError
from ..models.tensor_maps import CHUNK, MAP_BYTES, MAX_BOX, MAX_RANK, code_of, encoded

_CODES_IN_PTX = {8: 9, 9: 10, 10: 8}
"""PTX's codes for the types that the driver numbers differently: f64, bf16, and flushed f32."""
_WIDEST_SWIZZLE = 3
"""The driver's higher modes are this 128-byte swizzle with larger atoms."""


def encode_tiled(result: int, *words: int) -> None:
    address, sizes, strides, box, steps = words[2:7]
    element, rank, interleave, swizzle, _, fill = (it % 2**32 for it in (*words[:2], *words[7:]))
    if not 1 <= rank <= MAX_RANK:
        raise _refused(f"{rank} axes", f"1 to {MAX_RANK}")
    fields = {
        "global_address": [address],
        "rank": [rank - 1],
        "elemtype": [code_of(_CODES_IN_PTX.get(element, element))],
        "interleave_layout": [interleave],
        "swizzle_mode": [min(swizzle, _WIDEST_SWIZZLE)],
        "swizzle_atomicity": [max(swizzle - _WIDEST_SWIZZLE, 0)],
        "fill_mode": [fill],
        "global_dim": (ctypes.c_uint64 * rank).from_address(sizes)[:],
        "global_stride": (ctypes.c_uint64 * (rank - 1)).from_address(strides)[:],
        "box_dim": (ctypes.c_uint32 * rank).from_address(box)[:],
        "element_stride": (ctypes.c_uint32 * rank).from_address(steps)[:],
    }
    if any(it % CHUNK for it in (address, *fields["global_stride"])):
        found = f"the address {address:#x} and strides of {fields['global_stride']} bytes"
        raise _refused(found, f"multiples of {CHUNK}")
    if not all(1 <= it <= MAX_BOX for it in fields["box_dim"]):
        raise _refused(f"a box of {fields['box_dim']}", f"sizes from 1 to {MAX_BOX}")
    ctypes.memmove(result, encoded(fields), MAP_BYTES)


def _refused(found: str, wanted: str) -> LaunchError:
    return LaunchError(
        f"the function's host code makes a tensor map with {found}; give it {wanted}"
    )
