"""Lowers the loop before Triton's `ttir` stage, and links the scheduler in its `llir` stage."""

import re
import tempfile
from collections.abc import Callable
from typing import Any

from triton._C.libtriton import ir, passes

from ...hardware.targets import find_target
from ..lowering.library import LIBRARY_NAME, place_state
from ..lowering.lower import Lowered, lower
from .options_key import OPTIONS_KEY

_INVALID_ATTRIBUTE = "clc_has_no_dialect"


class Stages:
    """Our additions to one compile."""

    lowered: Lowered

    def __init__(self, stages: dict[str, Callable[..., Any]], options: Any) -> None:
        self._make_ttir, self._make_llir = stages["ttir"], stages["llir"]
        self._options = options

    def ttir(self, module: Any, metadata: dict[str, Any]) -> Any:
        options = self._options
        starts_early = bool(getattr(options, "launch_pdl", False))
        inline(module)
        self.lowered = lower(
            generic_text(module),
            find_target(options.arch.replace("sm", "sm_")),
            options.num_warps * options.warp_size,
            getattr(options, OPTIONS_KEY)._replace(dependent_launch=starts_early),
        )
        metadata["clc_strategy"] = self.lowered.convention.strategy
        metadata["clc_plain_reason"] = self.lowered.plain_reason
        with tempfile.NamedTemporaryFile("w", suffix=".ttir", encoding="utf-8") as file:
            print(self.lowered.ttir, file=file, flush=True)
            persistent = ir.parse_mlir_module(file.name, module.context)
        persistent.context = module.context
        return self._make_ttir(persistent, metadata)

    def llir(self, module: Any, metadata: dict[str, Any]) -> str:
        if self.lowered.library is None:
            return self._make_llir(module, metadata)
        with tempfile.NamedTemporaryFile("w", suffix=".ll", encoding="utf-8") as file:
            print(self.lowered.library, file=file, flush=True)
            libraries = (*self._options.extern_libs, (LIBRARY_NAME, file.name))
            vars(self._options)["extern_libs"] = libraries
            text = self._make_llir(module, metadata)
        if state_bytes := self.lowered.state_bytes:
            text, metadata["shared"] = place_state(text, metadata["shared"], state_bytes)
        return text


def inline(module: Any) -> None:
    """Inline and tidy, but no more: Triton's later passes would hoist `tl.program_id`."""
    manager = ir.pass_manager(module.context)
    passes.common.add_inliner(manager)
    passes.common.add_canonicalizer(manager)
    passes.common.add_symbol_dce(manager)
    manager.run(module, "clc_inline")


def generic_text(module: Any) -> str:
    """Print in generic form, which MLIR does for invalid IR. So this spoils `module`."""
    module.set_attr(_INVALID_ATTRIBUTE, ir.builder(module.context).get_unit_attr())
    return re.sub(rf"(?m)^(\}}\) \{{){_INVALID_ATTRIBUTE}(, )?", r"\1", module.str())
