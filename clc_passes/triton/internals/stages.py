"""Our additions to Triton's compile stages.

A kernel is wrapped in its loop *early*, in the IR before Triton's first stage, or *late*, by
splicing its finished PTX into a template. The second leaves the tile's code as it was.
"""

import dataclasses
import functools
import re
import tempfile
from collections.abc import Callable
from typing import Any, TypeAlias

from triton import knobs

from ...analysis.cost_hints import CostHints
from ...contract.options import GRID_ORDER, LONGEST_FIRST, LoopOptions
from ...contract.strategies import PLAIN_GRID
from ...errors import CompileError
from ..lowering import ttir
from ..lowering.library import LIBRARY_NAME, place_state, state_offset
from ..lowering.lower import CompileOptions, Lowered, lower
from ..lowering.recording import with_recording
from . import registers
from .fused_products import rounds_alike
from .ir_text import inlined_text, parse
from .load_fences import fenced_forms
from .options_key import convention_of, options_in, request_in
from .refusals import reason_for_plain_grid, target_of
from .splice import SpliceError, splice

CompileTemplate: TypeAlias = Callable[[LoopOptions, CostHints, bool], Any]
"""Compiles a loop's template, given its options, cost hints and use of shared memory."""

_TIED_TO_BLOCK = re.compile(r"^\s*(@\S+ )?(mbarrier|tcgen05|setmaxnreg|cp\.async\.bulk)\.", re.M)


class CannotSpliceError(Exception):
    """The kernel's PTX cannot be spliced, so it is compiled again with the loop in its IR."""


class Stages:
    """The stages of one compile. Each public method but `with_loop` wraps Triton's of that name."""

    _lowered: Lowered

    def __init__(
        self, stages: dict[str, Callable[..., Any]], options: Any,
        compile_template: CompileTemplate, recompile: Callable[..., Any],
    ) -> None:  # fmt: skip
        self._theirs, self._options = dict(stages), options
        self._request = request_in(vars(options))
        self._compile_template, self._recompile = compile_template, recompile
        self._cubins: dict[str, bytes] = {}

    def ttir(self, module: Any, metadata: dict[str, Any]) -> Any:
        return self._theirs["ttir"](self.with_loop(module, metadata), metadata)

    def ttgir(self, module: Any, metadata: dict[str, Any]) -> Any:
        if "ttir" not in self._theirs:  # Gluon starts here.
            module = self.with_loop(module, metadata)
        if self._lowered.uses_triton_clc:
            vars(self._options)["clc"] = True
        return self._theirs["ttgir"](module, metadata)

    def with_loop(self, module: Any, metadata: dict[str, Any]) -> Any:
        """Lower the IR from Triton's front end, and fill in the `clc_*` fields of `metadata`."""
        ours = options_in(vars(self._options))
        wants_cuts = ours.split
        if reason := reason_for_plain_grid(self._options, ours):
            ours = LoopOptions(PLAIN_GRID.name)
        if address := self._request.records_address:
            module = parse(with_recording(inlined_text(module), address), module.context)
        text = module.str()
        reorders = ours.swizzle or ours.order == LONGEST_FIRST
        adds_code = ours.strategy != PLAIN_GRID.name or reorders or ours.max_workers or ours.split
        if not adds_code and ttir.MARKER_PREFIX not in text:
            self._lowered = Lowered()
        else:
            self._lowered = lower(
                inlined_text(parse(text, module.context)), self._compile_options(ours)
            )
        metadata["clc_plan"] = self._lowered.plan and dataclasses.asdict(self._lowered.plan)
        metadata["clc_watched_pairs"] = self._lowered.watched_pairs
        metadata["clc_strategy"] = self._lowered.strategy
        metadata["clc_plain_reason"] = reason or self._lowered.plain_reason
        metadata["clc_whole_reason"] = (wants_cuts and reason) or self._lowered.whole_reason
        metadata["clc_traits"] = self._lowered.traits and self._lowered.traits._asdict()
        if self._lowered.ttir is not None:
            module = parse(self._lowered.ttir, module.context)
        return module

    def llir(self, module: Any, metadata: dict[str, Any]) -> str:
        lowered, options = self._lowered, vars(self._options)
        if lowered.library is None and not lowered.is_spliced:
            return self._theirs["llir"](module, metadata)
        # The padding that this option asks for must come after the scheduler's shared memory.
        least_shared_bytes = options.get("min_shared_mem") or 0
        options["min_shared_mem"] = None
        with tempfile.NamedTemporaryFile("w", suffix=".ll", encoding="utf-8") as file:
            if lowered.library is not None:
                print(lowered.library, file=file, flush=True)
                options["extern_libs"] = (*options["extern_libs"], (LIBRARY_NAME, file.name))
            text = self._theirs["llir"](module, metadata)
        self._state_offset, state_bytes = state_offset(metadata["shared"]), lowered.state_bytes
        if lowered.is_spliced:
            self._template = self._template_for(text, metadata)
            state_bytes = self._template.metadata.shared
        elif state_bytes:
            text = place_state(text, self._state_offset)
        with_state = self._state_offset + state_bytes if state_bytes else 0
        metadata["shared"] = max(metadata["shared"], with_state, least_shared_bytes)
        return text

    def _template_for(self, llir: str, metadata: dict[str, Any]) -> Any:
        if self._lowered.loop is not None:
            uses_shared_memory = metadata["shared"] > 0 or ".shared" in llir  # Assembly may use it.
            return self._compile_template(*self._lowered.loop, uses_shared_memory)
        template = self._recompile(is_template=True, is_candidate=False)
        for key in ("clc_plan", "clc_watched_pairs"):
            metadata[key] = getattr(template.metadata, key)
        return template

    def ptx(self, module: str, metadata: dict[str, Any]) -> str:
        ptx, lowered = self._theirs["ptx"](module, metadata), self._lowered
        assemble = functools.partial(self.cubin, metadata=metadata)

        def plain() -> bytes:
            if lowered.is_spliced:
                return assemble(ptx)
            return self._recompile(split=False, order=GRID_ORDER).kernel

        budget = registers.RegisterBudget(
            plain, assemble, target_of(self._options), metadata["num_warps"], metadata["shared"]
        )
        if lowered.is_spliced:
            spliced, metadata["clc_lacks_registers"] = budget.keep_occupancy(
                self._spliced(ptx, metadata), has_split=False
            )
            if self._request.is_candidate and not rounds_alike(ptx, spliced, assemble):
                raise CompileError("ptxas fuses other products in it, which could change the bits")
            return spliced
        # Triton sets the register limits of a kernel with partitions itself.
        if lowered.plan and lowered.plan.splits and "setmaxnreg" not in ptx:
            limited, metadata["clc_lacks_registers"] = budget.keep_occupancy(ptx, has_split=True)
            for fenced in fenced_forms(limited):
                if fitted := budget.if_it_fits(fenced, limited):
                    return fitted
            return limited
        return ptx

    def _spliced(self, plain: str, metadata: dict[str, Any]) -> str:
        repeats = self._lowered.loop is not None
        has_scratch = metadata["global_scratch_size"] or metadata["profile_scratch_size"]
        if repeats and (has_scratch or _TIED_TO_BLOCK.search(plain)):
            raise CannotSpliceError
        added = len(convention_of(self._template.metadata).parameters)
        try:
            return splice(plain, self._template.kernel.decode(), self._state_offset, added, repeats)
        except SpliceError:
            raise CannotSpliceError from None

    def cubin(self, ptx: str, metadata: dict[str, Any]) -> bytes:
        # A template never runs. Its PTX is kept as the binary, since some caches keep only that.
        if self._request.is_template:
            return ptx.encode()
        if ptx not in self._cubins:
            self._cubins[ptx] = self._theirs["cubin"](ptx, metadata)
        return self._cubins[ptx]

    def _compile_options(self, ours: LoopOptions) -> CompileOptions:
        options, request = self._options, self._request
        # These tools add parameters or replace the kernel's code, which splicing cannot follow.
        is_instrumented = bool(
            getattr(options, "instrumentation_mode", None)
            or getattr(options, "ir_override", None)
            or knobs.compilation.override
        )
        costs = request.template_costs
        return CompileOptions(
            target=target_of(options),
            threads=options.num_warps * options.warp_size,
            loop=ours._replace(dependent_launch=bool(getattr(options, "launch_pdl", False))),
            chooses_at_launch=request.chooses_at_launch,
            may_splice=request.may_splice and not is_instrumented,
            template_costs=CostHints(**costs) if costs else None,
            blocks=options.num_ctas,
            is_candidate=request.is_candidate,
            is_template=request.is_template,
            is_instrumented=is_instrumented,
            saves_registers=request.saves_registers,
        )
