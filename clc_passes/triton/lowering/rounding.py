"""Whether a kernel's floats come out the same however Triton and LLVM arrange its code."""

import re

from ...analysis.code import KernelCode
from ...ir.bindings import unwrapped
from ...ir.traversal import own_name

_FLOAT = re.compile(r"(?<![a-z])b?f\d+")
_EXACT = (
    *("arith.constant", "arith.select", "arith.max", "arith.min", "arith.negf", "arith.extf"),
    *("arith.truncf", "arith.sitofp", "arith.uitofp", "arith.bitcast", "math.abs", "scf.", "ub."),
    *("tt.load", "tt.descriptor_load", "tt.splat", "tt.broadcast", "tt.expand_dims", "tt.trans"),
    *("tt.bitcast", "tt.fp_to_fp", "tt.join", "tt.split", "tt.addptr", "tt.int_to_ptr", "tt.make_"),
    *("tt.advance", "tt.atomic_", "ttg.convert_layout", "ttg.local_", "ttg.memdesc"),
)


def has_fixed_rounding(code: KernelCode) -> bool:
    """True if the only rounding ops are additions, or are multiplications.

    A mix of both may be fused, and the order of a reduction depends on its layout.
    """
    names = {
        own_name(op)
        for op in code.effects
        if any(_FLOAT.search(str(it.type)) for it in unwrapped(op.results))
        and not own_name(op).startswith(_EXACT)
    }
    return names <= {"arith.addf", "arith.subf"} or names <= {"arith.mulf"}
