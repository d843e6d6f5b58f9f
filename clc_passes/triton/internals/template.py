"""The template of a loop: a kernel whose tile is only a placeholder.

Its PTX is the scheduler and nothing else. `splice.py` puts a real kernel's PTX in as the tile.
"""

from typing import Any

import triton.language as tl
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction

from ..lowering.ttir import PLACEHOLDER_ASSEMBLY
from ..version import package_hash
from .language import tiles

# The lowering sees this as a use of shared memory, and so puts a barrier between tiles.
_SHARED_STORE = "st.shared.u32 [$1], $1;"


def _clc_template(TEXT: tl.constexpr):  # type: ignore[no-untyped-def]
    for _ in range(tiles()):
        x, y, z = tl.program_id(0), tl.program_id(1), tl.program_id(2)
        grid = [x, y, z, tl.num_programs(0), tl.num_programs(1), tl.num_programs(2)]
        tl.inline_asm_elementwise(TEXT, "=r,r,r,r,r,r,r", grid, tl.int32, False, 1)
        # These emit no code. They make the body look large, so that LLVM does not copy it.
        for _ in tl.static_range(64):
            tl.inline_asm_elementwise("", "=r", [], tl.int32, False, 1)


class OwnFunction(JITFunction):
    """A kernel that this package defines. Its cache key needs no scan of its source."""

    @property
    def cache_key(self) -> str:
        return f"{self.__name__}-{package_hash()}"


def source(uses_shared_memory: bool) -> Any:
    text = PLACEHOLDER_ASSEMBLY + (_SHARED_STORE if uses_shared_memory else "")
    return ASTSource(OwnFunction(_clc_template), {"TEXT": "constexpr"}, {"TEXT": text})
