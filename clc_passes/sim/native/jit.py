"""Compiles modules of the `llvm` dialect for this CPU, and links them by address."""

import ctypes
from collections.abc import Iterable, Mapping, Sequence

from ...ir.bindings import UPSTREAM, Context, Module
from .code import Function

DESCRIBE = "sim.describe"
"""The function through which a module hands out addresses. The engine's own lookup wraps them."""


def new_context() -> Context:
    context = UPSTREAM.ir.Context()
    context.enable_multithreading(False)
    context.allow_unregistered_dialects = True
    return context


class NativeCode:
    """A compiled module, with the `count` words that its `DESCRIBE` function writes."""

    def __init__(self, module: Module, imports: Mapping[str, int], count: int, level: int) -> None:
        module.operation.verify()
        self._engine = UPSTREAM.submodule("execution_engine").ExecutionEngine(module, level)
        for name, address in imports.items():
            self._engine.raw_register_runtime(name, ctypes.c_void_p(address))
        if not (describe := self._engine.raw_lookup(DESCRIBE)):
            raise RuntimeError("it needs a function that this machine's C library lacks")
        words = (ctypes.c_uint64 * count)()
        packed = ctypes.pointer(ctypes.pointer(ctypes.pointer(words)))
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(describe)(packed)
        self.words: list[int] = list(words)


class Library(NativeCode):
    """Functions that are given as text, with the addresses of those that it exports."""

    def __init__(
        self, text: str, exports: Sequence[str], imports: Mapping[str, int], level: int = 1
    ) -> None:
        stores = "".join(
            f"""
  %function{n} = llvm.mlir.addressof @{name} : !llvm.ptr
  %at{n} = llvm.getelementptr %words[{n}] : (!llvm.ptr) -> !llvm.ptr, i64
  llvm.store %function{n}, %at{n} : !llvm.ptr, !llvm.ptr"""
            for n, name in enumerate(exports)
        )
        describe = f"llvm.func @{DESCRIBE}(%words: !llvm.ptr) {{{stores}\nllvm.return }}"
        with new_context():
            super().__init__(
                UPSTREAM.ir.Module.parse(text + describe), imports, len(exports), level
            )
        self.addresses = dict(zip(exports, self.words, strict=True))


_libraries: list[Library] = []
_addresses: dict[str, int] = {}


def addresses_of(functions: Iterable[Function]) -> Mapping[str, int]:
    """Compile functions, each only once in a process. Returns their addresses by name."""
    new: dict[str, Function] = {}
    known: dict[str, Function] = {}
    pending = list(functions)
    while pending:
        function = pending.pop()
        if function.name in _addresses:
            known[function.name] = function
        elif function.name not in new:
            new[function.name] = function
            pending += function.callees
    if new:
        text = [f"llvm.func @{name}{it.type}" for name, it in known.items()]
        text += [f"llvm.func internal @{name}{it.body}" for name, it in new.items()]
        imports = {name: _addresses[name] for name in known}
        _libraries.append(Library("\n".join(text), list(new), imports, level=2))
        _addresses.update(_libraries[-1].addresses)
    return _addresses


def address_of(function: Function) -> int:
    return _addresses.get(function.name) or addresses_of([function])[function.name]
