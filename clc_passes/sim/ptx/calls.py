"""Passes the arguments and results of calls. No function is recursive, so each has one frame."""

from ...errors import shown
from ..models import c_library
from ..models.registry import Model
from ..native.code import Value
from .operands import Group, Malformed, Name, Operand
from .state import Calling
from .step import Source, Step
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
    """Emit the copies of a call's arguments. Returns the callee, or None if a model replaces it."""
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
        values = [step.temporary(U64) for _ in arguments]
        for value, argument in zip(values, arguments, strict=True):
            _assign(step, value, step.symbol(argument) or argument)
        operands = [step.read(it, U64) for it in values]
        step.ask(model, step.site(), operands, calling=Calling.AT_ONCE)
        return None
    for argument, parameter in zip(arguments, callee.parameters, strict=True):
        _assign(step, parameter, step.symbol(argument) or argument)
    return callee


def take_results(step: Step, callee: Function) -> None:
    for result, returned in zip(_parts(step)[0], callee.results, strict=True):
        if (symbol := step.symbol(result)) is None:
            raise Malformed("expects a declared name for its result")
        _assign(step, symbol, returned)


def _address(step: Step, symbol: Symbol) -> Value:
    if step.storage.space_of(symbol) != "local":
        raise Malformed(f"cannot pass {shown(symbol.name)}; copy it to a '.param' first")
    return step.window("local") + step.argument(step.storage.offset_of(symbol))


def _assign(step: Step, to: Symbol, source: Source) -> None:
    with step.each_lane():
        if not isinstance(source, Symbol) or source.space == "reg":
            value = step.read(source, to.type)
            if to.space == "reg":
                step.write(to, value)
            elif to.size >= to.type.size:
                step.code.store(_address(step, to), value)
        elif to.space != "reg":
            step.code.copy(_address(step, to), _address(step, source), min(to.size, source.size))
        elif size := min(to.type.size, source.size):
            step.write(to, step.code.load(_address(step, source), 8 * size).resize(to.type.width))
    step.end()
