"""Carries Triton's IR into upstream MLIR and back, as generic text.

Triton has its own version of MLIR. So on the way in, all its ops get a prefix that makes them
opaque, even those of `arith` and `scf`. Upstream then keeps properties that it does not know.
"""

import functools
import re

from ...compiler.diagnostics import Diagnostic, DiagnosticError
from ...compiler.source import new_context
from ...ir.bindings import UPSTREAM, Module, Operation, Value, unwrapped
from ...ir.builder import Builder, Expr, Exprs
from ...ir.traversal import OPAQUE_PREFIX as _PREFIX
from ...ir.traversal import attribute, children, defining_op

_OP_START = r'^( +(?:%\S+ = )?")'
_LAYOUT_ALIAS = re.compile(r"^(#(?!loc)\w+) = (.*)\n", re.M)
_STRING_OR_ALIAS = re.compile(r'"(?:[^"\\]|\\.)*"|#\w+(?![\w.<])')

FUNC = f"{_PREFIX}tt.func"
CALL = f"{_PREFIX}tt.call"
PROGRAM_ID = f"{_PREFIX}tt.get_program_id"
NUM_PROGRAMS = f"{_PREFIX}tt.get_num_programs"
EXTERN = f"{_PREFIX}tt.extern_elementwise"
FOR = f"{_PREFIX}scf.for"
WHILE = f"{_PREFIX}scf.while"
BRANCH = f"{_PREFIX}cf.br"
POISON = f"{_PREFIX}ub.poison"
ASSUME = f"{_PREFIX}llvm.intr.assume"
GRID_READS = (PROGRAM_ID, NUM_PROGRAMS)
FLATTEN = "tt.flatten"
LIBRARY_FOLDERS = "/triton/language/", "/triton/experimental/"
WARP_SPECIALIZE = "tt.warp_specialize"
GLUON_MARK = "ttg.num-warps"
"""Only a Gluon module has this attribute from the start."""

TILES_SYMBOL = "__clc_tiles"
TILE_COUNT_SYMBOL = "__clc_tile_count"
WORKER_ID_SYMBOL = "__clc_worker_id"
PLACEHOLDER = "// clc tile:"
PLACEHOLDER_ASSEMBLY = f"{PLACEHOLDER} $1 $2 $3 $4 $5 $6\n"
"""Assembly that marks a tile's place in a template. It takes the tile and the grid's sizes."""
MARKER_PREFIX = '"__clc_'
"""Each of our builtins leaves a *marker* in the IR: a call of an undefined function so named."""


def opaque(name: str) -> str:
    return _PREFIX + name


def is_opaque(op: Operation) -> bool:
    return op.name.startswith(_PREFIX)


def is_true(op: Operation, name: str) -> bool:
    return name in op.attributes and op.attributes[name].value


@functools.cache
def _stop_dialect_search() -> None:
    """Make the bindings take this module for the prefix's dialect, or they search at every op."""
    UPSTREAM.submodule("_mlir_libs._mlir").globals.append_dialect_search_prefix(__package__)


def parse(text: str) -> Module:
    _stop_dialect_search()
    prefixed = re.sub(_OP_START, rf"\1{_PREFIX}", _without_aliases(text), flags=re.M)
    context = new_context()
    context.get_dialect_descriptor("math")  # This loads the dialect, which plans may need.
    return UPSTREAM.ir.Module.parse(prefixed, context)


def _without_aliases(text: str) -> str:
    """Expand aliases of layouts. Upstream would drop those that only unknown types use."""
    aliases: dict[str, str] = {}

    def expanded(part: str) -> str:
        return _STRING_OR_ALIAS.sub(lambda found: aliases.get(found[0], found[0]), part)

    for name, layout in _LAYOUT_ALIAS.findall(text):
        aliases[name] = expanded(layout)
    return expanded(_LAYOUT_ALIAS.sub("", text)) if aliases else text


def is_gluon(kernel: Operation) -> bool:
    return GLUON_MARK in kernel.parent.attributes


def to_text(module: Module) -> str:
    text = module.operation.get_asm(enable_debug_info=True, print_generic_op_form=True)
    return re.sub(_OP_START + re.escape(_PREFIX), r"\1", text, flags=re.M)


def kernel_in(module: Module) -> Operation:
    functions = (op for op in children(module.operation) if op.name == FUNC)
    (kernel,) = (op for op in functions if _visibility(op) == "public")
    return kernel


def _visibility(function: Operation) -> str:
    return getattr(attribute(function, "sym_visibility"), "value", "public")


def is_pointer_or_descriptor(value: Value) -> bool:
    return str(value.type).startswith(("!tt.ptr", "!tt.tensordesc", "!ttng.tensordesc"))


def constant(value: Value) -> int | None:
    op = defining_op(value)
    if op is None or op.name != opaque("arith.constant"):
        return None
    return getattr(op.attributes["value"], "value", None)


def calls(op: Operation, symbol: str) -> bool:
    return op.name == EXTERN and op.attributes["symbol"].value == symbol


def defined_by(ops: list[Operation]) -> set[Value]:
    blocks = [block for op in ops for region in op.regions for block in region.blocks]
    return {
        *(result for op in ops for result in unwrapped(op.results)),
        *(argument for block in blocks for argument in unwrapped(block.arguments)),
    }


def call_extern(builder: Builder, symbol: str, operands: list[Expr]) -> Expr:
    """Call a linked function that has effects and gives an i64, in every thread."""
    nothing = builder.string("")
    return builder.expr(
        EXTERN,
        operands,
        "i64",
        libname=nothing,
        libpath=nothing,
        symbol=builder.string(symbol),
        pure="false",
    )


def inline_assembly(builder: Builder, text: str, operands: Exprs, type_: str) -> Expr:
    """Emit assembly with side effects. Its operands and its result are all i32 or all i64."""
    register = {"i32": "r", "i64": "l"}[type_]
    return builder.expr(
        opaque("tt.elementwise_inline_asm"),
        operands,
        type_,
        asm_string=builder.string(text),
        constraints=builder.string(f"={register}" + f",{register}" * len(operands)),
        pure="false",
        packed_element="1 : i32",
    )


def emit_placeholder(tile: Exprs, grid: Exprs) -> None:
    inline_assembly(tile[0].builder, PLACEHOLDER_ASSEMBLY, [*tile, *grid], "i32")


def refusal(op: Operation, message: str) -> DiagnosticError:
    """An error at the Python line that `op` came from."""
    return DiagnosticError([Diagnostic.at(op.location, message)])
