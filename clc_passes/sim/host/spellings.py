"""The intrinsics and one-line assembly that mean the same as an op which has a model."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...ir.bindings import Operation
from ...ir.builder import Expr
from ...ir.llvm_enums import AtomicOp, Ordering
from ...ir.traversal import replace_op
from ..models.registry import OPS
from .calls import HostBuilder, bit_width, builder_before, is_pointer


class Spelling(NamedTuple):
    """The pattern's named groups become attributes, and fill in the op's name."""

    pattern: str
    op: str
    operands: tuple[int | None, ...] | None = None
    """Where each of the model's operands is among those given, if they differ."""


_ALIGNED = r"(?:\.aligned)?"
_REDUCTION = r"(?P<reductionOp>popc|and|or)"
_IN_BOTH = [
    Spelling(r"bar\.warp\.sync", "nvvm.bar.warp.sync"),
    Spelling(
        rf"barrier\.cluster\.(?P<step>arrive\.relaxed|arrive|wait)(?:\.release|\.acquire)?{_ALIGNED}",
        "nvvm.cluster.{step}",
    ),
    Spelling(r"membar\.(?P<scope>cta|gl|sys)", "nvvm.memory.barrier"),
    Spelling(
        r"fence(?:\.(?P<order>sc|acq_rel|acquire|release))?\.(?P<scope>cta|cluster|gpu|sys)",
        "nvvm.memory.barrier",
    ),
    Spelling(
        r"fence\.proxy\.(?P<kind>alias|async|async\.global|async\.shared)(?:(?:_|::)\w+)?",
        "nvvm.fence.proxy",
    ),
    Spelling(r"fence\.mbarrier_init\.release\.cluster", "nvvm.fence.mbarrier.init"),
    Spelling(r"griddepcontrol\.(?P<kind>wait|launch[._]dependents)", "nvvm.griddepcontrol"),
    Spelling(r"nanosleep(?:\.u32)?", "nvvm.nanosleep"),
    Spelling(r"exit", "nvvm.exit"),
]
_NVVM_INTRINSICS = [
    *_IN_BOTH,
    Spelling(r"(?P<register>read\.ptx\.sreg\.[\w.]+)", "nvvm.{register}"),
    Spelling(r"barrier0", "nvvm.barrier0"),
    Spelling(rf"barrier0\.{_REDUCTION}", "nvvm.barrier", (None, None, 0)),
    Spelling(rf"barrier\.cta\.sync{_ALIGNED}\.all", "nvvm.barrier", (0, None, None)),
    Spelling(rf"barrier\.cta\.sync{_ALIGNED}\.count", "nvvm.barrier", (0, 1, None)),
    Spelling(rf"barrier\.cta\.red\.{_REDUCTION}{_ALIGNED}\.all", "nvvm.barrier", (0, None, 1)),
    Spelling(rf"barrier\.cta\.red\.{_REDUCTION}{_ALIGNED}\.count", "nvvm.barrier"),
    Spelling(rf"barrier\.cta\.arrive{_ALIGNED}\.count", "nvvm.barrier.arrive"),
    Spelling(
        r"shfl\.sync\.(?P<kind>bfly|up|down|idx)\.[if]32(?P<return_value_and_is_valid>p)?",
        "nvvm.shfl.sync",
    ),
    Spelling(r"vote\.(?P<kind>all|any|uni|ballot)\.sync", "nvvm.vote.sync"),
    Spelling(r"match\.(?P<kind>any|all)\.sync\.i(?:32|64)p?", "nvvm.match.sync"),
    Spelling(r"redux\.sync\.(?P<kind>u?min|u?max|add|and|or|xor)", "nvvm.redux.sync"),
    Spelling(
        r"mbarrier\.(?P<step>init|inval|arrive|test\.wait)(?:\.shared)?", "nvvm.mbarrier.{step}"
    ),
    Spelling(r"(?P<name>cp\.async(?:\.bulk)?\.commit\.group)", "nvvm.{name}"),
    Spelling(r"mapa(?:\.shared\.cluster)?", "nvvm.mapa"),
]
_INTRINSICS = [
    *(it._replace(pattern=rf"llvm\.nvvm\.{it.pattern}") for it in _NVVM_INTRINSICS),
    Spelling(r"llvm\.amdgcn\.(?P<name>s\.barrier|work(?:item|group)\.id\.[xyz])", "rocdl.{name}"),
]
_INSTRUCTIONS = [
    *_IN_BOTH,
    Spelling(rf"bar(?:rier)?(?:\.cta)?\.sync{_ALIGNED}", "nvvm.barrier", (0, 1, None)),
    Spelling(rf"bar(?:rier)?(?:\.cta)?\.arrive{_ALIGNED}", "nvvm.barrier.arrive"),
]

_NUMBER = r"\$\d+|-?(?:0x[\da-fA-F]+|0|[1-9]\d*)"
_INSTRUCTION = re.compile(rf"([\w.:]+)((?:[ ,]+(?:{_NUMBER}))*) ?;")
_REGISTER_READ = re.compile(r"mov\.[bus](?:32|64) \$0, ?%%?([\w.]+);")
_STRONG_ACCESS = re.compile(
    r"(?P<op>ld|st|red|atom)(?P<marks>(?:\.(?:global|volatile|relaxed|acquire|release|acq_rel|cta|"
    r"cluster|gpu|sys|add))+)\.[bsu](?:32|64) (?:\$0, ?\[\$1\](?:, ?\$2)?|\[\$0\], ?\$1);"
)
_ORDERINGS = {
    "acquire": Ordering.ACQUIRE,
    "release": Ordering.RELEASE,
    "acq_rel": Ordering.ACQUIRE_RELEASE,
}


class Meaning(NamedTuple):
    op: str
    attributes: dict[str, Any]
    operands: Sequence[Expr | None]


def of_intrinsic(name: str, operands: Sequence[Expr]) -> Meaning | None:
    return _look_up(_INTRINSICS, name, operands)


def of_asm(b: HostBuilder, text: str, operands: Sequence[Expr]) -> Meaning | None:
    """Of one instruction that reads a special register, or that has no result."""
    if found := _REGISTER_READ.fullmatch(text):
        return of_intrinsic(f"llvm.nvvm.read.ptx.sreg.{found[1].replace('_', '.')}", [])
    if not (found := _INSTRUCTION.fullmatch(text)):
        return None
    words = re.findall(_NUMBER, found[2])
    if any(it[0] == "$" and int(it[1:]) >= len(operands) for it in words):
        return None
    given = [operands[int(it[1:])] if it[0] == "$" else b.word(int(it, 0) % 2**32) for it in words]
    return _look_up(_INSTRUCTIONS, found[1], given)


def _look_up(spellings: list[Spelling], name: str, given: Sequence[Expr]) -> Meaning | None:
    for pattern, op, places in spellings:
        if found := re.fullmatch(pattern, name):
            attributes = {key: it for key, it in found.groupdict().items() if it}
            by_place: dict[int | None, Expr] = dict(enumerate(given))
            operands = [by_place.get(it) for it in places or by_place]
            op = op.format(**attributes)
            return Meaning(op, attributes, operands) if op in OPS else None
    return None


def as_atomic(op: Operation, text: str) -> Operation | None:
    """Put the `llvm` op in the place of a load, store or addition with an ordering or a scope."""
    b, found = builder_before(op), _STRONG_ACCESS.fullmatch(text)
    if not found or not op.operands:
        return None
    kind, marks = found["op"], set(found["marks"].split(".")) - {"", "global"}
    address, *values = b.wrap(op.operands)
    is_update = kind in ("red", "atom")
    if ("add" in marks) != is_update or len(values) != (kind != "ld"):
        return None
    if not is_pointer(address.type):
        address = b.from_bits(b.bits(address), b.type("!llvm.ptr"))
    type_ = values[0].type if values else op.results[0].type
    ordering = next((_ORDERINGS[it] for it in marks if it in _ORDERINGS), Ordering.MONOTONIC)
    stated: dict[str, Any] = {"alignment": str(bit_width(type_) // 8)}
    if marks:
        scope = next(iter(marks & {"cta", "cluster"}), "device")
        stated |= {"ordering": str(ordering), "syncscope": b.string(scope)}
    if is_update:
        made = b.op(
            "llvm.atomicrmw", [address, *values], [type_], bin_op=str(AtomicOp.ADD), **stated
        )
    else:
        name = "llvm.store" if values else "llvm.load"
        made = b.op(name, [*values, address], [] if values else [type_], **stated)
    replace_op(op, list(made.results)[: len(op.results)])
    return made
