"""Follows a value to where it is used."""

import re

from ...ir.bindings import Value
from ...ir.traversal import attribute, users

# These ops pass garbage in any operand on to their result.
_PROPAGATES = re.compile(
    r"(llvm|arith)\.(f?(add|sub)[if]?|xori?|bitcast|[sz]ext|ext[suf]i?|[su]itofp|extractvalue)"
)
_NOT_GLOBAL = re.compile(r"workgroup|private|ptr<[357]>|, [357]>")


def is_surely_stored(value: Value) -> bool:
    """Whether each thread that computes `value` lets it decide a store to global memory."""
    block, pending, seen = value.owner.operation.block, [value], set()
    while pending:
        current = pending.pop()
        for op in users(current):
            if op in seen or op.block != block:
                continue
            seen.add(op)
            if op.name in ("llvm.store", "memref.store") and op.operands[0] == current:
                if not _NOT_GLOBAL.search(str(op.operands[1].type)):
                    return True
            elif _PROPAGATES.fullmatch(op.name) and list(attribute(op, "position") or [0]) == [0]:
                pending.append(op.results[0])
    return False
