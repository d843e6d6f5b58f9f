"""Tensor cores and tensor memory. The products are unknown, and all else is modelled."""

import re

from ...models import tcgen05, tensor_memory, warpgroups
from ..code import Value
from ..operands import Group, Name, Operand
from ..step import Step
from ..storage import Unmodelled
from ..syntax import U16, U32, U64
from .memory import SHARED
from .registry import translates

_SHAPE = re.compile(r"m64n([0-9]{1,3})k([0-9]{1,3})")
_ELEMENT_BYTES = {"f16": 2, "bf16": 2, "tf32": 4}
_KINDS = {"f16": 2, "tf32": 4, **dict.fromkeys(("f8f6f4", "i8", "mxf8f6f4", "mxf4", "mxf4nvf4"), 1)}


def is_tensor_op(opcode: str) -> bool:
    return opcode.startswith(("mma.", "wmma.", "wgmma.mma", "tcgen05.mma"))


def _check_declared(s: Step, operands: list[Operand]) -> None:
    for operand in operands:
        for item in s.items(operand) if operand is not None else ():
            if isinstance(item, Name) and s.symbol(item) is None:
                s.move(item, U32)


@translates("mma", "wmma.mma", pure=True)
def multiply_in_warp(s: Step) -> None:
    s.need("sync")
    s.modifiers.clear()
    d, *sources = s.operands(4, 10)
    _check_declared(s, sources)
    s.write_unknown(d)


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
    shape = next(filter(None, map(_SHAPE.fullmatch, s.modifiers)), None)
    if shape is None or int(shape[1]) % 8 or not 8 <= int(shape[1]) <= 256:
        raise Unmodelled
    types = [it for it in s.modifiers[s.modifiers.index(shape[0]) + 1 :] if it != "satfinite"]
    element = _ELEMENT_BYTES.get(types[1] if len(types) > 1 else "", 1)
    s.modifiers.clear()
    d, a, b, *rest = (it for it in s.operands(4, 10) if it is not None)
    in_registers = isinstance(a, Group)
    # Only matrices of 16 bits can be transposed, by the last operands.
    flags = [0, *rest[2 * is_sparse + 3 :]] if element == 2 else [0]
    site = s.site(
        columns=int(shape[1]),
        element=element,
        is_sparse=is_sparse,
        transposes_a=not in_registers and len(flags) > 2 and bool(s.integer(flags[-2])),
        transposes_b=bool(s.integer(flags[-1])),
    )
    descriptors = [s.steer(it, U64, "an address") for it in ([b] if in_registers else [b, a])]
    s.model(warpgroups.multiply, site, descriptors, when=_is_first_lane(s))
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
    kind = s.need(*(f"kind::{it}" for it in _KINDS)).removeprefix("kind::")
    is_scaled = bool(s.take("block_scale"))
    s.ignore("block16", "block32", *(f"scale_vec::{it}X" for it in (1, 2, 4)))
    s.modifiers = [it for it in s.modifiers if not it.startswith("collector::")]
    d, a, b, *rest = s.operands(5 + is_sparse + 2 * is_scaled, 8)
    others = [rest.pop(0)] if is_sparse else []
    others += rest[1:3] if is_scaled else []
    in_memory = isinstance(a, Group)
    site = s.site(
        blocks=blocks,
        element=_KINDS[kind],
        is_sparse=is_sparse,
        is_stationary=is_stationary,
        is_scaled=is_scaled,
        a_in_tensor_memory=in_memory,
    )
    left = s.address(a, True) if in_memory else s.steer(a, U64, "an address")
    operands = [s.address(d, True), left, s.steer(b, U64, "an address"), s.steer(rest[0])]
    s.model(tcgen05.multiply, site, [*operands, *(s.address(it, True) for it in others)])


@translates("tcgen05.cp")
def copy(s: Step) -> None:
    blocks, shape = _blocks(s), s.need("128x256b", "128x128b", "64x128b", "32x128b")
    rows, bits = map(int, shape[:-1].split("x"))
    spread = s.take("warpx2::02_13", "warpx2::01_23", "warpx4")
    to, descriptor = s.operands(2)
    unpacks = bool(s.take("b8x16") and s.need("b6x16_p32", "b4x16_p64"))
    site = s.site(blocks=blocks, rows=rows, bytes=bits // 8, spread=spread, unpacks=unpacks)
    s.model(tcgen05.copy, site, [s.address(to, True), s.steer(descriptor, U64, "an address")])


@translates("tcgen05.commit")
def commit(s: Step) -> None:
    s.ignore("mbarrier::arrive::one", "shared::cluster", "b64")
    blocks, is_multicast = _blocks(s), bool(s.take("multicast::cluster"))
    barrier, *ranks = s.operands(1 + is_multicast)
    operands = [s.address(barrier, True), *(s.steer(it, U16, "a barrier") for it in ranks)]
    s.model(tcgen05.commit, s.site(blocks=blocks), operands)
