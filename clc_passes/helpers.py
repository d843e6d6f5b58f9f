"""Adds a helper op of your own to the verifier, the lowering and the simulator."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .compiler import isolation
from .conversion.lower_helpers import LOWERINGS
from .dialect.definition import OpDefinition
from .dialect.verifier import OPS
from .errors import CompileError, OpError
from .hardware.targets import Target
from .ir.asm import Asm
from .ir.bindings import Operation
from .ir.builder import Builder, Exprs

__all__ = ["Asm", "define_helper"]

_PREFIX = "clc.user."
"""It is reserved for users, so their names never collide with the library's ops."""


def define_helper(name: str, *forms: Asm, simulate: Callable[..., Any] | None = None) -> None:
    """Define the op `name`, which starts with "clc.user.", and lowers to the `Asm` for its vendor.

    The op's operands and results are the inputs and outputs of `forms`. `simulate` computes one
    thread's results from its operands, as NumPy values; a pointer is passed as its address.
    Defining the same name again replaces the op.
    """
    if not re.fullmatch(rf"{re.escape(_PREFIX)}\w[\w.]*", str(name), re.ASCII):
        raise CompileError(f"helper '{name}' must be named as in '{_PREFIX}popcount'")
    by_vendor = {form.vendor: form for form in forms if isinstance(form, Asm)}
    if not forms or len(by_vendor) != len(forms):
        raise CompileError(f"helper '{name}' takes one Asm for each vendor that it runs on")
    (operands, results), *others = set(map(_signature, forms))
    if others:
        raise CompileError(f"helper '{name}' has forms of different types; make them agree")
    if simulate is not None and not callable(simulate):
        raise CompileError(f"helper '{name}' has simulate={simulate!r}; pass a function, or None")

    def lower(op: Operation, builder: Builder, target: Target) -> Exprs:
        if target.vendor not in by_vendor:
            raise OpError(
                op, f"has no form for {target.name}", f"define one with vendor='{target.vendor}'"
            )
        return by_vendor[target.vendor].emit(builder, *builder.wrap(op.operands), helper=name)

    with suppress(ModuleNotFoundError):  # Installed with --no-deps, there is no simulator.
        from .sim.models.user_helpers import model_helper

        for form in forms:
            model_helper(name, form, simulate)
    isolation.definitions[name] = define_helper, (name, *forms), {"simulate": simulate}
    assembly = tuple(form.text for form in forms)
    OPS[name] = OpDefinition(name, "A helper of the user's.", operands, results, assembly=assembly)
    LOWERINGS[name] = lower


def _signature(form: Asm) -> tuple[tuple[str, ...], ...]:
    return tuple(tuple(it.type for it in side.values()) for side in (form.inputs, form.outputs))
