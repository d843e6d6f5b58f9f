"""Float arithmetic. Approximations are computed exactly."""

import math
from collections.abc import Callable

from ...native.code import Value, joined
from ...native.formats import ROUNDINGS, decoded, encoded, flushed, power_of_two
from ..operands import Operand
from ..step import Step
from ..syntax import TYPES, Type
from .registry import translates

FLOATS = ("f16", "f16x2", "bf16", "bf16x2", "f32", "f32x2", "f64")


def _fused(a: Value, b: Value, c: Value) -> Value:
    return a.apply("fma", b, c)


def _fused_halves(a: Value, b: Value, c: Value) -> Value:
    """A fused multiply-add of 16-bit floats. It rounds to odd, to avoid double rounding."""
    product = a * b
    total = product + c
    part = total - product
    error = (product - (total - part)) + (c - part)
    bits = total.bits()
    is_too_far = (bits ^ error.bits()).compare("slt", 0)
    odd = (bits - is_too_far.resize(64) | 1).real()
    return error.compare("one", 0.0).select(odd, total)


def _in_double(name: str) -> Callable[[Value], Value]:
    return lambda a: a.cast("fpext", "f64").apply(name).cast("fptrunc", a.type)


def _power_of_two(a: Value) -> Value:
    """Compute 2^a by its series, to 43 bits. The C library would take one lane at a time."""
    x = a.cast("fpext", "f64")
    x = x.compare("olt", -200.0).select(-200.0, x.compare("ogt", 200.0).select(200.0, x))
    whole = x.apply("roundeven")
    rest, total = (x - whole) * math.log(2), x.like(0.0)
    for power in reversed(range(11)):
        total = total.apply("fmuladd", rest, 1 / math.factorial(power))
    exponent = (whole + 1.5 * 2**52).bits()  # Its lowest bits hold the integer.
    return (total * power_of_two(exponent)).cast("fptrunc", a.type)


def _reciprocal_root(a: Value) -> Value:
    root = a.cast("fpext", "f64").apply("sqrt")
    return (root.like(1.0) / root).cast("fptrunc", a.type)


_OPERATIONS: dict[str, tuple[int, Callable[..., Value]]] = {
    "add": (2, lambda a, b: a + b),
    "sub": (2, lambda a, b: a - b),
    "mul": (2, lambda a, b: a * b),
    "div": (2, lambda a, b: a / b),
    "fma": (3, _fused),
    "mad": (3, _fused),
    "rcp": (1, lambda a: a.like(1.0) / a),
    "sqrt": (1, lambda a: a.apply("sqrt")),
    "rsqrt": (1, _reciprocal_root),
    "ex2": (1, _power_of_two),
    "lg2": (1, _in_double("log2")),
    **{name: (1, _in_double(name)) for name in ("sin", "cos", "tanh")},
}


def read_lanes(s: Step, operand: Operand, type_: Type, flushes: object = False) -> list[Value]:
    lanes = s.read(operand, type_).split(type_.lanes)
    return [decoded(flushed(it, type_.element) if flushes else it, type_.element) for it in lanes]


def limited(value: Value, limit: str | None) -> Value:
    """What `.sat` or `.relu` makes of a result."""
    if limit == "sat":
        return value.compare("ogt", 0.0).select(value.apply("minnum", 1.0), 0.0)
    return value.compare("ole", 0.0).select(0.0, value) if limit else value


def _write_lanes(s: Step, d: Operand, lanes: list[Value], type_: Type, flushes: object) -> None:
    parts = [encoded(it, type_.element, type_.width // type_.lanes) for it in lanes]
    s.write(d, joined([flushed(it, type_.element) if flushes else it for it in parts]))


@translates(*_OPERATIONS, floats=True)
def arithmetic(s: Step) -> None:
    count, compute = _OPERATIONS[s.name]
    type_, (d, *sources) = s.take_type(*FLOATS), s.operands(count + 1)
    mode, flushes, limit = s.take(*ROUNDINGS), s.take("ftz"), s.take("sat", "relu")
    s.ignore("approx", "full")
    # With a second type, all operands but the last are narrow.
    narrow = TYPES.get(s.take("f16", "bf16") or "") if type_ == TYPES["f32"] else None
    if compute is _fused and type_.element in ("f16", "bf16"):
        compute = _fused_halves
    s.round_next_entry(mode)
    operands = [read_lanes(s, it, narrow or type_, flushes) for it in sources[:-1]]
    if narrow:
        operands = [[it.cast("fptrunc", "f32")] for [it] in operands]
    operands.append(read_lanes(s, sources[-1], type_, flushes))
    results = [limited(compute(*lane), limit) for lane in zip(*operands, strict=True)]
    _write_lanes(s, d, results, type_, flushes)


@translates("abs", "neg", floats=True)
def sign(s: Step) -> None:
    type_, flushes, (d, source) = s.take_type(*FLOATS), s.take("ftz"), s.operands(2)
    results = []
    for bits in s.read(source, type_).split(type_.lanes):
        bits, top = flushed(bits, type_.element) if flushes else bits, 1 << bits.width - 1
        results.append(bits ^ top if s.name == "neg" else bits & top - 1)
    s.write(d, joined(results))


@translates("copysign")
def copy_sign(s: Step) -> None:
    type_, (d, a, b) = s.take_type("f32", "f64"), s.operands(3)
    s.write(d, s.read(b, type_).real().apply("copysign", s.read(a, type_).real()))


def float_extreme(name: str, a: Value, b: Value, keeps_nan: object = False) -> Value:
    """The minimum or maximum. -0 is below 0, and a NaN is ignored unless `keeps_nan`."""
    result = a.apply(f"{name}imum", b)
    return result if keeps_nan else a.is_nan().select(b, b.is_nan().select(a, result))


@translates("min", "max", floats=True)
def minimum_or_maximum(s: Step) -> None:
    type_, (d, *sources) = s.take_type(*FLOATS), s.operands(3, 4)
    flushes, keeps_nan, signs, sizes = map(s.take, ("ftz", "NaN", "xorsign", "abs"))
    operands = [read_lanes(s, it, type_, flushes) for it in sources if it is not None]
    results = []
    for lane in zip(*operands, strict=True):
        result, *others = (it.apply("fabs") if sizes else it for it in lane)
        for other in others:
            result = float_extreme(s.name, result, other, keeps_nan)
        if signs:
            result = result.apply("copysign", (lane[0].bits() ^ lane[1].bits()).real())
        results.append(result)
    _write_lanes(s, d, results, type_, flushes)


@translates("testp")
def classify(s: Step) -> None:
    kind = s.need("finite", "infinite", "number", "notanumber", "normal", "subnormal")
    type_, (d, source) = s.take_type("f32", "f64"), s.operands(2)
    size = s.read(source, type_).real().apply("fabs")
    is_finite = size.compare("olt", math.inf)
    smallest = 2.0**-126 if type_.width == 32 else 2.0**-1022
    is_subnormal = size.compare("olt", smallest) & size.compare("one", 0.0)
    answers = {
        "finite": is_finite,
        "infinite": size.compare("oeq", math.inf),
        "number": ~size.is_nan(),
        "notanumber": size.is_nan(),
        "normal": is_finite & ~is_subnormal,
        "subnormal": is_subnormal,
    }
    s.write(d, answers[kind])
