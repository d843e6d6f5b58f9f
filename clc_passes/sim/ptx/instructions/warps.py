"""Instructions that the lanes of a warp run together."""

from collections.abc import Callable

import numpy as np

from ...engine.atomics import Access
from ...engine.shared_races import load_shared
from ...models import matrices, warps
from ...models.matrices import ROW_BYTES
from ...native.code import Value
from ..operands import Operand
from ..registers import STAGE
from ..state import ALL_LANES, LANES, WARP, Calling
from ..step import Step
from ..storage import Unmodelled
from ..syntax import PRED, U32
from .memory import SHARED, check_shared
from .registry import translates

_REGISTER_BYTES = 4 * LANES


def _unless_whole_warp(
    s: Step, mask: Operand, by_model: Callable[[], None], orders: bool = True
) -> None:
    """Emit `by_model` as the slow path. The code emitted next runs if all 32 lanes take part."""

    def is_whole() -> Value:
        partial = s.read(mask).spread(LANES).compare("ne", ALL_LANES).packed()
        return (partial & s.active).compare("eq", 0)

    together = s.following, "together"
    s.meet(WARP, together, is_whole)
    by_model()
    s.jump(s.following)
    s.mark(together)
    if orders:
        s.order_lanes()


@translates("shfl.sync")
def shuffle(s: Step) -> None:
    kind, type_ = s.need("up", "down", "bfly", "idx"), s.take_type("b32")
    d, value, offset, clamp, mask = s.operands(5)
    result, is_valid = s.pair(d)

    def by_model() -> None:
        operands = [s.read(it, type_) for it in (mask, value, offset, clamp)]
        s.op("nvvm.shfl.sync", operands, kind=kind, return_value_and_is_valid=True)
        s.write(result, s.result(0, 32))
        s.write(is_valid, s.result(1, 1))

    _unless_whole_warp(s, mask, by_model)
    lane, stage = s.code.sequence(LANES, "i32"), s.warp + STAGE
    source, bound = warps.shuffle_source(kind, lane, s.read(offset), s.read(clamp))
    is_within = source.compare("sge" if kind == "up" else "sle", bound)
    s.code.store(stage, s.read(value, type_).spread(LANES))
    s.write(result, s.code.load(stage + (is_within.select(source, lane) * 4).resize(64), 32))
    s.write(is_valid, is_within)


@translates("vote.sync")
def vote(s: Step) -> None:
    kind, type_ = s.need("all", "any", "uni", "ballot"), s.take_type("pred", "b32")
    d, predicate, mask = s.operands(3)

    def by_model() -> None:
        s.op("nvvm.vote.sync", [s.read(mask), s.read(predicate, PRED)], kind=kind)
        s.write(d, s.result(0, type_.width))

    _unless_whole_warp(s, mask, by_model)
    ballot = s.read(predicate, PRED).spread(LANES).packed()
    has_any, has_all = ballot.is_set(), ballot.compare("eq", ALL_LANES)
    s.write(d, {"ballot": ballot, "any": has_any, "all": has_all, "uni": has_all | ~has_any}[kind])


@translates("match.any.sync", "match.all.sync")
def match(s: Step) -> None:
    type_, (d, value, mask), kind = s.take_type("b32", "b64"), s.operands(3), s.name[6:9]
    s.op("nvvm.match.sync", [s.read(mask), s.read(value, type_)], kind=kind)
    for index, result in enumerate(s.pair(d)[: 1 + (kind == "all")]):
        s.write(result, s.result(index, 1 if index else 32))


@translates("redux.sync")
def reduce(s: Step) -> None:
    kind = s.need("add", "min", "max", "and", "or", "xor")
    type_, (d, source, mask) = s.take_type("b32", "u32", "s32", "f32"), s.operands(3)
    name, is_absolute = kind, type_.is_float and s.take("abs")
    if type_.is_float:
        keeps_nan = s.take("NaN")
        kind, name = kind + ("imumf" if keeps_nan else "numf"), f"f{kind}{'imum' * bool(keeps_nan)}"
    elif kind in ("min", "max"):
        kind, name = "u" * (not type_.is_signed) + kind, "us"[type_.is_signed] + kind

    def operand() -> Value:
        return s.read(source, type_) & (0x7FFFFFFF if is_absolute else -1)

    def by_model() -> None:
        types = ("f32" if type_.is_float else "i32",)
        s.op("nvvm.redux.sync", [operand(), s.read(mask)], kind=kind, types=types)
        s.write(d, s.result(0, 32))

    if type_.is_float and name[:4] not in ("fmin", "fmax"):
        return by_model()
    _unless_whole_warp(s, mask, by_model)
    values = (operand().real() if type_.is_float else operand()).spread(LANES)
    s.write(d, s.code.intrinsic(f"vector.reduce.{name}", [values], values.type))


@translates("elect.sync")
def elect(s: Step) -> None:
    d, mask = s.operands(2)
    lane, is_elected = s.pair(d)

    def by_model() -> None:
        s.ask(warps.elect_lane, s.site(), [s.read(mask)])
        s.write(lane, s.result(0, 32) >> 1)
        s.write(is_elected, s.result(0, 1))

    _unless_whole_warp(s, mask, by_model, orders=False)
    s.ask(warps.elect_first, s.site(), calling=Calling.FOR_WARP)
    s.write(lane, s.code.constant(0, "i32"))
    s.write(is_elected, s.code.sequence(LANES, "i32").compare("eq", 0))


@translates("activemask")
def active_mask(s: Step) -> None:
    """Give the lanes that run together, which is one answer that a GPU may give."""
    s.need("b32")
    s.write(s.operands(1)[0], s.active)


@translates("bar.warp.sync")
def synchronise(s: Step) -> None:
    [mask] = s.operands(1)
    _unless_whole_warp(s, mask, lambda: s.op("nvvm.bar.warp.sync", [s.read(mask)]))


def _permute_stage(s: Step, places: np.ndarray) -> None:
    """Byte `n` of the stage gets the one at `places[n]`. None moves further than two registers."""
    unit = 2 if (places[1::2] == places[::2] + 1).all() else 1
    size = _REGISTER_BYTES * (1 + (places[:_REGISTER_BYTES].max() >= _REGISTER_BYTES))
    indices = (places[:size:unit] // unit).tolist()
    for start in range(STAGE, STAGE + len(places), size) if indices != sorted(indices) else ():
        parts = s.code.load(s.warp + start, 8 * unit, len(indices))
        s.code.store(s.warp + start, parts.permuted(indices))


@translates("ldmatrix", "stmatrix")
def load_or_store_matrices(s: Step) -> None:
    """Translate `ldmatrix` and `stmatrix`. Each of the first lanes gives the address of one row."""
    s.ignore("sync", "aligned")
    is_store = s.name == "stmatrix"
    shape = s.need("m8n8", "m16n8" if is_store else "m16n16")
    s.need("b16" if shape == "m8n8" else "b8")
    count = int(s.need("x1", "x2", "x4")[1]) * (2 if shape == "m16n16" else 1)
    s.take(*SHARED)
    if count > 4:
        raise Unmodelled("with '.x4'")
    places = matrices.places_of(shape, count, bool(s.take("trans")))
    site = s.site_of(Access, "", space=3, alignment=ROW_BYTES, writes=is_store)
    registers, rows = s.operands(2)[:: -1 if is_store else 1]
    s.converge()
    if is_store:
        s.stage(s.items(registers, count))
        _permute_stage(s, places.argsort())
    s.order_lanes()
    lanes = s.constant((1 << 8 * count) - 1, "i32")
    address = s.address(rows, True)
    failed = check_shared(s, site, address, ROW_BYTES, lanes)
    if is_store:
        sources = s.warp + STAGE + s.code.sequence(LANES, "i64") * ROW_BYTES
        when = failed.is_set().select(lanes, 0)
        s.ask(matrices.store_row, site, [address, sources], when, Calling.AT_ONCE)
    else:
        s.ask(load_shared, site, [address, s.code.word(ROW_BYTES)], failed, Calling.AT_ONCE)
    with s.each_lane(s.constant((1 << 8 * count) - 1, "i32")) as lane:
        pair = s.warp + STAGE + lane * ROW_BYTES, s.result(0)
        s.code.store(pair[is_store], s.code.load(pair[not is_store], 32, ROW_BYTES // 4))
    s.order_lanes()
    if not is_store:
        _permute_stage(s, places)
        s.unstage(s.items(registers, count))


@translates("movmatrix.sync.aligned.m8n8.trans.b16")
def transpose(s: Step) -> None:
    d, source = s.operands(2)
    s.converge()
    s.stage([source], U32)
    s.order_lanes()
    _permute_stage(s, matrices.places_of("m8n8", 1, transposes=True))
    s.unstage([d])
