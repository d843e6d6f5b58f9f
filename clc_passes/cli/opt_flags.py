"""The command line of `clc-opt`, which follows LLVM's rules where they differ from argparse's."""

import argparse
from collections.abc import Sequence

from ..compiler.pipeline import FORMATS
from . import registry
from .pipeline_text import Step, parse_boolean
from .tool import STANDARD_STREAM, Parser, UsageError, as_utf8

SPLIT_MARKER = "// -----"

# Flags whose value is optional and so can only follow an `=`, and what they mean without one.
_IMPLIED_VALUES = {
    "--split-input-file": SPLIT_MARKER,
    "--verify-diagnostics": "all",
    "--verify-each": "true",
}

_PRINTING_SWITCHES = {
    "--mlir-print-ir-before-all": "print the IR before each pass",
    "--mlir-print-ir-after-all": "print the IR after each pass",
    "--mlir-print-ir-after-change": "print after a pass only if it changed the IR",
    "--mlir-print-ir-after-failure": "print after a pass only if it failed",
    "--mlir-print-ir-module-scope": "print the whole module, also for a nested pass",
    "--mlir-print-op-generic": "print ops in generic form",
    "--mlir-print-debuginfo": "print locations",
    "--mlir-print-local-scope": "print attributes and locations in place, without aliases",
    "--dump-pass-pipeline": "print the pipeline before running it",
    "--mlir-timing": "report the time that each pass took",
    "--mlir-disable-threading": "accepted for mlir-opt's sake: passes always run on one thread",
}


def make_parser() -> Parser:
    parser = Parser(
        "clc-opt",
        usage="%(prog)s [FILE] [--PASS[=OPTIONS] ...] [--target CHIP [--emit FORMAT]] [-o FILE]",
        description="Runs the clc passes and MLIR's own, and compiles kernels for a GPU.",
        epilog=f"passes, run in the order given, as --PASS or --PASS='a=1 b=2':\n"
        f"{registry.our_passes()}\n\nEvery pass of MLIR is a flag too: see --list-passes.",
    )
    add = parser.add_argument
    add("input", nargs="?", default=STANDARD_STREAM, metavar="FILE", help="default: stdin")
    add("-o", dest="output", default=STANDARD_STREAM, metavar="FILE", help="default: stdout")
    add(
        "-p",
        "--pass-pipeline",
        type=as_utf8,
        metavar="TEXT",
        help="such as 'builtin.module(cse,p{a=1})'",
    )
    add("--allow-unregistered-dialect", action="store_true", help="accept ops of unknown dialects")
    add("--list-passes", action="store_true", help="list our passes and MLIR's, and exit")
    add("--show-dialects", action="store_true", help="list the dialects, and exit")

    add = parser.add_argument_group("compiling, after the passes").add_argument
    add("--target", metavar="CHIP", help="lower for a chip, such as sm_90a, sm_100a or gfx942")
    add("--strategy", help="auto (the default), clc, atomic, static, grid or clc-standin")
    add("--emit", choices=list(FORMATS), default="mlir", help="what to write (default: mlir)")

    add = parser.add_argument_group("testing (the values are optional, after '=')").add_argument
    add("--split-input-file", metavar="MARKER", help=f"run each '{SPLIT_MARKER}' chunk by itself")
    add(
        "--verify-diagnostics",
        choices=["all", "only-expected"],
        help="compare the diagnostics with the input's expected-* comments",
    )
    add(
        "--verify-each",
        type=lambda text: parse_boolean("--verify-each", text),
        default=True,
        metavar="BOOL",
        help="verify after each pass (default: true)",
    )

    add = parser.add_argument_group("debugging").add_argument
    for when in ("before", "after"):
        add(
            f"--mlir-print-ir-{when}",
            action="extend",
            type=lambda text: text.split(","),
            default=[],
            metavar="PASS",
            help=f"print the IR {when} these passes",
        )
    for flag, description in _PRINTING_SWITCHES.items():
        add(flag, action="store_true", help=description)
    return parser


def parse_flags(arguments: Sequence[str]) -> argparse.Namespace:
    """Parse the flags. `passes` lists, in order, every flag that is not the tool's own."""
    parser = make_parser()
    own, passes = _separate(parser, arguments)
    if "--help" not in own and "-h" not in own:
        for step in passes:
            registry.check_flag(step.name, parser.flags)
    flags = parser.parse_args(own)
    flags.passes = passes
    if passes and flags.pass_pipeline is not None:
        raise UsageError(
            f"--pass-pipeline cannot be used with individual pass flags; move '{passes[0].name}' "
            "into the pipeline"
        )
    if flags.target is None and (flags.strategy is not None or flags.emit != "mlir"):
        flag = "--strategy" if flags.emit == "mlir" else f"--emit {flags.emit}"
        raise UsageError(f"{flag} needs a chip; add one, such as --target sm_100a")
    return flags


def _separate(parser: Parser, arguments: Sequence[str]) -> tuple[list[str], list[Step]]:
    """Split the arguments into the tool's own, rewritten for argparse, and the passes."""
    own: list[str] = []
    passes: list[Step] = []
    remaining = iter(arguments)
    for argument in remaining:
        if argument == "--":
            return [*own, argument, *remaining], passes
        if argument == STANDARD_STREAM or not argument.startswith("-"):
            own.append(argument)
            continue
        name, equals, value = argument.removeprefix("-").removeprefix("-").partition("=")
        flag = f"-{name}" if len(name) == 1 else f"--{name}"
        if flag not in parser.flags:
            passes.append(Step(name, as_utf8(value)))
        elif parser.flags[flag].nargs == 0:
            own += [flag] if not equals or parse_boolean(flag, value) else []
        elif flag in _IMPLIED_VALUES:
            own.append(f"{flag}={value or _IMPLIED_VALUES[flag]}")
        else:
            given = value if equals else next(remaining, "")
            if given in ("", "--"):
                parser.error(f"{flag} needs a value")
            own.append(f"{flag}={given}")
    return own, passes
