"""What a model, or an error, knows about one op of the kernel."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False)
class Site:
    """One op of the kernel."""

    name: str
    location: str
    attributes: dict[str, Any] = field(default_factory=dict)
    """Ints and strings as such, a unit attribute as True, an enum by name, an asm's groups."""
    types: tuple[str, ...] = ()
    """Of the operands."""
    result_is_used: bool = False
    number: int = 0
    """Its place in the program's `sites`."""
    spelling: str = ""
    """How the kernel writes it, if not as `name`."""
    origins: tuple[tuple[str, str], ...] = ()
    """More places that lead to it, each with a note."""

    def __str__(self) -> str:
        return self.spelling or self.name


def signed(bits: int, width: int = 32) -> int:
    """Read `bits` as a number in two's complement."""
    return bits - (bits >> (width - 1) << width)
