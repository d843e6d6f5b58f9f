"""The 128 bytes of a tensor map, laid out as CuTe DSL's host code writes them for the hardware."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

MAP_BYTES, MAX_RANK, MAX_BOX, CHUNK = 128, 5, 256, 16


class Field(NamedTuple):
    """A bit field that holds `(value - bias) >> shift`. Four more bits may lie at `upper`."""

    start: int
    width: int
    bias: int = 0
    shift: int = 0
    upper: int | None = None


FIELDS: dict[str, list[Field]] = {
    "global_address": [Field(0, 64)],
    "rank": [Field(68, 3)],
    "elemtype": [Field(71, 4)],
    "interleave_layout": [Field(75, 2)],
    "swizzle_mode": [Field(77, 2)],
    "fill_mode": [Field(79, 1)],
    "swizzle_atomicity": [Field(83, 2)],
    "global_stride": [Field(96 + 32 * it, 32, shift=4, upper=224 + 4 * it) for it in range(4)],
    "global_dim": [Field(256 + 32 * it, 32, bias=1) for it in range(MAX_RANK)],
    "element_stride": [Field(416 + 3 * it, 3, bias=1) for it in range(MAX_RANK)],
    "box_dim": [Field(440 + 8 * it, 8, bias=1) for it in range(MAX_RANK)],
}
"""The fields, by their names in `tensormap.replace`, for each axis from the innermost."""


class Element(NamedTuple):
    name: str
    bits: int
    shared_bits: int
    """The bits that it takes in shared memory, padding included."""


_PLAIN = ("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f32", "f64", "bf16")
ELEMENTS = (
    *(Element(it, bits, bits) for it in _PLAIN for bits in [int(it.lstrip("usbf"))]),
    Element("b4", 4, 4),
    Element("b4", 4, 8),
    Element("b6", 6, 8),
)
"""The element types, indexed by their codes in a map."""
_CODES_IN_PTX = {11: 7, 12: 8, 13: 11, 14: 12, 15: 13}


def code_of(code_in_ptx: int) -> int:
    """Convert PTX's code for a type to a map's. PTX has two more, for f32 rounded to tf32."""
    return _CODES_IN_PTX.get(code_in_ptx, code_in_ptx)


def with_field(bits: int, name: str, axis: int, value: int) -> int:
    field = FIELDS[name][axis]
    value = value - field.bias >> field.shift
    parts = [(field.start, field.width, value)]
    parts += [(field.upper, 4, value >> field.width)] if field.upper else []
    for start, width, part in parts:
        mask = (1 << width) - 1
        bits = bits & ~(mask << start) | (part & mask) << start
    return bits


def encoded(fields: Mapping[str, Iterable[int]]) -> bytes:
    """A map with these values for the first axes of its fields."""
    bits = 0
    for name, values in fields.items():
        for axis, value in enumerate(values):
            bits = with_field(bits, name, axis, int(value))
    return bits.to_bytes(MAP_BYTES, "little")


def fields_of(bits: int) -> dict[str, list[int]]:
    def read(field: Field) -> int:
        value = bits >> field.start & (1 << field.width) - 1
        value |= (bits >> field.upper & 15) << field.width if field.upper else 0
        return (value << field.shift) + field.bias

    return {name: [read(it) for it in fields] for name, fields in FIELDS.items()}


def swizzled(addresses: np.ndarray, span: int, atom: int = CHUNK) -> np.ndarray:
    """Where the hardware puts bytes of shared memory, if it swizzles atoms within `span` bytes."""
    return addresses ^ (addresses >> 7 & max(span // atom, 1) - 1) * atom
