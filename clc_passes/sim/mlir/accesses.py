"""Routes every load, store and atomic through a check that gives the address to really use."""

from collections.abc import Callable

from ...ir.bindings import Operation, Type, unwrapped
from ...ir.builder import Expr
from ...ir.llvm_enums import Ordering
from ...ir.traversal import attribute, replace_op
from ..engine.atomics import Access
from ..engine.global_races import check_store, tag_of
from ..engine.memory import access_memory, access_vector
from ..engine.shared import SHARED_SPACES, SHARED_WINDOW
from ..engine.shared_races import load_shared
from ..models.fences import scope_named
from .builder import LlvmBuilder, address_space, bit_width, builder_before, ir, like
from .calls import Calls, site_of

_TWO_WAY = Ordering.ACQUIRE_RELEASE, Ordering.SEQUENTIAL
_ACQUIRING, _RELEASING = (Ordering.ACQUIRE, *_TWO_WAY), (Ordering.RELEASE, *_TWO_WAY)
_LARGEST_ACCESS = 16
_EXCHANGE = 0


def _access(op: Operation, pointer: Expr, type_: Type | None, writes: bool) -> Access:
    site = site_of(op)
    stated = site.attributes
    ordering = stated.get("ordering", stated.get("success_ordering", 0))
    size = (bit_width(type_) + 7) // 8 if type_ else 0
    return Access(
        **vars(site),
        space=address_space(pointer.type),
        alignment=min(stated.get("alignment") or size & -size or 1, _LARGEST_ACCESS),
        writes=writes,
        is_atomic=ordering > 0 or "volatile_" in stated,
        is_update=op.name in ("llvm.atomicrmw", "llvm.cmpxchg"),
        is_exchange=op.name == "llvm.cmpxchg" or stated.get("bin_op") == _EXCHANGE,
        compares=op.name == "llvm.cmpxchg",
        scope=scope_named(stated.get("syncscope", "")),
        acquires=ordering in _ACQUIRING,
        releases=ordering in _RELEASING,
    )


def _redirect(
    op: Operation, index: int, access: Access, size: Expr, calls: Calls, stored: Expr | None = None
) -> None:
    b = builder_before(op)
    address = b.bits(b.wrap(op.operands)[index])
    operands = [address, size] + ([] if stored is None else [stored])
    if access.is_update or access.space not in SHARED_SPACES:
        calls.register_site(access)
    if access.space in SHARED_SPACES:
        model = access_memory if access.writes or access.is_atomic else load_shared
        [cpu_address] = calls.emit(b, model, access, operands, ["i64"])
    elif access.is_poll or access.releases or access.is_exchange:
        [cpu_address] = calls.emit(b, access_memory, access, operands, ["i64"])
        _check_afterwards(op, access, calls)
    else:
        tag = tag_of(access, access.writes, access.scope if access.is_atomic else None)
        facts = [address, size, b.word(access.alignment - 1), b.word(tag)]
        unusual = b.call_for("sim.unusual", facts, "i1")
        [checked] = calls.emit(b, access_memory, access, operands, ["i64"], when=unusual)
        cpu_address = b.expr("llvm.select", [unusual, checked, address], "i64")
        _check_afterwards(op, access, calls, when=unusual)
    op.operands[index] = b.from_bits(cpu_address, b.type("!llvm.ptr")).value


def _check_afterwards(
    op: Operation, access: Access, calls: Calls, when: Expr | None = None
) -> None:
    if access.writes and not access.is_update and access.space not in SHARED_SPACES:
        b = LlvmBuilder(op.location, ir.InsertionPoint.after(op))
        calls.emit(b, check_store, access, when=when)


def _size(b: LlvmBuilder, type_: Type) -> Expr:
    return b.word((bit_width(type_) + 7) // 8) if bit_width(type_) else b.size_of(type_)


def _scalar(op: Operation, calls: Calls) -> None:
    b = builder_before(op)
    operands, is_store = b.wrap(op.operands), op.name == "llvm.store"
    index = int(is_store)
    type_ = op.results[0].type if op.name == "llvm.load" else operands[1 - index].type
    access = _access(op, operands[index], type_, writes=op.name != "llvm.load")
    stored = operands[0] if is_store and 0 < bit_width(type_) <= 64 else None
    _redirect(op, index, access, _size(b, type_), calls, stored)
    if attribute(op, "syncscope") is not None:
        del op.attributes["syncscope"]
    if op.name in ("llvm.load", "llvm.store") and not access.attributes.get("ordering"):
        op.attributes["alignment"] = b.attribute("1 : i64")


def _block(op: Operation, calls: Calls) -> None:
    """Check the ranges of a memcpy, memmove or memset."""
    b = builder_before(op)
    operands = b.wrap(op.operands)
    size = b.resize(operands[2], 64)
    for index in (0,) if op.name == "llvm.intr.memset" else (1, 0):
        _redirect(op, index, _access(op, operands[index], None, writes=index == 0), size, calls)


def _masked(pointer_index: int) -> Callable[[Operation, Calls], None]:
    """An access to the active elements of a vector. The mask follows the pointer or pointers."""

    def rewrite(op: Operation, calls: Calls) -> None:
        b = builder_before(op)
        pointers, mask = b.wrap(op.operands)[pointer_index : pointer_index + 2]
        writes = pointer_index == 1
        element = unwrapped(op.operands if writes else op.results)[0].type.element_type
        access = _access(op, pointers, element, writes)
        access.alignment = min(access.alignment, (bit_width(element) + 7) // 8)
        access.attributes["gathers"] = isinstance(pointers.type, ir.VectorType)
        calls.register_site(access)
        _check_afterwards(op, access, calls)
        operands = [pointers, mask, _size(b, element)]
        result = like(pointers.type, "!llvm.ptr")
        op.operands[pointer_index] = calls.emit(b, access_vector, access, operands, [result])[
            0
        ].value

    return rewrite


def _cast(op: Operation, calls: Calls) -> None:
    """Convert between shared addresses, of 32 bits, and the generic pointers' window on them."""
    b = builder_before(op)
    [source], result = b.wrap(op.operands), op.results[0].type
    address = b.bits(source)
    if address_space(result) in SHARED_SPACES:
        address = b.resize(address, 32)
    elif address_space(source.type) in SHARED_SPACES:
        address = b.binary("or", address, SHARED_WINDOW)
    replace_op(op, [b.from_bits(address, result).value])


REWRITES: dict[str, Callable[[Operation, Calls], None]] = {
    **dict.fromkeys(("llvm.load", "llvm.store", "llvm.atomicrmw", "llvm.cmpxchg"), _scalar),
    **dict.fromkeys(("llvm.intr.memcpy", "llvm.intr.memmove", "llvm.intr.memset"), _block),
    **dict.fromkeys(("llvm.intr.masked.load", "llvm.intr.masked.gather"), _masked(0)),
    **dict.fromkeys(("llvm.intr.masked.store", "llvm.intr.masked.scatter"), _masked(1)),
    "llvm.addrspacecast": _cast,
}
