"""Writes the pages of the manual that come from the definitions of ops, options and passes."""

import dataclasses
import inspect
from collections.abc import Iterator, Mapping
from pathlib import Path

from clc_passes.contract.options import OPTIONS, Option
from clc_passes.contract.strategies import STRATEGIES, Strategy
from clc_passes.dialect.definition import AttributeDefinition, OpDefinition, type_list
from clc_passes.dialect.loop import LOOP
from clc_passes.dialect.verifier import KERNEL_ATTRIBUTES, OPS
from clc_passes.ir.pass_base import Pass
from clc_passes.passes import PASSES

_DOCS = Path(__file__).resolve().parent.parent / "docs"
_GENERATED = (
    "<!-- Written by `python -m tools.write_reference`. Edit the definitions, not this page. -->"
)

_INTRODUCTION = """\
The `clc` ops are unregistered, so they are written in MLIR's generic form, with attributes in
`{...}`: `%y = "clc.first_cta_id"(%response) {dim = 1 : i32} : (i128) -> i32`."""

_OPTIONS_INTRODUCTION = """\
The loop has the same options everywhere, and most kernels need none.

| In | Write |
|---|---|
| MLIR | attributes of the loop: `{swizzle = 8 : i32, even_tiles, warps = array<i32: 0, 4>}` |
| Python | `clc.PersistentLoop(swizzle=8, even_tiles=True)` |
| CuTe DSL | Python constants, as in `tiles(swizzle=8, even_tiles=True)` |
| Triton | `@persistent(swizzle=8, flatten=True)`, or the same in a launch or a `triton.Config` |"""

_STRATEGIES_INTRODUCTION = """\
The default, `auto`, takes the first row that can run the kernel on the chip. Besides the loop's
option, there are `--strategy` and `clc.compile(..., strategy=)`, which apply to all kernels.
[The protocol](protocol.md) shows what each strategy emits, and [launching](launch.md) what it needs
from the host."""


def _table(header: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def _attributes(attributes: Mapping[str, AttributeDefinition]) -> str:
    rows: list[tuple[str, ...]] = [
        (f"`{name}`", it.form.replace("<", "\\<") + ", required" * it.required, it.doc)
        for name, it in attributes.items()
    ]
    return _table(("Attribute", "Form", "Meaning"), rows)


def _op(op: OpDefinition) -> Iterator[str]:
    yield f"### `{op.name}`"
    if op.operands is not None and op.results is not None:
        yield f"`{type_list(op.operands)} -> {type_list(op.results)}`"
    yield inspect.cleandoc(op.doc).strip()
    if op is LOOP:
        yield "Its attributes are [the loop's options](options.md)."
    elif op.attributes:
        yield _attributes(op.attributes)


def _pass(definition: type[Pass]) -> Iterator[str]:
    yield f"### `--{definition.name}`"
    yield inspect.cleandoc(definition.__doc__ or "").strip()
    rows: list[tuple[str, ...]] = [
        (
            f"`{it.name.replace('_', '-')}`",
            "none" if it.default == "" else f"`{it.default}`",
            it.metadata["description"],
        )
        for it in dataclasses.fields(definition)
    ]
    if rows:
        yield _table(("Option", "Default", "Meaning"), rows)


def _reference() -> str:
    built_in = [op for op in OPS.values() if not op.name.startswith("clc.user.")]
    paragraphs = [
        "# Op and pass reference",
        _GENERATED,
        _INTRODUCTION,
        "## Ops",
        *(text for op in built_in for text in _op(op)),
        "## Kernel attributes",
        _attributes(KERNEL_ATTRIBUTES),
        "## Passes",
        *(text for definition in PASSES.values() for text in _pass(definition)),
    ]
    return "\n\n".join(paragraphs) + "\n"


def _option(name: str, option: Option) -> tuple[str, ...]:
    in_triton = f"`{option.in_triton}`" if option.in_triton else "none"
    return f"`{name}`", in_triton, option.kind.in_python, option.default_doc, option.doc


def _strategy(strategy: Strategy) -> tuple[str, ...]:
    chips = f"sm_{strategy.least_sm} and up" if strategy.least_sm else "all"
    return f"`{strategy.name}`", strategy.how, chips, strategy.advice


def _options() -> str:
    per_role = ", ".join(f"`{name}`" for name, it in OPTIONS.items() if it.is_per_role)
    paragraphs = [
        "# Options",
        _GENERATED,
        _OPTIONS_INTRODUCTION,
        _table(
            ("Option", "In Triton", "Value", "Default", "Meaning"),
            [_option(name, it) for name, it in OPTIONS.items()],
        ),
        f"With [warp roles](loop.md#warp-roles), these belong to one loop: {per_role}. The others "
        "hold for the whole kernel, so state each on one of its loops.",
        *(
            f"`{name}` cannot go with `{it.excludes[0]}`, which {it.excludes[1]}."
            for name, it in OPTIONS.items()
            if it.excludes
        ),
        "## Strategies",
        _STRATEGIES_INTRODUCTION,
        _table(
            ("Strategy", "How tiles are handed out", "Chips", "When to use it"),
            [_strategy(it) for it in STRATEGIES.values()],
        ),
    ]
    return "\n\n".join(paragraphs) + "\n"


def pages() -> dict[Path, str]:
    return {_DOCS / "reference.md": _reference(), _DOCS / "options.md": _options()}


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, encoding="utf-8")
