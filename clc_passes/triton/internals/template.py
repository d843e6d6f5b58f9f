"""A kernel whose tile is only a placeholder, so that its PTX is the loop and nothing else."""

from typing import Any

import triton.language as tl
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction

from ..lowering.ttir import PLACEHOLDER_ASSEMBLY
from ..version import package_hash
from .language import tiles

# The lowering puts a barrier between tiles where it sees this.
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
    """A kernel of this package."""

    @property
    def cache_key(self) -> str:
        return f"{self.__name__}-{package_hash()}"


def source(uses_shared_memory: bool) -> Any:
    text = PLACEHOLDER_ASSEMBLY + (_SHARED_STORE if uses_shared_memory else "")
    return ASTSource(OwnFunction(_clc_template), {"TEXT": "constexpr"}, {"TEXT": text})
