"""The command line of `clc-run`."""

import argparse
import math
import re
import shlex
from collections.abc import Sequence

from ..errors import suggestion
from .tool import Parser, UsageError

_ARGUMENTS = """\
Give one ARGUMENT for each of the kernel's parameters. Positions N count from 0.
  2.5  -3  0xff  true       a scalar
  x.npy                     an array saved by NumPy
  zeros:1024  ones:16x64    FILL:SHAPE; the fills are zeros, ones, arange, random,
  0.5:1024    0..255:4096   a number, or random values in LOW..HIGH
  0,3,7,12                  these values
The element type and a static shape come from the memref. For a pointer: zeros:1024xf32.
In PTX, a tensor map is ARRAY@BOX or ARRAY@BOX/SWIZZLE: ones:256x256xf16@128x64/128.

example:
  clc-run kernels/axpy.mlir 2 arange:4096 ones:4096 --grid 4"""

SIMULATOR_DEFAULTS = {"seed": 0, "workers": 4, "early_failure_rate": 0.1}


def make_parser() -> Parser:
    parser = Parser(
        "clc-run",
        usage="%(prog)s FILE [ARGUMENT ...] --grid X[,Y[,Z]] [OPTION ...]",
        description="Runs one kernel: on the GPU if there is a fitting one, else in the simulator.",
        epilog=_ARGUMENTS,
    )
    # Without this, argparse takes -1e-3 and -5..5:64 for flags.
    parser._negative_number_matcher = re.compile(r"-(\.?[0-9]|inf\b)")
    add = parser.add_argument
    add("input", metavar="FILE", help="MLIR or PTX text, or - for stdin")
    add("arguments", nargs="*", default=[], metavar="ARGUMENT", help="see below")
    add("--grid", type=_sizes, metavar="X[,Y[,Z]]", help="the logical grid, in blocks")
    add("--block", type=_sizes, metavar="X[,Y[,Z]]", help="for a kernel with no known_block_size")
    add("--cluster", type=_sizes, metavar="X[,Y[,Z]]", help="for PTX that does not state it")
    add("--dynamic-shared-memory", type=_count, metavar="BYTES", help="default: the kernel's own")
    add("--input-seed", type=_count, default=0, metavar="N", help="for random arguments")
    add("--on", choices=["gpu", "simulator"], help="run there or fail")

    add = parser.add_argument_group("compiling").add_argument
    add("--kernel", metavar="NAME", help="which one, if the file has several")
    add("--target", metavar="CHIP", help="default: the GPU's, or sm_100a in the simulator")
    add("--strategy", default="auto", help="auto, clc, atomic, static, grid or clc-standin")
    add("--make-persistent", action="store_true", help="wrap an ordinary kernel in the loop")

    add = parser.add_argument_group("results (default: print the arrays that changed)").add_argument
    add("--print", type=_count, action="append", default=[], metavar="N", help="print all of one")
    for flag, metavar, description in (
        ("--save", "N=FILE", "save an array as .npy"),
        ("--expect", "N=ARRAY", "fail unless an array equals this one, such as 2=y.npy"),
    ):
        add(flag, type=_numbered, action="append", default=[], metavar=metavar, help=description)
    add("--trace", metavar="FILE.json", help="write a Perfetto trace of the tiles, and an SVG")
    for flag, kind in (("--rtol", "relative"), ("--atol", "absolute")):
        add(flag, type=_tolerance, help=f"{kind} tolerance: 1e-5, or 1e-2 below 32 bits")

    add = parser.add_argument_group("simulating (each implies --on simulator)").add_argument
    add("--check", action="store_true", help="try many schedules, and say how many")
    add(
        "--schedules",
        type=_count,
        metavar="N",
        help="the seeds that --check tries (100, or fewer long ones)",
    )
    add("--seed", type=int, metavar="N", help="the schedule, or the first of --check's (0)")
    add("--workers", type=_count, metavar="N", help="blocks or clusters resident at once (4)")
    add(
        "--early-failure-rate",
        type=float,
        metavar="P",
        help="how often a request fails although tiles are left (0.1)",
    )
    return parser


def parse_flags(arguments: Sequence[str]) -> argparse.Namespace:
    parser = make_parser()
    for flag in (it.partition("=")[0] for it in arguments if re.match("--[a-z]", it)):
        if flag not in parser.flags:
            raise UsageError(f"unknown flag '{flag}'; {suggestion(flag, parser.flags)}")
    flags = parser.parse_intermixed_args(arguments)
    if flags.grid is None:
        raise UsageError("the kernel needs a grid; add one, such as --grid 64 or --grid 16,16")
    if flags.schedules is not None and not flags.check:
        raise UsageError("--schedules counts the schedules of --check; add --check")
    if flags.schedules == 0:
        raise UsageError("--schedules must be at least 1")
    if flags.trace is not None and flags.check:
        raise UsageError("--trace shows one run and --check makes many; use one of the two")
    if flags.trace is not None and not flags.trace.lower().endswith(".json"):
        raise UsageError(f"--trace writes JSON; name it as in 'trace.json', not '{flags.trace}'")
    _choose_simulator(flags)
    flags.given = list(arguments)
    return flags


def replay_command(flags: argparse.Namespace, seed: int) -> str:
    """The user's command, changed to run only the schedule with this seed."""
    kept, remaining = ["clc-run", f"--seed={seed}"], iter(flags.given)
    for argument in remaining:
        if argument in ("--seed", "--schedules"):
            next(remaining, None)
        elif argument.partition("=")[0] not in ("--check", "--seed", "--schedules"):
            kept.append(argument)
    return shlex.join(kept)


def _choose_simulator(flags: argparse.Namespace) -> None:
    given = [name for name in SIMULATOR_DEFAULTS if getattr(flags, name) is not None]
    for name in ["check", *given] if flags.check else given:
        if flags.on == "gpu":
            raise UsageError(f"--{name.replace('_', '-')} is for the simulator; drop --on gpu")
        flags.on = "simulator"
    for name, default in SIMULATOR_DEFAULTS.items():
        if name not in given:
            setattr(flags, name, default)


def _count(text: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", text.strip()):
        raise argparse.ArgumentTypeError(f"expected a whole number, found '{text}'")
    return int(text)


def _sizes(text: str) -> tuple[int, ...]:
    return tuple(map(_count, re.split("[,x]", text)))


def _tolerance(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number of at least 0, found '{text}'")


def _numbered(text: str) -> tuple[int, str]:
    position, _, value = text.partition("=")
    if not value:
        raise argparse.ArgumentTypeError(
            f"expected a position first, as in 2=y.npy, found '{text}'"
        )
    return _count(position), value
