"""`--verify-diagnostics`: compares diagnostics with the `expected-*` comments of the input."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from ..compiler.diagnostics import Diagnostic, DiagnosticError

_COMMENT = re.compile(
    r"expected-(?P<severity>error|warning|note|remark)(?P<regex>-re)? *"
    r"(?:@(?P<place>[+-][0-9]{1,9}|above|below|unknown) *)?\{\{(?P<text>.*)\}\}\s*$"
)
_UNKNOWN_LINE = 0


@dataclass(frozen=True)
class Expectation:
    comment: Diagnostic
    """The severity and the text asked for, at the place of the comment."""
    line: int | None
    """The line on which the diagnostic is expected. None if the comment points outside the
    input."""
    pattern: re.Pattern[str]

    def describes(self, found: Diagnostic) -> bool:
        """Whether the place and the text agree, whatever the severity."""
        is_here = found.line == self.line and (
            found.file == self.comment.file or found.line == _UNKNOWN_LINE
        )
        return is_here and self.pattern.search(found.message) is not None


def parse_expectations(text: str, filename: str) -> list[Expectation]:
    """Raises `DiagnosticError` for a bad regular expression."""
    lines = enumerate(text.split("\n"), 1)
    comments = {number: found for number, line in lines if (found := _COMMENT.search(line))}
    expectations = []
    for number, found in comments.items():
        comment = Diagnostic(found["severity"], found["text"], filename, number, found.start() + 1)
        pattern = _regex(comment) if found["regex"] else re.compile(re.escape(comment.message))
        expectations.append(Expectation(comment, _line(number, found["place"], comments), pattern))
    return expectations


def _line(number: int, place: str | None, comments: dict[int, re.Match[str]]) -> int | None:
    if place == "unknown":
        return _UNKNOWN_LINE
    if place in ("above", "below"):
        while number in comments:
            number += 1 if place == "below" else -1
    else:
        number += int(place or 0)
    return number if number > 0 else None


def _regex(comment: Diagnostic) -> re.Pattern[str]:
    """Only what stands in an inner `{{...}}` is a regular expression."""
    pieces = re.split(r"\{\{(.*?)\}\}", comment.message)
    try:
        if "{{" in pieces[-1]:
            raise re.error("a '{{' has no closing '}}'")
        return re.compile(
            "".join(f"(?:{it})" if index % 2 else re.escape(it) for index, it in enumerate(pieces))
        )
    except (re.error, OverflowError, RecursionError) as error:
        message = f"invalid regular expression: {getattr(error, 'msg', error)}"
        raise DiagnosticError([replace(comment, severity="error", message=message)]) from None


def disagreements(
    expectations: list[Expectation], diagnostics: Iterable[Diagnostic], only_expected: bool
) -> list[Diagnostic]:
    """An error for each unexpected diagnostic, and for each expected one that is missing."""
    errors = []
    met: set[Expectation] = set()
    for found in _with_notes(diagnostics):
        near = [it for it in expectations if it.describes(found)]
        exact = [it for it in near if it.comment.severity == found.severity]
        if exact:
            met.add(next((it for it in exact if it not in met), exact[0]))
        elif not only_expected:
            message = f"unexpected {found.severity}: {found.message}"
            if near:
                wanted = near[0].comment.severity
                message = f"'{found.severity}' diagnostic emitted when expecting a '{wanted}'"
            errors.append(replace(found, severity="error", message=message, notes=()))
    for comment in (it.comment for it in expectations if it not in met):
        message = f'expected {comment.severity} "{comment.message}" was not produced'
        errors.append(replace(comment, severity="error", message=message))
    return errors


def _with_notes(diagnostics: Iterable[Diagnostic]) -> Iterator[Diagnostic]:
    for diagnostic in diagnostics:
        yield diagnostic
        yield from diagnostic.notes
