"""Stands the C library's math functions in for libdevice's."""

import re
from collections.abc import Callable

from ...ir.builder import Expr
from .calls import HostBuilder

_IN_C = re.compile(
    r"__nv_(?:fast_)?((?:a?(?:sin|cos|tan)h?|abs|atan2|cbrt|ceil|copysign|erfc?|exp|exp2|expm1|"
    r"fabs|floor|fma|fmax|fmin|fmod|hypot|lgamma|log|log10|log1p|log2|nearbyint|pow|remainder|rint|"
    r"round|sincos|sqrt|tgamma|trunc)f?)"
)
_NAN, _INFINITE, _FINITE = 0x003, 0x204, 0x1F8  # LLVM's classes of floats.


def c_name(callee: str) -> str | None:
    return found[1] if (found := _IN_C.fullmatch(callee)) else None


def _reciprocal_root(b: HostBuilder, x: Expr) -> Expr:
    one = b.expr("llvm.mlir.constant", [], x.type, value=f"1.0 : {x.type}")
    return b.binary("fdiv", one, b.expr("llvm.intr.sqrt", [x], x.type))


def _integer_power(b: HostBuilder, x: Expr, n: Expr) -> Expr:
    return b.expr("llvm.intr.pow", [x, b.expr("llvm.sitofp", [n], x.type)], x.type)


def _is_in(classes: int) -> Callable[[HostBuilder, Expr], Expr]:
    return lambda b, x: b.resize(
        b.expr("llvm.intr.is.fpclass", [x], "i1", bit=f"{classes} : i32"), 32
    )


_EXPANSIONS: dict[tuple[str, ...], Callable[..., Expr]] = {
    ("rsqrt", "rsqrtf"): _reciprocal_root,
    ("powi", "powif"): _integer_power,
    ("isnand", "isnanf"): _is_in(_NAN),
    ("isinfd", "isinff"): _is_in(_INFINITE),
    ("isfinited", "finitef"): _is_in(_FINITE),
    ("fast_fdividef",): lambda b, x, y: b.binary("fdiv", x, y),
}
NOT_IN_C = {f"__nv_{name}": build for names, build in _EXPANSIONS.items() for name in names}
