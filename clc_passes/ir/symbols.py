"""Functions, globals and the ops that name them."""

from .bindings import Attribute, Operation
from .builder import Builder, Expr
from .traversal import attribute, children, descendants, own_name

SYMBOL_ATTRIBUTES = {
    "func.call": "callee",
    "llvm.call": "callee",
    "func.constant": "value",
    "llvm.mlir.addressof": "global_name",
    "memref.get_global": "name",
}
ASSEMBLY_ATTRIBUTES = {"llvm.inline_asm": "asm_string", "nvvm.inline_ptx": "ptxCode"}
"""By op name. `OpTable.add` adds each front end's rows to both of these tables."""


def symbol_name(op: Operation) -> str:
    return op.attributes["sym_name"].value


def referenced_symbol(op: Operation) -> str | None:
    """The function that `op` calls, or the symbol whose address it takes."""
    name = SYMBOL_ATTRIBUTES.get(own_name(op))
    symbol = None if name is None else attribute(op, name)
    return None if symbol is None else symbol.value


def intrinsic(op: Operation) -> str | None:
    """The LLVM intrinsic that `op` calls, without its "llvm." prefix."""
    if op.name == "llvm.call_intrinsic":
        return op.attributes["intrin"].value.removeprefix("llvm.")
    callee = referenced_symbol(op) or ""
    return callee.removeprefix("llvm.") if callee.startswith("llvm.") else None


def assembly(op: Operation) -> str | None:
    """The text of an inline-asm op, or None for any other op."""
    name = ASSEMBLY_ATTRIBUTES.get(own_name(op))
    return None if name is None else op.attributes[name].value


class Callees:
    """An index of one module's functions, and of the globals that may point to them."""

    def __init__(self, module: Operation) -> None:
        self._defined = {
            symbol_name(op): op
            for op in children(module)
            if ("function_type" in op.attributes or op.name == "llvm.mlir.global")
            and "sym_name" in op.attributes
            and len(op.regions)
            and len(op.regions[0].blocks)
        }
        self._is_recursive: dict[Operation, bool] = {}

    def __getitem__(self, symbol: str | None) -> Operation | None:
        """The definition, or None for a symbol that is only declared."""
        return None if symbol is None else self._defined.get(symbol)

    def is_recursive(self, function: Operation) -> bool:
        if function not in self._is_recursive:
            reached = map(referenced_symbol, self.ops_reached_from(descendants(function)))
            self._is_recursive[function] = symbol_name(function) in reached
        return self._is_recursive[function]

    def ops_reached_from(self, ops: list[Operation]) -> list[Operation]:
        """The ops of every function that `ops` may call, directly or not."""
        reached: list[Operation] = []
        seen: set[str] = set()
        pending = [ops] if self._defined else []
        while pending:
            for name in map(referenced_symbol, pending.pop()):
                if name in self._defined and name not in seen:
                    seen.add(name)
                    pending.append(descendants(self._defined[name]))
                    reached += pending[-1]
        return reached


def create_global(
    builder: Builder, name: str, type_: str, linkage: str, address_space: int, alignment: int
) -> Operation:
    """An `llvm.mlir.global` with no initial value."""
    return builder.op(
        "llvm.mlir.global",
        regions=1,
        sym_name=builder.string(name),
        global_type=type_,
        linkage=f"#llvm.linkage<{linkage}>",
        addr_space=f"{address_space} : i32",
        alignment=str(alignment),
    )


def address_of(builder: Builder, name: str, pointer_type: str) -> Expr:
    return builder.expr(
        "llvm.mlir.addressof", [], pointer_type, global_name=reference(builder, name)
    )


def reference(builder: Builder, symbol: str) -> Attribute:
    return builder.ir.FlatSymbolRefAttr.get(symbol, builder.context)
