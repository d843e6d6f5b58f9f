"""Words the passes' errors for someone who wrote CuTe DSL, and not MLIR."""

import linecache
import re

from ..errors import CompileError
from ..ir.bindings import Location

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
    r"'gpu\.block_id' or 'gpu\.grid_dim'": "block_idx() or grid_dim()",
    r"'scf\.(for|while)'": r"a plain '\1'",
    r"needs a 'known_block_size'; add one": "needs a constant block size; launch it with one",
    r"'clc\.(\w+)' op": r"\1()",
}
_PLACE = re.compile(r'"([^"]+)":(\d+):\d+')


def place_of(location: Location) -> tuple[str, int] | None:
    """The file and line. CuTe DSL gives most ops none, unless it is asked for line info."""
    found = _PLACE.search(str(location))
    if found is None:
        return None
    # MLIR prints each byte outside ASCII as a backslash and two hex digits.
    name = re.sub(rb"\\([0-9A-F]{2})", lambda it: bytes.fromhex(it[1].decode()), found[1].encode())
    return name.decode(errors="replace"), int(found[2])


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
