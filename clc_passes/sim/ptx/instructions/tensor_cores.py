"""Tensor cores and tensor memory."""

import re

from ...models import tcgen05, tensor_memory, warpgroups
from ...models.products import BITS
from ..code import Value, joined
from ..operands import Group, Name, Operand
from ..step import Step
from ..storage import Unmodelled
from ..syntax import PRED, U16, U32, U64
from .memory import SHARED
from .registry import translates

_SHAPE = re.compile(r"m([0-9]{1,2})n([0-9]{1,3})k([0-9]{1,3})")
_UNKNOWN = re.compile(r"wmma\.|(mma|wgmma|tcgen05)\..*(\.sp\b|\.b1\.|m8n8k4.*f16)")


def is_tensor_op(opcode: str) -> bool:
    """Whether it is a product that is not computed."""
    return bool(_UNKNOWN.match(opcode))


def _shape(s: Step) -> tuple[int, ...]:
    shape = next(filter(None, map(_SHAPE.fullmatch, s.modifiers)), None)
    if shape is None:
        raise Unmodelled
    return tuple(map(int, shape.groups()))


def _hand_over(s: Step, registers: list[Operand], width: int = 32) -> Value:
    words = s.slot(s.storage.slot("words", 4 * 512))
    for index, register in enumerate(registers):
        s.store(words + width // 8 * index, s.move(register, U64 if width > 32 else U32))
    return words


def _take_back(s: Step, words: Value, registers: list[Operand], width: int = 32) -> None:
    for index, register in enumerate(registers):
        s.write(register, s.load(words + width // 8 * index, width))


def _check_declared(s: Step, operands: list[Operand]) -> None:
    for operand in operands:
        for item in s.items(operand) if operand is not None else ():
            if isinstance(item, Name) and s.symbol(item) is None:
                s.move(item, U32)


@translates("mma", "wmma.mma")
def multiply_in_warp(s: Step) -> None:
    s.need("sync")
    d, *sources = s.operands(4, 10)
    if is_tensor_op(s.instruction.opcode):
        s.modifiers.clear()
        _check_declared(s, sources)
        return s.write_unknown(d)
    shape, elements = _shape(s), [it for it in s.modifiers if it in BITS]
    scale, selectors = None, []
    groups = [s.items(it) for it in (d, *sources[:3])]
    if s.take("block_scale"):
        count = s.take(*(f"scale_vec::{it}X" for it in (1, 2, 4)))
        scale = elements.pop(), int(count[-2]) if count else shape[2] // 32
        groups += [[sources[3]], [sources[5]]]
        selectors = [s.move(it, U16) for group in sources[4:7:2] for it in s.items(group, 2)]
    is_padded = bool(s.take("kind::f8f6f4", "kind::mxf8f6f4"))
    site = s.site(
        shape=shape,
        elements=elements,
        counts=[len(it) for it in groups],
        width=8 if is_padded else BITS[elements[1]],
        scale=scale,
        saturates=bool(s.take("satfinite")),
    )
    s.modifiers.clear()
    width = max(BITS[elements[1]], 32)
    words = _hand_over(s, [it for group in groups for it in group], width)
    s.model(warpgroups.multiply_in_warp, site, [words, *selectors])
    _take_back(s, words, groups[0], width)


@translates("wmma.load", "wmma.store")
def move_fragment(s: Step) -> None:
    """Which lane holds which element is not stated, so a fragment is unknown."""
    s.ignore("sync", "aligned")
    matrix, is_by_rows = s.need("a", "b", "c", "d"), s.need("row", "col") == "row"
    shape = s.need("m16n16k16", "m8n32k16", "m32n8k16", "m16n16k8", "m8n8k4")
    sizes = dict(zip("mnk", map(int, re.findall("[0-9]+", shape)), strict=True))
    rows, columns = (sizes[it] for it in {"a": "mk", "b": "kn"}.get(matrix, "mn"))
    lines, length = (rows, columns) if is_by_rows else (columns, rows)
    is_shared, size = s.take("global", *SHARED) in SHARED, s.take_type().size
    first, second, stride = s.operands(2, 3)
    is_store = s.name.endswith("store")
    site = warpgroups.fragment_access(s.site(lines=lines, bytes=length * size), is_store, is_shared)
    pitch = s.steer(length if stride is None else stride, U32, "an address") * size
    address = s.address(first if is_store else second, is_shared)
    s.model(warpgroups.move_fragment, s.enlist(site), [address, pitch])
    if not is_store:
        s.write_unknown(first)


def _is_first_lane(s: Step) -> Value:
    return s.move(Name("%laneid"), U32).compare("eq", 0)


@translates("wgmma.mma_async")
def multiply_in_warpgroup(s: Step) -> None:
    is_sparse = bool(s.take("sp"))
    rows, columns, _ = _shape(s)
    elements = [it for it in s.modifiers if it in BITS or it == "b1"]
    if rows != 64 or columns % 8 or not 8 <= columns <= 256 or len(elements) != 3:
        raise Unmodelled
    d, a, b, *rest = (it for it in s.operands(4, 10) if it is not None)
    accumulates, *flags = rest[2 * is_sparse :]
    in_registers, registers = isinstance(a, Group), s.items(d)
    transposes = [0, 0, *map(s.integer, flags[2:])]
    site = s.site(
        columns=columns,
        elements=elements,
        count=len(registers),
        is_sparse=is_sparse,
        is_computed=not is_tensor_op(s.instruction.opcode),
        saturates=bool(s.take("satfinite")),
        sign=s.integer(flags[0]) * s.integer(flags[1]) if flags else 1,
        transposes_a=bool(transposes[-2]),
        transposes_b=bool(transposes[-1]),
    )
    s.modifiers.clear()
    descriptors = [s.steer(it, U64, "an address") for it in ([b] if in_registers else [b, a])]
    words = _hand_over(s, registers + (s.items(a, 4) if in_registers else []))
    s.model(warpgroups.multiply, site, [words, s.steer(accumulates, PRED), *descriptors])
    _take_back(s, words, registers)
    if is_tensor_op(s.instruction.opcode):
        s.write_unknown(d)


@translates("wgmma.fence", "wgmma.commit_group", "wgmma.wait_group")
def order_warpgroup(s: Step) -> None:
    s.ignore("sync", "aligned")
    if s.name.endswith("wait_group"):
        s.model(warpgroups.wait, s.site(pending=s.integer(s.operands(1)[0]) % 2**32))
    elif s.name.endswith("fence"):
        s.model(warpgroups.fence, s.site())
    else:
        s.model(warpgroups.commit, s.site(), when=_is_first_lane(s))


def _blocks(s: Step) -> int:
    return int(s.need("cta_group::1", "cta_group::2")[-1])


@translates("tcgen05.alloc", "tcgen05.dealloc", "tcgen05.relinquish_alloc_permit")
def allocate(s: Step) -> None:
    s.ignore("sync", "aligned", "shared::cta", "b32")
    site = s.site(blocks=_blocks(s))
    if s.name.endswith("permit"):
        s.model(tensor_memory.relinquish, site)
        return
    place, columns = s.operands(2)
    if s.name.endswith("dealloc"):
        s.model(tensor_memory.free, site, [s.steer(place, U32, "an address"), s.steer(columns)])
    else:
        s.model(tensor_memory.allocate, site, [s.address(place, True), s.steer(columns)])


@translates("tcgen05.ld", "tcgen05.st")
def load_or_store(s: Step) -> None:
    s.ignore("sync", "aligned", "b32")
    shape, is_store = s.need(*tensor_memory.SHAPES), s.name.endswith("st")
    count = int(s.need(*(f"x{1 << it}" for it in range(8)))[1:]) * tensor_memory.SHAPES[shape]
    given = s.operands(3 if shape == "16x32bx2" else 2)
    registers = s.items(given.pop(-1 if is_store else 0), count)
    half = s.integer(given[1]) % 2**16 if given[1:] else 0
    is_packed = bool(s.take("unpack::16b" if is_store else "pack::16b"))
    site = s.site(places=tensor_memory.places_of(shape, count, half, is_packed), is_store=is_store)
    words = s.slot(s.storage.slot("words", 4 * 512))
    for index, register in enumerate(registers if is_store else ()):
        s.store(words + 4 * index, s.move(register, U32))
    s.model(tensor_memory.load_or_store, site, [s.address(given[0], True), words])
    for index, register in enumerate(() if is_store else registers):
        s.write(register, s.load(words + 4 * index, 32))


@translates("tcgen05.wait::ld", "tcgen05.wait::st")
def wait(s: Step) -> None:
    s.ignore("sync", "aligned")
    s.model(tensor_memory.wait, s.site(is_store=s.name.endswith("st")))


@translates("tcgen05.fence::before_thread_sync", "tcgen05.fence::after_thread_sync")
def fence(s: Step) -> None:
    """Compilers leave these out, so barriers order tensor memory without them."""
    s.operands(0)


@translates("tcgen05.mma")
def multiply(s: Step) -> None:
    is_sparse, is_stationary, blocks = bool(s.take("sp")), bool(s.take("ws")), _blocks(s)
    kind = s.need(*(f"kind::{it}" for it in tcgen05.KINDS)).removeprefix("kind::")
    is_scaled = bool(s.take("block_scale"))
    vector = s.take("block16", "block32", *(f"scale_vec::{it}X" for it in (1, 2, 4)))
    s.modifiers = [it for it in s.modifiers if not it.startswith("collector::")]
    d, a, b, *rest = (it for it in s.operands(5 + is_sparse + 2 * is_scaled, 8) if it is not None)
    tables = [rest.pop(0)] if is_sparse else []
    shape = rest.pop(0)
    tables += [rest.pop(0), rest.pop(0)] if is_scaled else []
    masks = s.items(rest.pop(0)) if isinstance(rest[0], Group) and len(rest) > 1 else []
    in_memory = isinstance(a, Group)
    site = s.site(
        blocks=blocks,
        kind=kind,
        is_sparse=is_sparse,
        is_stationary=is_stationary,
        is_scaled=is_scaled,
        scales=4 if vector in ("block16", "scale_vec::4X") else 2 if "mxf4" in kind else 1,
        a_in_tensor_memory=in_memory,
        c_scale=2.0 ** -(s.integer(rest[1]) % 16) if rest[1:] and not is_stationary else 1,
    )
    left = s.address(a, True) if in_memory else s.steer(a, U64, "an address")
    operands = [s.address(d, True), left, s.steer(b, U64, "an address"), s.steer(shape)]
    operands += [s.steer(rest[0], PRED), joined([s.move(it, U32) for it in masks or [0]])]
    s.model(tcgen05.multiply, site, [*operands, *(s.address(it, True) for it in tables)])


@translates("tcgen05.cp")
def copy(s: Step) -> None:
    blocks, shape = _blocks(s), s.need("128x256b", "128x128b", "64x128b", "32x128b")
    rows, bits = map(int, shape[:-1].split("x"))
    spread = s.take("warpx2::02_13", "warpx2::01_23", "warpx4")
    to, descriptor = s.operands(2)
    width = int(s.need("b6x16_p32", "b4x16_p64")[1]) if s.take("b8x16") else 8
    site = s.site(blocks=blocks, rows=rows, bytes=bits // 8, spread=spread, width=width)
    s.model(tcgen05.copy, site, [s.address(to, True), s.steer(descriptor, U64, "an address")])


@translates("tcgen05.commit")
def commit(s: Step) -> None:
    s.ignore("mbarrier::arrive::one", "shared::cluster", "b64")
    blocks, is_multicast = _blocks(s), bool(s.take("multicast::cluster"))
    barrier, *ranks = s.operands(1 + is_multicast)
    operands = [s.address(barrier, True), *(s.steer(it, U16, "a barrier") for it in ranks)]
    s.model(tcgen05.commit, s.site(blocks=blocks), operands)
