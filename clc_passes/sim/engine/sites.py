"""What a model, or an error, knows about one op of the kernel."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False)
class Site:
    """One op of the kernel."""

    name: str
    location: str
    attributes: dict[str, Any] = field(default_factory=dict)
    """The op's attributes as Python values. A unit attribute is True, and an enum is its name."""
    types: tuple[str, ...] = ()
    """The types of the operands."""
    result_is_used: bool = False
    number: int = 0
    """Its place in the program's `sites`."""
    spelling: str = ""
    """How the kernel writes it, if not as `name`."""
    origins: tuple[tuple[str, str], ...] = ()
    """Further locations, such as callers, each with a note."""

    def __str__(self) -> str:
        return self.spelling or self.name


def signed(bits: int, width: int = 32) -> int:
    """Read `bits` as a number in two's complement."""
    return bits - (bits >> (width - 1) << width)
