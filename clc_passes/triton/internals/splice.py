"""Inserts a finished kernel's PTX into a template: the code of a loop or a plan around a tile."""

import re
from typing import NamedTuple

from ..lowering.ttir import PLACEHOLDER

_SCRATCH_PARAMETERS = 2
_SHARED = "global_smem"
_GRID_REGISTERS = [f"{name}.{axis}" for name in ("ctaid", "nctaid") for axis in "xyz"]
_ENTRY = re.compile(
    r"(?P<before>.*?)(?P<head>\.visible \.entry [\w$]+)\((?P<parameters>.*?)\n\)\n"
    r"(?P<directives>.*?)^\{\n(?P<body>.*?// -- End function\n)\}(?P<after>.*)",
    re.S | re.M,
)
_LINES_WITHOUT_CODE = re.compile(r"^\s*(\.loc\b.*|// begin inline asm\s*// end inline asm)\n", re.M)


class SpliceError(Exception):
    """The PTX is not of the form that we know."""


class _Entry(NamedTuple):
    before: str
    head: str
    parameters: str
    directives: str
    body: str
    after: str


def splice(kernel: str, template: str, state_offset: int, added_count: int, repeats: bool) -> str:
    """Return the PTX of `kernel`, with its body as the tile of `template`.

    The template's shared memory moves to `state_offset`. The template's parameters are the kernel's
    own (or none), then `added_count` that the lowering added, then Triton's scratch pointers.
    `repeats` says that the template is a loop.
    """
    inner, outer = _entry(kernel), _entry(template)
    own, template_own = (it.parameters.strip("\n").split(",\n") for it in (inner, outer))
    scratch = -_SCRATCH_PARAMETERS
    common = len(template_own) - added_count - _SCRATCH_PARAMETERS
    parameters_agree = common >= 0 and template_own[:common] in ([], own[:scratch])
    if not parameters_agree or template.count(PLACEHOLDER) != 1:
        raise SpliceError("the template does not fit the kernel")

    def renamed(text: str) -> str:
        name = re.escape(outer.head.split()[-1])
        return re.sub(
            rf"{name}_param_(\d+)\b",
            lambda it: it[0] if int(it[1]) < common else f"clc_param_{it[1]}",
            text,
        )

    parameters = ",\n".join(
        [*own[:scratch], *map(renamed, template_own[common:scratch]), *own[scratch:]]
    )
    loop = renamed(_LINES_WITHOUT_CODE.sub("", outer.body)).replace("$L__", "$L__clc_")
    start, rest = loop.replace(_SHARED, f"{_SHARED}+{state_offset}").split(PLACEHOLDER)
    operands, _, rest = rest.partition("\n")
    end = rest[rest.index("// end inline asm") :]
    before = inner.before
    if f"{_SHARED}[]" not in before:
        before += f".extern .shared .align 16 .b8 {_SHARED}[];\n"
    body = start + _tile(inner.body, operands.split(), repeats) + end
    return f"{before}{inner.head}(\n{parameters}\n)\n{inner.directives}{{\n{body}}}{inner.after}"


def limit_registers(ptx: str, limit: int) -> str:
    unlimited = re.sub(r"(?m)^\.maxnreg \d+\n", "", ptx)
    return re.sub(r"(?m)^(?=\.(req|max)ntid )", f".maxnreg {limit}\n", unlimited, count=1)


def _entry(ptx: str) -> _Entry:
    if not (found := _ENTRY.fullmatch(ptx)):
        raise SpliceError("Triton's PTX has no entry of the usual form")
    return _Entry(**found.groupdict())


def _tile(body: str, operands: list[str], repeats: bool) -> str:
    """Rewrite a kernel's body to read its ids and grid sizes from the template's `operands`.

    The inner braces scope the kernel's registers, whose names the template uses too. In a loop, the
    thread's index is XORed with the top bit of the tile's. That bit is zero, but ptxas cannot know
    it, so it hoists no address out of the loop and needs no more registers.
    """
    sources = dict(zip(_GRID_REGISTERS, operands, strict=True))
    hoisting_guard = []
    if repeats:
        sources["tid.x"] = "%tid.x"
        hoisting_guard = [
            "shr.u32 %clc_zero, %clc_ctaid_x, 31;",
            "xor.b32 %clc_tid_x, %clc_tid_x, %clc_zero;",
        ]
        body = re.sub(r"(?m)^(\s*(?:@!?%\w+\s+)?)ret;", r"\1bra $L__clc_tile_end;", body)
    names = {it: f"%clc_{it.replace('.', '_')}" for it in sources}
    body = re.sub(r"%(n?ctaid\.[xyz]|tid\.x)\b", lambda it: names.get(it[1], it[0]), body)
    return "\n".join([
        "{",
        f".reg .b32 %clc_zero, {', '.join(names.values())};",
        *(f"mov.u32 {names[it]}, {source};" for it, source in sources.items()),
        *hoisting_guard,
        f"{{\n{body}}}",
        "}",
        "$L__clc_tile_end:\n",
    ])  # fmt: skip
