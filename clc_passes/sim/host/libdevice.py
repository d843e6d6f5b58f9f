"""Stands the C library's math functions in for libdevice's."""

import re

from ...bindings import Operation, replace_op
from .calls import builder_before

_IN_C = re.compile(
    r"__nv_(?:fast_)?((?:a?(?:sin|cos|tan)h?|atan2|cbrt|ceil|copysign|erfc?|exp|exp2|expm1|fabs|"
    r"floor|fma|fmax|fmin|fmod|hypot|lgamma|log|log10|log1p|log2|nearbyint|pow|remainder|rint|"
    r"round|sqrt|tgamma|trunc)f?)"
)


def c_name(callee: str) -> str | None:
    return found[1] if (found := _IN_C.fullmatch(callee)) else None


def expand(call: Operation, callee: str) -> bool:
    """Replace the call of a function that C lacks, if it is one that we know."""
    if callee not in ("__nv_rsqrt", "__nv_rsqrtf"):
        return False
    b = builder_before(call)
    [x] = b.wrap(call.operands)
    one = b.expr("llvm.mlir.constant", [], x.type, value=f"1.0 : {x.type}")
    replace_op(call, [b.binary("fdiv", one, b.expr("llvm.intr.sqrt", [x], x.type)).value])
    return True
