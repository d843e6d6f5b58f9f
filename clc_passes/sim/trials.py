"""Runs one schedule, and decides by trials whether its suspect loads are faults.

A *trial* repeats a run with one thing changed. A load that races, or that reads unwritten memory,
is a fault only if a trial with other values changes an output. A *probe* is a trial with random
rounding, which measures how far rounding can move a result.
"""

from __future__ import annotations

import contextlib
import dataclasses
import io
from collections.abc import Iterator
from typing import Any

import numpy as np

from . import models
from .engine import unwritten
from .engine.changes import Changes
from .engine.choices import Choices, choices_for
from .engine.execution import Execution
from .engine.grid import BufferRange, RunConfig
from .engine.program import Program
from .engine.racing_loads import RacingLoads, Substitution
from .engine.rules import RuleError
from .engine.shadow import PAGE_SHIFT
from .engine.sites import Site
from .outputs import differences, index_of

_SPARE_STEPS = 2**16
_FILLS = {"zeros": 0, "other bits": 0x5A5B}
"""What each half word of unwritten memory holds in a trial. 0x5A5B is large in every type."""


class Run:
    """A finished execution. It holds its error, if it met one."""

    def __init__(self, program: Program, config: RunConfig, choices: Choices) -> None:
        self.program, self.config = program, config
        self.execution = Execution(program, config, choices, models.on_exit)
        self.grid, self.changes = self.execution.grid, self.execution.grid.history.changes
        self.error: RuleError | None = None
        try:
            self.execution.run()
        except RuleError as error:
            self.error = error
        self.grid.history.changes = Changes()  # The grid has cycles, and would keep these long.
        self.seed = choices.seed
        self._probes: list[Changes | None] = []

    @property
    def ending(self) -> tuple[str, str] | None:
        return self.error and (self.error.rule, self.error.location)  # type: ignore[return-value]

    @contextlib.contextmanager
    def undone(self) -> Iterator[None]:
        """A context in which memory is as it was before this run."""
        self.changes.keep()
        self.changes.undo()
        try:
            yield
        finally:
            self.changes.redo()

    def again(self, **changes: Any) -> Run:
        """Run a trial silently, and undo it. Memory must be as it was before this run."""
        with contextlib.redirect_stdout(io.StringIO()):
            # Other values may make a loop endless, and that should show soon.
            max_steps = min(self.config.max_steps, 4 * self.grid.events.work + _SPARE_STEPS)
            config = dataclasses.replace(self.config, max_steps=max_steps, **changes)
            trial = Run(self.program, config, choices_for(self.seed))
        trial.changes.keep()
        trial.changes.undo()
        return trial

    def probe(self, number: int) -> Changes | None:
        """The results of this run with its floats rounded at random, or None if that fails."""
        while len(self._probes) <= number:
            jitter = 2 * len(self._probes) + 1 + 2**32 * abs(self.seed) % 2**63
            # Warps that store one value to one place now round it differently, and seem to race.
            waived = self.config.waived | {"shared-race", "global-race"}
            trial = self.again(jitter=jitter, waived=waived)
            self._probes.append(None if trial.error else trial.changes)
        return self._probes[number]


class ScheduleRunner:
    """Runs the schedules of one launch. Each suspect load gets its trials only once."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._racing: set[Site] = set()
        self._reading_unwritten: set[Site | None] = set()

    def run(self, config: RunConfig, choices: Choices) -> Run:
        """Raises `RuleError`."""
        run = self._with_enough_workers(config, choices)
        fault = self._racing_fault(run) or self._unwritten_fault(run)
        if fault or run.error:
            raise run.execution.placed(fault) if fault else run.error  # type: ignore[misc]
        return run

    def _with_enough_workers(self, config: RunConfig, choices: Choices) -> Run:
        """Run with few workers, which is quick, and again with `most_workers` if that hangs."""
        if config.most_workers <= config.workers:
            return Run(self._program, config, choices)
        run = Run(self._program, dataclasses.replace(config, max_steps=_SPARE_STEPS), choices)
        if run.error is None or run.error.rule not in ("deadlock", "endless-loop"):
            return run
        run.changes.undo()
        config = dataclasses.replace(config, workers=config.most_workers)
        return Run(self._program, config, choices_for(run.seed))

    def _racing_fault(self, run: Run) -> RuleError | None:
        loads = run.grid.racing_loads
        if loads is None or (errors := loads.errors).keys() <= self._racing:
            return None
        self._racing |= errors.keys()
        with run.undone():
            if not _do_loads_matter(run, loads, set(errors)):
                return None
            *others, last = errors
            return errors[next((it for it in others if _do_loads_matter(run, loads, {it})), last)]

    def _unwritten_fault(self, run: Run) -> RuleError | None:
        meter, sites = run.grid.events.meter, run.program.sites
        if not meter.read_unwritten or "unwritten-read" in run.config.waived:
            return None
        addresses = np.frombuffer(meter.unwritten, np.uint64)
        reads = {sites[it]: int(addresses[it]) for it in np.flatnonzero(addresses).tolist()}
        if reads.keys() <= self._reading_unwritten:
            return None
        self._reading_unwritten |= reads.keys()
        firsts: dict[int, tuple[BufferRange, list[tuple[Site, int]]]] = {}
        for site, address in reads.items():
            if (buffer_range := run.grid.nearest(address, site)) is not None:
                own = firsts.setdefault(id(buffer_range), (buffer_range, []))[1]
                own.append((site or run.program.site, address))
        with run.undone():
            if len(firsts) > 1 and not _effect_of_filling(run, [it for it, _ in firsts.values()]):
                return None
            for buffer_range, ((site, address), *others) in firsts.values():
                if effect := _effect_of_filling(run, [buffer_range]):
                    place = (
                        f"{index_of(buffer_range.buffer, address)} of {buffer_range.buffer.name}"
                    )
                    notes = {it.location: (it, "this reads such memory too") for it, _ in others}
                    notes.pop(site.location, None)
                    message = f"reads {place}, which nothing has written, and {effect}"
                    return RuleError("unwritten-read", site, message, list(notes.values())[:3])
        return None


def _do_loads_matter(run: Run, loads: RacingLoads, sites: set[Site]) -> bool:
    """Whether the outputs change if the loads at `sites` read the old, new or other values."""
    changes = run.changes
    pages: dict[int, list[tuple[int, int]]] = {}
    for page in changes.before:
        pages.setdefault(page[0] >> PAGE_SHIFT, []).append(page)
    old, new = {}, {}
    for byte in loads.writers:
        page = next(it for it in pages[byte >> PAGE_SHIFT] if it[0] <= byte < it[1])
        old[byte], new[byte] = (
            changes.before[page][byte - page[0]],
            changes.after(page)[byte - page[0]],
        )
    first = None
    for values in ({byte: value ^ 0xFF for byte, value in old.items()}, old, new):
        trial = run.again(substitution=Substitution(loads, sites, values))
        first = first or trial
        if trial.ending != run.ending:
            return True
        if not run.error and any(differences(run.config.buffers, first.changes, trial.changes)):
            return True
    return False


def _effect_of_filling(run: Run, ranges: list[BufferRange]) -> str:
    """Describe what changes if unwritten memory in these ranges holds other values, or give ""."""
    marked = [unwritten.units_of(it.start, it.end, it.buffer.mark_bytes) for it in ranges]
    for name, half in _FILLS.items():
        try:
            for words, is_marked in marked:
                words[is_marked] = half * 0x10001 % 256**words.itemsize
            trial = run.again()
        finally:
            for words, is_marked in marked:
                words[is_marked] = unwritten.MARK * 0x10001 % 256**words.itemsize
        if trial.ending != run.ending:
            rule, location = run.ending or trial.ending or ("", "")
            return (
                f"what it finds decides whether the kernel breaks the rule '{rule}' at {location}"
            )
        found = differences(run.config.buffers, run.changes, trial.changes)
        for difference in () if run.error else found:
            difference.allow_unwritten(half)
            if difference:
                description = difference.describe("as it is", f"if that memory holds {name}")
                return f"what it finds reaches an output: {description}"
    return ""
