"""`mma`, `wmma` and `wgmma`."""

import functools
import itertools
import re

from ...engine.atomics import Access
from ...engine.meter import Meter
from ...native.code import Value
from ...products import fragments, wgmma
from ...products.arithmetic import BITS, Accumulation, Operand, Product, accumulation_for
from ..operands import Group, Malformed
from ..operands import Operand as Given
from ..registers import STAGE
from ..state import LANES, WARPGROUP, BlockState, Calling, WarpState
from ..step import Step
from ..storage import Unmodelled
from ..syntax import PRED, U16, U32, U64, Type
from .memory import SHARED, base_of
from .registry import translates

_SHAPE = re.compile(r"m([0-9]{1,2})n([0-9]{1,3})k([0-9]{1,3})")
_FRAGMENT_SHAPES = ("m16n16k16", "m8n32k16", "m32n8k16", "m16n16k8", "m8n8k4")
_MOST_REGISTERS = 128


def _shape(s: Step) -> tuple[int, ...]:
    shape = next(filter(None, map(_SHAPE.fullmatch, s.modifiers)), None)
    if shape is None:
        raise Unmodelled
    return tuple(map(int, shape.groups()))


def _elements(s: Step, *counts: int) -> list[str]:
    """The types of D, A, B, C and the scales, as far as the opcode gives them."""
    elements = [it for it in s.modifiers if it in BITS or it == "b1"]
    if len(elements) not in counts:
        raise Unmodelled
    return elements


def _check_types(d: str, a: str, b: str, c: str) -> None:
    def family(name: str) -> str:
        return "integer" if name[0] in "su" else "f64" if name == "f64" else "float"

    is_sum = {d, c} <= {"f16", "f32", "f64", "s32"}
    if (
        not is_sum
        or len({*map(family, (d, a, b, c))}) > 1
        or {a, b} & {"f32", "s32", "u32", "ue8m0", "ue4m3"}
    ):
        raise Unmodelled("with these types")


def _registers(s: Step, operand: Given, matrix: Operand, type_: Type) -> list[Given]:
    """The registers of one operand, which must be enough for the whole matrix."""
    registers = s.items(operand)
    if not matrix.places.max() < len(registers) * LANES * type_.width or len(registers) > 32:
        raise Malformed(f"has {len(registers)} registers for a matrix of {matrix.places.shape}")
    return registers


def _not_computed(s: Step, d: Given) -> None:
    s.modifiers.clear()
    results = s.items(d)[:_MOST_REGISTERS]
    s.converge()
    s.ask(fragments.fill_not_computed, s.site(count=len(results)), calling=Calling.FOR_WARP)
    s.unstage(results)


def _stage(s: Step, groups: list[list[Given]], type_: Type) -> list[int]:
    """Stage D, A, B, C and any scales, and return where A, B, C, D and the scales lie."""
    s.converge()
    s.stage([it for group in groups[1:] for it in group], type_, len(groups[0]))
    d, a, b, c, *rest = itertools.accumulate(
        [0, *(len(it) * LANES * type_.size for it in groups[:-1])]
    )
    return [a, b, c, d, *rest]


def _multiply(s: Step, product: Product, offsets: list[int]) -> None:
    s.kernel.table.objects.append(product)
    meter = s.warp[WarpState.meter]
    addresses = [s.warp + s.argument(STAGE + it) for it in (*offsets, 0, 0)]
    s.code.call(product.function, s.argument(product.job), meter[Meter.jitter], *addresses)
    meter[Meter.instructions] += 128


@functools.lru_cache(64)
def _product(
    accumulation: Accumulation,
    shape: tuple[int, ...],
    elements: tuple[str, ...],
    width: int,
    is_opaque: bool,
    count: int = 0,
    *selectors: int,
) -> tuple[Product, list[Operand]]:
    """Return a product and its D, A, B and C. A row of A or B has `count` scales."""
    (m, n, k), (d, a, b, c, *scale) = shape, elements
    if is_opaque:
        places = [fragments.opaque_places(rows, k, width) for rows in (m, n)]
        sums = [fragments.opaque_places(m, n, BITS[it]) for it in (d, c)]
    else:
        places = [
            fragments.factor_places(rows, k, width) + 2 * (it == "e2m1" and width == 8)
            for it, rows in ((a, m), (b, n))
        ]
        sums = [fragments.sum_places(m, n, BITS[it]) for it in (d, c)]
    matrices = [Operand(*it) for it in zip((d, a, b, c), (sums[0], *places, sums[1]), strict=True)]
    scales = [
        Operand(scale[0], fragments.scale_places(rows, count, *selectors[at : at + 2]))
        for rows, at in (((m, 0), (n, 2)) if selectors else ())
    ]
    result, left, right, addend = matrices
    return Product(accumulation, left, right, addend, result, scales), matrices


@translates("mma", "wmma.mma")
def multiply_in_warp(s: Step) -> None:
    s.need("sync")
    (m, n, k), (d, *sources), is_opaque = _shape(s), s.operands(4, 10), s.name != "mma"
    is_scaled, is_sparse = bool(s.take("block_scale")), s.take("sp", "sp::ordered_metadata")
    elements = _elements(s, 4 + is_scaled, *[2] * is_opaque)
    elements[1:1] = ["f16", "f16"] * (len(elements) == 2)
    if is_sparse or "b1" in elements or (k == 4 and elements[1] == "f16"):
        return _not_computed(s, d)
    _check_types(*elements[:4])
    width = 8 if s.take("kind::f8f6f4", "kind::mxf8f6f4") else BITS[elements[1]]
    is_known = f"m{m}n{n}k{k}" in _FRAGMENT_SHAPES if is_opaque else m in (8, 16) and n == 8
    if not is_known or k * width not in (128, 256, 512, 1024) or k < 4 or BITS[elements[2]] > width:
        raise Unmodelled("of this shape")
    accumulation = accumulation_for("mma", s.kernel.sm, elements[1], k, bool(s.take("satfinite")))
    vector = s.take(*(f"scale_vec::{it}X" for it in (1, 2, 4)))
    s.modifiers.clear()
    form, type_ = (
        (accumulation, (m, n, k), tuple(elements), width, is_opaque),
        U64 if width > 32 else U32,
    )
    product, matrices = _product(*form)
    groups = [_registers(s, *it, type_) for it in zip((d, *sources), matrices, strict=False)]
    if not is_scaled:
        _multiply(s, product, _stage(s, groups, type_))
    elif len(s.given) != 8 or k < 32 or elements[4] not in ("ue8m0", "ue4m3"):
        raise Malformed("expects two scales, each with its selectors")
    else:
        offsets = _stage(s, [*groups, [sources[3]], [sources[5]]], type_)
        count = int(vector[-2]) if vector else k // 32
        site = s.site(offsets=offsets, product_for=lambda *it: _product(*form, count, *it)[0])
        selectors = [s.read(it, U16) for group in sources[4:7:2] for it in s.items(group, 2)]
        s.ask(fragments.multiply_scaled, site, selectors, calling=Calling.FOR_WARP)
    s.unstage(groups[0], type_)


@translates("wmma.load", "wmma.store")
def move_fragment(s: Step) -> None:
    s.ignore("sync", "aligned")
    matrix, is_by_rows = s.need("a", "b", "c", "d"), s.need("row", "col") == "row"
    sizes = dict(zip("mnk", _shape(s), strict=True))
    s.need(*_FRAGMENT_SHAPES)
    is_shared, element, is_store = (
        s.take("global", *SHARED) in SHARED,
        s.take_type(),
        s.name.endswith("store"),
    )
    if not 8 <= element.width <= 64:
        raise Unmodelled("with this type")
    rows, columns = (sizes[it] for it in {"a": "mk", "b": "nk"}.get(matrix, "mn"))
    places = fragments.opaque_places(rows, columns, element.width)
    type_, (first, second, stride) = U64 if element.width > 32 else U32, s.operands(2, 3)
    address, fragment = (first, second) if is_store else (second, first)
    registers = _registers(s, fragment, Operand("", places), type_)
    lines = places if is_by_rows != (matrix == "b") else places.T
    stated = {"places": lines, "element_bytes": element.size}
    site = s.site_of(
        Access, "", attributes=stated, space=3 * is_shared, alignment=16, writes=is_store
    )
    s.register_site(site, is_store and not is_shared, base_of(s, address))
    s.converge()
    s.stage(registers * is_store, type_)
    s.order_lanes()
    pitch = s.read(lines.shape[1] if stride is None else stride) * element.size
    s.ask(
        fragments.move_fragment,
        site,
        [s.address(address, is_shared), pitch],
        calling=Calling.FOR_WARP,
    )
    s.order_lanes()
    s.unstage(registers * (not is_store), type_)


@translates("wgmma.mma_async")
def multiply_in_warpgroup(s: Step) -> None:
    is_sparse, (rows, columns, _), elements = bool(s.take("sp")), _shape(s), _elements(s, 3)
    is_computed = not is_sparse and "b1" not in elements
    if is_computed:
        _check_types(elements[0], elements[1], elements[2], elements[0])
    widths = {BITS.get(it, 8) for it in elements[1:]}
    if rows != 64 or columns % 8 or not 8 <= columns <= 256 or widths not in ({8}, {16}, {32}):
        raise Unmodelled
    d, a, b, *rest = (it for it in s.operands(4 + 2 * is_sparse, 10) if it is not None)
    accumulates, *flags = rest[2 * is_sparse :]
    in_registers, results = (
        isinstance(a, Group),
        s.items(d, columns * BITS.get(elements[0], 32) // 64),
    )
    signs, transposes = [1, 1, *map(s.integer, flags[:2])], [0, 0, *map(s.integer, flags[2:])]
    site = s.site(
        columns=columns,
        elements=tuple(elements),
        count=len(results),
        is_sparse=is_sparse,
        is_computed=is_computed,
        saturates=bool(s.take("satfinite")),
        sign=1 if signs[-2] == signs[-1] else -1,
        transposes_a=bool(transposes[-2]),
        transposes_b=bool(transposes[-1]),
    )
    s.modifiers.clear()
    s.converge()
    s.stage(results + (s.items(a, 4) if in_registers else []))
    descriptors = [s.read(it, U64) for it in ([b] if in_registers else [b, a])]
    s.ask(wgmma.multiply, site, [s.read(accumulates, PRED), *descriptors], calling=Calling.FOR_WARP)
    s.unstage(results)


def _is_watched(s: Step) -> Value:
    return s.block[BlockState.is_watched].is_set()


@translates("wgmma.fence", "wgmma.commit_group")
def order_products(s: Step) -> None:
    s.ignore("sync", "aligned")
    s.converge()
    if is_fence := s.name.endswith("fence"):
        s.order_lanes()
    model = wgmma.fence if is_fence else wgmma.commit
    s.ask(model, s.site(), when=_is_watched(s), calling=Calling.FOR_WARP)


@translates("wgmma.wait_group")
def wait(s: Step) -> None:
    """Translate `wgmma.wait_group`. Even unwatched blocks need its model if they have mbarriers."""
    s.ignore("sync", "aligned")
    kernel, together = s.kernel, (s.following, "together")
    site = s.site(pending=s.integer(s.operands(1)[0]) % 2**32)
    s.meet(
        WARPGROUP,
        together,
        lambda: ~(_is_watched(s) | s.argument(lambda: kernel.has_mbarriers).is_set()),
    )
    s.ask(wgmma.wait, site)
    s.jump(s.following)
    s.mark(together)
    s.order_lanes()
