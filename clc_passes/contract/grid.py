"""Checks a logical grid against the limits. Each function takes ints, or values of host IR."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from ..errors import LaunchError, shown
from ..hardware.limits import MAX_GRID, MAX_TILES, Dim3

Size: TypeAlias = Any
"""A Python int, or an `Expr` of 64 bits."""


class GridRule(NamedTuple):
    is_broken: Any
    requirement: str
    fix: str

    def message(self, found: object) -> str:
        return f"grid {self.requirement}, found {found}; {self.fix}"


def grid_rules(grid: Sequence[Size], cluster: Dim3) -> Iterator[GridRule]:
    """We check the grid ourselves, since under a software scheduler the hardware never sees it."""
    smaller = "use larger tiles or several launches"
    for axis, size, limit, blocks in zip("xyz", grid, MAX_GRID, cluster, strict=True):
        is_outside = (size < 0) | (size > limit)
        yield GridRule(is_outside, f"size {axis} must be from 0 to {limit}", smaller)
        if blocks > 1:
            yield GridRule(
                size % blocks > 0,
                f"size {axis} must be a multiple of the cluster shape {cluster}",
                "round it up, and skip the padding tiles' work in the body",
            )
    yield GridRule(block_count(grid) > MAX_TILES, f"must have at most {MAX_TILES} tiles", smaller)


def check_grid(kernel_name: str, grid: Dim3, cluster: Dim3) -> None:
    for rule in grid_rules(grid, cluster):
        if rule.is_broken:
            raise LaunchError(f"kernel '{kernel_name}': {rule.message(shown(grid))}")


def block_count(grid: Sequence[Size]) -> Size:
    return grid[0] * grid[1] * grid[2]


def like(model: Size, size: Size) -> Size:
    """`size`, as an IR value if `model` is one. An int cannot stand on such a value's left."""
    return size if isinstance(model, int) else model.builder.coerce(size, "i64")


def minimum(a: Size, b: Size) -> Size:
    if isinstance(a, int):
        return min(a, b) if isinstance(b, int) else b.min(a)
    return a.min(b)


def maximum(a: Size, b: int) -> Size:
    return max(a, b) if isinstance(a, int) else a.max(b)


def only_if(condition: Any, size: Size) -> Size:
    """`size` if `condition` holds, and otherwise 0."""
    if isinstance(condition, int):
        return size * int(condition)  # Multiply, so that an IR value stays an IR value.
    return condition.select(condition.builder.coerce(size, "i64"), 0)
