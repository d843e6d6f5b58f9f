"""Collects the measurements of each kernel, and turns them into advice for the program."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..comparing.table import CLOSE, DIFFERENT, SAME
from .profiled_kernel import PLAIN, SPLIT, VARY, Sample
from .report import FormResult, KernelRow, Report

_LEAST_GAIN, _LEAST_GAIN_OF_SPLIT = 0.02, 0.05
"""The least saving to advise, as a share of the kernel's time. A split also changes the bits."""
_LEAST_SHARE = 0.005
"""The least saving to advise, as a share of the program's time."""
_BEST_TO_WORST = (SAME, VARY, CLOSE, DIFFERENT)


@dataclass
class Findings:
    """The measurements of all compiled kernels of one name, which `enable` cannot tell apart."""

    name: str
    names_on_gpu: set[str] = field(default_factory=set)
    launches: int = 0
    samples: list[Sample] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    whole_reason: str = ""
    is_enabled: bool = False
    """Whether the program lets its launches choose a form already."""

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def baseline(self, sample: Sample) -> float:
        return sample.microseconds[sample.automatic if self.is_enabled else PLAIN]

    @property
    def sampled_microseconds(self) -> float:
        return sum(it.launches * self.baseline(it) for it in self.samples)

    def saving(self, form: str | None, microseconds: float) -> float:
        """What `form` would save of the kernel's `microseconds`. None means `enable()`'s form."""
        saved = 0.0
        for sample in self.samples:
            own = sample.microseconds.get(form or sample.automatic, self.baseline(sample))
            saved += sample.launches * (self.baseline(sample) - own)
        # A sample starts with a cold cache, so it may be slower than the program's launches.
        return saved * min(microseconds / (self.sampled_microseconds or 1), 1)


def report_of(
    kernels: Iterable[Findings], gpu_microseconds: Mapping[str, float], failure: str | None
) -> Report:
    """If torch's profiler gave no times, each kernel's time is estimated from its samples."""
    total = sum(gpu_microseconds.values())
    rows = []
    for kernel in (it for it in kernels if it.launches):
        own = sum(gpu_microseconds.get(it, 0) for it in kernel.names_on_gpu)
        rows.append(_row(kernel, own if total else kernel.sampled_microseconds, total))
    rows.sort(key=lambda it: -it.microseconds)
    speed = total / (total - sum(it.saved_microseconds for it in rows)) if total else None
    return Report(rows, total or None, speed, failure)


def _row(kernel: Findings, microseconds: float, total: float) -> KernelRow:
    forms = {}
    for name in dict.fromkeys(form for it in kernel.samples for form in it.bits):
        saving = kernel.saving(name, microseconds)
        bits = (it.bits[name] for it in kernel.samples if name in it.bits)
        speed = microseconds / (microseconds - saving) if microseconds else 1.0
        forms[name] = FormResult(speed, max(bits, key=_BEST_TO_WORST.index))
    options, saving = _advice(kernel, forms, microseconds, total)
    notes = kernel.notes if options is None else []
    if options is None and kernel.is_enabled:
        notes = ["the program has enabled it already", *notes]
    elif options is None and kernel.samples:
        notes = ["no form gains enough to matter", *(it for it in notes if "not measured" in it)]
    refused = {form: why for it in kernel.samples for form, why in it.refused.items()}
    share = microseconds / total if total else None
    return KernelRow(
        kernel.name, kernel.launches, microseconds, share, forms, refused, options, saving,
        "; ".join(notes), kernel.whole_reason,
    )  # fmt: skip


def _advice(
    kernel: Findings, forms: dict[str, FormResult], microseconds: float, total: float
) -> tuple[dict[str, Any] | None, float]:
    """The options to enable it with, if any, and the time that they save."""

    def is_worth(saving: float, least_gain: float) -> bool:
        return saving > max(least_gain * microseconds, _LEAST_SHARE * total)

    differing = {name for name, it in forms.items() if it.bits == DIFFERENT}
    exact = kernel.saving(None, microseconds)
    if differing - {SPLIT} or not is_worth(exact, _LEAST_GAIN):
        exact = 0
    split = kernel.saving(SPLIT, microseconds)
    if SPLIT in forms and not differing and is_worth(split - exact, _LEAST_GAIN_OF_SPLIT):
        return {"split": True}, split
    return ({} if exact else None), exact
