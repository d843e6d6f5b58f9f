"""Words the passes' errors for someone who wrote CuTe DSL, and not MLIR."""

import linecache
import re
import warnings

from ..errors import CompileError
from ..ir.bindings import Location
from ..ir.locations import place_of

_IN_CUTE_TERMS = {
    r"'clc\.(persistent_loop|tiles)' op": "the tiles() loop",
    r"'clc\.persistent_loop'": "tiles()",
    r"'nvvm\.read\.ptx\.sreg\.ctaid\.\w' op": "block_idx()",
    r"'nvvm\.read\.ptx\.sreg\.clusterid\.\w' op": "cluster_idx()",
    r"'(llvm\.inline_asm|nvvm\.inline_ptx)' op": "inline assembly",
    r"end the tile with 'clc\.yield' instead": "put the rest of the tile under an `if` instead",
    r"'nvvm\.barrier' op": "a barrier",
    r"'nvvm\.barrier' with": "cute.arch.barrier() with",
    r"'nvvm\.griddepcontrol' op": "griddepcontrol_launch_dependents()",
    r"'(lir\.func|cuda\.kernel)' op": "the kernel",
    r"'nvvm\.mbarrier\.init' op": "mbarrier_init(), which creating a pipeline also calls,",
    r"'nvvm\.setmaxregister' op": "changing the number of registers",
    r"'(cute_nvgpu\.arch\.sm100\.alloc_tmem|nvvm\.tcgen05\.alloc)' op": "alloc_tmem()",
    r"'scf\.(for|while)'": r"a plain '\1'",
    r"needs a 'known_block_size'; add one": "needs a constant block size; launch it with one",
    r"'clc\.(\w+)'( op)?": r"\1()",
}


def located(error: CompileError, fallback: Location) -> CompileError:
    """The error with its line of source, or else that of `fallback`."""
    message = str(error)
    for pattern, wording in _IN_CUTE_TERMS.items():
        message = re.sub(pattern, wording, message)
    own = place_of(getattr(error, "location", fallback))
    if (place := own or place_of(fallback)) is None:
        return CompileError(f"error: {message}")
    lines = [f"{place[0]}:{place[1]}: error: {message}", linecache.getline(*place).rstrip()]
    if own is None:
        lines.append("note: set CUTE_DSL_LINEINFO=1 to see the very line")
    return CompileError("\n".join(filter(None, lines)))


def warn_of_whole_tiles(refusal: CompileError, fallback: Location) -> None:
    place = place_of(getattr(refusal, "location", fallback)) or place_of(fallback)
    message = f"split=True leaves the tiles whole: {refusal}"
    warnings.warn_explicit(message, RuntimeWarning, *(place or ("<unknown>", 0)))
