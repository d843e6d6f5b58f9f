"""Conversions between types."""

from ...native.code import joined
from ...native.formats import ROUNDINGS, TO_INTEGER, encoded, flushed
from ..step import Step
from ..storage import Unmodelled
from ..syntax import TYPES, U32, Type
from .floats import limited, read_lanes
from .integers import clamped
from .registry import translates

_WHOLE = tuple(f"{mode}i" for mode in ROUNDINGS)


@translates("cvt")
def convert(s: Step) -> None:
    to, source = s.take_type(), s.take_type()
    if any(not it.is_float and (it.lanes > 1 or not 8 <= it.width <= 64) for it in (to, source)):
        raise Unmodelled
    if source.is_float:
        (_between_floats if to.is_float else _to_integer)(s, to, source)
    elif to.is_float:
        _from_integer(s, to, source)
    else:
        d, a = s.operands(2)
        value = s.read(a, source)
        if s.take("sat"):
            value = clamped(value.resize(128, source.is_signed), to)
        s.write(d, value.resize(to.width, source.is_signed), to.is_signed)


def _to_integer(s: Step, to: Type, source: Type) -> None:
    mode, flushes, (d, a) = s.need(*_WHOLE), s.take("ftz"), s.operands(2)
    s.ignore("sat")
    value = read_lanes(s, a, source, flushes and source.element == "f32")[0]
    whole = value.apply(TO_INTEGER[mode[:2]])
    result = whole.apply(f"fpto{'us'[to.is_signed]}i.sat", type_=f"i{to.width}")
    if 64 in (source.width, to.width):
        result = value.is_nan().select(1 << to.width - 1, result)
    s.write(d, result, to.is_signed)


def _from_integer(s: Step, to: Type, source: Type) -> None:
    mode, limit, (d, a) = s.take(*ROUNDINGS) or "rn", s.take("sat"), s.operands(2)
    s.ignore("ftz")
    name = "sitofp" if source.is_signed else "uitofp"
    if to.element in ("f32", "f64"):
        s.round_next_entry(mode)
        value = s.read(a, source).cast(name, to.element)
        s.write(d, limited(value if source.is_signed else value.apply("fabs"), limit))
        return
    whole = s.read(a, source).resize(64, source.is_signed)
    # Digits that an f64 would round away are folded into one that it keeps.
    is_large = whole.cast(name, "f64").apply("fabs").compare("oge", 2.0**53)
    folded = (is_large & (whole & 0x7FF).compare("ne", 0)).select(whole & ~0x7FF | 0x800, whole)
    s.write(d, encoded(limited(folded.cast(name, "f64"), limit), to.element, to.width, mode))


def _between_floats(s: Step, to: Type, source: Type) -> None:
    mode, whole = s.take(*TO_INTEGER) or "rn", s.take(*_WHOLE)
    flushes, limit, is_finite = s.take("ftz"), s.take("sat", "relu"), bool(s.take("satfinite"))
    if source.lanes > to.lanes or source.element == "tf32":
        raise Unmodelled
    d, *sources = s.operands(1 + to.lanes // source.lanes)
    results = []
    for operand in reversed(sources):
        for value in read_lanes(s, operand, source, flushes and source.element == "f32"):
            value = limited(value.apply(TO_INTEGER[whole[:2]]) if whole else value, limit)
            bits = encoded(value, to.element, to.width // to.lanes, mode, is_finite)
            results.append(flushed(bits, "f32") if flushes and to.element == "f32" else bits)
    s.write(d, joined(results))


@translates("cvt.pack.sat")
def pack(s: Step) -> None:
    name = s.need(*(f"{kind}{bits}" for kind in "us" for bits in (2, 4, 8, 16)))
    to, source = Type(name, int(name[1:])), TYPES[s.need("s32")]
    d, a, b, *rest = s.operands(4 if s.take("b32") else 3)
    result = joined([clamped(s.read(it, source), to) for it in (b, a)]).resize(32)
    if rest and to.width < 16:
        result |= s.read(rest[0], U32) << 2 * to.width
    s.write(d, result)
