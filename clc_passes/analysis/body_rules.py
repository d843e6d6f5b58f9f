"""What a tile may not do, since its threads outlive it."""

import re

from ..errors import OpError
from ..ir.bindings import Operation
from ..ir.symbols import assembly, intrinsic

EXIT = re.compile(r"(^|[\s{;:])((exit|ret|ret\.uni)\s*;|s_endpgm\b)|^(nvvm\.exit|amdgcn\.endpgm)$")
_SIGNAL = re.compile(r"griddepcontrol\.launch[_.]dependents")
_REQUEST = re.compile(r"(clc|clusterlaunchcontrol)\.try[_.]cancel")


def _spelling(op: Operation) -> str:
    """What names the instruction, be it an op, an intrinsic or inline assembly."""
    if op.name == "nvvm.griddepcontrol":
        return f"{op.name}.{str(op.attributes['kind']).split()[-1]}"
    return assembly(op) or intrinsic(op) or op.name


def is_request(op: Operation) -> bool:
    """Whether the op asks the hardware for a tile."""
    return _REQUEST.search(_spelling(op)) is not None


def is_exit(op: Operation) -> bool:
    return EXIT.search(_spelling(op)) is not None


def check_no_exit(ops: list[Operation]) -> None:
    for op in ops:
        if is_exit(op):
            raise OpError(
                op,
                "ends the thread before its persistent loop is done, which loses tiles; "
                "end the tile with 'clc.yield' instead",
            )


def check_no_signal(body: list[Operation]) -> None:
    for op in body:
        if _SIGNAL.search(_spelling(op)):
            raise OpError(
                op,
                "would signal on the worker's first tile; remove it, and give the loop the "
                "'dependent_launch' attribute",
            )
