"""Approximate float arithmetic, for the choices that affect only a plan's speed.

One warp runs it while its block waits, and an exact division takes as long as thirty other
instructions. Every product feeds a conversion or an explicit `fma`, so all copies of the code round
alike.
"""

import math

from ...ir.builder import Builder, Expr

_ONE = 127 << 23
_RECIPROCAL_BITS = 0x7EF311C7
"""Subtracting a float's bits from this gives the bits of its reciprocal, within an eighth."""


def real(number: Expr) -> Expr:
    return number.builder.expr("arith.uitofp", [number], "f32")


def rounded_down(number: Expr) -> Expr:
    return number.builder.expr("arith.fptoui", [number], "i32")


def constant(builder: Builder, number: float) -> Expr:
    return builder.expr("arith.constant", [], "f32", value=f"{number:e} : f32")


def times(a: Expr, b: Expr | float) -> Expr:
    factor = b if isinstance(b, Expr) else constant(a.builder, b)
    return a.builder.expr("arith.mulf", [a, factor], "f32")


def times_plus(a: Expr, b: Expr, addend: float) -> Expr:
    return a.builder.expr("llvm.intr.fma", [a, b, constant(a.builder, addend)], "f32")


def reciprocal(number: Expr) -> Expr:
    """The reciprocal of a positive integer, as a float that is at most a thousandth too small."""
    builder, value = number.builder, real(number)
    guess = _with_bits(builder.const(_RECIPROCAL_BITS) - float_bits(number))
    for _ in range(2):
        guess = times(guess, times_plus(times(value, -1), guess, 2))
    return guess


def float_bits(number: Expr) -> Expr:
    """The bits of the number as a float. They approximate its base-2 logarithm, times 2^23."""
    return number.builder.expr("arith.bitcast", [real(number)], "i32")


def square_root(number: Expr, factor: float) -> Expr:
    """The root of `number * factor`, within a tenth. Halving the bits halves the logarithm."""
    offset = round((_ONE + math.log2(factor) * 2**23) / 2)
    return rounded_down(_with_bits((float_bits(number) >> 1) + offset))


def _with_bits(bits: Expr) -> Expr:
    return bits.builder.expr("arith.bitcast", [bits], "f32")
