"""One row of the plans' benchmark, and the inputs that the rows share."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

Launch: TypeAlias = Callable[[], Any]
"""Returns its result, or None if it is only a yardstick."""


@dataclass(frozen=True)
class Case:
    forms: Mapping[str, Sequence[Launch]]
    """The first is ours. Of a peer's several launches, the fastest counts."""
    lengths: Sequence[Any] = ()
    """The offsets that an engine would fill with dummy values while it captures its graphs."""


def halves(*shape: int) -> Any:
    return torch.randn(shape, device="cuda", dtype=torch.float16)


def offsets_of(lengths: Sequence[int]) -> Any:
    return torch.tensor([0, *lengths], device="cuda").cumsum(0).int()


def launch_of(kernel: Any, grid: Any, result: Any, *arguments: Any, **config: Any) -> Launch:
    def launch() -> Any:
        kernel[grid](*arguments, **config)
        return result

    return launch


def scaled(shares: Sequence[float], total: int) -> list[int]:
    whole = sum(shares)
    return [max(int(total * it / whole), 1) for it in shares]


def log_normal(count: int, total: int, sigma: float = 1.0, seed: int = 0) -> list[int]:
    draw = random.Random(seed).lognormvariate
    return scaled([draw(0, sigma) for _ in range(count)], total)


def heavy_tailed(count: int, total: int) -> list[int]:
    draw = random.Random(0).paretovariate
    return scaled([draw(1.1) for _ in range(count)], total)
