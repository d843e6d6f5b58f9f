"""The base class of our passes. Options are dataclass fields, and any `PassManager` can run one."""

import abc
from dataclasses import dataclass, field
from typing import Any, ClassVar

from ..errors import CompileError
from .bindings import Operation, bindings_of_class


def option(default: Any, description: str) -> Any:
    """A pass option, of type str, int or bool. `max_workers` is spelt `max-workers` in text."""
    return field(default=default, metadata={"description": description})


@dataclass(frozen=True)
class Pass(abc.ABC):
    """A pass. Its fields are its options, and its docstring's first line is its summary.

    A bad option value raises `CompileError` when the pass is made.
    """

    name: ClassVar[str]

    @abc.abstractmethod
    def apply(self, root: Operation) -> None:
        """Rewrite everything inside `root`, in any MLIR package. Raises `CompileError`."""

    def add_to(self, pass_manager: Any) -> None:
        """Append this pass to a `PassManager`, where its errors become located diagnostics.

        The manager's context must allow unregistered dialects.
        """

        def run(root: Operation, handle: Any) -> None:
            try:
                self.apply(root.operation)
            except CompileError as error:
                getattr(error, "location", root.location).emit_error(str(error))
                handle.signal_pass_failure()

        bindings = bindings_of_class(type(pass_manager))
        if (context := bindings.ir.Context.current) is not None:
            bindings.load_dialects(context)  # A running pass may not load dialects.
        summary = (self.__doc__ or "").partition("\n")[0]
        pass_manager.add(run, type(self).__name__, self.name, summary)
