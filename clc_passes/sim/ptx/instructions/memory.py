"""Loads, stores, atomics and addresses."""

from typing import Any

from ....errors import shown
from ...engine.atomics import Access
from ...engine.global_races import check_store, tag_of
from ...engine.memory import access_memory
from ...engine.races import load_shared
from ...engine.shared import RANK_SHIFT, SHARED_WINDOW
from ...models.fences import scope_named
from ...models.unknowns import PATTERN
from ..code import Value, joined
from ..operands import Malformed, Name, Operand
from ..step import WINDOWS, Step
from ..storage import Unmodelled
from ..syntax import U32, U64, Type
from .floats import float_extreme
from .formats import decoded, encoded, flushed
from .integers import extreme
from .registry import translates

SHARED = {"shared": 3, "shared::cta": 3, "shared::cluster": 7}
SCOPES = ("cta", "cluster", "gpu", "sys")
_SPACES = (*SHARED, *WINDOWS, "global", "param::entry", "param::func")
_ORDERS = ("volatile", "relaxed", "acquire", "release", "acq_rel")
_UPDATES = ("add", "and", "or", "xor", "min", "max", "inc", "dec", "exch", "cas")
_LARGEST_ALIGNMENT = 16


def ignore_cache_hints(s: Step) -> int:
    """Returns how many operands they take."""
    count = int("L2::cache_hint" in s.modifiers)
    s.modifiers = [it for it in s.modifiers if not it.startswith(("L1::", "L2::"))]
    s.ignore("ca", "cg", "cs", "lu", "cv", "wb", "wt", "nc", "weak")
    return count


def vector_length(s: Step) -> int:
    return int((s.take("v2", "v4", "v8") or "v1")[1])


def _take_space(s: Step, operand: Operand) -> str | None:
    """That of the variable, if the operand names one."""
    space = s.take(*_SPACES)
    symbol = s.symbol(operand)
    if symbol is not None and symbol.space != "reg" and (symbol.space != "shared" or not space):
        return s.storage.space_of(symbol)
    if space and space.startswith("param"):
        return "param" if s.function.is_kernel or space == "param::entry" else "local"
    return space


def _access(s: Step, is_atomic: bool = False, **fields: Any) -> Access:
    order, scope = s.take(*_ORDERS), s.take(*SCOPES)
    s.ignore("mmio")
    return s.site_of(
        Access,
        "",
        is_atomic=is_atomic or bool(order),
        acquires=order in ("acquire", "acq_rel"),
        releases=order in ("release", "acq_rel"),
        scope=scope_named(scope or ""),
        **fields,
    )


def _is_used(s: Step, result: Operand) -> bool:
    return any(isinstance(it, Name) and it.text in s.kernel.used_names for it in s.items(result))


def _locate(
    s: Step, access: Access, operand: Operand, size: int, stored: Value | None = None
) -> tuple[Value, Value | None]:
    """Check an access. Returns the host's address, and whether `check_store` must follow."""
    [inner] = s.items(operand, 1, "[")
    space, symbol = _take_space(s, inner), s.symbol(inner)
    address = s.address(operand, space in SHARED)
    access.space, access.alignment = SHARED.get(space or "", 0), min(size, _LARGEST_ALIGNMENT)
    if space in WINDOWS:
        address += s.window(space or "")
        is_own = symbol is not None and symbol.space != "reg"
        if (
            is_own
            and symbol
            and isinstance(inner, Name)
            and (space == "local" or not access.writes)
        ):
            if 0 <= inner.offset <= symbol.size - size:
                return address, None
            raise Malformed(f"is outside the {symbol.size} bytes of {shown(symbol.name)}")
    operands = [address, s.constant(size, "i64"), *([] if stored is None else [stored])]
    if space in SHARED:
        model = access_memory if access.writes or access.is_atomic else load_shared
        return s.model(model, access, operands, [64])[0], None
    s.enlist(access)
    s.polls_global_memory = access.is_poll
    if access.is_poll or access.releases or access.is_exchange:
        return s.model(access_memory, access, operands, [64])[0], s.constant(1, "i1")
    tag = s.argument(tag_of(access, access.writes, access.scope if access.is_atomic else None))
    misfit = s.constant(access.alignment - 1, "i64")
    is_unusual = s.call("sim.unusual", [*operands[:2], misfit, tag], "i1")
    [checked] = s.model(access_memory, access, operands, [64], when=is_unusual)
    return is_unusual.select(checked, address), is_unusual


@translates("ld", "ldu")
def load(s: Step) -> None:
    hints, count, type_ = ignore_cache_hints(s), vector_length(s), s.take_type()
    d, source, *_ = s.operands(2 + hints)
    access = _access(s, result_is_used=_is_used(s, d))
    host, _ = _locate(s, access, source, count * type_.size)
    for index, result in enumerate(s.items(d, count)):
        s.write(result, s.load(host + index * type_.size, 8 * type_.size), type_.is_signed)


@translates("st")
def store(s: Step) -> None:
    hints, count, type_ = ignore_cache_hints(s), vector_length(s), s.take_type()
    to, source, *_ = s.operands(2 + hints)
    access = _access(s, writes=True)
    value = joined([s.move(it, type_) for it in s.items(source, count)])
    host, is_suspect = _locate(s, access, to, count * type_.size, value)
    s.store(host, value)
    if is_suspect is not None:
        s.model(check_store, access, when=is_suspect)


@translates("st.bulk")
def clear(s: Step) -> None:
    s.ignore("weak", "shared::cta")
    to, size, _ = s.operands(3)
    access = s.site_of(Access, "", space=SHARED["shared"], alignment=8, writes=True)
    count = s.steer(size, U64)
    s.clear(s.model(access_memory, access, [s.address(to, True), count], [64])[0], count)


def _updated(kind: str, type_: Type, old: Value, new: Value, flushes: bool) -> Value:
    if kind == "exch":
        return new
    if type_.is_float:
        if kind not in ("add", "min", "max"):
            raise Unmodelled
        element, lanes = type_.element, []
        for pair in zip(old.split(type_.lanes), new.split(type_.lanes), strict=True):
            a, b = (decoded(flushed(it, element) if flushes else it, element) for it in pair)
            bits = encoded(
                a + b if kind == "add" else float_extreme(kind, a, b), element, pair[0].width
            )
            lanes.append(flushed(bits, element) if flushes else bits)
        return joined(lanes)
    if kind == "inc":
        return old.compare("uge", new).select(0, old + 1)
    if kind == "dec":
        return (old.compare("eq", 0) | old.compare("ugt", new)).select(new, old - 1)
    if kind in ("min", "max"):
        return extreme(kind, old, new, type_.is_signed)
    return old.binary(kind, new)


@translates("atom", "red")
def update(s: Step) -> None:
    hints, count, kind, type_ = (
        ignore_cache_hints(s),
        vector_length(s),
        s.need(*_UPDATES),
        s.take_type(),
    )
    flushes = not s.take("noftz") and type_.element == "f32" and not SHARED.keys() & s.modifiers
    given = s.operands(2 + (s.name == "atom") + (kind == "cas") + hints)
    d = given.pop(0) if s.name == "atom" else None
    access = _access(
        s,
        is_atomic=True,
        writes=True,
        is_update=True,
        is_exchange=kind in ("exch", "cas"),
        result_is_used=d is not None and _is_used(s, d),
    )
    s.kernel.has_float_atomics |= type_.is_float or kind == "cas"
    operands = [s.move(it, type_) for it in s.items(given[1], count)]
    host, _ = _locate(s, access, given[0], count * type_.size)
    for index, operand in enumerate(operands):
        address = host + index * type_.size
        old = s.load(address, operand.width)
        if kind == "cas":
            new = old.compare("eq", operand).select(s.move(given[2], type_), old)
        else:
            new = _updated(kind, type_, old, operand, flushes)
        for source in (old, operand) if kind not in ("exch", "cas") else ():
            if (is_unknown := s.is_unknown(source, type_)) is not None:
                new = is_unknown.select(PATTERN, new)
        s.store(address, new)
        if d is not None:
            s.write(s.items(d, count)[index], old)


@translates("cvta", pure=True)
def convert_address(s: Step) -> None:
    is_to_space, (d, source) = s.take("to"), s.operands(2)
    space, type_ = _take_space(s, source), s.take_type("u32", "u64")
    address = s.read(source, type_).resize(64)
    if space in SHARED:
        address = address & 0xFFFFFFFF | (0 if is_to_space else SHARED_WINDOW)
    elif space in WINDOWS:
        start = s.window(space or "")
        address = address - start if is_to_space else address + start
    s.write(d, address.resize(type_.width))


@translates("isspacep", pure=True)
def is_in_space(s: Step) -> None:
    space, (d, source) = s.need(*SHARED, "global", "local"), s.operands(2)
    address = s.read(source, U64)
    is_shared = (address >> 32).compare("eq", SHARED_WINDOW >> 32)
    size = s.load(s.slot(s.storage.request(s.storage.local_size)), 64)
    is_local = (address - s.window("local")).compare("ult", size)
    if SHARED.get(space) == SHARED["shared"]:
        own = s.move(Name("%cluster_ctarank"), U32).resize(8)
        is_shared &= address.field(RANK_SHIFT, 8).compare("eq", own)
    s.write(d, {"global": ~is_shared & ~is_local, "local": is_local}.get(space, is_shared))


@translates("mapa", "getctarank")
def map_address(s: Step) -> None:
    s.ignore("shared::cluster")
    type_, (d, source, *rank) = s.take_type("u32", "u64"), s.operands(2 + (s.name == "mapa"))
    address = s.steer(source, type_, "an address")
    if rank:
        s.write(d, s.op("nvvm.mapa", [address, s.steer(rank[0])], type_.width)[0])
    else:
        s.write(d, address.field(RANK_SHIFT, 8).resize(32))


@translates("createpolicy", pure=True)
def create_policy(s: Step) -> None:
    s.modifiers.clear()
    s.write(s.operands(1, 4)[0], s.constant(0, "i64"))


@translates(
    "prefetch", "prefetchu", "applypriority", "discard", "pmevent", "cp.async.bulk.prefetch"
)
def hint(s: Step) -> None:
    """These change only the speed of a kernel that is right."""
    s.modifiers.clear()
