"""Rough arithmetic in floats, for the choices that change only a plan's speed.

One warp runs it while its block waits, and a division takes as long as thirty other instructions.
Every product feeds a conversion or an explicit `fma`, so every copy of the code rounds alike.
"""

import math

from ...ir.builder import Builder, Expr

_ONE = 127 << 23
_RECIPROCAL_BITS = 0x7EF311C7
"""Less a float's bits, it gives those of its reciprocal, within an eighth."""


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
    """Of a positive integer, as a float that is at most a thousandth too small."""
    builder, value = number.builder, real(number)
    guess = _with_bits(builder.const(_RECIPROCAL_BITS) - float_bits(number))
    for _ in range(2):
        guess = times(guess, times_plus(times(value, -1), guess, 2))
    return guess


def float_bits(number: Expr) -> Expr:
    """A logarithm of base 2, times 2^23, that is linear between powers of two."""
    return number.builder.expr("arith.bitcast", [real(number)], "i32")


def square_root(number: Expr, factor: float) -> Expr:
    """Of `number * factor`, within a tenth. Halving a float's bits halves its logarithm."""
    offset = round((_ONE + math.log2(factor) * 2**23) / 2)
    return rounded_down(_with_bits((float_bits(number) >> 1) + offset))


def _with_bits(bits: Expr) -> Expr:
    return bits.builder.expr("arith.bitcast", [bits], "f32")
