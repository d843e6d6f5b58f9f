"""Runs a Python program, and shows which of its Triton kernels would gain from `enable`."""

import argparse
import dataclasses
import importlib.util
import json
import os
import re
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..errors import Error
from ..plugin import VARIABLE, spelt
from . import tool
from .tool import UsageError

_PROG = "clc-profile"
_EXAMPLES = """examples:
  clc-profile train.py --steps 10
  clc-profile --json gains.json -m my_package.serve"""


def _parser() -> tool.Parser:
    parser = tool.Parser(_PROG, description=__doc__, epilog=_EXAMPLES)
    parser.add_argument("--json", metavar="FILE", help="also write the findings there")
    parser.add_argument(
        "-m", dest="is_module", action="store_true", help="run a module, as `python -m` does"
    )
    parser.add_argument(
        "program", nargs=argparse.REMAINDER, help="a script or a module, and its arguments"
    )
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Print the report even if the program exits or raises, and then let that through."""
    try:
        flags = _checked(_parser().parse_args(arguments))
        session, watching = _session()
    except Error as error:
        tool.report(_PROG, error)
        return 1
    process, stdout = os.getpid(), sys.stdout
    try:
        with watching(session):
            _run(flags.program, flags.is_module)
    finally:
        status = 0
        if os.getpid() == process:  # The program may have forked.
            stdout.flush()
            status = tool.exit_status(_PROG, lambda: _report(session, flags.json))
    return status


def _checked(flags: argparse.Namespace) -> argparse.Namespace:
    program = flags.program[1:] if flags.program[:1] == ["--"] else flags.program
    if len(program) > 1 and re.fullmatch(r"python[\d.]*", os.path.basename(program[0])):
        flags.is_module = program[1] == "-m"
        program = program[2:] if flags.is_module else program[1:]
    if not program:
        raise UsageError(f"name the program to run, as in `{_PROG} train.py`")
    if not (flags.is_module or os.path.exists(program[0])):
        raise UsageError(f"cannot run '{program[0]}': no such file; for a module, put -m before it")
    # Look only for the top package, since finding a submodule would import its parent.
    package = program[0].partition(".")[0]
    sys.path.insert(0, os.getcwd() if flags.is_module else str(Path(program[0]).resolve().parent))
    if flags.is_module and not (package and importlib.util.find_spec(package)):
        raise UsageError(f"cannot run '{program[0]}': no module has that name")
    if flags.json not in (None, tool.STANDARD_STREAM):
        flags.json = os.path.abspath(flags.json)  # The program may change the directory.
        if os.path.isdir(flags.json) or not os.access(os.path.dirname(flags.json), os.W_OK):
            raise UsageError(
                f"cannot write '{flags.json}'; name a file in a folder that is writable"
            )
        if tool.is_same_file(flags.json, program[0]):
            raise UsageError(f"--json would overwrite '{program[0]}'; name another file")
    flags.program = program
    return flags


def _session() -> tuple[Any, Any]:
    try:
        from ..triton.version import check_triton

        check_triton()
        from ..triton.profiling.session import ProfileSession
        from ..triton.profiling.watching import watching
    except ImportError as error:
        needs_torch = error.name == "torch"
        raise UsageError("it needs torch; install that" if needs_torch else str(error)) from None
    return ProfileSession(
        lambda text: print(f"{_PROG}: {text}", file=sys.stderr, flush=True)
    ), watching


def _run(program: list[str], is_module: bool) -> None:
    sys.argv = list(program)
    if is_module:
        runpy.run_module(program[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(program[0], run_name="__main__")


def _report(session: Any, json_path: str | None) -> bool:
    from ..triton.profiling.findings import report_of

    time = session.gpu_time
    report = report_of(session.findings.values(), time.microseconds, time.failure)
    variable = spelt(report.rules)
    if json_path != tool.STANDARD_STREAM:
        in_engine = f"For vLLM or SGLang, set {VARIABLE}='{variable}' instead.\n"
        tool.write(tool.STANDARD_STREAM, f"\n{report}\n{in_engine if variable else ''}")
    if json_path is not None:
        found = dataclasses.asdict(report) | {VARIABLE: variable}
        tool.write(json_path, json.dumps(found, indent=2) + "\n")
    return True


if __name__ == "__main__":
    sys.exit(main())
