"""Runs an instrumented kernel and collects its records."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..compiler.kernel import Kernel
from ..contract.plan import MAX_PIECE_BLOCKS
from ..dialect.helper_ops import INSTRUMENTED
from ..errors import LaunchError
from ..hardware.limits import Dim3
from ..transforms.instrument import RECORD_FIELDS, UNWRITTEN
from .timeline import Timeline

MAX_TRACED_TILES = 2**22
"""A trace of this many tiles is about the largest that Perfetto can open."""


def record(
    kernel: Kernel,
    *arguments: Any,
    grid: int | Sequence[int],
    simulate: bool = False,
    **options: Any,
) -> Timeline:
    """Run a kernel that was compiled with `instrument=True` once, and wait for its timeline.

    `options` go to `kernel.launch`, or with `simulate` to `kernel.simulate`.
    """
    if INSTRUMENTED not in kernel.mlir:
        raise LaunchError(f"kernel '{kernel.name}' times no tiles; compile it with instrument=True")
    signature = kernel.signature
    replace(signature, parameters=signature.parameters[:-1]).check_count(arguments)
    sizes = signature.check_grid(grid)
    records = blank_records(kernel.name, sizes, signature.convention.splits)
    if simulate:
        kernel.simulate(*arguments, records, grid=sizes, **options)
        machine = f"simulated {kernel.target.name}"
    else:
        from ..runtime import DeviceArray
        from ..runtime.device import current_device

        on_device = DeviceArray(records)
        kernel.launch(*arguments, on_device, grid=sizes, **options)
        records, machine = on_device.numpy(), current_device().name
    title = f"{kernel.name} ({kernel.strategy}, {machine})"
    return timeline_of(title, records, sizes, kernel.target.tick_ns)


def blank_records(name: str, sizes: Dim3, has_pieces: bool = False) -> np.ndarray:
    if math.prod(sizes) > MAX_TRACED_TILES:
        raise LaunchError(
            f"kernel '{name}': grid {sizes} has more than the {MAX_TRACED_TILES} tiles "
            "that a timeline holds; trace a smaller problem"
        )
    count = math.prod(sizes) + (MAX_PIECE_BLOCKS if has_pieces else 0)
    return np.full((count, len(RECORD_FIELDS)), UNWRITTEN, np.int64)


def timeline_of(title: str, records: np.ndarray, sizes: Dim3, tick_ns: int) -> Timeline:
    (ran,) = np.nonzero(records[:, 0] != UNWRITTEN)
    sm, start, end = records[ran].T
    # The pieces' records follow the tiles', and hold their tile in the upper half of `sm`.
    tiles = np.where(ran < math.prod(sizes), ran, sm >> 32)
    origin = start.min() if len(ran) else 0
    return Timeline(
        title=title,
        tile=np.stack(np.unravel_index(tiles, sizes, order="F"), axis=1),
        sm=sm & 0xFFFFFFFF,
        start=(start - origin) * tick_ns,
        end=(end - origin) * tick_ns,
    )
