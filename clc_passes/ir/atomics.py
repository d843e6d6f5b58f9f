"""Atomic idioms that both device and host code use."""

from .bindings import Attribute
from .builder import Expr, Exprs
from .llvm_enums import Ordering


def take_if_free(address: Expr, own: Expr, syncscope: Attribute | None = None) -> Expr:
    """Atomically write `own` to a 64-bit word if it is 0. Returns the word's value afterwards."""
    builder, relaxed = address.builder, str(Ordering.MONOTONIC)

    def take() -> Exprs:
        exchange = builder.expr(
            "llvm.cmpxchg",
            [address, builder.const(0, "i64"), own],
            "!llvm.struct<(i64, i1)>",
            success_ordering=relaxed,
            failure_ordering=relaxed,
            syncscope=syncscope,
        )
        before = builder.expr("llvm.extractvalue", [exchange], "i64", position="array<i64: 0>")
        return [before.eq(0).select(own, before)]

    # Load first: the word is usually taken already, and a load costs far less than a swap.
    owner = builder.expr(
        "llvm.load", [address], "i64", ordering=relaxed, alignment="8", syncscope=syncscope
    )
    return builder.update_if(owner.eq(0), take, [owner])[0]
