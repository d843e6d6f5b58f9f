"""Works out a pointer's address space and alignment at compile time."""

import re
from typing import NamedTuple

from ..errors import OpError
from ..ir.bindings import Operation, Value, unwrapped
from ..ir.builder import DYNAMIC_INDEX
from ..ir.symbols import referenced_symbol, symbol_name
from ..ir.traversal import ancestors, attribute, children, constant, defining_op

_SHARED = re.compile(r"space<(workgroup|shared\w*|[37])>|ptr<[37]>|, [37]( : \w+)?>$")
_ELEMENT = re.compile(r"(?:!llvm\.array<\d+ x )?(?:i|f|bf)(8|16|32|64)>?")


class Origin(NamedTuple):
    base: Value
    offset: int | None
    """In bytes, or None when it is not a constant."""


def origin(pointer: Value) -> Origin:
    """The pointer that this one is cast or offset from."""
    offset: int | None = 0
    while (op := defining_op(pointer)) and op.name in ("llvm.getelementptr", "llvm.addrspacecast"):
        step = _step(op) if op.name == "llvm.getelementptr" else 0
        offset = None if offset is None or step is None else offset + step
        pointer = unwrapped(op.operands)[0]
    return Origin(pointer, offset)


def _step(op: Operation) -> int | None:
    """The constant offset in bytes of a `getelementptr` over scalars, or within an array of
    them."""
    dynamic = map(constant, unwrapped(op.operands)[1:])
    raw = op.attributes["rawConstantIndices"]
    *outer, last = (next(dynamic) if index == DYNAMIC_INDEX else index for index in raw)
    element = _ELEMENT.fullmatch(str(op.attributes["elem_type"]))
    if element is None or last is None or outer != ([0] if "array" in element[0] else []):
        return None
    return last * int(element[1]) // 8


def global_at(base: Value) -> Operation | None:
    """The global variable whose address `base` is."""
    op = defining_op(base)
    if op is None or op.name != "llvm.mlir.addressof":
        return None
    module = next(it for it in ancestors(op) if it.name in ("gpu.module", "builtin.module"))
    for candidate in children(module):
        if candidate.name == "llvm.mlir.global" and symbol_name(candidate) == referenced_symbol(op):
            return candidate
    return None


def _stated_alignment(base: Value) -> int | None:
    if (variable := global_at(base)) is not None:
        stated = attribute(variable, "alignment")
        return None if stated is None else stated.value
    if defining_op(base) is None:
        function = base.owner.owner.operation
        arguments = attribute(function, "arg_attrs")
        if arguments is not None and base.owner == function.regions[0].blocks[0]:
            index = unwrapped(base.owner.arguments).index(base)
            if index < len(arguments) and "llvm.align" in arguments[index]:
                return arguments[index]["llvm.align"].value
    return None


def check_alignment(op: Operation, role: str, pointer: Value, alignment: int) -> None:
    """Refuse a pointer that is known to be misaligned, which no assembler would catch."""
    base, offset = origin(pointer)
    stated, is_global = _stated_alignment(base), global_at(base) is not None
    if is_global and offset is not None and (stated or alignment) < alignment:
        raise OpError(
            op,
            f"needs its {role} aligned to {alignment} bytes, but that is in a global aligned to "
            f"{stated}",
            f"give the global 'alignment = {alignment}'",
        )
    if (is_global or (stated or 0) >= alignment) and (offset or 0) % alignment:
        raise OpError(
            op,
            f"needs its {role} aligned to {alignment} bytes, but that is {offset} bytes from an "
            f"aligned address",
            f"use an offset that is a multiple of {alignment}",
        )


def is_shared(value: Value) -> bool:
    return _SHARED.search(str(value.type)) is not None
