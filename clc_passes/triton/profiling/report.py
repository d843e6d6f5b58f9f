"""What `clc-profile` prints."""

import re
import textwrap
from dataclasses import dataclass
from typing import Any

from ..comparing.table import SAME
from .profiled_kernel import SPLIT

_NAME_WIDTH = 44
_LARGE_SHARE = 0.05
_NO_KERNELS = (
    "No Triton kernel ran in this process. Other processes are not measured, so run the model in "
    "this one: for vLLM, set VLLM_ENABLE_V1_MULTIPROCESSING=0."
)


@dataclass(frozen=True)
class FormResult:
    speed: float
    """The kernel's time as it ran, divided by its time in this form."""
    bits: str


@dataclass(frozen=True)
class KernelRow:
    name: str
    launches: int
    microseconds: float
    share: float | None
    """The kernel's share of the time of all kernels on the GPU."""
    forms: dict[str, FormResult]
    refused: dict[str, str]
    """The reason for each form that could not run."""
    enable: dict[str, Any] | None
    """The options to give `enable`, or None if the kernel is best left plain."""
    saved_microseconds: float
    plain_reason: str
    whole_reason: str


@dataclass(frozen=True)
class Report:
    kernels: list[KernelRow]
    gpu_microseconds: float | None
    """The time of all kernels, from the first Triton launch on."""
    expected_speed: float | None
    profiler_failure: str | None

    @property
    def rules(self) -> list[tuple[str, dict[str, Any]]]:
        return [(it.name, it.enable) for it in self.kernels if it.enable is not None]

    def __str__(self) -> str:
        if not self.kernels:
            return textwrap.fill(_NO_KERNELS, 100)
        return "\n".join([*self._table(), *self._refusals(), "", *self._summary()])

    def _table(self) -> list[str]:
        tried = {name for row in self.kernels for name in row.forms}
        forms = sorted(tried, key=lambda it: (it == SPLIT, it))
        lines = [("share", "kernel", "launches", *forms, "bits", "why it stays plain")]
        for row in self.kernels:
            speeds = (f"{row.forms[it].speed:.2f}" if it in row.forms else "" for it in forms)
            share = "?" if row.share is None else f"{row.share:.1%}"
            name = _shortened(row.name)
            lines.append(
                (
                    share,
                    name,
                    f"{row.launches:,}",
                    *speeds,
                    _bits(row),
                    _without_folder(row.plain_reason),
                )
            )
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        is_text = [False, True, False, *[False] * len(forms), True, True]
        return [
            "  ".join(
                cell.ljust(width) if left else cell.rjust(width)
                for cell, width, left in zip(line, widths, is_text, strict=True)
            ).rstrip()
            for line in lines
        ]

    def _refusals(self) -> list[str]:
        """A line for each form that could not run, in kernels with a large share of the time."""
        lines = []
        for row in (it for it in self.kernels if it.share is None or it.share >= _LARGE_SHARE):
            has_loop = row.whole_reason and "no loop" not in row.whole_reason
            for form, why in (
                row.refused | ({SPLIT: row.whole_reason} if has_loop else {})
            ).items():
                lines.append(f"{_shortened(row.name)} has no {form}: {_without_folder(why)}")
        return ["", *lines] if lines else []

    def _summary(self) -> list[str]:
        if self.gpu_microseconds:
            share = sum(it.share or 0 for it in self.kernels)
            total = f"{self.gpu_microseconds / 1000:,.1f} ms"
            lines = [f"Triton's kernels took {share:.0%} of the GPU's {total}."]
        else:
            cause = self.profiler_failure or "torch's profiler recorded no kernel"
            lines = [f"The shares are not known: {cause}."]
        if not self.rules:
            return [*lines, "No kernel would gain from enable()."]
        lines += [
            "Put this before the first launch:",
            "",
            "    from clc_passes.triton import enable",
        ]
        for name, options in self.rules:
            keywords = "".join(f", {key}={it!r}" for key, it in options.items())
            lines.append(f'    enable("{name}"{keywords})')
        if self.expected_speed:
            lines += ["", f"Expect the GPU's work to run {self.expected_speed:.2f} times as fast."]
        return lines


def _shortened(name: str) -> str:
    """Inductor's names are long, and differ at their ends."""
    return name if len(name) <= _NAME_WIDTH else f"{name[: _NAME_WIDTH - 11]}...{name[-8:]}"


def _bits(row: KernelRow) -> str:
    changed = [f"{name} {it.bits}" for name, it in row.forms.items() if it.bits != SAME]
    if changed:
        return ", ".join(changed)
    return SAME if row.forms else ""


def _without_folder(reason: str) -> str:
    return re.sub(r"(?<!\S)/[^:\s]*/(?=[^/:]+:\d)", "", reason)
