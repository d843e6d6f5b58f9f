"""Checks that a spliced kernel rounds as the plain one does, after ptxas.

Both have the same PTX for a tile. The bits can differ only if ptxas fuses different products into
sums, which it may do where neither instruction names a rounding mode.
"""

import re
from collections import Counter
from collections.abc import Callable

from .cubin_tools import disassemble

_INSTRUCTION = re.compile(r"^\s*(?:@!?%\w+\s+)?(mul|add|sub|mov|neg)((?:\.\w+)+)\s+([^;]*);", re.M)
_REGISTER = re.compile(r"%\w+")
_FUSABLE = re.compile(r"(?:\.ftz)?\.b?f(16|32|64)(?:x2)?")
_OPCODES = {"16": "HADD2|HMUL2|HFMA2", "32": "FADD2?|FFMA2?", "64": "DADD|DFMA"}


def rounds_alike(plain: str, spliced: str, assemble: Callable[[str], bytes]) -> bool:
    """Whether both binaries have as many plain and fused additions of each width."""
    widths = _widths_that_may_fuse(plain)
    if not widths:
        return True
    # The lookahead skips moves and conversions of 16-bit floats, which use these opcodes too.
    opcodes = re.compile(
        rf"\b({'|'.join(_OPCODES[it] for it in widths)})\b(?!\.F32|\S* \w+, -RZ, RZ)"
    )
    one, other = (Counter(opcodes.findall(disassemble(assemble(it)))) for it in (plain, spliced))
    return one == other


def _widths_that_may_fuse(ptx: str) -> set[str]:
    """The widths in bits of the sums that add a fusable product, directly or through moves."""
    products, moves, sums = set[str](), [], []
    for name, qualifiers, operands in _INSTRUCTION.findall(ptx):
        target, sources = re.split(r",(?![^{]*\})", operands, maxsplit=1)
        registers = _REGISTER.findall(target), _REGISTER.findall(sources)
        if name in ("mov", "neg"):
            moves.append(registers)
        elif fusable := _FUSABLE.fullmatch(qualifiers):
            if name == "mul":
                products.update(registers[0])
            else:
                sums.append((fusable[1], registers[1]))
    known = 0
    while len(products) > known:
        known = len(products)
        for targets, moved in moves:
            if not products.isdisjoint(moved):
                products.update(targets)
    return {width for width, terms in sums if not products.isdisjoint(terms)}
