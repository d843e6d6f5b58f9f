"""The arithmetic of tensor cores, to the bit.

For each output, a tensor core forms exact products and aligns them and the accumulator to the
largest exponent. It cuts each term to a fixed number of fraction bits, and adds the terms exactly.
The rule is that of MMA-Sim (arXiv 2511.10909).
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import ml_dtypes
import numpy as np

from ..engine.shared import host_bytes

_FLOATS = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e5m2": ml_dtypes.float8_e5m2,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e3m2": ml_dtypes.float6_e3m2fn,
    "e2m3": ml_dtypes.float6_e2m3fn,
    "e2m1": ml_dtypes.float4_e2m1fn,
    "ue8m0": ml_dtypes.float8_e8m0fnu,
    "ue4m3": ml_dtypes.float8_e4m3fn,
    "tf32": np.float32,
    "f32": np.float32,
    "f64": np.float64,
}
BITS = {
    **{name: ml_dtypes.finfo(it).bits for name, it in _FLOATS.items()},
    **{f"{sign}{bits}": bits for sign in "su" for bits in (4, 8, 32)},
}
_TF32_MASK = 0xFFFFE000


class Elements(NamedTuple):
    """A matrix in the host's memory. `places` has each element's distance from there, in bits."""

    type: str
    address: int
    places: np.ndarray


class Rule(NamedTuple):
    """How one instruction adds. It works through K in `steps` equal parts, and rounds each."""

    fraction_bits: int = 25
    steps: int = 1
    is_emulated: bool = False
    """Whether fp8 is run as f16, on alternate pairs, and the accumulator is added last."""
    group: int = 1
    """How many products are added exactly before they are aligned."""
    saturates: bool = False


def rule_for(instruction: str, sm: int, element: str, depth: int, saturates: bool = False) -> Rule:
    is_fp8 = element in ("e4m3", "e5m2")
    if element[0] in "su":
        return Rule(saturates=saturates)
    if element == "e2m1" and depth == 64:
        return Rule(35, group=16)
    if instruction == "wgmma":
        return Rule(13 if is_fp8 else 25)
    if instruction == "mma" and sm < 90:
        return Rule(13 if is_fp8 else 24, max(depth * BITS[element] // 128, 1))
    if instruction == "mma" and is_fp8 and sm < 120:
        return Rule(steps=depth // 16, is_emulated=True)
    return Rule()


def multiply(
    rule: Rule,
    a: Elements,
    b: Elements,
    c: Elements | None,
    d: Elements,
    *,
    sign: int = 1,
    c_scale: float = 1,
    scales: tuple[Elements, Elements] | None = None,
) -> None:
    """d = sign * a @ b.T + c_scale * c. Each scale covers an equal part of a row of a or b."""
    with np.errstate(all="ignore"):
        left, right = sign * _values(a), _values(b)
        total = np.zeros(d.places.shape) if c is None else c_scale * _values(c)
        if d.type == "s32":
            total = total + left @ right.T
            total = total.clip(-(2**31), 2**31 - 1) if rule.saturates else total
            return _store(d, total.astype(np.int64).astype(np.int32))
        if d.type == "f64":
            for k in range(left.shape[1]):
                product = left[:, None, k].astype(np.longdouble) * right[:, k]
                total = (product + total).astype(np.float64)
            return _store(d, total)
        types = ("f16", "f16") if rule.is_emulated else (a.type, b.type)
        units = [_units(it, type_) for it, type_ in zip((left, right), types, strict=True)]
        if rule.group > 1:
            units = [np.ones_like(it) for it in units]
        for index, scale in enumerate(scales or ()):
            factors = np.abs(_values(scale)).repeat(left.shape[1] // scale.places.shape[1], 1)
            (left, right)[index][:] *= factors
            units[index] *= _units(factors, scale.type)
        order = np.arange(left.shape[1]).reshape(rule.steps, -1)
        last = total
        if rule.is_emulated:
            total = np.zeros_like(total)
            order = order.reshape(-1, rule.steps, 2).transpose(1, 0, 2).reshape(rule.steps, -1)
        for part in order:
            terms, sizes = (x.T[part, :, None] * y.T[part, None] for x, y in ((left, right), units))
            terms = terms.reshape(-1, rule.group, *total.shape).sum(1)
            total = _step(rule, terms, sizes.max(0), total, d.type)
        result = (total + last if rule.is_emulated else total).astype(_FLOATS[d.type])
        bits = result.view(f"u{result.itemsize}")
        bits[np.isnan(result)] = 2 ** (BITS[d.type] - 1) - 1
        _store(d, bits)


def _step(
    rule: Rule, terms: np.ndarray, largest: np.ndarray, total: np.ndarray, type_: str
) -> np.ndarray:
    largest = np.maximum(largest, _units(total, type_)).clip(2.0**-400, 2.0**400)
    unit = largest * 2.0**-rule.fraction_bits
    total = (np.trunc(terms / unit).sum(0) + np.trunc(total / unit)) * unit + 0.0
    if type_ == "f16":
        return total.astype(np.float16).astype(np.float64)
    unit = _units(total, "f32").clip(2.0**-126, 2.0**400) * 2.0 ** -min(rule.fraction_bits, 23)
    return (np.trunc(total / unit) * unit).astype(np.float32).astype(np.float64)


def _units(values: np.ndarray, type_: str) -> np.ndarray:
    """Two to the power of each value's exponent, as its type stores that. Zero has none."""
    powers = (np.ascontiguousarray(values).view(np.uint64) & np.uint64(0x7FF << 52)).view("f8")
    smallest = float(ml_dtypes.finfo(_FLOATS[type_]).smallest_normal)
    return np.where(values == 0, 0, powers.clip(smallest, 2.0**200))


@functools.cache
def _table(type_: str) -> np.ndarray:
    """The value of each pattern of bits."""
    width = BITS[type_]
    codes = np.arange(1 << width)
    if type_ in _FLOATS:
        return codes.astype(f"u{-(-width // 8)}").view(_FLOATS[type_]).astype(np.float64)
    return (codes - (codes >> width - 1 << width) * (type_[0] == "s")).astype(np.float64)


def _memory(matrix: Elements) -> np.ndarray:
    return host_bytes(matrix.address, (int(matrix.places.max()) + BITS[matrix.type] + 7) // 8)


def _values(matrix: Elements) -> np.ndarray:
    width, data, places = BITS[matrix.type], _memory(matrix), matrix.places
    if width < 8:
        pairs = np.append(data, 0)[[places >> 3, (places >> 3) + 1]].astype(np.uint16)
        codes = (pairs[0] | pairs[1] << 8) >> (places & 7) & (1 << width) - 1
    else:
        codes = data.view(f"u{width // 8}")[places // width]
    if width <= 16:
        return _table(matrix.type)[codes]
    codes = codes & np.uint32(_TF32_MASK) if matrix.type == "tf32" else codes
    return codes.view(_FLOATS.get(matrix.type, np.int32)).astype(np.float64)


def _store(matrix: Elements, values: np.ndarray) -> None:
    _memory(matrix).view(values.dtype)[matrix.places // BITS[matrix.type]] = values
