"""Times kernels like those of inference and training libraries, unedited, in every form.

Needs an NVIDIA GPU with 8 GiB free, Triton and torch.
"""

import argparse
import importlib
import multiprocessing
import statistics
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor

from clc_passes.triton import compare, persistent
from clc_passes.triton.comparing.table import CUT, SPLIT, Comparison

from .harness import timing
from .workloads.library.case import Case

_OF_PLAIN, _SLACK_US, _OF_BEST = 0.98, 0.5, 0.9
_FORMS = ("auto", "static", "atomic")
_COMPILING_PROCESSES = 12


def cases_in(module: str) -> Sequence[Case]:
    return importlib.import_module(module).CASES


def compile_forms(module: str, index: int) -> None:
    """Fill Triton's cache."""
    case = cases_in(module)[index]
    arguments = case.on_gpu("meta")
    for strategy in ("grid", *_FORMS):
        kernel = persistent(case.kernel, strategy=strategy)
        kernel.warmup(*arguments, grid=case.grid, **case.meta)[1, 1, 1]


def shortfalls(case: Case, found: Comparison) -> list[str]:
    rows = [it for it in found.rows.values() if it.form not in (SPLIT, CUT)]
    times = {it.form: it.microseconds for it in rows}
    allowed = ("same",) if case.is_exact else ("same", "close")
    faults = [f"{it.form}: {it.output}" for it in rows if it.output not in allowed]
    if found.speed("auto") < _OF_PLAIN and times["auto"] > times["plain"] + _SLACK_US:
        faults.append(f"short of {_OF_PLAIN} of plain")
    if min(times.values()) < _OF_BEST * times["auto"]:
        faults.append(f"short of {_OF_BEST} of the best")
    return faults


def report(title: str, cases: list[Case]) -> None:
    columns = ("plain us", *_FORMS, "chose", "registers", "spills", "blocks")
    print(f"{title:26}", *(f"{it:>9}" for it in columns))
    kept, speeds = 0, []
    for case in cases:
        found = compare(case.kernel, *case.on_gpu(), grid=case.grid, **case.meta)
        plain, loop = found.rows["plain"], found.rows.get("atomic", found.rows["plain"])
        cells = (
            f"{plain.microseconds:.1f}",
            *(f"{found.speed(it):.3f}" if it in found.rows else "" for it in _FORMS),
            found.choice,
            f"{plain.registers}/{loop.registers}",
            f"{plain.spill_bytes}/{loop.spill_bytes}",
            f"{plain.blocks_per_sm}/{loop.blocks_per_sm}",
        )
        print(
            f"{case.name:26}", *(f"{it:>9}" for it in cells), *shortfalls(case, found), flush=True
        )
        kept += (loop.blocks_per_sm or 0) >= (plain.blocks_per_sm or 0)
        speeds += [] if case.is_launch_bound else [found.speed(loop.form)]
    print(
        f"atomic keeps the blocks for each SM in {kept} of {len(cases)}, and its geometric mean is "
        f"{statistics.geometric_mean(speeds):.3f} without the launch-bound kernels\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--cases", default="benchmarks.workloads.library", help="a module that has CASES"
    )
    parser.add_argument("--tuned-only", action="store_true", help="leave out those held back")
    options = parser.parse_args()
    timing.gpu_target()
    cases = cases_in(options.cases)
    wanted = [at for at, it in enumerate(cases) if not (options.tuned_only and it.is_held_back)]
    with ProcessPoolExecutor(_COMPILING_PROCESSES, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(compile_forms, [options.cases] * len(wanted), wanted))
    print(f"{timing.gpu_name()}: speeds beside plain; resources of plain/atomic")
    for title, is_held_back in (("tuned on", False), ("held back", True)):
        if group := [cases[at] for at in wanted if cases[at].is_held_back == is_held_back]:
            report(title, group)


if __name__ == "__main__":
    main()
