"""Turns MLIR's diagnostics and our passes' errors into text that points at the source."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from ..errors import CompileError, OpError
from ..ir.bindings import Context, Location, handling_diagnostics

_MAX_SHOWN = 400


@dataclass(frozen=True)
class Diagnostic:
    severity: str
    message: str
    file: str = "<unknown>"
    line: int = 0
    column: int = 0
    notes: tuple["Diagnostic", ...] = ()

    @classmethod
    def at(cls, location: Location, message: str, severity: str = "error") -> "Diagnostic":
        return cls(severity, message, *source_position(location))

    @classmethod
    def from_mlir(cls, diagnostic: Any) -> "Diagnostic":
        notes = [it for it in diagnostic.notes if not it.message.startswith("see current op")]
        return cls(
            diagnostic.severity.name.lower(),
            diagnostic.message,
            *source_position(diagnostic.location),
            tuple(map(cls.from_mlir, notes)),
        )

    def renamed(self, old_file: str, new_file: str) -> "Diagnostic":
        notes = tuple(note.renamed(old_file, new_file) for note in self.notes)
        return replace(self, file=new_file if self.file == old_file else self.file, notes=notes)

    def render(self, sources: Mapping[str, str]) -> str:
        """`file:line:column: error: message`, then the line and a caret if `sources` has it."""
        lines = [f"{self.file}:{self.line}:{self.column}: {self.severity}: {self.message}"]
        source = sources[self.file].split("\n") if self.file in sources else []
        if 0 < self.line <= len(source) and len(source[self.line - 1]) <= _MAX_SHOWN:
            text = source[self.line - 1].rstrip("\r")
            # MLIR counts columns in bytes.
            before = text.encode()[: max(self.column - 1, 0)].decode(errors="ignore")
            lines += [text.expandtabs(), " " * len(before.expandtabs()) + "^"]
        return "\n".join([*lines, *(note.render(sources) for note in self.notes)])


class DiagnosticError(CompileError):
    """A `CompileError` that keeps its diagnostics as data."""

    def __init__(
        self, diagnostics: Iterable[Diagnostic], sources: Mapping[str, str] | None = None
    ) -> None:
        self.diagnostics = tuple(diagnostics)
        self._sources = dict(sources or {})
        super().__init__("\n".join(it.render(self._sources) for it in self.diagnostics))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.diagnostics, self._sources)


def source_position(location: Location) -> tuple[str, int, int]:
    """The first file, line and column inside a location."""
    pending = [location]
    while pending:
        current = pending.pop()
        if current.is_a_file():
            return current.filename, current.start_line, current.start_col
        if current.is_a_name():
            pending.append(current.child_loc)
        elif current.is_a_callsite():
            pending += [current.caller, current.callee]
        elif current.is_a_fused():
            pending += reversed(current.locations)
    return "<unknown>", 0, 0


def collecting(context: Context, diagnostics: list[Diagnostic]) -> AbstractContextManager[None]:
    return handling_diagnostics(context, lambda it: diagnostics.append(Diagnostic.from_mlir(it)))


@contextmanager
def reporting(sources: Mapping[str, str] | None = None) -> Iterator[None]:
    """Raise located errors as `DiagnosticError`, quoting `sources`: file names and their text."""
    try:
        yield
    except DiagnosticError as error:
        raise DiagnosticError(error.diagnostics, sources or error._sources) from None
    except OpError as error:
        raise DiagnosticError([Diagnostic.at(error.location, error.message)], sources) from None
    except Exception as error:
        if isinstance(error, UnicodeDecodeError) or "conversion error" in str(error):
            raise CompileError(
                f"{next(iter(sources or {}), 'the input')}: error: a name's escapes are not UTF-8; "
                "spell symbols, ops and locations as text"
            ) from None
        # MLIRError, of whichever package.
        if not hasattr(error, "error_diagnostics"):
            raise
        diagnostics = [Diagnostic.from_mlir(it) for it in error.error_diagnostics]
        raise DiagnosticError(diagnostics or [Diagnostic("error", str(error))], sources) from None
