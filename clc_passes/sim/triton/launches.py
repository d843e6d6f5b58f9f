"""Turns a launch of a compiled Triton or Gluon kernel into a `LaunchCheck`."""

import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...contract.convention import LaunchConvention
from ...contract.plan import Plan
from ...contract.signature import Signature
from ...errors import LaunchError
from .. import tensors
from ..launch_check import LaunchCheck, simulator_for
from ..tensor_map import TensorMap
from .advice import Advice
from .arguments import (
    Arguments,
)

_SCRATCH = ("global_scratch", "profile_scratch")


def is_compiled(kernel: Any) -> bool:
    return all(hasattr(kernel, it) for it in ("asm", "metadata", "src"))


def convention_of(kernel: Any) -> LaunchConvention:
    metadata = kernel.metadata
    if not hasattr(metadata, "clc_strategy"):
        return LaunchConvention()
    plan = metadata.clc_plan and Plan(**metadata.clc_plan)
    return LaunchConvention.of(
        metadata.clc_strategy, metadata.clc_options.get("max_workers"), False, plan
    )


def launch_from_triton(
    kernel: Any, grid: Any, arguments: Sequence[Any], workers: int, memory: Mapping[str, np.ndarray]
) -> LaunchCheck:
    """Build a check from the arguments that Triton gives its launcher, constexprs included."""
    try:
        grid = [operator.index(it) for it in grid]
    except TypeError:
        raise LaunchError(
            f"kernel '{kernel.name}' needs a grid of integers, found {grid}"
        ) from None
    declared = getattr(getattr(kernel.src, "fn", None), "params", None)
    if declared is not None and len(declared) == len(arguments):
        arguments = [
            value for it, value in zip(declared, arguments, strict=True) if not it.is_constexpr
        ]
    return launch_of(kernel, arguments, grid, workers, memory, checks_types=False)


def launch_of(
    kernel: Any,
    arguments: Sequence[Any],
    grid: Any,
    workers: int,
    others: Mapping[str, np.ndarray],
    checks_types: bool = True,
) -> LaunchCheck:
    """`others` are arrays that the kernel finds through addresses in its arguments."""
    metadata = kernel.metadata
    if metadata.target.backend != "cuda":
        raise LaunchError(f"kernel '{metadata.name}' has no PTX; compile it for a chip of NVIDIA's")
    convention, own = convention_of(kernel), Arguments(kernel, checks_types)
    values = own.flattened(arguments)
    simulator = simulator_for(
        kernel.asm["ptx"], metadata.name, f"{metadata.name}.ptx", convention, len(_SCRATCH)
    )
    blocks, memory = metadata.num_ctas, dict(own.arrays)
    x, y, z = Signature(metadata.name, (), None, (1, 1, 1), 0, convention).check_grid(grid)
    forms = (convention.steps((x, y, z), (1, 1, 1), workers, forced) for forced in (0, 1))
    units = max(x * y * z, *(math.prod(it.grid) for it in forms))
    for name in _SCRATCH:
        size = getattr(metadata, f"{name}_size", 0) * blocks * units
        memory[f"Triton's {name}"] = _aligned_zeros(size, getattr(metadata, f"{name}_align", 1))
        values.append((name, memory[f"Triton's {name}"]))
    raw = [_raw(it) for _, it in values]
    text = kernel.asm.get("ttgir", "")
    if own.has_bare_addresses or "tt.int_to_ptr" in text or "ptr<!tt.ptr" in text:
        addresses = np.array([it % 2**64 for it in raw if isinstance(it, int)], np.uint64)
        others = {**tensors.storages_at([addresses, *memory.values()]), **others}
    wider = {name: it for name, (view, it) in own.storages.items() if it.size > view.size}
    # A view with a stride of 0 often stands for an axis whose index the kernel adds by itself.
    restrided = {name: it for name, (view, it) in own.storages.items() if 0 in view.strides}
    options = {
        "grid": (x, y, z),
        "counts_clusters": True,
        "has_replicas": True,
        "block": metadata.num_warps * 32,
        "cluster": (blocks, 1, 1),
        "dynamic_shared_memory": metadata.shared,
        "memory": memory | restrided | dict(others),
        "names": list(memory),
    }
    if convention.plan and own.overlap(getattr(metadata, "clc_watched_pairs", ())):
        options["plans"] = False  # As in a real launch.
    return LaunchCheck(simulator, raw, options, advice=Advice(kernel), storages=wider)


def _raw(value: Any) -> Any:
    """Turn an array into its address, so that reports use the kernel's name for the array."""
    if isinstance(value, np.ndarray):
        return value.ctypes.data
    return bytes(value) if isinstance(value, TensorMap) else value


def _aligned_zeros(size: int, alignment: int) -> np.ndarray:
    room = np.zeros(size + alignment, np.uint8)
    return room[-room.ctypes.data % alignment :][:size]
