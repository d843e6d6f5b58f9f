"""The kernel that runs a planner's step, and the arguments that it takes from a launch."""

import operator
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import triton.language as tl
from triton.compiler import ASTSource

from ..lowering.planner import PlannerStep
from .frame import OwnFunction

_BLOCK_SHAPE = re.compile(r"tensordesc\w*<\w+\[([^]]*)\]")


class Parameter(NamedTuple):
    """One of a kernel's parameters in the IR, where tuples and descriptors are taken apart."""

    spelling: str
    value_in: Callable[[Sequence[Any]], Any]
    """Takes a launch's arguments."""


def parameters_of(step: PlannerStep, signature: Sequence[Any]) -> list[Parameter]:
    """`signature` has the types of the kernel's arguments, and then those of the plan's."""
    every = list(_flattened(signature))
    return [every[place] for place in step.parameters]


def _flattened(signature: Sequence[Any]) -> Iterator[Parameter]:
    for place, spelling in enumerate(signature):
        own = operator.itemgetter(place)
        if isinstance(spelling, tuple):
            yield from (_within(own, it) for it in _flattened(spelling))
        elif spelling != "constexpr":
            yield Parameter(spelling, own)
            if block := _BLOCK_SHAPE.match(spelling):
                rank = block[1].count(",") + 1
                for name, type_ in (("shape", "i32"), ("strides", "i64")):
                    sizes = (
                        _within(operator.attrgetter(name), it) for it in _flattened([type_] * rank)
                    )
                    yield from (_within(own, it) for it in sizes)


def _within(holder_in: Callable[[Any], Any], part: Parameter) -> Parameter:
    return Parameter(part.spelling, lambda arguments: part.value_in(holder_in(arguments)))


def _call_step(symbol: Any, arguments: Any, _semantic: Any = None) -> None:
    builder = _semantic.builder
    values = [_semantic.cast(it, tl.int64) if it.type.is_ptr() else it for it in arguments]
    handles = [it.handle for it in values]
    builder.create_extern_elementwise("", "", symbol.value, handles, builder.get_int64_ty(), False)


vars(_call_step)["__triton_builtin__"] = True


def clc_planner(arguments, SYMBOL: tl.constexpr):  # type: ignore[no-untyped-def]
    _call_step(SYMBOL, arguments)


def source(step: PlannerStep, parameters: list[Parameter]) -> Any:
    signature = {"arguments": tuple(it.spelling for it in parameters), "SYMBOL": "constexpr"}
    return ASTSource(OwnFunction(clc_planner), signature, {"SYMBOL": step.symbol})
