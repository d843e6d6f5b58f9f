"""Moves, logic, shifts and fields of bits."""

from ...native.code import Value, joined
from ..step import Step
from ..syntax import PRED, U32
from .integers import INTEGERS
from .registry import translates

BITS = ("b16", "b32", "b64")
_WIDE = ("u32", "s32", "u64", "s64")

# For each value of the selector's low bits, the selector that means the same in the default mode.
_PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def _shifted(value: Value, name: str, count: Value) -> Value:
    """Shift by any count. LLVM's shifts allow only counts below the width."""
    is_within = count.compare("ult", value.width)
    result = value.binary(name, is_within.select(count, value.width - 1).resize(value.width))
    return result if name == "ashr" else is_within.select(result, 0)


def _low_mask(like: Value, count: Value) -> Value:
    return ~_shifted(like.like(-1), "shl", count)


def _leading_zeroes(value: Value) -> Value:
    return value.zeroes("l").resize(32)


@translates("mov")
def move(s: Step) -> None:
    count = int((s.take("v2", "v4") or "v1")[1])
    type_, (d, source) = s.take_type(), s.operands(2)
    pairs = (
        zip(s.items(d, count), s.items(source, count), strict=True) if count > 1 else [(d, source)]
    )
    for to, value in [(to, s.read(it, type_)) for to, it in pairs]:
        s.write(to, value)


@translates("and", "or", "xor")
def logic(s: Step) -> None:
    type_, (d, a, b) = s.take_type("pred", *BITS), s.operands(3)
    s.write(d, s.read(a, type_).binary(s.name, s.read(b, type_)))


@translates("not", "cnot")
def invert(s: Step) -> None:
    type_, (d, source) = s.take_type("pred", *BITS), s.operands(2)
    a = s.read(source, type_)
    s.write(d, ~a if s.name == "not" else a.compare("eq", 0).resize(a.width))


@translates("lop3")
def look_up(s: Step) -> None:
    combine, type_ = s.take("and", "or"), s.take_type("b32")
    d, *sources = s.operands(6 if combine else 5)
    a, b, c = (s.read(it, type_) for it in sources[:3])
    table, result = s.integer(sources[3]), a.like(0)
    for row in range(8):
        if table >> row & 1:
            result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    d, predicate = s.pair(d)
    if combine:
        s.write(predicate, result.compare("ne", 0).binary(combine, s.read(sources[4], PRED)))
    s.write(d, result)


@translates("shl", "shr")
def shift(s: Step) -> None:
    type_, (d, a, count) = s.take_type(*BITS, *INTEGERS), s.operands(3)
    name = "shl" if s.name == "shl" else "ashr" if type_.is_signed else "lshr"
    s.write(d, _shifted(s.read(a, type_), name, s.read(count, U32)))


@translates("shf.l", "shf.r")
def funnel_shift(s: Step) -> None:
    mode, type_, (d, *sources) = s.need("clamp", "wrap"), s.take_type("b32"), s.operands(4)
    low, high, count = (s.read(it, type_) for it in sources)
    count = (count.apply("umin", 32) if mode == "clamp" else count & 31).resize(64)
    both = joined([low, high])
    s.write(d, (both << count).field(32, 32) if s.name == "shf.l" else (both >> count).resize(32))


@translates("popc", "clz", "brev")
def count_or_reverse(s: Step) -> None:
    type_, (d, source) = s.take_type("b32", "b64"), s.operands(2)
    a = s.read(source, type_)
    if s.name == "brev":
        s.write(d, a.apply("bitreverse"))
    else:
        s.write(d, _leading_zeroes(a) if s.name == "clz" else a.apply("ctpop").resize(32))


@translates("bfind")
def find_highest(s: Step) -> None:
    type_, (d, source) = s.take_type(*_WIDE), s.operands(2)
    a = s.read(source, type_)
    if type_.is_signed:
        a = a.compare("slt", 0).select(~a, a)
    zeroes = _leading_zeroes(a)
    found = zeroes if s.take("shiftamt") else zeroes.like(a.width - 1) - zeroes
    s.write(d, a.compare("eq", 0).select(-1, found))


@translates("fns")
def find_nth(s: Step) -> None:
    type_, (d, *sources) = s.take_type("b32"), s.operands(4)
    mask, base, offset = (s.read(it, type_) for it in sources)
    goes_down = offset.compare("slt", 0)
    wanted, result = goes_down.select(-offset, offset), mask.like(-1)
    seen = mask.like(0)
    for distance in range(32):
        place = goes_down.select(base - distance, base + distance)
        is_set = _shifted(mask, "lshr", place).resize(1)
        seen += is_set.resize(32)
        is_wanted = seen.compare("eq", wanted if distance else wanted.apply("umax", 1))
        result = (is_set & is_wanted).select(place, result)
    s.write(d, result)


@translates("bfe")
def extract(s: Step) -> None:
    type_, (d, source, *field) = s.take_type(*_WIDE), s.operands(4)
    a, (start, length) = s.read(source, type_), (s.read(it, U32) & 0xFF for it in field)
    mask = _low_mask(a, length)
    result = _shifted(a, "ashr" if type_.is_signed else "lshr", start) & mask
    if type_.is_signed:
        is_negative = _shifted(a, "ashr", start + length - 1).resize(1) & length.compare("ne", 0)
        result = is_negative.select(result | ~mask, result)
    s.write(d, result)


@translates("bfi")
def insert(s: Step) -> None:
    type_, (d, *sources) = s.take_type("b32", "b64"), s.operands(5)
    a, b = (s.read(it, type_) for it in sources[:2])
    start, length = (s.read(it, U32) & 0xFF for it in sources[2:])
    mask = _shifted(_low_mask(a, length), "shl", start)
    s.write(d, b & ~mask | _shifted(a, "shl", start) & mask)


@translates("szext", "bmsk")
def extend_or_mask(s: Step) -> None:
    wraps = s.need("clamp", "wrap") == "wrap"
    type_, (d, *sources) = s.take_type("b32", "u32", "s32"), s.operands(3)
    a, count = (s.read(it, type_) for it in sources)
    count = count & 31 if wraps else count
    mask = _low_mask(a, count)
    if s.name == "bmsk":
        return s.write(d, _shifted(mask, "shl", a & 31 if wraps else a))
    is_negative = _shifted(a, "lshr", count - 1).resize(1) & type_.is_signed
    s.write(d, is_negative.select(a | ~mask, a & mask))


@translates("prmt")
def permute(s: Step) -> None:
    type_, mode, (d, *sources) = s.take_type("b32"), s.take(*_PERMUTATIONS), s.operands(4)
    low, high, selector = (s.read(it, type_) for it in sources)
    both, selector = joined([low, high]), selector.resize(64)
    if mode:
        table = sum(row << 16 * index for index, row in enumerate(_PERMUTATIONS[mode]))
        selector = both.like(table) >> (selector & 3) * 16
    result = []
    for place in range(4):
        byte = (both >> (selector >> 4 * place & 7) * 8).resize(8)
        result.append(selector.field(4 * place + 3, 1).select(byte.binary("ashr", 7), byte))
    s.write(d, joined(result))
