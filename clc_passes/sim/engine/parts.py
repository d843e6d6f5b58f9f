"""Lets models keep their state in the grid, a cluster, a block or a warp."""

from typing import TYPE_CHECKING, Any, TypeVar

_Part = TypeVar("_Part")


class Parts(dict[type, Any]):
    """The state of models for one grid, cluster, block or warp, by class. Each is made on first
    use.
    """

    def __missing__(self, kind: type) -> Any:
        part = self[kind] = kind()
        return part

    if TYPE_CHECKING:

        def __getitem__(self, kind: type[_Part]) -> _Part: ...
