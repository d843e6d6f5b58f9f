"""Blackwell's `tcgen05` instructions."""

from ...models import tensor_memory
from ...products import tcgen05
from ..operands import Group
from ..state import Calling
from ..step import Step
from ..storage import Unmodelled
from ..syntax import PRED, U16, U32, U64
from .registry import translates

_MOST_REGISTERS = 128


def _blocks(s: Step) -> int:
    return int(s.need("cta_group::1", "cta_group::2")[-1])


@translates("tcgen05.alloc", "tcgen05.dealloc", "tcgen05.relinquish_alloc_permit")
def allocate(s: Step) -> None:
    s.ignore("sync", "aligned", "shared::cta", "b32")
    site = s.site(blocks=_blocks(s))
    if s.name.endswith("permit"):
        s.ask(tensor_memory.relinquish, site)
        return
    place, columns = s.operands(2)
    if s.name.endswith("dealloc"):
        s.ask(tensor_memory.free, site, [s.read(place, U32), s.read(columns)])
    else:
        s.ask(tensor_memory.allocate, site, [s.address(place, True), s.read(columns)])


@translates("tcgen05.ld", "tcgen05.st")
def load_or_store(s: Step) -> None:
    s.ignore("sync", "aligned", "b32")
    shape, is_store = s.need(*tensor_memory.SHAPES), s.name.endswith("st")
    count = int(s.need(*(f"x{1 << it}" for it in range(8)))[1:]) * tensor_memory.SHAPES[shape]
    if count > _MOST_REGISTERS:
        raise Unmodelled(f"of {count} registers")
    given = s.operands(3 if shape == "16x32bx2" else 2)
    registers = s.items(given.pop(-1 if is_store else 0), count)
    half = s.integer(given[1]) % 2**16 if given[1:] else 0
    is_packed = bool(s.take("unpack::16b" if is_store else "pack::16b"))
    site = s.site(places=tensor_memory.places_of(shape, count, half, is_packed), is_store=is_store)
    s.converge()
    s.stage(registers * is_store)
    s.order_lanes()
    s.ask(tensor_memory.load_or_store, site, [s.address(given[0], True)], calling=Calling.FOR_WARP)
    s.order_lanes()
    s.unstage(registers * (not is_store))


@translates("tcgen05.wait::ld", "tcgen05.wait::st")
def wait(s: Step) -> None:
    s.ignore("sync", "aligned")
    s.converge()
    s.order_lanes()
    s.ask(tensor_memory.wait, s.site(is_store=s.name.endswith("st")), calling=Calling.FOR_WARP)
    s.order_lanes()


@translates("tcgen05.fence::before_thread_sync", "tcgen05.fence::after_thread_sync")
def fence(s: Step) -> None:
    """Ignore these fences. Compilers leave them out, so barriers alone order tensor memory."""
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
    masks = s.items(rest.pop(0), 4 * blocks) if isinstance(rest[0], Group) and len(rest) > 1 else []
    in_memory = isinstance(a, Group)
    site = s.site(
        blocks=blocks,
        kind=kind,
        is_sparse=is_sparse,
        is_stationary=is_stationary,
        is_scaled=is_scaled,
        scales=4 if vector in ("block16", "scale_vec::4X") else 2 if "mxf4" in kind else 1,
        tables=len(tables),
        a_in_tensor_memory=in_memory,
        c_scale=2.0 ** -(s.integer(rest[1]) % 16) if rest[1:] and not is_stationary else 1,
    )
    left = s.address(a, True) if in_memory else s.read(a, U64)
    operands = [s.address(d, True), left, s.read(b, U64), s.read(shape)]
    operands += [
        s.read(rest[0], PRED),
        *(s.address(it, True) for it in tables),
        *map(s.read, masks),
    ]
    s.ask(tcgen05.multiply, site, operands)


@translates("tcgen05.cp")
def copy(s: Step) -> None:
    blocks, shape = _blocks(s), s.need("128x256b", "128x128b", "64x128b", "32x128b")
    rows, bits = map(int, shape[:-1].split("x"))
    spread = s.take("warpx2::02_13", "warpx2::01_23", "warpx4")
    to, descriptor = s.operands(2)
    width = int(s.need("b6x16_p32", "b4x16_p64")[1]) if s.take("b8x16") else 8
    site = s.site(blocks=blocks, rows=rows, bytes=bits // 8, spread=spread, width=width)
    s.ask(tcgen05.copy, site, [s.address(to, True), s.read(descriptor, U64)])


@translates("tcgen05.commit")
def commit(s: Step) -> None:
    s.ignore("mbarrier::arrive::one", "shared::cluster", "b64")
    blocks, is_multicast = _blocks(s), bool(s.take("multicast::cluster"))
    barrier, *ranks = s.operands(1 + is_multicast)
    operands = [s.address(barrier, True), *(s.read(it, U16) for it in ranks)]
    s.ask(tcgen05.commit, s.site(blocks=blocks), operands)
