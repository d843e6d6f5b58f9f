"""Passes the arguments and results of calls. No function is recursive, so each has one frame."""

from ...errors import shown
from ..models import c_library
from ..models.registry import Model
from .code import Value
from .operands import Group, Malformed, Name, Operand
from .step import Step
from .storage import Unmodelled
from .syntax import U64, Function, Symbol

_EXTERNAL: dict[str, tuple[Model, int]] = {
    "vprintf": (c_library.print_formatted, 2),
    "__assertfail": (c_library.fail, 5),
}


def _parts(step: Step) -> tuple[list[Operand], str, list[Operand]]:
    given = list(step.given)
    results = given.pop(0).items if given and isinstance(given[0], Group) else []  # type: ignore[union-attr]
    if not given or not isinstance(given[0], Name):
        raise Malformed("expects the name of a function")
    if step.symbol(given[0]) is not None:
        raise Unmodelled("through a pointer")
    if len(given) > 2 or not all(isinstance(it, Group) for it in given[1:]):
        raise Malformed("expects its arguments in '('")
    return results, given[0].text, [it for g in given[1:] if isinstance(g, Group) for it in g.items]


def pass_arguments(step: Step) -> Function | None:
    """Returns the callee, unless a model has stood in for it."""
    results, name, arguments = _parts(step)
    callee = step.kernel.module.functions.get(name)
    if callee is None or callee.is_kernel:
        raise Malformed(f"calls {shown(name)}, which is no '.func' of this file")
    if (len(results), len(arguments)) != (len(callee.results), len(callee.parameters)):
        raise Malformed(
            f"must give {shown(name)} {len(callee.parameters)} arguments, "
            f"and take {len(callee.results)} results"
        )
    if callee.body is None:
        model, count = _EXTERNAL.get(name, (None, 0))
        if model is None or count != len(arguments):
            raise Unmodelled(f"of {shown(name)}")
        step.model(model, step.site(), [_value(step, it) for it in arguments])
        return None
    for argument, parameter in zip(arguments, callee.parameters, strict=True):
        _assign(step, parameter, step.symbol(argument) or argument)
    return callee


def take_results(step: Step, callee: Function) -> None:
    for result, returned in zip(_parts(step)[0], callee.results, strict=True):
        if (symbol := step.symbol(result)) is None:
            raise Malformed("expects a declared name for its result")
        _assign(step, symbol, returned)


def _place(step: Step, symbol: Symbol) -> tuple[Value, int]:
    if symbol.space == "reg":
        return step.register(symbol), symbol.type.size
    if step.storage.space_of(symbol) != "local":
        raise Malformed(f"cannot pass {shown(symbol.name)}; copy it to a '.param' first")
    return step.window("local") + step.argument(step.storage.offset_of(symbol)), symbol.size


def _value(step: Step, operand: Operand) -> Value:
    if (symbol := step.symbol(operand)) is None:
        return step.move(operand, U64)
    address, size = _place(step, symbol)
    if not 0 < size <= 8:
        raise Malformed(f"expects a number in {shown(symbol.name)}")
    return step.load(address, 8 * size)


def _assign(step: Step, to: Symbol, source: Symbol | Operand) -> None:
    address, size = _place(step, to)
    if isinstance(source, Symbol):
        origin, available = _place(step, source)
        step.copy(address, origin, min(size, available))
    elif size >= to.type.size:
        step.store(address, step.move(source, to.type))
