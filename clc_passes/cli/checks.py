"""`clc-run --check`, and the messages that `clc-run` prints while it runs."""

import argparse
import sys
from collections.abc import Sequence

from ..sim import Report, RuleError, RuleWarning
from ..sim.launch_check import LaunchCheck
from . import tool
from .results import MismatchError, Results
from .run_flags import replay_command


def say(text: str) -> None:
    print(f"clc-run: {text}", file=sys.stderr)


def warn(warnings: Sequence[RuleWarning]) -> None:
    for warning in warnings:
        print(warning, file=sys.stderr)


def check(launch: LaunchCheck, flags: argparse.Namespace, results: Results) -> bool:
    seeds: list[int] = []

    def after_each(report: Report) -> None:
        seeds.append(report.seed)
        results.compare()

    try:
        found = launch.explore(flags.schedules, after_each)
    except (RuleError, MismatchError) as error:
        if isinstance(error, RuleError) and error.seed is not None and [error.seed] != seeds[-1:]:
            seeds.append(error.seed)
        tool.report("clc-run", error)
        if seeds:
            replay = replay_command(flags, seeds[-1])
            say(f"schedule {len(seeds)} failed; replay it with:\n  {replay}")
        return False
    warn(found.warnings)
    say(str(found))
    return True
