"""Lists the available passes and dialects, which MLIR's Python API cannot do."""

import difflib
import functools
import re
import subprocess
import sys
from collections.abc import Iterable

from ..errors import suggestion
from ..ir.bindings import UPSTREAM
from ..passes import PASSES
from .pipeline_text import option_fields
from .tool import UsageError

# mlir::printRegisteredPasses() writes to a stream that is flushed only when its process ends.
_PRINT_PASSES = """
import ctypes, importlib, sys
library = importlib.import_module(sys.argv[1]).__file__
ctypes.CDLL(library)._ZN4mlir21printRegisteredPassesEv()
"""


def our_passes() -> str:
    """Each of our passes as a flag, with its summary and its options."""
    lines = []
    for name, definition in PASSES.items():
        summary = (definition.__doc__ or "").partition("\n")[0]
        lines += [f"  --{name}", f"      {summary}"]
        for option, field in option_fields(definition).items():
            default = f" (default: {field.default})" if field.default not in ("", None) else ""
            lines.append(f"      {option}=...: {field.metadata['description']}{default}")
    return "\n".join(lines)


@functools.cache
def upstream_passes() -> str:
    """MLIR's own listing of its passes; empty if this build of it hides the function."""
    command = [sys.executable, "-c", _PRINT_PASSES, f"{UPSTREAM.package}._mlir_libs._mlir"]
    return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL).stdout


def is_pass(name: str) -> bool:
    if name in PASSES:
        return True
    if not re.fullmatch(r"[\w-]+", name, re.ASCII):
        return False
    context = UPSTREAM.ir.Context(load_on_create_dialects=[])
    try:
        UPSTREAM.submodule("passmanager").PassManager("any", context).add(name)
    except ValueError as error:
        return "does not refer to a registered pass" not in str(error)
    return True


def check_pass(name: str) -> None:
    if not is_pass(name):
        raise UsageError(f"unknown pass '{name}'; {_nearest(name, '', ())}")


def check_flag(name: str, own_flags: Iterable[str]) -> None:
    """Raise unless a flag that is not the tool's own names a pass."""
    if not is_pass(name):
        raise UsageError(f"unknown flag '--{name}'; {_nearest(name, '--', own_flags)}")


def _nearest(name: str, dashes: str, flags: Iterable[str]) -> str:
    upstream = re.findall(r"^  --([\w-]+)", upstream_passes(), re.MULTILINE)
    known = [*(it.lstrip("-") for it in flags), *PASSES, *upstream]
    close = difflib.get_close_matches(name, known, n=1)
    return f"did you mean '{dashes}{close[0]}'?" if close else "see --help and --list-passes"


def option_suggestion(pass_name: str, option: str) -> str:
    """A hint for an option that an upstream pass does not have."""
    entry = re.search(rf"^  --{re.escape(pass_name)} .*\n((?:    .*\n)*)", upstream_passes(), re.M)
    if not entry:
        return "see MLIR's documentation of it"
    return suggestion(option, re.findall(r"^    --([\w-]+)", entry[1], re.MULTILINE))


def dialect_names() -> list[str]:
    """Read the dialects from the parser's error about an unknown one, which lists them."""
    names = ["clc"]
    try:
        UPSTREAM.ir.Module.parse("unknown.op", UPSTREAM.ir.Context())
    except UPSTREAM.ir.MLIRError as error:
        if listed := re.search(r"dialects: ([\w, ]+\w)", str(error)):
            names += listed[1].split(", ")
    return sorted(names)
