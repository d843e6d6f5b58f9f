"""Tries a launch of one of the program's kernels in other forms, on copies of its arguments."""

import functools
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from triton.runtime import driver

from ...contract.options import LoopOptions
from ...hardware.limits import MAX_TILES, Dim3
from ..comparing.copies import Copies, storage_key, tensors_in
from ..comparing.judging import Judge
from ..comparing.table import DIFFERENT, SAME
from ..comparing.timing import ColdCache, median_microseconds
from ..internals import autotuning, backend
from ..internals.aliasing import tensors_of
from ..internals.candidates import Analysis
from ..internals.ir_text import inlined_text
from ..internals.launch_compile import LAUNCH_REQUEST, compile_for_launch, launch_options
from ..internals.occupancy import multiprocessors, resident_programs
from ..internals.options_key import EVERY_KERNEL, LaunchPolicy, changed
from ..lowering.pointers import written_pointers
from ..warning import cause_of

PLAIN, SPLIT, VARY = "plain", "split", "vary"

_ROUNDS = 11
_SMALL_BYTES = 2**24
_MEMORY_PER_OUTPUT_BYTE = 8
"""An output needs room for a copy, two results, and the floats in which they are compared."""
_UNSAFE_TO_REPEAT = {
    r"tt\.int_to_ptr|!tt\.ptr<!tt\.ptr": "it computes addresses, so its outputs cannot be copied",
    r'asm_string = "(?:[^"]|\\")*?\b(?:st|atom|red|cp)\.': "its assembly writes memory",
    r"tt\.print": "it prints",
}


class CannotMeasureError(Exception):
    """Running the kernel again would not be safe, or not possible."""


@dataclass
class Sample:
    """The measurements of one launch, in each form."""

    microseconds: dict[str, float]
    bits: dict[str, str]
    """Each form's bits compared with the plain kernel's, or `VARY` if two plain runs differ."""
    automatic: str
    """The form that `enable()` would give it."""
    launches: int = 0
    """How many of the program's launches this sample stands for."""
    refused: dict[str, str] = field(default_factory=dict)


class ProfiledKernel:
    def __init__(self, source: Any, target: Any, options: dict[str, Any]) -> None:
        policy = LaunchPolicy(EVERY_KERNEL, remembers=False)
        self._options = options | launch_options(LoopOptions(), LAUNCH_REQUEST, policy)
        self.plain = compile_for_launch(source, target, self._options)
        self._module = functools.partial(
            backend.first_module, source, target, options, self.plain.asm.get("source")
        )

    @property
    def follows_data(self) -> bool:
        traits = self.plain.candidates.analysis.traits
        return bool(traits and traits.are_uneven)

    @functools.cached_property
    def whole_reason(self) -> str:
        """Why the kernel's tiles cannot be cut. It is empty if they can."""
        options = changed(self._options, split=True)
        try:
            found = Analysis.of(
                backend.lowered_fields(self._module(), self.plain.metadata.target, options)
            )
        except Exception as error:
            return cause_of(error)
        return "" if found.has_plan else found.whole_reason or "it has no loop to cut"

    def forms(self, tiles: int) -> list[str]:
        """The forms that `enable` could give such a grid. This is safe in a capture."""
        is_large = multiprocessors(driver.active.get_current_device()) < tiles <= MAX_TILES
        exact = self.plain.candidates.names(tiles) if is_large else []
        return [*exact, SPLIT] if tiles > 0 and not self.whole_reason else exact

    def why_plain(self, grid: Dim3) -> str:
        """Why no form with the plain kernel's bits is worth trying on this grid."""
        candidates = self.plain.candidates
        if not candidates.analysis.traits:
            return candidates.analysis.plain_reason or "it is instrumented"
        if not candidates.names(autotuning.LEAST_TILES):
            return autotuning.ALIKE_AND_LARGE
        is_few = math.prod(grid) < autotuning.LEAST_TILES
        return f"its grid has too {'few' if is_few else 'many'} tiles to gain"

    def sample(self, grid: Dim3, arguments: Sequence[Any], is_captured: bool) -> Sample | None:
        """Measure each form. None if there is only the plain one. No argument is changed."""
        tiles = math.prod(grid)
        kernels, refused = self._load(tiles)
        if len(kernels) == 1:
            if refused:
                raise CannotMeasureError("; ".join(f"{k}: {it}" for k, it in refused.items()))
            return None
        # The judge measures the plain kernel's rounding by changing copies of the inputs.
        inputs = tensors_in(tuple(arguments))
        small = {storage_key(it) for it in inputs if it.untyped_storage().nbytes() <= _SMALL_BYTES}
        copies = Copies(tuple(arguments), {}, self._written_storages(arguments) | small)
        stream = driver.active.get_current_stream(driver.active.get_current_device())
        launches: dict[str, Callable[[], None]] = {
            form: functools.partial(it.queue, grid, stream, (None,) * 3, copies.arguments)
            for form, it in kernels.items()
        }

        def outputs(form: str) -> dict[int, Any]:
            copies.restore()
            launches[form]()
            return copies.outputs()

        def prepare() -> None:
            copies.restore()
            flush_cache()

        judge = Judge(copies, outputs(PLAIN), launches[PLAIN])
        bits = {form: judge(outputs(form)).verdict for form in launches}
        rerun = bits.pop(PLAIN)
        if rerun != SAME:  # Two plain runs differ, so only a larger difference counts.
            for form, verdict in bits.items():
                is_worse = verdict == DIFFERENT and rerun != DIFFERENT
                bits[form] = DIFFERENT if is_worse else VARY
        flush_cache = ColdCache()
        times = median_microseconds(launches, prepare, _ROUNDS)
        return Sample(times, bits, self._automatic(times, is_captured), refused=refused)

    def _automatic(self, times: dict[str, float], is_captured: bool) -> str:
        exact = [it for it in times if it not in (PLAIN, SPLIT)]
        if not exact:
            return PLAIN
        traits = self.plain.candidates.analysis.traits
        if is_captured:
            choice = autotuning.first_guess(traits, exact)
        else:
            choice = autotuning.fastest(traits, {it: times[PLAIN] / times[it] for it in exact})
        return choice.form if choice.form in exact else PLAIN

    def _load(self, tiles: int) -> tuple[dict[str, Any], dict[str, str]]:
        plain, candidates = self.plain, self.plain.candidates
        plain._init_handles()
        kernels, refused = {PLAIN: plain}, {}
        for form in self.forms(tiles):
            if form != SPLIT:
                blocks = resident_programs(plain, driver.active.get_current_device())
                if tiles < autotuning.least_tiles(candidates.analysis.traits, blocks):
                    continue
            try:
                if (kernel := self._split if form == SPLIT else candidates.kernel(form)) is None:
                    refused[form] = candidates.dropped[form]
                else:
                    kernel._init_handles()
                    kernels[form] = kernel
            except Exception as error:
                refused[form] = cause_of(error)
        return kernels, refused

    @functools.cached_property
    def _split(self) -> Any:
        return self.plain.recompile(split=True)

    @functools.cached_property
    def _text(self) -> str:
        return inlined_text(self._module())

    @functools.cached_property
    def _writes(self) -> list[bool]:
        return written_pointers(self._text)

    def _written_storages(self, arguments: Sequence[Any]) -> set[int]:
        for pattern, cause in _UNSAFE_TO_REPEAT.items():
            if re.search(pattern, self._text):
                raise CannotMeasureError(cause)
        sizes = {}
        for given, is_written in zip(tensors_of(self.plain, arguments), self._writes, strict=True):
            if is_written:
                if not (found := tensors_in(given)):
                    raise CannotMeasureError("it writes memory that is not torch's")
                sizes[storage_key(found[0])] = found[0].untyped_storage().nbytes()
        cuda = torch.cuda
        free = cuda.mem_get_info()[0] + cuda.memory_reserved() - cuda.memory_allocated()
        if sum(sizes.values()) * _MEMORY_PER_OUTPUT_BYTE > free:
            raise CannotMeasureError("the GPU has no room for copies of its outputs")
        return set(sizes)
