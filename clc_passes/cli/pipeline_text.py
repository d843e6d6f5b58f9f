"""Parses MLIR's textual pass pipelines and options, which upstream cannot do for Python passes."""

import dataclasses
import re
from dataclasses import dataclass
from typing import Any, NoReturn

from ..errors import suggestion
from ..ir.pass_base import Pass
from .tool import UsageError

BOOLEANS = {"true": True, "1": True, "false": False, "0": False}

_NAME = re.compile(r"\s*([\w.$-]+)\s*", re.ASCII)
_SPACE = re.compile(r"\s*")
_OPTION = re.compile(
    r"""([^\s=]+) (?: = (?: "([^"]*)" | '([^']*)' | \{([^{}]*)\} | (\S*) ) )? (?:\s+|\Z)""",
    re.VERBOSE,
)
"""A name, and perhaps `=` and a value. The value is in quotes, in braces, or bare."""


@dataclass(frozen=True)
class Step:
    """One pass. Its `anchors` are the ops below the top module that it is nested under, outermost
    first."""

    name: str
    options: str = ""
    anchors: tuple[str, ...] = ()

    def __str__(self) -> str:
        options = f"{{{self.options}}}" if self.options else ""
        opening = "".join(f"{anchor}(" for anchor in self.anchors)
        return f"{opening}{self.name}{options}{')' * len(self.anchors)}"


def parse_pipeline(text: str) -> list[Step]:
    """The passes of `builtin.module(...)`, in order."""
    return _PipelineParser(text).parse()


class _PipelineParser:
    MAX_DEPTH = 32

    def __init__(self, text: str) -> None:
        self.text = text
        self.position = 0

    def parse(self) -> list[Step]:
        top = _NAME.match(self.text)
        self.position = top.end() if top else 0
        if not (top and top[1] in ("builtin.module", "any") and self.take("(")):
            self.position = 0
            self.fail("expected the pipeline to be wrapped in its anchor, as 'builtin.module(...)'")
        steps = self.elements(())
        if self.position < len(self.text):
            self.fail("expected the pipeline to end after its last ')'")
        return steps

    def elements(self, anchors: tuple[str, ...]) -> list[Step]:
        """Parse a list of passes, and the parenthesis that closes it."""
        if len(anchors) > self.MAX_DEPTH:
            self.fail(f"anchors are nested more than {self.MAX_DEPTH} deep")
        if self.take(")"):
            return []
        steps = self.element(anchors)
        while self.take(","):
            steps += self.element(anchors)
        if not self.take(")"):
            self.fail("expected ',' or ')'")
        return steps

    def element(self, anchors: tuple[str, ...]) -> list[Step]:
        name = _NAME.match(self.text, self.position)
        if not name:
            self.fail("expected the name of a pass or an op")
        self.position = name.end()
        if self.take("("):
            return self.elements((*anchors, name[1]))
        return [Step(name[1], self.options(), anchors)]

    def options(self) -> str:
        if not self.text.startswith("{", self.position):
            return ""
        end = closing_brace(self.text, self.position)
        if end is None:
            self.fail("this '{' is never closed")
        options = self.text[self.position + 1 : end].strip()
        self.position = end
        self.take("}")
        return options

    def take(self, mark: str) -> bool:
        found = self.text.startswith(mark, self.position)
        if found and (space := _SPACE.match(self.text, self.position + 1)):
            self.position = space.end()
        return found

    def fail(self, cause: str) -> NoReturn:
        line = re.sub(r"\s", " ", self.text)
        raise UsageError(f"--pass-pipeline: {cause}\n{line}\n{' ' * self.position}^")


def closing_brace(text: str, opening: int) -> int | None:
    depth = 0
    for position in range(opening, len(text)):
        depth += {"{": 1, "}": -1}.get(text[position], 0)
        if depth == 0:
            return position
    return None


def option_fields(definition: type[Pass]) -> dict[str, dataclasses.Field[Any]]:
    return {field.name.replace("_", "-"): field for field in dataclasses.fields(definition)}


def make_pass(definition: type[Pass], options: str) -> Pass:
    """One of our passes, from options such as `strategy=clc target="sm_100a"`."""
    fields = option_fields(definition)
    values = {}
    options, position = options.strip(), 0
    while position < len(options):
        option = _OPTION.match(options, position)
        if not option:
            raise UsageError(
                f"pass '{definition.name}': expected NAME=VALUE, found '{options[position:]}'"
            )
        name, *spellings = option.groups()
        if name not in fields:
            raise UsageError(
                f"pass '{definition.name}' has no option '{name}'; {suggestion(name, fields)}"
            )
        text = next((it for it in spellings if it is not None), None)
        where = f"pass '{definition.name}': option '{name}'"
        values[fields[name].name] = _option_value(where, fields[name].default, text)
        position = option.end()
    return definition(**values)


def _option_value(where: str, default: object, text: str | None) -> object:
    if isinstance(default, bool):
        return parse_boolean(where, "true" if text is None else text)
    if text is None:
        raise UsageError(f"{where} needs a value; write it as NAME=VALUE")
    if not isinstance(default, int):
        return text
    if not re.fullmatch(r"-?[0-9]{1,18}", text):
        raise UsageError(f"{where} takes an integer, found '{text}'")
    return int(text)


def parse_boolean(where: str, text: str) -> bool:
    if text.lower() not in BOOLEANS:
        raise UsageError(f"{where} takes 'true' or 'false', found '{text}'")
    return BOOLEANS[text.lower()]
