"""Moves `tl.program_id` and `tl.num_programs` out of the functions that Triton does not inline."""

from ...dialect.kernel import add_parameters
from ...ir.bindings import Operation, unwrapped
from ...ir.builder import Builder
from ...ir.symbols import symbol_name
from ...ir.traversal import descendants, replace_op
from . import ttir


def pass_grid_reads(kernel: Operation, helpers: list[Operation]) -> None:
    """Replace each helper's read of the grid by a parameter, which its callers read and pass.

    This ends because Triton has no recursion.
    """
    while helper := next(filter(_reads_in, helpers), None):
        first = _reads_in(helper)[0]
        name, axis = first.name, first.attributes["axis"]
        _take_as_parameter(helper, name, axis.value)
        for op in [op for function in (kernel, *helpers) for op in descendants(function)]:
            if op.name == ttir.CALL and op.attributes["callee"].value == symbol_name(helper):
                builder = Builder.before(op)
                operands = [*unwrapped(op.operands), builder.expr(name, [], "i32", axis=axis)]
                call = builder.op(
                    op.name, operands, op.results.types, callee=op.attributes["callee"]
                )
                replace_op(op, unwrapped(call.results))


def _reads_in(function: Operation) -> list[Operation]:
    return [op for op in descendants(function) if op.name in ttir.GRID_READS]


def _take_as_parameter(helper: Operation, name: str, axis: int) -> None:
    ir = Builder.before(helper).ir
    results = helper.attributes["function_type"].value.results
    (parameter,) = unwrapped(add_parameters(helper, ["i32"]))
    inputs = helper.attributes["function_type"].value.inputs
    with helper.context:
        helper.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(inputs, results))
    for op in _reads_in(helper):
        if (op.name, op.attributes["axis"].value) == (name, axis):
            replace_op(op, [parameter])
