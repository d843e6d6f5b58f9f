"""The Gluon GEMM for Hopper against cuBLAS and a hand-written stride, idle and beside a rival."""

import functools
import sys
from typing import Any

from kernels.gluon.hopper_gemm import TILING, gemm_kernel

from .harness import timing
from .workloads.gluon import stride

SIZES = (4096, 8192)
HELD_SMS = 16
STRATEGIES = ("auto", "static", "grid")


def launches_for(size: int) -> dict[str, Any]:
    """Of an f16 product of `size` cubed, once each is seen to give cuBLAS's result."""
    import torch

    a, b, c = (torch.randn(size, size, dtype=torch.float16, device="cuda") for _ in range(3))
    arguments, ours = TILING.arguments(a, b, c), gemm_kernel[TILING.grid(c)]
    sms = torch.cuda.get_device_properties().multi_processor_count
    launches = {
        "cuBLAS": functools.partial(torch.matmul, a, b.T, out=c),
        "stride by hand": functools.partial(stride.gemm_kernel[(sms,)], *arguments),
    } | {it: functools.partial(ours, *arguments, strategy=it) for it in STRATEGIES}
    expected = a @ b.T
    for name, launch in launches.items():
        c.fill_(float("nan"))
        launch()
        if not torch.allclose(c, expected, rtol=2e-3, atol=2e-2):
            sys.exit(f"error: {name} is wrong at size {size}")
    return launches


def main() -> None:
    if (target := timing.gpu_target()) != "sm_90a":
        sys.exit(f"error: this benchmark needs sm_90a, and found {target}")
    print(f"{timing.gpu_name()}, f16, microseconds\n")
    peers = ("cuBLAS", "stride by hand")
    columns = ["size", "SMs held", *peers, *STRATEGIES, "auto vs cuBLAS", "auto vs stride"]
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    for size, held_sms in [(SIZES[0], 0), (SIZES[0], HELD_SMS), (SIZES[1], 0)]:
        us = timing.median_us(launches_for(size), runs=41, held_sms=held_sms)
        cells = [f"{it:.1f}" for it in us.values()] + [f"{us[it] / us['auto']:.3f}" for it in peers]
        print("|", " | ".join([str(size), str(held_sms), *cells]), "|")


if __name__ == "__main__":
    main()
