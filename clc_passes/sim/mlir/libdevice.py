"""Replaces the libdevice calls that `math` lowers to with the C library's or LLVM's own ops.

A kernel that calls any other part of libdevice is simulated through its PTX.
"""

import re
from collections.abc import Callable
from typing import TypeAlias

from ...ir.builder import Expr
from .builder import LlvmBuilder

Expansion: TypeAlias = Callable[..., Expr]
"""Builds a function's result, given a builder and its arguments."""

_IN_C = re.compile(
    r"__nv_(?:fast_)?((?:a?(?:sin|cos|tan)h?|abs|atan2|cbrt|ceil|copysign|erfc?|exp|exp2|expm1|fabs|"
    r"floor|fma|fmax|fmin|fmod|log|log10|log1p|log2|pow|rint|round|sincos|sqrt|trunc)f?)"
)
_NAN, _INFINITE, _FINITE = 0x003, 0x204, 0x1F8  # LLVM's classes of floats.


def c_name(callee: str) -> str | None:
    return found[1] if (found := _IN_C.fullmatch(callee)) else None


def _reciprocal_root(b: LlvmBuilder, x: Expr) -> Expr:
    one = b.expr("llvm.mlir.constant", [], x.type, value=f"1.0 : {x.type}")
    return b.binary("fdiv", one, b.expr("llvm.intr.sqrt", [x], x.type))


def _integer_power(b: LlvmBuilder, x: Expr, n: Expr) -> Expr:
    return b.expr("llvm.intr.pow", [x, b.expr("llvm.sitofp", [n], x.type)], x.type)


def _is_in(classes: int) -> Expansion:
    return lambda b, x: b.resize(
        b.expr("llvm.intr.is.fpclass", [x], "i1", bit=f"{classes} : i32"), 32
    )


EXPANSIONS: dict[str, Expansion] = {
    **dict.fromkeys(("__nv_rsqrt", "__nv_rsqrtf"), _reciprocal_root),
    **dict.fromkeys(("__nv_powi", "__nv_powif"), _integer_power),
    **dict.fromkeys(("__nv_isnand", "__nv_isnanf"), _is_in(_NAN)),
    **dict.fromkeys(("__nv_isinfd", "__nv_isinff"), _is_in(_INFINITE)),
    **dict.fromkeys(("__nv_isfinited", "__nv_finitef"), _is_in(_FINITE)),
}
