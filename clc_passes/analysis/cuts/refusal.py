"""Why a tile cannot be cut, in the terms of the kernel's source."""

import re

from ...errors import OpError
from ...ir.bindings import Operation, Value
from ...ir.traversal import defining_op

_NAME = re.compile(r'"([A-Za-z_]\w*)"\(')


class CannotCutError(OpError):
    """Its text is a whole sentence, which names no op."""

    def __init__(self, op: Operation, cause: str, fix: str = "") -> None:
        super().__init__(op, cause, fix, subject="")


def name_of(*values: Value, otherwise: str = "a value that the loop carries") -> str:
    """The variable's name, where the front end has left it in a location."""
    for value in values:
        op = defining_op(value)
        if found := _NAME.findall(str(value.location if op is None else op.location)):
            return f"`{found[-1]}`"
    return otherwise
