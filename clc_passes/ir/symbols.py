"""Functions, globals and the ops that name them."""

from collections import defaultdict
from collections.abc import Callable

from .bindings import Attribute, Operation
from .builder import Builder, Expr
from .traversal import attribute, children, descendants


def symbol_name(op: Operation) -> str:
    return op.attributes["sym_name"].value


def referenced_symbol(op: Operation) -> str | None:
    """The function that `op` calls, or the symbol whose address it takes."""
    name = {
        "func.call": "callee",
        "llvm.call": "callee",
        "func.constant": "value",
        "llvm.mlir.addressof": "global_name",
        "memref.get_global": "name",
    }.get(op.name)
    symbol = None if name is None else attribute(op, name)
    return None if symbol is None else symbol.value


def intrinsic(op: Operation) -> str | None:
    """The LLVM intrinsic that `op` calls, less its "llvm."."""
    if op.name == "llvm.call_intrinsic":
        return op.attributes["intrin"].value.removeprefix("llvm.")
    callee = (referenced_symbol(op) or "") if op.name == "llvm.call" else ""
    return callee.removeprefix("llvm.") if callee.startswith("llvm.") else None


def assembly(op: Operation) -> str | None:
    """The text of an inline-asm op."""
    name = {"llvm.inline_asm": "asm_string", "nvvm.inline_ptx": "ptxCode"}.get(op.name)
    return None if name is None else op.attributes[name].value


class Callees:
    """One module's functions, and the globals that may point to them, indexed once."""

    def __init__(self, module: Operation) -> None:
        self._defined = {
            symbol_name(op): op
            for op in children(module)
            if ("function_type" in op.attributes or op.name == "llvm.mlir.global")
            and "sym_name" in op.attributes
            and len(op.regions)
            and len(op.regions[0].blocks)
        }
        self._running: dict[Callable[[Operation], bool], set[str]] = {}

    def may_run(self, call: Operation, is_wanted: Callable[[Operation], bool]) -> bool:
        """Whether `call` is a call that may come to a wanted op, at any depth."""
        if call.name not in ("func.call", "llvm.call"):
            return False
        if is_wanted not in self._running:
            self._running[is_wanted] = self._functions_running(is_wanted)
        return referenced_symbol(call) in self._running[is_wanted]

    def _functions_running(self, is_wanted: Callable[[Operation], bool]) -> set[str]:
        callers: dict[str | None, set[str]] = defaultdict(set)
        found = set()
        for name, function in self._defined.items():
            for op in descendants(function):
                callers[referenced_symbol(op)].add(name)
                if is_wanted(op):
                    found.add(name)
        pending = list(found)
        while pending:
            fresh = callers[pending.pop()] - found
            found |= fresh
            pending += fresh
        return found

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
