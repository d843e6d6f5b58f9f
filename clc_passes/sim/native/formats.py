"""Converts between a float of any format and `f64`, which holds each of their values exactly."""

import math
from typing import NamedTuple

from .code import Value

ROUNDINGS = ("rn", "rz", "rm", "rp")
TO_INTEGER = {"rn": "roundeven", "rz": "trunc", "rm": "floor", "rp": "ceil", "rna": "round"}
_FRACTION, _BIAS = 52, 1023


class Format(NamedTuple):
    exponent: int
    fraction: int
    largest: int
    """The bits of the largest finite value."""
    has_infinity: bool = True

    @property
    def sign(self) -> int:
        return 1 << self.exponent + self.fraction

    @property
    def lowest_exponent(self) -> int:
        return 2 - (1 << self.exponent - 1)


FORMATS = {
    "f32": Format(8, 23, 0x7F7FFFFF),
    "tf32": Format(8, 10, 0x3FBFF),
    "f16": Format(5, 10, 0x7BFF),
    "bf16": Format(8, 7, 0x7F7F),
    "e5m2": Format(5, 2, 0x7B),
    "e4m3": Format(4, 3, 0x7E, False),
    "e3m2": Format(3, 2, 0x1F, False),
    "e2m3": Format(2, 3, 0x1F, False),
    "e2m1": Format(2, 1, 0x7, False),
}


def flushed(bits: Value, element: str) -> Value:
    """Flush a subnormal to zero."""
    fraction = FORMATS[element].fraction if element != "f64" else _FRACTION
    sign = 1 << bits.width - 1
    return (bits & sign - 1).compare("ult", 1 << fraction).select(bits & sign, bits)


def decoded(bits: Value, element: str) -> Value:
    """Decode a float's bits. An `f32` stays one, and any other format becomes an `f64`."""
    if element in ("f32", "f64"):
        return bits.real()
    return _widen(bits.resize(64), element)


def encoded(
    value: Value, element: str, width: int, mode: str = "rn", is_finite: bool = False
) -> Value:
    """The bits of `value` in a format. `is_finite` saturates."""
    if element == "f32" and mode == "rn" and not is_finite:
        value = value.cast("fptrunc", "f32")
    if element == value.type and not is_finite:
        return value.is_nan().select(0x7FFFFFFF, value.bits()) if width == 32 else value.bits()
    value = value.cast("fpext", "f64")
    if element == "f64":
        return value.bits()
    return _narrow(value, element, mode, is_finite).resize(width)


def power_of_two(exponent: Value) -> Value:
    return (exponent + _BIAS << _FRACTION).real()


def _widen(bits: Value, element: str) -> Value:
    if element == "ue8m0":
        return bits.compare("eq", 0xFF).select(math.nan, power_of_two(bits - 127))
    form = FORMATS[element]
    size = bits & form.sign - 1
    # With its fraction where an f64 has one, only the exponent's bias is wrong.
    value = (size << _FRACTION - form.fraction).real() * 2.0 ** (_BIAS - 1 + form.lowest_exponent)
    value = size.compare("ugt", form.largest).select(math.nan, value)
    if form.has_infinity:
        value = size.compare("eq", form.largest + 1).select(math.inf, value)
    return (bits & form.sign).compare("ne", 0).select(-value, value)


def _narrow(value: Value, element: str, mode: str, is_finite: bool) -> Value:
    bits = value.bits()
    exponent = (bits >> _FRACTION & 0x7FF) - _BIAS
    if element == "ue8m0":
        exponent = exponent.apply("smax", -127)
        goes_up = value.apply("fabs").compare("ogt", power_of_two(exponent)) & (mode == "rp")
        code = (exponent + goes_up.resize(64) + 127).apply("smin", 0xFF - is_finite)
        return value.is_nan().select(0xFF, code)
    form, is_negative = FORMATS[element], bits.compare("slt", 0)
    exponent = exponent.apply("smax", form.lowest_exponent).apply("smin", 512)
    # `rint` follows the CPU's mode, which is to nearest except in a probe.
    whole = "rint" if mode == "rn" else TO_INTEGER[mode]
    digits = (value * power_of_two(-exponent + form.fraction)).apply(whole).apply("fabs")
    size = (digits.compare("olt", 2.0**40).select(digits, 2.0**40) + 2.0**52).bits() & 2**41 - 1
    size += exponent - form.lowest_exponent << form.fraction
    beyond = size.like(form.largest)
    if form.has_infinity and not is_finite:
        rounds_away = {"rz": is_negative.like(0), "rm": is_negative, "rp": ~is_negative}
        is_infinite = value.apply("fabs").compare("oeq", math.inf)
        beyond += (rounds_away.get(mode, is_negative.like(1)) | is_infinite).resize(64)
    size = size.compare("ugt", form.largest).select(beyond, size)
    result = value.is_nan().select(form.sign - 1, is_negative.select(size | form.sign, size))
    return result << 13 if element == "tf32" else result
