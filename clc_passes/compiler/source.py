"""Parses and verifies MLIR text, within limits that keep the parser safe."""

import re

from ..analysis.verification import verify
from ..dialect.verifier import OPS
from ..errors import CompileError, OpError
from ..ir.bindings import UPSTREAM, Context, Operation
from ..ir.traversal import descendants
from . import brackets
from .diagnostics import Diagnostic, DiagnosticError, reporting

MAX_INPUT_CHARACTERS = 16 * 2**20
MAX_NESTING = 256
"""MLIR's parser, verifier and printer recurse, and would overflow the stack."""

_NOT_TEXT = re.compile(r"[\0\ud800-\udfff]")


def new_context() -> Context:
    context = UPSTREAM.ir.Context(load_on_create_dialects=[])
    # Loading every dialect takes as long as lowering a kernel. The parser loads those it meets.
    UPSTREAM.load_dialects(context)
    context.allow_unregistered_dialects = True
    # Python passes hold the interpreter's lock, so a pool of threads has nothing to gain.
    context.enable_multithreading(False)
    return context


def parse(text: str, filename: str = "<string>", allow_unregistered: bool = False) -> Operation:
    """The `builtin.module` of `text`, verified, in a context of its own."""
    text = text.removeprefix("\ufeff")
    with reporting({filename: text}):
        _check_limits(text, filename)
        module = _parse_module(brackets.expose_symbols(text), filename)
        verify(module)
        if not allow_unregistered:
            _refuse_unregistered(module)
    return module


def text_of_bytecode(bytecode: bytes) -> str:
    with reporting():
        module = UPSTREAM.ir.Module.parse(bytecode, new_context())
        return module.operation.get_asm(enable_debug_info=True, print_generic_op_form=True)


def _parse_module(text: str, filename: str) -> Operation:
    ir, context = UPSTREAM.ir, new_context()
    try:
        # Only this parser takes a file name, but it takes just one top-level op.
        top = ir.Operation.parse(text, source_name=filename, context=context).operation
    except ir.MLIRError as error:
        if not any("single top-level operation" in it.message for it in error.error_diagnostics):
            raise
        return _parse_loose_ops(text, filename, context)
    if top.name == "builtin.module":
        return top
    module = ir.Operation.parse("module {}", source_name=filename, context=context).operation
    module.regions[0].blocks[0].append(top)
    module.verify()
    return module


def _parse_loose_ops(text: str, filename: str, context: Context) -> Operation:
    """Parse several top-level ops. `Module.parse` names every file "-", so this renames it."""
    ir = UPSTREAM.ir
    try:
        with reporting():
            unnamed = ir.Module.parse(text, context)
    except DiagnosticError as error:
        raise DiagnosticError(it.renamed("-", filename) for it in error.diagnostics) from None
    printed = unnamed.operation.get_asm(enable_debug_info=True, print_generic_op_form=True)
    named = printed.replace('loc("-":', f"loc({ir.StringAttr.get(filename, context)}:")
    return ir.Operation.parse(named, source_name=filename, context=context).operation


def _check_limits(text: str, filename: str) -> None:
    if len(text) > MAX_INPUT_CHARACTERS:
        raise CompileError(
            f"{filename}: error: the input has more than {MAX_INPUT_CHARACTERS} characters; "
            "split it into several modules"
        )
    if binary := _NOT_TEXT.search(text):
        line = text.count("\n", 0, binary.start()) + 1
        raise CompileError(f"{filename}:{line}: error: this is binary data; expected MLIR text")
    fault = brackets.first_fault(text, MAX_NESTING)
    if fault := fault or brackets.first_alias_fault(text, MAX_NESTING, MAX_INPUT_CHARACTERS):
        start, message = fault
        line, column = text.count("\n", 0, start) + 1, start - text.rfind("\n", 0, start)
        raise DiagnosticError([Diagnostic("error", message, filename, line, column)])


def _refuse_unregistered(module: Operation) -> None:
    known = set(OPS)
    for op in descendants(module):
        if op.name not in known:
            if not module.context.is_registered_operation(op.name):
                raise OpError(
                    op,
                    "is from an unknown dialect",
                    "check its spelling, or pass --allow-unregistered-dialect to clc-opt",
                )
            known.add(op.name)
