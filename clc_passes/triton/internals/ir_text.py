"""Converts between Triton's IR modules and text."""

import re
import tempfile
from typing import Any

from triton._C.libtriton import ir, passes

from ..lowering import ttir

_INVALID_ATTRIBUTE = "clc_has_no_dialect"


def parse(text: str, context: Any) -> Any:
    with tempfile.NamedTemporaryFile("w", suffix=".ttir", encoding="utf-8") as file:
        print(text, file=file, flush=True)
        module = ir.parse_mlir_module(file.name, context)
    module.context = context
    return module


def inlined_text(module: Any) -> str:
    """Inline and canonicalize `module`, and return its text in generic form.

    Triton's later passes must not run yet, since they would hoist `tl.program_id`. Its bindings
    print the generic form only for invalid IR, so this leaves `module` invalid.
    """
    manager = ir.pass_manager(module.context)
    if module.get_int_attr(ttir.GLUON_MARK) is None:
        passes.common.add_inliner(manager)
        passes.common.add_canonicalizer(manager)
    else:  # Layouts are settled first, so that the loop changes none.
        passes.gluon.add_inliner(manager)
        passes.gluon.add_infer_coalesced_encodings(manager)
        passes.gluon.add_resolve_auto_encodings(manager)
        passes.gluon.add_canonicalizer(manager)
    passes.common.add_symbol_dce(manager)
    manager.run(module, "clc_inline")
    module.set_attr(_INVALID_ATTRIBUTE, ir.builder(module.context).get_unit_attr())
    return re.sub(rf"(?m)^(\}}\) \{{){_INVALID_ATTRIBUTE}(, )?", r"\1", module.str())
