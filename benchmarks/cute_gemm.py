"""The CuTe DSL GEMM under each strategy against cuBLAS, idle and with SMs held by a rival."""

import functools
import sys
from typing import Any

from kernels.cute import library

from .harness import timing

STRATEGIES = ("auto", "static", "grid")
SIZES = (4096, 8192)
HELD_SMS = 16
_KERNELS = {"sm_90a": "hopper_gemm", "sm_100a": "blackwell_gemm", "sm_103a": "blackwell_gemm"}


def measure(kernels: dict[str, Any], size: int, held_sms: int = 0) -> dict[str, float]:
    """Microseconds for a bf16 product of `size` cubed, once each result is seen to be right."""
    import torch

    a, b, c = (torch.randn(size, size, dtype=torch.bfloat16, device="cuda") for _ in range(3))
    arguments = (a.data_ptr(), b.data_ptr(), c.data_ptr(), size, size, size)
    launches = {"cuBLAS": functools.partial(torch.matmul, a, b.T, out=c)}
    launches |= {name: functools.partial(it, *arguments) for name, it in kernels.items()}
    expected = a.double() @ b.double().T
    for name, launch in launches.items():
        c.fill_(float("nan"))
        launch()
        if not (c - expected).norm() < 3e-3 * expected.norm():
            sys.exit(f"error: {name} is wrong at size {size}")
    return timing.median_us(launches, runs=41, held_sms=held_sms)


def main() -> None:
    target = timing.gpu_target()
    if target not in _KERNELS:
        sys.exit(f"error: this benchmark needs one of {', '.join(_KERNELS)}, and found {target}")
    module = f"kernels.cute.{_KERNELS[target]}"
    kernels = {it: library.load(module, target, strategy=it) for it in STRATEGIES}
    print(f"{timing.gpu_name()}, bf16, microseconds (TFLOP/s)\n")
    columns = ["size", "SMs held", "cuBLAS", *STRATEGIES, "auto vs cuBLAS", "auto vs static"]
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    for size, held_sms in [*((it, 0) for it in SIZES), (SIZES[0], HELD_SMS)]:
        us = measure(kernels, size, held_sms)
        cells = [f"{it:.1f} ({2e-6 * size**3 / it:.0f})" for it in us.values()]
        ratios = [f"{us[peer] / us['auto']:.3f}" for peer in ("cuBLAS", "static")]
        print("|", " | ".join([str(size), str(held_sms), *cells, *ratios]), "|")


if __name__ == "__main__":
    main()
