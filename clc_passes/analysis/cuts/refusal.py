"""The error and the warning that say why a tile cannot be cut."""

import re
import warnings
from typing import Any

from ...errors import OpError
from ...ir.bindings import Operation, Value
from ...ir.traversal import defining_op

WHOLE_TILES = "split=True leaves the tiles whole"
_NAME = re.compile(r'"([A-Za-z_]\w*)"\(')


class CannotCutError(OpError):
    """Unlike other `OpError`s, its cause is a whole sentence that does not start with the op."""

    def __init__(self, op: Operation, cause: str, fix: str = "") -> None:
        super().__init__(op, cause, fix, subject="")


def warn_of_whole_tiles(
    cause: str, place: tuple[str, int] | None, registry: dict[Any, Any] | None = None
) -> None:
    file, line = place or ("<unknown>", 0)
    warnings.warn_explicit(f"{WHOLE_TILES}: {cause}", RuntimeWarning, file, line, registry=registry)


def name_of(*values: Value, otherwise: str = "a variable of the loop") -> str:
    """The source variable's name, if the front end recorded it in a value's location."""
    for value in values:
        op = defining_op(value)
        if found := _NAME.findall(str(value.location if op is None else op.location)):
            return f"`{found[-1]}`"
    return otherwise
