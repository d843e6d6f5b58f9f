"""The CuTe DSL GEMM against cuBLAS: on shapes that leave a wave partly empty, with and without
pieces, and under each strategy, idle and with SMs held by a rival."""

import functools
import statistics
import sys
from typing import Any

from kernels.cute import library

from .harness import timing
from .workloads.shapes import LATER_SHAPES, UNEVEN_SHAPES

STRATEGIES = ("auto", "static", "grid")
SIZES = (4096, 8192)
HELD_SMS = 16
HOPPER_TILES = [
    {"tile_n": tile_n, "cluster": cluster} for tile_n in (256, 192, 128, 64) for cluster in (2, 1)
]
_KERNELS = {"sm_90a": "hopper_gemm", "sm_100a": "blackwell_gemm", "sm_103a": "blackwell_gemm"}


def measure(kernels: dict[str, Any], shape: tuple[int, ...], held_sms: int = 0) -> dict[str, float]:
    """Microseconds for a bf16 product of m by n by k, once each result is seen to be right."""
    import torch

    m, n, k = shape
    sizes = (m, k), (n, k), (m, n)
    a, b, c = (torch.randn(it, dtype=torch.bfloat16, device="cuda") for it in sizes)
    arguments = (a.data_ptr(), b.data_ptr(), c.data_ptr(), m, n, k)
    launches = {"cuBLAS": functools.partial(torch.matmul, a, b.T, out=c)}
    launches |= {name: functools.partial(it, *arguments) for name, it in kernels.items()}
    expected = a.double() @ b.double().T
    for name, launch in launches.items():
        c.fill_(float("nan"))
        launch()
        # cuBLAS may round the parts of a split sum.
        if not (c - expected).norm() < (1e-2 if name == "cuBLAS" else 3e-3) * expected.norm():
            sys.exit(f"error: {name} is wrong at {shape}")
    return timing.median_us(launches, runs=41, held_sms=held_sms)


def compare_shapes(module: str, target: str) -> None:
    """Each row takes the best tile, as an autotuner would."""
    names = [f"128x{it['tile_n']}, cluster {it['cluster']}" for it in HOPPER_TILES]
    kernels = {
        name + " whole" * (not split): library.load(module, target, split=split, **options)
        for name, options in zip(names, HOPPER_TILES, strict=True)
        for split in (True, False)
    }
    columns = ["m x n x k", "cuBLAS", "whole tiles", "pieces", "tile", "vs cuBLAS", "vs whole"]
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    speeds = {}
    for shape in (*UNEVEN_SHAPES, *LATER_SHAPES, (SIZES[0],) * 3):
        us = measure(kernels, shape)
        best, whole = min(names, key=us.__getitem__), min(us[f"{it} whole"] for it in names)
        speeds[shape] = us["cuBLAS"] / us[best]
        cells = [f"{it:.1f}" for it in (us["cuBLAS"], whole, us[best])]
        cells += [best, f"{speeds[shape]:.3f}", f"{whole / us[best]:.3f}"]
        print("|", " | ".join([" x ".join(map(str, shape)), *cells]), "|")
    print()
    for title, shapes in (("tuned on", UNEVEN_SHAPES), ("added afterwards", LATER_SHAPES)):
        mean = statistics.geometric_mean(speeds[it] for it in shapes)
        print(f"Geometric mean of the shapes {title}: {mean:.3f} of cuBLAS\n")


def main() -> None:
    target = timing.gpu_target()
    if target not in _KERNELS:
        sys.exit(f"error: this benchmark needs one of {', '.join(_KERNELS)}, and found {target}")
    module = f"kernels.cute.{_KERNELS[target]}"
    kernels = {it: library.load(module, target, strategy=it) for it in STRATEGIES}
    print(f"{timing.gpu_name()}, bf16, microseconds (TFLOP/s)\n")
    if target == "sm_90a":
        compare_shapes(module, target)
    columns = ["size", "SMs held", "cuBLAS", *STRATEGIES, "auto vs cuBLAS", "auto vs static"]
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    for size, held_sms in [*((it, 0) for it in SIZES), (SIZES[0], HELD_SMS)]:
        us = measure(kernels, (size,) * 3, held_sms)
        cells = [f"{it:.1f} ({2e-6 * size**3 / it:.0f})" for it in us.values()]
        ratios = [f"{us[peer] / us['auto']:.3f}" for peer in ("cuBLAS", "static")]
        print("|", " | ".join([str(size), str(held_sms), *cells, *ratios]), "|")


if __name__ == "__main__":
    main()
