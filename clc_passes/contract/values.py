"""The kinds of value that an option or an attribute takes."""

import abc
from dataclasses import dataclass
from typing import Any

from ..errors import suggestion
from ..hardware.limits import MAX_WARPS


class Kind(abc.ABC):
    @abc.abstractmethod
    def accepts(self, value: Any) -> bool: ...

    @property
    @abc.abstractmethod
    def in_python(self) -> str:
        """The accepted values, in words that follow "must be"."""

    @property
    def in_mlir(self) -> str:
        return self.in_python

    def hint(self, value: Any) -> str:
        """What to add to the error about a value that is not accepted."""
        return ""


class Flag(Kind):
    in_python = "True or False"
    in_mlir = "a unit attribute"

    def accepts(self, value: Any) -> bool:
        return type(value) is bool


class Switch(Flag):
    """A flag for which False differs from leaving it out."""

    in_mlir = "true or false"


@dataclass(frozen=True)
class Integer(Kind):
    low: int
    high: int

    def accepts(self, value: Any) -> bool:
        return type(value) is int and self.low <= value <= self.high

    @property
    def in_python(self) -> str:
        return f"an int from {self.low} to {self.high}"

    @property
    def in_mlir(self) -> str:
        return f"an i32 from {self.low} to {self.high}"


@dataclass(frozen=True)
class OneOf(Kind):
    names: tuple[str, ...]

    def accepts(self, value: Any) -> bool:
        return isinstance(value, str) and value in self.names

    @property
    def in_python(self) -> str:
        return "one of " + ", ".join(f'"{name}"' for name in self.names)

    def hint(self, value: Any) -> str:
        nearest = suggestion(str(value), self.names)
        return f"; {nearest}" if nearest.endswith("?") else ""


class WarpRange(Kind):
    in_python = f"(first, count) within {MAX_WARPS} warps"
    in_mlir = f"array<i32: first, count> within {MAX_WARPS} warps"

    def accepts(self, value: Any) -> bool:
        if not isinstance(value, tuple | list) or list(map(type, value)) != [int, int]:
            return False
        first, count = value
        return first >= 0 and count >= 1 and first + count <= MAX_WARPS
