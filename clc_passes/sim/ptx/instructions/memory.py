"""Loads, stores, atomics and addresses."""

from collections.abc import Callable
from typing import Any

from ....errors import shown
from ...engine.atomics import Access
from ...engine.global_races import tag_of
from ...engine.memory import access_memory, store_words
from ...engine.meter import Meter
from ...engine.shared import GLOBAL_SPACE, RANK_SHIFT, SHARED_WINDOW
from ...engine.shared_races import load_shared
from ...engine.sites import Site
from ...models.fences import scope_named
from ...native.code import Value, joined
from ...native.formats import decoded, encoded, flushed
from .. import accesses
from ..dispatch import blend
from ..operands import Malformed, Name, Operand
from ..state import Calling, WarpState
from ..step import WINDOWS, Step
from ..storage import Unmodelled
from ..syntax import U32, U64, Symbol, Type
from .floats import float_extreme
from .integers import extreme
from .registry import translates

SHARED = {"shared": 3, "shared::cta": 3, "shared::cluster": 7}
SCOPES = ("cta", "cluster", "gpu", "sys")
_SPACES = (*SHARED, *WINDOWS, "global", "param::entry", "param::func")
_ORDERS = ("volatile", "relaxed", "acquire", "release", "acq_rel")
_UPDATES = ("add", "and", "or", "xor", "min", "max", "inc", "dec", "exch", "cas")
_LARGEST_ACCESS = 32


def ignore_cache_hints(s: Step) -> int:
    """Drop the cache modifiers. Returns how many operands they add."""
    count = int("L2::cache_hint" in s.modifiers)
    s.modifiers = [it for it in s.modifiers if not it.startswith(("L1::", "L2::"))]
    s.ignore("ca", "cg", "cs", "lu", "cv", "wb", "wt", "nc", "weak")
    return count


def vector_length(s: Step) -> int:
    return int((s.take("v2", "v4", "v8") or "v1")[1])


def _take_space(s: Step, operand: Operand) -> str | None:
    """Take the address space from the modifiers, or from the variable that the operand names."""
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


def base_of(s: Step, operand: Operand) -> Symbol | None:
    return s.symbol(s.items(operand, 1, "[")[0])


def _index_of(s: Step, site: Site) -> Value:
    s.kernel.accesses.append(site)
    return s.argument(len(s.kernel.accesses) - 1)


def check_shared(s: Step, site: Site, address: Value, size: int, lanes: Value) -> Value:
    """Check a shared access, with the CPU addresses as result 0. Returns the lanes that need a
    model.
    """
    blend(s.word_address(0), address, lanes)
    checker = accesses.shared_checker()
    return s.code.call(checker, s.warp, lanes, _index_of(s, site), s.argument(size))


def check_global(s: Step, site: Site, address: Value, size: int, lanes: Value) -> Value:
    """As `check_shared`, for global memory. The entry may restart, so call this first."""
    tag, reads = tag_of(site, False, None), True
    if isinstance(site, Access):
        tag = tag_of(site, site.writes, site.scope if site.is_atomic else None)
        reads = site.is_update or not site.writes
    blend(s.word_address(0), address, lanes)
    checker = accesses.global_checker(size, reads)
    failed = s.code.call(checker, s.warp, lanes, _index_of(s, site), s.argument(tag))
    s.retry_if_asking()
    return failed


def _is_within(s: Step, operand: Operand, size: int) -> bool:
    """Whether an address names a variable. Raises if the access reaches outside that."""
    symbol = s.symbol(operand)
    if symbol is None or symbol.space == "reg" or not isinstance(operand, Name):
        return False
    if not 0 <= operand.offset <= symbol.size - size:
        raise Malformed(f"is outside the {symbol.size} bytes of {shown(symbol.name)}")
    return True


def _locate(
    s: Step, access: Access, operand: Operand, size: int, stored: Callable[[], list[Value]] = list
) -> None:
    """Check an access, and leave the CPU addresses as the first result."""
    [inner] = s.items(operand, 1, "[")
    if size > _LARGEST_ACCESS:
        raise Unmodelled(f"of {size} bytes")
    space = _take_space(s, inner)
    address = s.address(operand, space in SHARED)
    access.space, access.alignment = (
        SHARED.get(space or "", GLOBAL_SPACE * (space == "global")),
        size,
    )
    s.kernel.has_polls |= access.is_poll
    if space in WINDOWS:
        address += s.window(space or "")
        if (space == "local" or not access.writes) and _is_within(s, inner, size):
            return blend(s.word_address(0), address, s.active)
    if space not in SHARED:
        is_private = space == "local"
        s.register_site(
            access,
            access.writes and not is_private,
            None if space in WINDOWS else base_of(s, operand),
        )
        s.polls_global_memory = access.is_poll
    failed = s.active
    if not (access.is_poll or access.is_exchange):
        lanes = s.active
        if access.is_atomic:
            # A release needs its model only if some thread of the kernel can acquire it.
            kernel = s.kernel
            releases = s.warp[WarpState.meter][Meter.has_releases].is_set() | access.releases
            lanes = (releases & s.argument(lambda: kernel.has_polls).is_set()).select(0, lanes)
        check = check_shared if space in SHARED else check_global
        failed = s.active ^ lanes | check(s, access, address, size, lanes)
    calling = Calling.MAY_SLEEP if access.is_poll else Calling.AT_ONCE
    if access.writes and not access.is_update:
        # Whether a store is harmless depends on what the lanes before it have stored.
        s.ask(
            store_words,
            access,
            lambda: [address, s.code.word(size), *stored()],
            failed.is_set(),
            calling,
        )
    else:
        model = load_shared if space in SHARED and not access.is_atomic else access_memory
        s.ask(model, access, [address, s.code.word(size)], failed, calling)


@translates("ld", "ldu")
def load(s: Step) -> None:
    hints, count, type_ = ignore_cache_hints(s), vector_length(s), s.take_type()
    d, source, *_ = s.operands(2 + hints)
    results, [inner] = s.items(d, count), s.items(source, 1, "[")
    if (symbol := s.symbol(inner)) and s.storage.space_of(symbol) == "param":
        return _load_parameter(s, results, inner, type_)
    _locate(s, _access(s, result_is_used=_is_used(s, d)), source, count * type_.size)
    with s.each_lane():
        cpu_address = s.result(0)
        values = [
            s.code.load(cpu_address + index * type_.size, 8 * type_.size) for index in range(count)
        ]
        for result, value in zip(results, values, strict=True):
            s.write(result, value, type_.is_signed)


def _load_parameter(s: Step, results: list[Operand], name: Operand, type_: Type) -> None:
    _take_space(s, name)
    _is_within(s, name, len(results) * type_.size)
    symbol = s.symbol(name)
    assert symbol is not None and isinstance(name, Name)
    for index, result in enumerate(results):
        offset = s.storage.offset_of(symbol) + name.offset + index * type_.size
        if type_.size == 8 and (register := s.symbol(result)):
            s.loaded_parameters[register] = offset
        value = s.code.load(s.window("param") + s.argument(offset), 8 * type_.size)
        s.write(result, value, type_.is_signed)


@translates("st")
def store(s: Step) -> None:
    hints, count, type_ = ignore_cache_hints(s), vector_length(s), s.take_type()
    to, source, *_ = s.operands(2 + hints)
    sources = s.items(source, count)

    def words() -> list[Value]:
        values = [s.read(it, type_).resize(8 * type_.size) for it in sources]
        parts = [part for it in values for part in it.split(-(-it.width // 64))]
        step = 64 // parts[0].width
        return [joined(parts[at : at + step]) for at in range(0, len(parts), step)]

    _locate(s, _access(s, writes=True), to, count * type_.size, words)
    with s.each_lane():
        cpu_address = s.result(0)
        for index, operand in enumerate(sources):
            s.code.store(
                cpu_address + index * type_.size, s.read(operand, type_).resize(8 * type_.size)
            )


@translates("st.bulk")
def clear(s: Step) -> None:
    s.ignore("weak", "shared::cta")
    to, size, _ = s.operands(3)
    access = s.site_of(Access, "", space=SHARED["shared"], alignment=8, writes=True)
    operands = [s.address(to, True), s.read(size, U64)]
    s.ask(access_memory, access, operands, calling=Calling.AT_ONCE)
    with s.each_lane():
        s.code.clear(s.result(0), s.read(size, U64))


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
        compares=kind == "cas",
        result_is_used=d is not None and _is_used(s, d),
    )
    s.kernel.has_float_atomics |= type_.is_float or kind == "cas"
    _locate(s, access, given[0], count * type_.size)
    with s.each_lane():
        cpu_address, operands = s.result(0), [s.read(it, type_) for it in s.items(given[1], count)]
        for index, operand in enumerate(operands):
            address = cpu_address + index * type_.size
            old = s.code.load(address, operand.width)
            if kind == "cas":
                new = old.compare("eq", operand).select(s.read(given[2], type_), old)
            else:
                new = _updated(kind, type_, old, operand, flushes)
            s.code.store(address, new)
            if d is not None:
                s.write(s.items(d, count)[index], old)


@translates("cvta")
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


@translates("isspacep")
def is_in_space(s: Step) -> None:
    space, (d, source) = s.need(*SHARED, "global", "local"), s.operands(2)
    address = s.read(source, U64)
    is_shared = (address >> 32).compare("eq", SHARED_WINDOW >> 32)
    storage = s.storage
    size = s.argument(lambda: storage.local_bytes)
    is_local = (address - s.window("local")).compare("ult", size)
    if SHARED.get(space) == SHARED["shared"]:
        own = s.read(Name("%cluster_ctarank"), U32).resize(8)
        is_shared &= address.field(RANK_SHIFT, 8).compare("eq", own)
    s.write(d, {"global": ~is_shared & ~is_local, "local": is_local}.get(space, is_shared))


@translates("mapa", "getctarank")
def map_address(s: Step) -> None:
    s.ignore("shared::cluster")
    type_, (d, source, *rank) = s.take_type("u32", "u64"), s.operands(2 + (s.name == "mapa"))
    address = s.read(source, type_)
    if rank:
        s.op("nvvm.mapa", [address, s.read(rank[0])])
        s.write(d, s.result(0, type_.width))
    else:
        s.write(d, address.field(RANK_SHIFT, 8).resize(32))


@translates("createpolicy")
def create_policy(s: Step) -> None:
    s.modifiers.clear()
    s.write(s.operands(1, 4)[0], s.constant(0, "i64"))


@translates(
    "prefetch", "prefetchu", "applypriority", "discard", "pmevent", "cp.async.bulk.prefetch"
)
def hint(s: Step) -> None:
    """Ignore a hint, which can change only a right kernel's speed."""
    s.modifiers.clear()
