"""Integer arithmetic."""

from ...models import faults
from ...native.code import Value, joined
from ..state import Calling
from ..step import Step
from ..storage import Unmodelled
from ..syntax import PRED, U32, Type
from .registry import translates

INTEGERS = tuple(f"{kind}{bits}" for kind in "su" for bits in (16, 32, 64))
_PACKED = (*INTEGERS, "s16x2", "u16x2")


def clamped(value: Value, to: Type) -> Value:
    """Saturate a wider signed value to the type `to`."""
    highest = (1 << to.width - to.is_signed) - 1
    lowest = ~highest if to.is_signed else 0
    return value.apply("smax", lowest).apply("smin", highest).resize(to.width)


def extreme(name: str, a: Value, b: Value, is_signed: bool) -> Value:
    return a.apply("us"[is_signed] + name, b)


def _sum(s: Step, a: Value, b: Value, type_: Type, subtracts: bool = False) -> Value:
    """Add or subtract, with the saturation and the carries that the opcode asks for."""
    takes_carry, gives_carry = s.name.endswith("c"), s.take("cc")
    saturates = s.take("sat")
    if not (takes_carry or gives_carry or saturates):
        return a - b if subtracts else a + b
    a, b = (it.resize(2 * type_.width, bool(saturates)) for it in (a, b))
    carry = s.storage.own_register("carry", PRED)
    if takes_carry:
        b += s.read(carry, PRED).resize(b.width)
    wide = a - b if subtracts else a + b
    if gives_carry:
        s.write(carry, wide.field(type_.width, 1))
    return clamped(wide, type_) if saturates else wide.resize(type_.width)


@translates("add", "addc", "sub", "subc", floats=False)
def add(s: Step) -> None:
    type_, (d, *sources) = s.take_type(*_PACKED), s.operands(3)
    a, b = (s.read(it, type_).split(type_.lanes) for it in sources)
    lane = type_._replace(width=a[0].width)
    s.write(d, joined([_sum(s, x, y, lane, "sub" in s.name) for x, y in zip(a, b, strict=True)]))


@translates("mul", "mad", "madc", "mul24", "mad24", floats=False)
def multiply(s: Step) -> None:
    part, type_ = s.need("lo", "hi", "wide"), s.take_type(*INTEGERS)
    d, *sources = s.operands(3 if "mul" in s.name else 4)
    a, b = (s.read(it, type_) for it in sources[:2])
    high = type_.width
    if s.name.endswith("24"):
        a, b, high = a.resize(24), b.resize(24), 16
    width = type_.width * (1 if part == "lo" else 2)
    result = a.resize(width, type_.is_signed) * b.resize(width, type_.is_signed)
    if part == "hi":
        result = result.field(high, type_.width)
    if sources[2:]:
        type_ = type_._replace(width=result.width)
        result = _sum(s, result, s.read(sources[2], type_), type_)
    s.write(d, result)


@translates("div", "rem", floats=False)
def divide(s: Step) -> None:
    """Divide without trapping on zero or on overflow, as a GPU does."""
    type_, (d, *sources) = s.take_type(*INTEGERS), s.operands(3)
    a, b = (s.read(it, type_) for it in sources)
    is_zero = b.compare("eq", 0)
    traps = is_zero
    if type_.is_signed:
        traps |= b.compare("eq", -1) & a.compare("eq", 1 << type_.width - 1)
    result = a.binary("us"[type_.is_signed] + s.name, traps.select(1, b))
    s.write(d, is_zero.select(-1, result))
    s.ask(faults.undefined_quotient, s.site(), when=is_zero, calling=Calling.AT_ONCE)


@translates("abs", "neg", floats=False)
def sign(s: Step) -> None:
    type_, (d, source) = s.take_type("s16", "s32", "s64"), s.operands(2)
    a = s.read(source, type_)
    s.write(d, -a if s.name == "neg" else a.compare("slt", 0).select(-a, a))


@translates("min", "max", floats=False)
def minimum_or_maximum(s: Step) -> None:
    type_, (d, *sources) = s.take_type(*_PACKED), s.operands(3)
    a, b = (s.read(it, type_).split(type_.lanes) for it in sources)
    lanes = [extreme(s.name, x, y, type_.is_signed) for x, y in zip(a, b, strict=True)]
    s.write(d, joined([it.apply("smax", 0) for it in lanes] if s.take("relu") else lanes))


@translates("sad")
def absolute_difference(s: Step) -> None:
    type_, (d, *sources) = s.take_type(*INTEGERS), s.operands(4)
    a, b, c = (s.read(it, type_) for it in sources)
    s.write(d, extreme("max", a, b, type_.is_signed) - extreme("min", a, b, type_.is_signed) + c)


_VIDEO = ("add", "sub", "avrg", "absdiff", "min", "max")


@translates(*(f"v{name}{lanes}" for name in _VIDEO for lanes in (2, 4)))
def video(s: Step) -> None:
    """Translate the SIMD video instructions, on the bytes or half words of whole registers."""
    to, *types = (s.take_type("u32", "s32") for _ in range(3))
    name, count, (d, *sources) = s.name[1:-1], int(s.name[-1]), s.operands(4)
    if any("." in getattr(it, "text", "") for it in s.given):
        raise Unmodelled("with a choice of lanes")
    a, b, total = (s.read(it, U32) for it in sources)
    lanes = []
    for pair in zip(a.split(count), b.split(count), strict=True):
        x, y = (it.resize(32, type_.is_signed) for it, type_ in zip(pair, types, strict=True))
        low, high = x.apply("smin", y), x.apply("smax", y)
        average = (x + y + (x + y).compare("sge", 0).resize(32)).binary("ashr", 1)
        lanes.append((x + y, x - y, average, high - low, low, high)[_VIDEO.index(name)])
    if s.take("add"):
        return s.write(d, sum(lanes, total))
    lane, saturates = to._replace(width=32 // count), s.take("sat")
    s.write(d, joined([clamped(it, lane) if saturates else it.resize(lane.width) for it in lanes]))


@translates("dp4a", "dp2a")
def dot_product(s: Step) -> None:
    half = s.need("lo", "hi") if s.name == "dp2a" else None
    left, right = s.take_type("u32", "s32"), s.take_type("u32", "s32")
    d, *sources = s.operands(4)
    a, b, total = (s.read(it, U32) for it in sources)
    for x, y in zip(a.split(2 if half else 4), b.split(4)[2 * (half == "hi") :], strict=False):
        total += x.resize(32, left.is_signed) * y.resize(32, right.is_signed)
    s.write(d, total)
