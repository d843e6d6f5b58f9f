"""Asynchronous copies and stores, and tensor maps."""

from collections.abc import Sequence

from ...models import copies, helper_ops, tensor_copies, tensor_maps
from ...models.registry import OPS, Model
from ...native.code import Value
from ..dispatch import blend
from ..operands import Group, Operand
from ..state import LANES, Calling
from ..step import Step
from ..storage import Unmodelled
from ..syntax import PRED, U16, U32, U64
from .memory import (
    SCOPES,
    SHARED,
    base_of,
    check_global,
    check_shared,
    ignore_cache_hints,
    vector_length,
)
from .registry import translates

_ON_MBARRIER = "mbarrier::complete_tx::bytes"


def _copy(
    s: Step, model: Model, operands: Sequence[Value | None], writes: bool, **attributes: object
) -> None:
    """Call the model of a copy. `writes` says whether it writes global memory."""
    s.ask(model, s.register_site(s.site(s.name, (), **attributes), writes), operands)


@translates("cp.async")
def copy(s: Step) -> None:
    hints = ignore_cache_hints(s)
    s.need("shared", "shared::cta")
    s.need("global")
    to, source, size, *rest = s.operands(3 + hints, 4 + hints)
    size, taken = s.integer(size), rest[0] if len(s.given) > 3 + hints else size
    if size not in (4, 8, 16):
        raise Unmodelled(f"of {size} bytes")
    site = s.register_site(s.site(s.name, (), size=size), False, base_of(s, source))
    if (symbol := s.symbol(taken)) and symbol.type == PRED:
        count = s.read(taken, PRED).select(0, s.constant(size, "i32"))
    else:
        count = s.read(taken)
    code, count, target, origin = (
        s.code,
        count.spread(LANES),
        s.address(to, True),
        s.address(source),
    )
    is_whole, is_empty = (count.compare("eq", it).packed() for it in (size, 0))
    usual = s.active & (is_whole | is_empty)
    usual ^= check_shared(s, site, target, size, usual)
    blend(s.word_address(1), s.result(0), usual)
    usual ^= check_global(s, site, origin, size, usual & is_whole)
    with s.each_lane(usual & is_whole):
        code.store(s.result(1), code.load(s.result(0), 8 * size))
    with s.each_lane(usual & is_empty):
        code.store(s.result(1), code.constant(0, f"i{8 * size}"))
    s.ask(copies.copy_async, site, [target, origin, count], ~usual, Calling.AT_ONCE)


@translates("cp.async.commit_group", "cp.async.bulk.commit_group")
def commit(s: Step) -> None:
    s.operands(0)
    if "bulk" in s.name:
        s.op("nvvm.cp.async.bulk.commit.group")
    else:
        s.op_if_watched("nvvm.cp.async.commit.group", Calling.AT_ONCE)


@translates("cp.async.wait_group", "cp.async.wait_all", "cp.async.bulk.wait_group")
def wait(s: Step) -> None:
    if "bulk" in s.name:
        reads_only = bool(s.take("read"))
        s.op("nvvm.cp.async.bulk.wait_group", group=_pending_groups(s), read=reads_only)
    elif s.name.endswith("all"):
        s.op_if_watched("nvvm.cp.async.commit.group", Calling.AT_ONCE)
        s.op_if_watched("nvvm.cp.async.wait.group", Calling.MAY_SLEEP, n=0)
    else:
        s.op_if_watched("nvvm.cp.async.wait.group", Calling.MAY_SLEEP, n=_pending_groups(s))


def _pending_groups(s: Step) -> int:
    return s.integer(s.operands(1)[0]) % 2**32


@translates("cp.async.mbarrier.arrive")
def arrive_after_copies(s: Step) -> None:
    s.ignore("shared", "shared::cta", "b64")
    site = s.site(s.name, noinc=bool(s.take("noinc")))
    s.ask(copies.arrive_after_copies, site, [s.address(s.operands(1)[0], True)])


def _reduction(s: Step) -> str:
    s.ignore("noftz")
    s.kernel.has_float_atomics = s.kernel.has_bulk_reductions = True
    return s.need(*helper_ops.REDUCTIONS)


@translates("cp.async.bulk", "cp.reduce.async.bulk")
def bulk_copy(s: Step) -> None:
    hints, to_space, source_space = (
        ignore_cache_hints(s),
        *(s.need(*SHARED, "global") for _ in "ab"),
    )
    if to_space == "global":
        s.need("bulk_group")
        is_masked = bool(s.take("cp_mask"))
        to, source, size, *rest = s.operands(3 + hints + is_masked)
        operands = [s.address(to), s.address(source, True), s.read(size)]
        if "reduce" in s.name:
            kind, element = _reduction(s), s.need(*helper_ops.DTYPES)
            return _copy(s, helper_ops.bulk_reduce, operands, True, kind=kind, element=element)
        mask = s.read(rest[-1], U16) if is_masked else None
        return _copy(s, copies.bulk_store, [*operands, None, mask], True)
    s.need(_ON_MBARRIER)
    is_multicast = bool(s.take("multicast::cluster"))
    if "reduce" in s.name:
        raise Unmodelled("into shared memory")
    to, source, size, barrier, *rest = s.operands(4 + is_multicast + hints)
    is_local = source_space != "global"
    addresses = [s.address(to, True), s.address(source, is_local), s.address(barrier, True)]
    if is_local:
        return _copy(s, copies.bulk_send, [*addresses, s.read(size)], False)
    ranks = s.read(rest[0], U16) if is_multicast else None
    _copy(
        s,
        OPS["nvvm.cp.async.bulk.shared.cluster.global"],
        [*addresses, s.read(size), ranks, None],
        False,
    )


@translates("st.async")
def store_async(s: Step) -> None:
    s.ignore("weak", "shared::cluster")
    s.need(_ON_MBARRIER)
    count, type_ = (
        vector_length(s),
        s.take_type("b32", "u32", "s32", "f32", "b64", "u64", "s64", "f64"),
    )
    to, values, barrier = s.operands(3)
    words = [s.read(it, type_) for it in s.items(values, count)]
    operands = [s.address(to, True), *words, s.address(barrier, True)]
    s.ask(copies.store_async, s.site(bits=type_.width), operands)


def _map_and_coordinates(s: Step, operand: Operand, count: int) -> list[Value]:
    tensor_map, coordinates = s.items(operand, 2, "[")
    numbers = [s.read(it, U32) for it in s.items(coordinates, count)]
    return [s.address(Group("[", [tensor_map])), *numbers]


@translates("cp.async.bulk.tensor", "cp.reduce.async.bulk.tensor")
def tensor_copy(s: Step) -> None:
    hints, rank = ignore_cache_hints(s), int(s.need("1d", "2d", "3d", "4d", "5d")[0])
    to_space, _ = s.need(*SHARED, "global"), s.need(*SHARED, "global")
    by_rows = s.take("tile", "tile::gather4", "tile::scatter4") not in (None, "tile")
    if any(it.startswith("im2col") for it in s.modifiers):
        raise Unmodelled("in im2col mode")
    count, stated = 5 if by_rows else rank, {"rank": rank, "by_rows": by_rows}
    if to_space == "global":
        s.need("bulk_group")
        tensor, source, *_ = s.operands(2 + hints)
        kind = _reduction(s) if "reduce" in s.name else None
        operands = [s.address(source, True), *_map_and_coordinates(s, tensor, count)]
        return _copy(s, tensor_copies.store, operands, True, kind=kind, **stated)
    s.need(_ON_MBARRIER)
    is_multicast = bool(s.take("multicast::cluster"))
    in_pairs = s.take("cta_group::1", "cta_group::2") == "cta_group::2"
    to, tensor, barrier, *rest = s.operands(3 + is_multicast + hints)
    ranks = s.read(rest[0], U16) if is_multicast else s.constant(0, "i16")
    operands = [s.address(to, True), s.address(barrier, True), ranks]
    operands += _map_and_coordinates(s, tensor, count)
    _copy(
        s, tensor_copies.load, operands, False, multicast=is_multicast, in_pairs=in_pairs, **stated
    )


@translates("tensormap.replace.tile")
def replace_field(s: Step) -> None:
    name, is_shared = s.need(*tensor_maps.FIELDS), s.take("global", "shared::cta") == "shared::cta"
    s.need("b1024")
    type_ = s.take_type("b32", "b64")
    address, *axis, value = s.operands(3 if len(tensor_maps.FIELDS[name]) > 1 else 2)
    index = s.integer(axis[0]) if axis else 0
    if not 0 <= index < len(tensor_maps.FIELDS[name]):
        raise Unmodelled(f"of axis {index}")
    site = tensor_copies.map_access(s.site(field=name, axis=index), is_shared)
    operands = [s.address(address, is_shared), s.read(value, U64 if type_.width > 32 else U32)]
    s.ask(tensor_copies.replace_field, s.register_site(site, not is_shared), operands)


@translates("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release")
def publish_map(s: Step) -> None:
    s.ignore("sync", "aligned", *SCOPES)
    to, source, _ = s.operands(3)
    site = s.register_site(tensor_copies.map_access(s.site(), is_shared=False), True)
    s.ask(tensor_copies.publish_map, site, [s.address(to), s.address(source, True)])
