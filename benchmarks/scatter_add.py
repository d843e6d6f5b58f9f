"""Scatter-add beside torch's `index_add_` and `scatter_add_`, and beside the memory's bandwidth.

Needs an NVIDIA GPU and torch.
"""

import itertools
import statistics
import sys
from typing import Any

from clc_passes.hardware.targets import find_target
from kernels.scatter_add import FORMS, ScatterAdd

from .harness import timing

try:
    import torch
except ImportError:
    sys.exit("error: this benchmark needs torch; install it")

COUNT, ROWS = 500_000, 100_000
_HEADLINE = ("uniform", "half on one row")
_OTHERS = {"Zipf": ROWS, "uniform, into 2,000,000": 2_000_000}
_COPY_BYTES = 2**30


def make_index(kind: str, rows: int) -> Any:
    index = torch.randint(rows, (COUNT,), device="cuda")
    if kind == "half on one row":
        index[torch.rand(COUNT, device="cuda") < 0.5] = rows // 3
    elif kind == "Zipf":
        weights = 1 / (1 + torch.randperm(rows, device="cuda"))
        index = torch.multinomial(weights, COUNT, replacement=True)
    return index


def bytes_per_us() -> float:
    """Of a large copy, counting what is read and what is written."""
    source = torch.rand(_COPY_BYTES // 4, device="cuda")
    copy = torch.empty_like(source)
    return 2 * _COPY_BYTES / timing.median_us({"copy": lambda: copy.copy_(source)})["copy"]


def least_bytes(index: Any, source: Any) -> int:
    """The inputs once, and each row of the output that is named, in and out."""
    return index.nbytes + source.nbytes + 2 * len(index.unique()) * source[0].nbytes


def measure(kind: str, dtype: Any, width: int, bandwidth: float) -> float:
    """Prints one row, and gives the speed-up over the faster of torch's."""
    rows = _OTHERS.get(kind, ROWS)
    index, source = make_index(kind, rows), torch.randn(COUNT, width, device="cuda", dtype=dtype)
    start = torch.randn(rows, width, device="cuda", dtype=dtype)
    out, spread = start.clone(), index[:, None].expand(COUNT, width)
    forms = FORMS if find_target(timing.gpu_target()).has_clusters else ["vector"]
    ours = {form: ScatterAdd(out, index, source, form=form) for form in forms}
    chosen = ScatterAdd(out, index, source).plan.form
    runs: dict[str, Any] = {form: it.run for form, it in ours.items()}
    runs["index_add_"] = lambda: out.index_add_(0, index, source)
    runs["scatter_add_"] = lambda: out.scatter_add_(0, spread, source)

    expected, errors = start.double().index_add_(0, index, source.double()), {}
    for name, run in runs.items():
        out.copy_(start)
        run()
        errors[name] = ((out - expected).norm() / expected.norm()).item()
    for form in forms:
        # Each add to the output is rounded, and the hot row has one for each worker.
        if not errors[form] < max(16 * torch.finfo(dtype).eps, 1.2 * errors["index_add_"]):
            sys.exit(f"error: the {form} form is off by {errors[form]:.1e} of the float64 result")

    us = timing.median_us(runs, runs=11)
    speed_up = min(us["index_add_"], us["scatter_add_"]) / us[chosen]
    cells = [kind, str(dtype).removeprefix("torch."), width]
    cells += [f"{us[name]:.0f}{'*' * (name == chosen)}" for name in runs]
    cells += [f"{speed_up:.2f}", f"{least_bytes(index, source) / bandwidth / us[chosen]:.0%}"]
    cells += [f"{errors[chosen]:.0e}", f"{errors['index_add_']:.0e}"]
    print("|", " | ".join(map(str, cells)), "|")
    return speed_up


def main() -> None:
    has_bulk = find_target(timing.gpu_target()).has_clusters
    torch.manual_seed(0)
    bandwidth = bytes_per_us()
    print(f"{timing.gpu_name()}, torch {torch.__version__}, copies at {bandwidth / 1e6:.2f} TB/s")
    print(f"{COUNT} rows into {ROWS}; times in us, and * marks the chooser's form\n")
    columns = ["Indices", "Type", "Width", "vector", *["bulk"] * has_bulk, "index_add_"]
    columns += ["scatter_add_", "Speed-up", "Of the floor", "Error", "Torch's error"]
    print("|", " | ".join(columns), "|\n|" + "---|" * len(columns))
    cases = itertools.product((*_HEADLINE, *_OTHERS), (torch.float32, torch.bfloat16), (128, 512))
    speed_ups = {case: measure(case[0], case[1], case[2], bandwidth) for case in cases}
    headline = [it for case, it in speed_ups.items() if case[0] in _HEADLINE]
    print(
        f"\nFirst {len(headline)} rows: geometric mean {statistics.geometric_mean(headline):.2f}, "
        f"least {min(headline):.2f}"
    )


if __name__ == "__main__":
    main()
