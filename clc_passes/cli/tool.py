"""What the tools share: flag errors, the exit status, and reading and writing files."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from ..compiler import source, worker
from ..compiler.files import replacing
from ..errors import Error

_BYTECODE = b"ML\xefR"
STANDARD_STREAM = "-"


class UsageError(Error):
    """A flag, an argument or a file that the tool cannot use."""


class Parser(argparse.ArgumentParser):
    """A parser that takes no abbreviations, and whose errors give exit status 1."""

    def __init__(self, prog: str, **settings: Any) -> None:
        super().__init__(
            prog,
            allow_abbrev=False,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            **settings,
        )
        self.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")

    @property
    def flags(self) -> dict[str, argparse.Action]:
        return self._option_string_actions

    def print_help(self, file: Any = None) -> None:
        write(STANDARD_STREAM, self.format_help())

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see '{self.prog} --help'")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib import metadata  # too slow to import for every run

        try:
            version = metadata.version("clc-passes")
        except metadata.PackageNotFoundError:
            version = "(from a checkout that is not installed)"
        write(STANDARD_STREAM, f"{parser.prog} {version}\n")
        parser.exit()


def exit_status(prog: str, job: Callable[[], bool]) -> int:
    """Run a tool's job, which says whether it succeeded, and report what stops it."""
    try:
        return 0 if job() else 1
    except Error as error:
        report(prog, error)
        return 1
    except MemoryError:
        report(prog, "out of memory; use a smaller input")
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def report(prog: str, error: object) -> None:
    """Print an error. It gets the tool's name as a prefix, unless it starts with a location."""
    text = str(error).rstrip("\n")
    is_located = "error: " in text.partition("\n")[0]
    print(text if is_located else f"{prog}: error: {text}", file=sys.stderr)


def display_name(path: str) -> str:
    return "<stdin>" if path == STANDARD_STREAM else as_utf8(path)


def as_utf8(argument: str) -> str:
    """A command-line argument may hold any bytes, but MLIR takes only valid UTF-8."""
    return os.fsencode(argument).decode(errors="replace")


def read_text(path: str, limit: int) -> str:
    """A file or standard input, of at most `limit` characters. MLIR's bytecode becomes text."""
    is_file = path != STANDARD_STREAM
    try:
        with open(path if is_file else 0, "rb", closefd=is_file) as file:
            if file.peek(len(_BYTECODE)).startswith(_BYTECODE):
                text = _from_bytecode(file.read(limit + 1), display_name(path))
            else:
                text = io.TextIOWrapper(file, encoding="utf-8-sig").read(limit + 1)
    except OSError as error:
        raise UsageError(f"cannot read '{display_name(path)}': {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise UsageError(
            f"cannot read '{display_name(path)}': byte {error.object[error.start]:#04x} is not "
            "UTF-8; give MLIR as bytecode, or as text that is saved as UTF-8"
        ) from None
    if len(text) > limit:
        raise UsageError(f"'{display_name(path)}' has more than {limit} characters; split it")
    return text


def _from_bytecode(bytecode: bytes, name: str) -> str:
    """Convert bytecode to text in a helper process, since MLIR may crash on a damaged file."""
    try:
        return worker.call(source.text_of_bytecode, bytecode)
    except (Error, worker.WorkerDied) as error:
        cause = str(error).partition("\n")[0].rpartition("error: ")[2]
        raise UsageError(
            f"cannot read the bytecode in '{name}': {cause}; give MLIR 22's bytecode, or text"
        ) from None


def write(path: str, content: str | bytes) -> None:
    """Write to standard output, or to a file that is replaced only once all of it is there."""
    data = content.encode() if isinstance(content, str) else content
    try:
        if path == STANDARD_STREAM:
            # Not through sys.stdout, which would fail once more on a closed pipe as Python exits.
            with open(1, "wb", closefd=False) as stream:
                stream.write(data)
        else:
            with replacing(path) as draft:
                draft.write_bytes(data)
    except OSError as error:
        name = "to standard output" if path == STANDARD_STREAM else f"'{path}'"
        raise UsageError(f"cannot write {name}: {error.strerror}") from None


def is_same_file(first: str, second: str) -> bool:
    return os.path.isfile(first) and os.path.isfile(second) and os.path.samefile(first, second)
