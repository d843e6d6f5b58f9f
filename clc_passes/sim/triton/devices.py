"""Describes the simulated GPU: its chip, its card and its limits."""

from __future__ import annotations

from typing import Any

from ...errors import LaunchError
from ...hardware.limits import MAX_THREADS
from ...hardware.targets import Target, find_target

DEFAULT_TARGET = "sm_90"
REGISTERS_OF_SM = 2**16
_CARDS = {
    75: ("Tesla T4", 40),
    80: ("NVIDIA A100", 108),
    86: ("NVIDIA A10", 72),
    89: ("NVIDIA L40S", 142),
    90: ("NVIDIA H100", 132),
    100: ("NVIDIA B200", 148),
    103: ("NVIDIA B300", 148),
    120: ("NVIDIA GeForce RTX 5090", 170),
    121: ("NVIDIA GB10", 48),
}
"""A card for each chip, with its number of SMs. Libraries choose their code by both."""
_TENSOR_MEMORY_COLUMNS = 512


def nvidia_target(name: str) -> Target:
    if (target := find_target(str(name))).vendor != "nvidia":
        raise LaunchError(f"the checker runs PTX, which {name} lacks; name a chip such as sm_90")
    return target


def card_of(target: Target) -> tuple[str, int]:
    """The name of a card that has this chip, and its number of SMs."""
    return _CARDS.get(target.sm, (f"NVIDIA {target.name}", 128))


def check_resources(kernel: Any, target: Target) -> None:
    """Raise `OutOfResources` as Triton does when it loads a kernel. Autotuners rely on that."""
    from triton import OutOfResources

    metadata, columns = kernel.metadata, _TENSOR_MEMORY_COLUMNS + 64 * (target.sm == 107)
    for needed, limit, what in (
        (metadata.shared, target.shared_memory_bytes, "shared memory"),
        (getattr(metadata, "tmem_size", 0) or 0, columns, "tensor memory"),
        (metadata.num_warps * target.warp_size, MAX_THREADS, "threads"),
    ):
        if needed > limit:
            raise OutOfResources(needed, limit, what)
