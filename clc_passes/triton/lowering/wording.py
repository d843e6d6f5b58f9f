"""Words the passes' errors for someone who wrote Triton, and not MLIR."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from ...compiler.diagnostics import Diagnostic, DiagnosticError
from ...errors import OpError

_IN_TRITON_TERMS = {
    r"'ttir\.tt\.elementwise_inline_asm' op": "the assembly",
    r"'ttir\.tt\.extern_elementwise' op": "the external function",
    r"'ttir\.tt\.grid_dependency_launch_dependents' op": "gdc_launch_dependents()",
    r"'ttir\.scf\.for' op": "this loop",
    r"'ttir\.tt\.atomic_rmw' op": "this atomic",
    r"'ttir\.tt\.(store|load)' op": r"tl.\1",
    r"'clc\.(split_range|join_pieces|tile_cost)'( op)?": r"\1()",
    r"'ttir\.(\S+)' op": r"'\1'",
    r"ends the thread before its persistent loop is done": "ends the worker",
    r"end the tile with 'clc\.yield' instead": "put the rest of the tile under an `if` instead",
    r"signal on the (.*), or remove it and .*": r"signal dependents on the \1",
    r"would see the launch": "would see the worker",
    r"read the index in the kernel, and pass it in": "pass it tl.program_id or tl.num_programs",
    r"write the loop yourself": "write the loop over tiles() yourself",
}


@contextmanager
def in_triton_terms() -> Iterator[None]:
    try:
        yield
    except OpError as error:
        message = str(error)
        for pattern, wording in _IN_TRITON_TERMS.items():
            message = re.sub(pattern, wording, message)
        raise DiagnosticError([Diagnostic.at(error.location, message)]) from None
