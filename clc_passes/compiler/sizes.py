"""Refuses values and initial data so large that LLVM would take hours over them."""

import math
import re

from ..errors import OpError
from ..ir.bindings import UPSTREAM, Attribute, Operation, Type, unwrapped
from ..ir.traversal import attribute, descendants

MAX_VALUE_ELEMENTS = 4096
MAX_INTEGER_BITS = 1024
MAX_INITIAL_ELEMENTS = 2**22

_IN_REGISTERS = re.compile(r"vector<|!llvm\.(array|struct)<|[su]?i\d")
_TYPE_TOKENS = re.compile(
    r'"(?:[^"\\]|\\.)*"|(?P<shape><(?:\[?\d+\]? ?x)*)|(?P<end>>)'
    r"|(?P<element>[su]?i(?P<bits>\d+)|b?f\d\w*|index|ptr)"
)


def check_sizes(device: Operation) -> None:
    checked: set[Type] = set()
    for op in descendants(device):
        # The values in a global's initializer are data, and never reach a register.
        if op.name == "memref.global" or "llvm.mlir.global" in (op.name, op.parent.name):
            _check_initial_value(op)
        else:
            blocks = [block for region in op.regions for block in region.blocks]
            for values in (op.results, *(block.arguments for block in blocks)):
                for type_ in {value.type for value in unwrapped(values)} - checked:
                    _check_type(op, str(type_))
                    checked.add(type_)


def _check_type(op: Operation, spelling: str) -> None:
    if not _IN_REGISTERS.match(spelling):
        return
    elements, repeats = 0, [1]
    for token in _TYPE_TOKENS.finditer(spelling):
        if token["shape"]:
            repeats.append(repeats[-1] * math.prod(map(int, re.findall(r"\d+", token["shape"]))))
        elif token["end"]:
            repeats.pop()
        elif token["element"]:
            elements += repeats[-1]
            if int(token["bits"] or 0) > MAX_INTEGER_BITS:
                raise OpError(
                    op,
                    f"has an integer of {token['bits']} bits, but the limit is {MAX_INTEGER_BITS}",
                    "split it into several",
                )
    if elements > MAX_VALUE_ELEMENTS:
        raise OpError(
            op,
            f"has a value of {elements} elements, but the limit is {MAX_VALUE_ELEMENTS}",
            "keep the data in memory, and loop over it in smaller parts",
        )


def _check_initial_value(op: Operation) -> None:
    for value in (attribute(op, "initial_value"), attribute(op, "value")):
        count = len(value) if isinstance(value, UPSTREAM.ir.DenseElementsAttr) else 0
        if count > MAX_INITIAL_ELEMENTS and not _is_zero(value):
            raise OpError(
                op,
                f"has an initial value of {count} elements, but the limit is "
                f"{MAX_INITIAL_ELEMENTS} unless all are zero",
                "pass the data as an argument",
            )


def _is_zero(value: Attribute) -> bool:
    return value.is_splat and re.match(r"dense<(0|0\.0+e\+0+|false)>", str(value)) is not None
