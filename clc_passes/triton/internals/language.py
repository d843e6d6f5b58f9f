"""`tiles()`, as a builtin of Triton's language."""

from typing import Any

import triton
import triton.language as tl

from ...errors import CompileError
from ..lowering.ttir import TILES_SYMBOL
from .options_key import OPTIONS_KEY


def tiles(*arguments: Any, _semantic: Any = None, **options: Any) -> Any:
    """Marks the loop over a worker's tiles: `for _ in range(tiles()):`.

    Code before and after the loop runs once for each worker. In the body, `tl.program_id` is the
    tile. Under `TRITON_INTERPRET=1` each worker has one tile.
    """
    if arguments or options:
        raise CompileError("tiles() takes no arguments in Triton; give options to @persistent(...)")
    if _semantic is None and triton.knobs.runtime.interpret:
        return 1
    if _semantic is None or not hasattr(_semantic.builder.options, OPTIONS_KEY):
        raise CompileError("tiles() is only for a kernel that has @persistent over its @triton.jit")
    builder = _semantic.builder
    operands, result = [builder.get_int32(0)], builder.get_int32_ty()
    marker = builder.create_extern_elementwise("", "", TILES_SYMBOL, operands, result, False)
    return tl.tensor(marker, tl.int32)


tiles.__triton_builtin__ = True  # type: ignore[attr-defined]
