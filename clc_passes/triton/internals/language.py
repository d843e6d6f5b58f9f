"""`tiles`, `tile_count` and `worker_id`, as builtins of Triton's language."""

from typing import Any

import triton
import triton.language as tl

from ...errors import CompileError
from ..lowering import ttir
from . import interpreter
from .options_key import OPTIONS_KEY


class NotPersistentError(CompileError):
    """A builtin was called in a compile that has no loop."""


def tiles(*arguments: Any, issuer: Any = False, _semantic: Any = None, **options: Any) -> Any:
    """Marks the loop over a worker's tiles: `for _ in range(tiles()):`.

    Code before and after the loop runs once for each worker. In the body, `tl.program_id` is the
    tile. Under `TRITON_INTERPRET=1` each worker has one tile.

    In Gluon, each partition of `gl.warp_specialize` may have such a loop, and all get the same
    tiles. The `issuer` claims them. By default it is the partition that loads.
    """
    if arguments or options:
        raise CompileError("tiles() takes no arguments in Triton; give options to @persistent(...)")
    if not isinstance(issuer := getattr(issuer, "value", issuer), bool):
        raise CompileError("tiles() takes issuer=True or issuer=False, known at compile time")
    if is_interpreting(_semantic):
        return 1
    check_is_persistent("tiles", _semantic)
    return _marker("tiles", ttir.TILES_SYMBOL, _semantic, _semantic.to_tensor(int(issuer)))


def tile_count(count: Any, _semantic: Any = None) -> None:
    """Runs only the tiles whose `tl.program_id(0)` is below `count`, which may come from a load.

    The grid is then an upper bound. Call it once, before `tiles()` or at the kernel's top.
    """
    if is_interpreting(_semantic):
        if tl.program_id(0) >= count:
            raise interpreter.SkippedTile
        return
    check_is_persistent("tile_count", _semantic)
    count = _semantic.to_tensor(count)
    if not count.type.is_int():
        raise CompileError(f"tile_count() takes one integer, found {count.type}")
    _marker("tile_count", ttir.TILE_COUNT_SYMBOL, _semantic, _semantic.cast(count, tl.int64))


def worker_id(_semantic: Any = None) -> Any:
    """The worker's index, which is below `max_workers`. The kernel must have that option."""
    if is_interpreting(_semantic):
        raise CompileError("Triton's interpreter has no workers; unset TRITON_INTERPRET")
    return _marker("worker_id", ttir.WORKER_ID_SYMBOL, _semantic)


def is_interpreting(semantic: Any) -> bool:
    return semantic is None and triton.knobs.runtime.interpret


def check_is_persistent(name: str, semantic: Any) -> None:
    if semantic is None or not hasattr(semantic.builder.options, OPTIONS_KEY):
        raise NotPersistentError(
            f"{name}() is only for a kernel that has @persistent over its @triton.jit"
        )


def _marker(name: str, symbol: str, semantic: Any, operand: Any = None) -> Any:
    check_is_persistent(name, semantic)
    builder = semantic.builder
    operands = [builder.get_int32(0) if operand is None else operand.handle]
    call = builder.create_extern_elementwise(
        "", "", symbol, operands, builder.get_int32_ty(), False
    )
    return tl.tensor(call, tl.int32)


for _builtin in (tiles, tile_count, worker_id):
    vars(_builtin)["__triton_builtin__"] = True
