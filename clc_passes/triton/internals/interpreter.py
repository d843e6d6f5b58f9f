"""`@persistent` under `TRITON_INTERPRET=1`, where each program is a worker with one tile."""

import contextlib
import copy
import functools
import inspect
from typing import Any

import triton.language as tl  # noqa: F401  The interpreter looks for it among a kernel's globals.


class SkippedTile(BaseException):
    """Ends a program that is past its `tile_count`."""


def is_interpreted(kernel: object) -> bool:
    # Importing the class would need NumPy and more of Triton than a compile does.
    return type(kernel).__name__ == "InterpretedFunction"


def skipping_tiles(kernel: Any) -> Any:
    """A copy of an interpreted kernel, in which `SkippedTile` ends the program."""

    def rewrite() -> Any:
        program = kernel.rewrite()

        @functools.wraps(program)
        def run(*arguments: Any, **keywords: Any) -> None:
            with contextlib.suppress(SkippedTile):
                program(*arguments, **keywords)

        vars(run)["__signature__"] = inspect.signature(program)
        return run

    skipping = copy.copy(kernel)
    skipping.rewrite = rewrite
    return skipping
