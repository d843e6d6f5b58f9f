"""Writes docs/reference.md from the definitions of the options, strategies, ops and passes."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from clc_passes.contract.options import OPTIONS, Option
from clc_passes.contract.strategies import STRATEGIES, Strategy
from clc_passes.dialect.definition import AttributeDefinition, OpDefinition, type_list
from clc_passes.dialect.loop import LOOP
from clc_passes.dialect.verifier import KERNEL_ATTRIBUTES, OPS
from clc_passes.ir.pass_base import Pass
from clc_passes.passes import PASSES

_PAGE = Path(__file__).resolve().parent.parent / "docs" / "reference.md"
_GENERATED = (
    "<!-- Written by `python -m tools.write_reference`. Edit the definitions, not this page. -->"
)

_OPS_INTRODUCTION = """\
The `clc` ops are unregistered, so they are written in MLIR's generic form, with attributes in
`{...}`: `%y = "clc.first_cta_id"(%response) {dim = 1 : i32} : (i128) -> i32`."""

_OPTIONS_INTRODUCTION = """\
Most kernels need no options. In MLIR they are attributes of the loop, as in
`{swizzle = 8 : i32, even_tiles, warps = array<i32: 0, 4>}`. Elsewhere they are keywords.
[The glossary](glossary.md) explains the terms."""

_STRATEGIES_INTRODUCTION = """\
The default, `auto`, takes `clc` if the chip has it, and `atomic` otherwise. It takes `grid` for a
kernel that [is not safe in a loop](loop.md#from-an-ordinary-kernel). A Triton launch
[times several forms](triton.md#how-a-launch-chooses-its-form) instead."""


def _table(header: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def _attributes(attributes: Mapping[str, AttributeDefinition]) -> str:
    rows: list[tuple[str, ...]] = [
        (f"`{name}`", it.form.replace("<", "\\<") + (", required" if it.required else ""), it.doc)
        for name, it in attributes.items()
    ]
    return _table(("Attribute", "Form", "Meaning"), rows)


def _op(op: OpDefinition) -> Iterator[str]:
    yield f"### `{op.name}`"
    if op.operands is not None and op.results is not None:
        yield f"`{type_list(op.operands)} -> {type_list(op.results)}`"
    yield inspect.cleandoc(op.doc).strip()
    if op is LOOP:
        yield "Its attributes are [the loop's options](#options)."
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


def _option(name: str, option: Option) -> tuple[str, ...]:
    renamed = f", in Triton `{option.in_triton}`" if option.in_triton not in (None, name) else ""
    return f"`{name}`{renamed}", option.kind.in_python, option.default_doc, option.doc


def _strategy(strategy: Strategy) -> tuple[str, ...]:
    chips = f"sm_{strategy.least_sm} and up" if strategy.least_sm else "all"
    return f"`{strategy.name}`", strategy.how, chips, strategy.advice


def _options() -> Iterator[str]:
    def names(holds: Callable[[Option], bool]) -> str:
        return ", ".join(f"`{name}`" for name, it in OPTIONS.items() if holds(it))

    yield _OPTIONS_INTRODUCTION
    rows = [_option(name, it) for name, it in OPTIONS.items()]
    yield _table(("Option", "Value", "Default", "Meaning"), rows)
    yield f"Triton's decorator does not take these: {names(lambda it: not it.in_triton)}."
    yield (
        "With [warp roles](loop.md#warp-roles), these belong to one loop: "
        f"{names(lambda it: it.is_per_role)}. The others hold for the whole kernel, so state each "
        "on one of its loops."
    )
    for name, it in OPTIONS.items():
        if it.excludes:
            yield f"`{name}` cannot go with `{it.excludes[0]}`, which {it.excludes[1]}."


def reference() -> str:
    built_in = [op for op in OPS.values() if not op.name.startswith("clc.user.")]
    paragraphs = [
        "# Reference",
        _GENERATED,
        "## Options",
        *_options(),
        "## Strategies",
        _STRATEGIES_INTRODUCTION,
        _table(
            ("Strategy", "How tiles are handed out", "Chips", "When to use it"),
            [_strategy(it) for it in STRATEGIES.values()],
        ),
        "## Ops",
        _OPS_INTRODUCTION,
        *(text for op in built_in for text in _op(op)),
        "## Kernel attributes",
        _attributes(KERNEL_ATTRIBUTES),
        "## Passes",
        *(text for definition in PASSES.values() for text in _pass(definition)),
    ]
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    _PAGE.write_text(reference(), encoding="utf-8")
