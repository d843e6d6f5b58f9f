"""Our additions to Triton's stages. The loop goes in before the first, or after the PTX is made."""

import dataclasses
import functools
import re
import tempfile
from collections.abc import Callable
from typing import Any, TypeAlias

from triton._C.libtriton import ir, passes

from ...analysis.tile_costs import TileCosts
from ...contract.options import LONGEST_FIRST, LoopOptions
from ...contract.strategies import PLAIN_GRID
from ..lowering import ttir
from ..lowering.library import LIBRARY_NAME, place_state, state_offset
from ..lowering.lower import Lowered, Wish, lower
from ..lowering.planner import PlannerStep
from ..lowering.recording import with_recording
from . import registers
from .options_key import OPTIONS_KEY, REQUEST_KEY, Request
from .refusals import reason_for_plain_grid, target_of
from .splice import PLACEHOLDER, splice

CompileFrame: TypeAlias = Callable[[LoopOptions, TileCosts, bool], Any]
"""From the loop's options, the tiles' costs and whether they use shared memory."""

_INVALID_ATTRIBUTE = "clc_has_no_dialect"
_TIED_TO_BLOCK = re.compile(r"^\s*(@\S+ )?(mbarrier|tcgen05|setmaxnreg|cp\.async\.bulk)\.", re.M)


class NeedsEarlyWrapError(Exception):
    """Triton's PTX has turned out not to be repeatable as it is."""


class Stages:
    """For one compile. Each method takes the place of Triton's stage of its name."""

    _lowered: Lowered

    def __init__(
        self, stages: dict[str, Callable[..., Any]], options: Any, compile_frame: CompileFrame
    ) -> None:
        self._theirs, self._options, self._compile_frame = dict(stages), options, compile_frame
        self._cubins: dict[str, bytes] = {}

    def ttir(self, module: Any, metadata: dict[str, Any]) -> Any:
        return self._theirs["ttir"](self._with_loop(module, metadata), metadata)

    def ttgir(self, module: Any, metadata: dict[str, Any]) -> Any:
        if "ttir" not in self._theirs:  # Gluon starts here.
            module = self._with_loop(module, metadata)
        if self._lowered.takes_their_clc:
            vars(self._options)["clc"] = True
        return self._theirs["ttgir"](module, metadata)

    def _with_loop(self, module: Any, metadata: dict[str, Any]) -> Any:
        ours: LoopOptions = getattr(self._options, OPTIONS_KEY)
        if reason := reason_for_plain_grid(self._options, ours):
            ours = LoopOptions(PLAIN_GRID.name)
        request: Request = getattr(self._options, REQUEST_KEY)
        if address := request.records_address:
            module = _parse(with_recording(inlined_text(module), address), module.context)
        text = module.str()
        reorders = ours.swizzle or ours.order == LONGEST_FIRST
        is_grid = ours.strategy == PLAIN_GRID.name and not (reorders or ours.max_workers)
        if request.planner_step:
            step = PlannerStep._make(request.planner_step)
            self._lowered = Lowered(library=step.library, state_bytes=step.state_bytes)
        elif is_grid and ttir.MARKER_PREFIX not in text:
            self._lowered = Lowered()
        else:
            self._lowered = lower(inlined_text(_parse(text, module.context)), self._wish(ours))
        metadata["clc_plan"] = self._lowered.plan and dataclasses.astuple(self._lowered.plan)
        metadata["clc_planner_step"] = self._lowered.planner
        if self._lowered.planner and target_of(self._options).has_clusters:
            metadata["launch_pdl"] = True  # It waits for its planner by itself.
        metadata["clc_strategy"] = self._lowered.strategy
        metadata["clc_plain_reason"] = reason or self._lowered.plain_reason
        metadata["clc_traits"] = self._lowered.traits
        if self._lowered.ttir is not None:
            module = _parse(self._lowered.ttir, module.context)
        return module

    def llir(self, module: Any, metadata: dict[str, Any]) -> str:
        lowered, options = self._lowered, vars(self._options)
        if lowered.library is None and lowered.frame is None:
            return self._theirs["llir"](module, metadata)
        # The padding that it asks for goes after our state.
        least_shared_bytes = options.get("min_shared_mem") or 0
        options["min_shared_mem"] = None
        with tempfile.NamedTemporaryFile("w", suffix=".ll", encoding="utf-8") as file:
            if lowered.library is not None:
                print(lowered.library, file=file, flush=True)
                options["extern_libs"] = (*options["extern_libs"], (LIBRARY_NAME, file.name))
            text = self._theirs["llir"](module, metadata)
        self._state_offset, state_bytes = state_offset(metadata["shared"]), lowered.state_bytes
        if lowered.frame is not None:
            uses_shared_memory = metadata["shared"] > 0 or ".shared" in text  # as assembly may
            self._frame = self._compile_frame(*lowered.frame, uses_shared_memory)
            state_bytes = self._frame.metadata.shared
        elif state_bytes:
            text = place_state(text, self._state_offset)
        with_state = self._state_offset + state_bytes if state_bytes else 0
        metadata["shared"] = max(metadata["shared"], with_state, least_shared_bytes)
        return text

    def ptx(self, module: str, metadata: dict[str, Any]) -> str:
        plain = self._theirs["ptx"](module, metadata)
        if self._lowered.frame is None:
            return plain
        has_scratch = metadata["global_scratch_size"] or metadata["profile_scratch_size"]
        frame = self._frame.asm["ptx"]
        if has_scratch or _TIED_TO_BLOCK.search(plain) or frame.count(PLACEHOLDER) != 1:
            raise NeedsEarlyWrapError
        return registers.keep_occupancy(
            splice(plain, frame, self._state_offset),
            plain,
            functools.partial(self.cubin, metadata=metadata),
            target_of(self._options),
            metadata["num_warps"],
            metadata["shared"],
        )

    def cubin(self, ptx: str, metadata: dict[str, Any]) -> bytes:
        if ptx not in self._cubins:
            self._cubins[ptx] = self._theirs["cubin"](ptx, metadata)
        return self._cubins[ptx]

    def _wish(self, ours: LoopOptions) -> Wish:
        options = self._options
        request: Request = getattr(options, REQUEST_KEY)
        return Wish(
            target_of(options),
            options.num_warps * options.warp_size,
            ours._replace(dependent_launch=bool(getattr(options, "launch_pdl", False))),
            request.chooses_at_launch,
            request.may_wrap_late,
            TileCosts(*request.frame_costs) if request.frame_costs else None,
            options.num_ctas,
        )


def _parse(text: str, context: Any) -> Any:
    with tempfile.NamedTemporaryFile("w", suffix=".ttir", encoding="utf-8") as file:
        print(text, file=file, flush=True)
        module = ir.parse_mlir_module(file.name, context)
    module.context = context
    return module


def inlined_text(module: Any) -> str:
    """Inline and tidy, but no more: Triton's later passes would hoist `tl.program_id`.

    The text is in generic form, which MLIR prints for invalid IR. So this spoils `module`.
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
