"""Keeps the loads of a loop's iteration together, so that they wait for memory only once.

ptxas may move each load down to its use, to save registers. Whether it does depends on the rest of
the kernel, so a split could otherwise halve the speed of a loop that it has not changed.
"""

import re

_LEAST_LOADS = 8
"""ptxas unrolls a loop with fewer, and a fence would keep its iterations apart."""
_FENCE = "\tpmevent 0;\n"
"""This only signals a profiler, but ptxas moves no instruction across it."""
_BLOCK_START = re.compile(r"(?m)^(?=\$L__BB|// %bb)")
_IN_LOOP = re.compile(r"(?:.*\n\s*(?=//))?.*\bLoop\b")
"""LLVM's comment on a basic block's label says so."""
_WAIT = re.compile(r"\b(bar\.sync|barrier\.sync|shfl)\b")
_LOAD = re.compile(r"\bld\.global.*\n\s*// end inline asm\n")
_ARRIVAL = re.compile(r"\bfence\.\w+\.gpu\b")
"""A piece runs this before it counts itself as done."""


def fenced_forms(ptx: str) -> list[str]:
    """The kernel with fences in all its loops, and then only in those before the join.

    A form that is no different is left out.
    """
    first = _LOAD.search(ptx)
    join = first and _ARRIVAL.search(ptx, first.end())
    end = join.start() if join else len(ptx)
    forms = _with_fences(ptx), _with_fences(ptx[:end]) + ptx[end:]
    return [it for it in dict.fromkeys(forms) if it != ptx]


def _with_fences(ptx: str) -> str:
    """Put a fence after each long run of Triton's loads in a loop."""
    return "".join(
        "".join(map(_fenced, _WAIT.split(block))) if _IN_LOOP.match(block) else block
        for block in _BLOCK_START.split(ptx)
    )


def _fenced(code: str) -> str:
    ends = [it.end() for it in _LOAD.finditer(code)]
    return code[: ends[-1]] + _FENCE + code[ends[-1] :] if len(ends) >= _LEAST_LOADS else code
