"""Runs a kernel's forms on copies of its arguments, and measures them."""

import functools
import math
import os
import warnings
from typing import Any

import torch
import triton

from ...analysis.cuts.refusal import WHOLE_TILES
from ...contract.options import LONGEST_FIRST
from ...contract.strategies import AUTO, PLAIN_GRID, STRATEGIES
from ...errors import CompileError, LaunchError
from ...timeline.recording import blank_records, timeline_of
from ..internals import forms
from ..internals.autotuning import FormChoice, options_of
from ..internals.options_key import FORCED, NEVER
from .copies import Copies
from .judging import Judge
from .table import CUT, PLAIN, SPLIT, Comparison, Row
from .timing import ColdCache, median_microseconds

_PLAIN_OPTIONS = {
    "strategy": PLAIN_GRID.name, "swizzle": None, "max_workers": None, "even_tiles": False,
    "order": AUTO, "cuts": NEVER, "split": False,
}  # fmt: skip
_ROUNDS = 25
_MOST_LAUNCHES_TO_CHOOSE = 40


class Bench:
    """Measures one kernel on one set of arguments, for `compare`."""

    def __init__(
        self, kernel: Any, arguments: tuple[Any, ...], grid: Any, keywords: dict[str, Any]
    ) -> None:
        self._kernel, self._grid = forms.ForcedKernel(kernel), grid
        self._copies = Copies(arguments, keywords)
        self._flush_cache = ColdCache()

    def compare(self, trace: str | os.PathLike[str] | None) -> Comparison:
        self._launch_once_to_tune()
        wanted, refused = self.forms()
        compiled, outputs, judge, choice = {}, {}, None, None
        for form, options in wanted.items():
            try:
                if form == AUTO:
                    choice = self._let_auto_choose()
                compiled[form], found = self._outputs(options)
            except (CompileError, triton.OutOfResources) as error:
                if form == AUTO:
                    raise
                refused[form] = str(error).splitlines()[0]
                continue
            judge = judge or Judge(self._copies, found, functools.partial(self._start, options))
            outputs[form] = judge(found)
        assert choice is not None
        times = self.microseconds({form: wanted[form] for form in compiled})
        refused |= {f"{it} under auto": why for it, why in forms.dropped(compiled[AUTO]).items()}
        compiled[AUTO] = forms.chosen_kernel(compiled[AUTO])
        rows = {
            form: Row(form, it.verdict, times[form], *forms.resources(compiled[form]), it.error)
            for form, it in outputs.items()
        }
        rounding = max(outputs.values(), key=lambda it: it.error).rounding
        title = f"{compiled[AUTO].name} on {torch.cuda.get_device_name()}, with a cold L2 cache"
        if trace is not None:
            self._write_timeline(trace, compiled[AUTO].name, choice.form)
        return Comparison(title, rows, refused, choice.form, choice.why, rounding)

    def forms(self) -> tuple[dict[str, dict[str, Any]], dict[str, str]]:
        """Return the options of each form to try, and the reason if no split can be tried."""
        named = [it for it in STRATEGIES.values() if it != PLAIN_GRID and not it.is_for_tests]
        usable = [it.name for it in reversed(named) if it.least_sm <= forms.current_sm()]
        wanted: dict[str, dict[str, Any]] = {PLAIN: _PLAIN_OPTIONS}
        wanted |= {it: {"strategy": it} for it in (AUTO, *usable)}
        of_auto = self._outputs(wanted[AUTO])[0]
        if forms.can_order(of_auto):
            wanted[LONGEST_FIRST] = options_of(LONGEST_FIRST)
        if not forms.splits(of_auto):
            wanted[SPLIT] = {"strategy": AUTO, "split": True}
            if reason := self._why_whole(wanted[SPLIT]):
                return {form: it for form, it in wanted.items() if form != SPLIT}, {SPLIT: reason}
        # A plan may make no cuts, and then a wrong join would not show.
        return wanted | {CUT: wanted.get(SPLIT, {}) | {"cuts": FORCED}}, {}

    def _why_whole(self, options: dict[str, Any]) -> str:
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", WHOLE_TILES)
                kernel = self._outputs(options)[0]
        except (CompileError, triton.OutOfResources) as error:
            return str(error).splitlines()[0]
        return "" if forms.splits(kernel) else kernel.metadata.clc_whole_reason or "no loop to cut"

    def microseconds(self, options_by_form: dict[str, dict[str, Any]]) -> dict[str, float]:
        launches = {
            form: functools.partial(self._start, it) for form, it in options_by_form.items()
        }
        return median_microseconds(launches, self._prepare, _ROUNDS)

    def _prepare(self) -> None:
        self._copies.restore()
        self._flush_cache()

    def _start(self, options: dict[str, Any]) -> Any:
        copies = self._copies
        return self._kernel.launch(options, self._grid, copies.arguments, copies.keywords)

    def _launch(self, options: dict[str, Any]) -> Any:
        self._prepare()
        return self._start(options)

    def _outputs(self, options: dict[str, Any]) -> tuple[Any, dict[int, Any]]:
        return self._launch(options), self._copies.outputs()

    def _launch_once_to_tune(self) -> None:
        """Let an autotuner finish first, since its trials may corrupt the outputs."""
        if self._kernel.is_tuned:
            self._outputs({})

    def _let_auto_choose(self) -> FormChoice:
        for _ in range(_MOST_LAUNCHES_TO_CHOOSE):
            if choice := forms.choice_of(self._outputs({"strategy": AUTO})[0]):
                return choice
        raise LaunchError("the GPU's events gave no times, so `auto` could not choose")

    def _write_timeline(self, path: str | os.PathLike[str], name: str, form: str) -> None:
        sizes = self._kernel.latest_grid
        records = torch.from_numpy(blank_records(name, sizes)).cuda()
        if math.prod(sizes):
            self._launch(options_of(form) | {"records_address": records.data_ptr()})
        title = f"{name} ({form}, {torch.cuda.get_device_name()})"
        timeline_of(title, records.cpu().numpy(), sizes, tick_ns=1).write(path)
