"""Stands the C library and LLVM's own ops in for libdevice and NVVM's arithmetic."""

import math
import re
from collections.abc import Callable
from typing import TypeAlias

from ...ir.builder import Expr
from .calls import HostBuilder, bit_width

Expansion: TypeAlias = Callable[..., Expr]
"""Builds a function's result, given a builder and its arguments."""

_IN_C = re.compile(
    r"__nv_(?:fast_)?((?:a?(?:sin|cos|tan)h?|abs|atan2|cbrt|ceil|copysign|erfc?|exp|exp2|exp10|"
    r"expm1|fabs|fdim|floor|fma|fmax|fmin|fmod|hypot|ilogb|[jy][01n]|ldexp|lgamma|llabs|llrint|"
    r"llround|log|log10|log1p|log2|logb|nearbyint|nextafter|pow|remainder|rint|round|scalbn|"
    r"sincos|sqrt|tgamma|trunc)f?)"
)
_NAN, _INFINITE, _FINITE, _NEGATIVE = 0x003, 0x204, 0x1F8, 0x03C  # LLVM's classes of floats.


def c_name(callee: str) -> str | None:
    return found[1] if (found := _IN_C.fullmatch(callee)) else None


def expansion_of(name: str) -> Expansion | None:
    """Of a function of libdevice, an intrinsic, an `nvvm` op or a PTX instruction."""
    found = _INSTRUCTION.fullmatch(name) or _ROUNDED.fullmatch(name)
    return _FUNCTIONS.get(name) or _INSTRUCTIONS.get(found[1] if found else "")


def _float(b: HostBuilder, number: float, like: Expr) -> Expr:
    return b.expr("llvm.mlir.constant", [], like.type, value=f"{number:.17e} : {like.type}")


def _op(name: str, **attributes: str) -> Expansion:
    return lambda b, *xs: b.expr(f"llvm.{name}", xs, xs[0].type, **attributes)


def _to(name: str, type_: str, first: Expansion = lambda b, x: x) -> Expansion:
    return lambda b, x: b.expr(f"llvm.{name}", [first(b, x)], type_)


def _reciprocal(b: HostBuilder, x: Expr) -> Expr:
    return b.binary("fdiv", _float(b, 1, x), x)


def _reciprocal_root(b: HostBuilder, x: Expr) -> Expr:
    return _reciprocal(b, _op("intr.sqrt")(b, x))


def _saturate(b: HostBuilder, x: Expr) -> Expr:
    return _op("intr.minnum")(b, _op("intr.maxnum")(b, x, _float(b, 0, x)), _float(b, 1, x))


def _of_half_turns(name: str) -> Expansion:
    return lambda b, x: _op(name)(b, b.binary("fmul", x, _float(b, math.pi, x)))


def _integer_power(b: HostBuilder, x: Expr, n: Expr) -> Expr:
    return b.expr("llvm.intr.pow", [x, b.expr("llvm.sitofp", [n], x.type)], x.type)


def _is_in(classes: int) -> Expansion:
    return lambda b, x: b.resize(
        b.expr("llvm.intr.is.fpclass", [x], "i1", bit=f"{classes} : i32"), 32
    )


def _high_product(extension: str) -> Expansion:
    def build(b: HostBuilder, x: Expr, y: Expr) -> Expr:
        width = bit_width(x.type)
        wide = (b.expr(f"llvm.{extension}", [it], f"i{2 * width}") for it in (x, y))
        return b.field(b.binary("mul", *wide), width, width)

    return build


def _count(name: str, **attributes: str) -> Expansion:
    return lambda b, x: b.resize(_op(f"intr.{name}", **attributes)(b, x), 32)


def _first_set(b: HostBuilder, x: Expr) -> Expr:
    place = b.binary("add", _count("cttz", is_zero_poison="false")(b, x), 1)
    return b.binary("mul", place, b.resize(b.compare("ne", x, 0), 32))


# Approximations are computed exactly, and subnormals are kept.
_INSTRUCTION = re.compile(
    r"(?:(?:llvm\.)?nvvm\.)?(\w+)(?:\.(?:approx|full|rn|ftz))*\.(?:f|d|f16|f32|f64)"
)
_ROUNDED = re.compile(r"__nv_[fd]([a-z]+)_rn")
_INSTRUCTIONS: dict[str, Expansion] = {
    **{name: _op(f"f{name}") for name in ("add", "sub", "mul", "div")},
    **{name: _op(f"intr.{name}") for name in ("sin", "cos", "tanh", "sqrt", "fabs", "fma")},
    "ex2": _op("intr.exp2"),
    "lg2": _op("intr.log2"),
    "fmax": _op("intr.maxnum"),
    "fmin": _op("intr.minnum"),
    "rcp": _reciprocal,
    "rsqrt": _reciprocal_root,
    "saturate": _saturate,
}
_LIBDEVICE: dict[tuple[str, ...], Expansion] = {
    ("rsqrt", "rsqrtf"): _reciprocal_root,
    ("saturatef",): _saturate,
    ("powi", "powif"): _integer_power,
    ("sinpi", "sinpif"): _of_half_turns("intr.sin"),
    ("cospi", "cospif"): _of_half_turns("intr.cos"),
    ("isnand", "isnanf"): _is_in(_NAN),
    ("isinfd", "isinff"): _is_in(_INFINITE),
    ("isfinited", "finitef"): _is_in(_FINITE),
    ("signbitd", "signbitf"): _is_in(_NEGATIVE),
    ("fast_fdividef",): _op("fdiv"),
    ("fma_rn", "fmaf_rn"): _op("intr.fma"),
    ("min", "llmin"): _op("intr.smin"),
    ("max", "llmax"): _op("intr.smax"),
    ("umin", "ullmin"): _op("intr.umin"),
    ("umax", "ullmax"): _op("intr.umax"),
    ("mulhi", "mul64hi"): _high_product("sext"),
    ("umulhi", "umul64hi"): _high_product("zext"),
    ("popc", "popcll"): _count("ctpop"),
    ("clz", "clzll"): _count("ctlz", is_zero_poison="false"),
    ("ffs", "ffsll"): _first_set,
    ("brev", "brevll"): _op("intr.bitreverse"),
    ("float_as_int", "float_as_uint"): _to("bitcast", "i32"),
    ("int_as_float", "uint_as_float"): _to("bitcast", "f32"),
    ("double_as_longlong",): _to("bitcast", "i64"),
    ("longlong_as_double",): _to("bitcast", "f64"),
    ("int2float_rn", "ll2float_rn"): _to("sitofp", "f32"),
    ("uint2float_rn", "ull2float_rn"): _to("uitofp", "f32"),
    ("float2int_rz", "double2int_rz"): _to("fptosi", "i32"),
    ("float2int_rn", "double2int_rn"): _to("fptosi", "i32", _op("intr.roundeven")),
    ("float2int_rd", "double2int_rd"): _to("fptosi", "i32", _op("intr.floor")),
    ("float2int_ru", "double2int_ru"): _to("fptosi", "i32", _op("intr.ceil")),
}
_FUNCTIONS = {
    **{f"__nv_{name}": build for names, build in _LIBDEVICE.items() for name in names},
    **dict.fromkeys(("llvm.nvvm.mulhi.i", "llvm.nvvm.mulhi.ll"), _high_product("sext")),
    **dict.fromkeys(("llvm.nvvm.mulhi.ui", "llvm.nvvm.mulhi.ull"), _high_product("zext")),
}
