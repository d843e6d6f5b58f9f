"""`PersistentLoop`, with which users build the loop from Python."""

from types import TracebackType
from typing import Any, Self

from ..contract.options import ATTRIBUTE_KEYWORDS
from ..errors import CompileError
from ..ir.bindings import Location, Value, bindings_of, building_package, unwrapped
from ..ir.builder import Builder
from .loop import YIELD, create_loop, expose_symbols, last_op


class PersistentLoop:
    """Builds a `clc.persistent_loop` at the current insertion point.

        with PersistentLoop(zero, swizzle=4) as loop:
            x, y, z = loop.tile
            (total,) = loop.carried
            loop.yield_(arith.addf(total, memref.load(values, [x])))
        (total,) = loop.results

    Keyword options are the op's attributes. It works in any MLIR package.
    """

    def __init__(self, *carried: Value, loc: Location | None = None, **options: Any) -> None:
        values = unwrapped(getattr(item, "result", item) for item in carried)
        known = [loc] if loc is not None else values
        if (bindings := bindings_of(known[0]) if known else building_package()) is None:
            raise CompileError("PersistentLoop has nowhere to go; call it under an InsertionPoint")
        ir = bindings.ir
        self._builder = Builder(loc or ir.Location.current, ir.InsertionPoint.current)
        # Inside a pass, MLIR aborts on any write to this flag.
        if not self._builder.context.allow_unregistered_dialects:
            self._builder.context.allow_unregistered_dialects = True
        self.operation = create_loop(self._builder, values, ATTRIBUTE_KEYWORDS.parse(options))
        self._body = self.operation.regions[0].blocks[0]
        self._inside = ir.InsertionPoint(self._body)

    @property
    def tile(self) -> tuple[Value, ...]:
        return tuple(self._body.arguments)[:3]

    @property
    def carried(self) -> tuple[Value, ...]:
        return tuple(self._body.arguments)[3:]

    @property
    def results(self) -> tuple[Value, ...]:
        return tuple(self.operation.results)

    def yield_(self, *values: Value) -> None:
        """End the tile. A loop that carries nothing need not call this."""
        builder = Builder(self._builder.location, self._builder.ir.InsertionPoint.current)
        builder.op(YIELD.name, unwrapped(getattr(item, "result", item) for item in values))

    def __enter__(self) -> Self:
        self._inside.__enter__()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        last = last_op(self._body)
        if last is None or not (last.name == YIELD.name or last.successors):
            self.yield_()
        self._inside.__exit__(kind, error, traceback)
        self.operation = expose_symbols(self.operation)
