"""Writes docs/reference.md from the definitions of the ops and passes."""

import dataclasses
import inspect
from collections.abc import Iterator, Mapping
from pathlib import Path

from clc_passes.dialect.definition import AttributeDefinition, OpDefinition, type_list
from clc_passes.dialect.verifier import KERNEL_ATTRIBUTES, OPS
from clc_passes.ir.pass_base import Pass
from clc_passes.passes import PASSES

PAGE = Path(__file__).resolve().parent.parent / "docs" / "reference.md"

_INTRODUCTION = """\
# Op and pass reference

<!-- Written by `python -m tools.write_reference`. Edit the definitions, not this page. -->

The `clc` ops are unregistered, so they are written in MLIR's generic form, with attributes in
`{...}`: `%y = "clc.first_cta_id"(%response) {dim = 1 : i32} : (i128) -> i32`."""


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
    if op.attributes:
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


def render() -> str:
    built_in = [op for op in OPS.values() if not op.name.startswith("clc.user.")]
    paragraphs = [
        _INTRODUCTION,
        "## Ops",
        *(text for op in built_in for text in _op(op)),
        "## Kernel attributes",
        _attributes(KERNEL_ATTRIBUTES),
        "## Passes",
        *(text for definition in PASSES.values() for text in _pass(definition)),
    ]
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
