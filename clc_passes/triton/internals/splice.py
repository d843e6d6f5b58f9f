"""Sets a finished kernel's PTX into the loop of a frame, as its tile."""

import re
from typing import NamedTuple

PLACEHOLDER = "// clc tile:"
"""Marks the place in the frame. The tile's three indices and the grid's three sizes follow it."""

_SCRATCH_PARAMETERS = 2
_SHARED = "global_smem"
_GRID_REGISTERS = [f"{name}.{axis}" for name in ("ctaid", "nctaid") for axis in "xyz"]
_ENTRY = re.compile(
    r"(?P<before>.*?)(?P<head>\.visible \.entry [\w$]+)\((?P<parameters>.*?)\n\)\n"
    r"(?P<directives>.*?)^\{\n(?P<body>.*?// -- End function\n)\}(?P<after>.*)",
    re.S | re.M,
)
_FRAME_NOISE = re.compile(r"^\s*(\.loc\b.*|// begin inline asm\s*// end inline asm)\n", re.M)


class _Entry(NamedTuple):
    before: str
    head: str
    parameters: str
    directives: str
    body: str
    after: str


def splice(kernel: str, frame: str, state_offset: int) -> str:
    """The frame's state moves to `state_offset`, and its parameters follow the author's."""
    inner, outer = _entry(kernel), _entry(frame)
    own, added = (it.parameters.strip("\n").split(",\n") for it in (inner, outer))
    scratch = -_SCRATCH_PARAMETERS
    parameters = ",\n".join([*own[:scratch], *added[:scratch], *own[scratch:]])
    loop = _FRAME_NOISE.sub("", outer.body).replace("$L__", "$L__clc_")
    start, rest = loop.replace(_SHARED, f"{_SHARED}+{state_offset}").split(PLACEHOLDER)
    operands, _, rest = rest.partition("\n")
    end = rest[rest.index("// end inline asm") :]
    before = inner.before
    if f"{_SHARED}[]" not in before:
        before += f".extern .shared .align 16 .b8 {_SHARED}[];\n"
    body = start + _tile(inner.body, operands.split()) + end
    return f"{before}{inner.head}(\n{parameters}\n)\n{inner.directives}{{\n{body}}}{inner.after}"


def limit_registers(ptx: str, limit: int) -> str:
    unlimited = re.sub(r"(?m)^\.maxnreg \d+\n", "", ptx)
    return re.sub(r"(?m)^(?=\.(req|max)ntid )", f".maxnreg {limit}\n", unlimited, count=1)


def _entry(ptx: str) -> _Entry:
    found = _ENTRY.fullmatch(ptx)
    assert found, "Triton's PTX has no entry of the usual form"
    return _Entry(**found.groupdict())


def _tile(body: str, operands: list[str]) -> str:
    """The inner braces keep the kernel's registers apart from the frame's, which have the same
    names. The thread's index is made to depend on the tile's top bit, which is zero: ptxas cannot
    know that, and so hoists nothing that follows from it."""
    names = {it: f"%clc_{it.replace('.', '_')}" for it in (*_GRID_REGISTERS, "tid.x")}
    body = re.sub(r"%(n?ctaid\.[xyz]|tid\.x)\b", lambda found: names[found[1]], body)
    body = re.sub(r"(?m)^(\s*(?:@!?%\w+\s+)?)ret;", r"\1bra $L__clc_tile_end;", body)
    moves = zip(names.values(), [*operands, "%tid.x"], strict=True)
    return "\n".join([
        "{",
        f".reg .b32 %clc_zero, {', '.join(names.values())};",
        *(f"mov.u32 {name}, {source};" for name, source in moves),
        "shr.u32 %clc_zero, %clc_ctaid_x, 31;",
        "xor.b32 %clc_tid_x, %clc_tid_x, %clc_zero;",
        f"{{\n{body}}}",
        "}",
        "$L__clc_tile_end:\n",
    ])  # fmt: skip
