"""Runs random forms of the loop under random schedules, and checks that every tile runs once.

The test suite runs a few hundred schedules; the default here is the long run.
"""

import argparse
import sys
import time

from tqdm import tqdm

from clc_passes.errors import SimulationError
from tools.loop_forms import check_form
from tools.planned_kernels import check_plan


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--forms", type=int, default=1000)
    parser.add_argument("--schedules", type=int, default=100, help="for each form")
    parser.add_argument("--seed", type=int, default=0, help="of the first form")
    parser.add_argument(
        "--plans",
        action="store_true",
        help="cut tiles, and join them in a way that does not commute",
    )
    options = parser.parse_args()
    total, start = options.forms * options.schedules, time.process_time()
    check = check_plan if options.plans else check_form
    with tqdm(total=total, unit=" schedules", disable=None) as bar:
        for seed in range(options.seed, options.seed + options.forms):
            try:
                check(seed, options.schedules, bar.update)
            except (SimulationError, AssertionError) as error:
                sys.exit("\n".join([str(error), *error.__notes__]))
    seconds = time.process_time() - start
    print(
        f"{total} schedules of {options.forms} forms: no rule broken, no tile lost or repeated "
        f"({seconds:.0f} s of CPU)"
    )


if __name__ == "__main__":
    main()
