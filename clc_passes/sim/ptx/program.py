"""A PTX kernel, compiled for the host."""

from collections.abc import Callable

import numpy as np

from ...errors import LaunchError
from ..engine.grid import Grid
from ..engine.rules import RuleError
from ..engine.sites import Site
from ..engine.threads import Thread
from ..host import native
from ..host.jit import Library, ir
from .code import POINTER, Code, Value
from .syntax import Function, Module
from .translation import Translation

_MAX_FILES_BYTES = 2**32


class RegisterFiles:
    """Those of all resident threads. They are kept off the stacks, which each switch copies."""

    array = np.empty((0, 0), np.uint8)
    start = 0


def _file_address(thread: Thread, site: Site, size: int) -> int:
    return thread.cluster.grid.parts[RegisterFiles].start + thread.number * size


class PtxProgram:
    """The engine's `Program` for one kernel of a module."""

    def __init__(self, module: Module, entry: Function) -> None:
        self.site = Site(".entry", module.source.place(entry.offset))
        translation = Translation(module, entry)
        kernel = self._kernel = translation.kernel
        self.sites, self.variables = kernel.sites, kernel.storage.variables
        self.has_float_atomics = kernel.has_float_atomics
        self.waits_for_blocks = translation.waits_for_blocks
        self._table = np.empty(len(kernel.unit.table), np.uint64)
        start = self._start(translation.entry)
        arities = kernel.unit.arities
        text = f"{native.declarations(arities)}\n{kernel.unit.text()}"
        exports = list(kernel.unit.names.values())
        try:
            self._code = Library(text, exports, native.addresses(arities), level=0)
        except (ir.MLIRError, RuntimeError) as error:
            message = f"cannot be compiled for this CPU: {str(error)[:500]}"
            raise RuleError("not-modelled", self.site, message) from None
        addresses = self._code.addresses
        self._address = addresses[start]
        self._table[:] = [addresses[it] if isinstance(it, str) else it for it in kernel.unit.table]

    def bind(self, grid: Grid) -> Callable[[Thread], None]:
        shape = grid.slots * grid.events.meter.threads, self._kernel.storage.file_bytes
        if shape[0] * shape[1] > _MAX_FILES_BYTES:
            raise LaunchError(
                f"the registers of {shape[0]} threads take more than {_MAX_FILES_BYTES >> 30} GiB; "
                "use fewer workers"
            )
        files = grid.parts[RegisterFiles]
        files.array = np.empty(shape, np.uint8)
        files.start = files.array.ctypes.data
        return native.starter(grid, self._address)

    def _start(self, entry: int) -> str:
        """The function that sets up a thread's file, and runs the kernel."""
        storage, code = self._kernel.storage, Code(self._kernel.unit)

        def ask(model: object, *numbers: int) -> Value:
            code.unit.arities.add(len(numbers))
            words = [code.constant(it, "i64") for it in (id(model), id(self.site), *numbers)]
            return code.call(f"sim.call{len(numbers)}", [code.constant(1, "i1"), *words], "i64")

        parameters, slot = code.parameter(POINTER), storage.window("param")
        file = ask(_file_address, storage.file_bytes)
        code.clear(file, code.constant(storage.file_bytes, "i64"))
        code.store(file + slot, parameters)
        for (model, operands), slot in storage.requests.items():
            code.store(file + slot, ask(model, *operands))
        code.call("run", [file, code.constant(self._table.ctypes.data + 8 * entry, "i64")])
        return code.finish()
