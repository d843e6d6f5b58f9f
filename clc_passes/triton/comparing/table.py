"""What `compare` found."""

from dataclasses import dataclass

PLAIN, SPLIT, CUT = "plain", "split=True", "forced cuts"
SAME, CLOSE, DIFFERENT = "same", "close", "DIFFERS"
_HEADINGS = (
    "form", "output", "error", "time (us)", "speed", "registers", "spills (B)", "blocks/SM",
)  # fmt: skip


@dataclass(frozen=True)
class Row:
    form: str
    output: str
    """Compared with the first row's output: `same` bits, `close` floats, or `DIFFERS`."""
    microseconds: float
    registers: int
    spill_bytes: int
    blocks_per_sm: int | None
    error: float = 0.0
    """The norm of the differences from the first row's output, over the norm of those values."""


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`. Print it for a table."""

    title: str
    rows: dict[str, Row]
    """By form: `plain`, `auto`, the strategies, and perhaps `longest-first`, `split=True` and
    `forced cuts`."""
    refused: dict[str, str]
    """Why each other form could not run. A form that `auto` dropped is named `... under auto`."""
    choice: str
    """The form that `auto` took."""
    why: str
    rounding: float | None = None
    """The plain kernel's rounding error. It is measured only if some row differs enough."""

    def speed(self, form: str) -> float:
        """The first row's time, over this form's."""
        return next(iter(self.rows.values())).microseconds / self.rows[form].microseconds

    def __str__(self) -> str:
        cells = [
            (it.form, it.output, f"{it.error:.1e}" if it.error else "", f"{it.microseconds:.1f}",
             f"{self.speed(it.form):.2f}", it.registers, it.spill_bytes, it.blocks_per_sm or "")
            for it in self.rows.values()
        ]  # fmt: skip
        lines = [
            f"{form:<15}{output:<8}" + "".join(f"{it:>11}" for it in numbers)
            for form, output, *numbers in (_HEADINGS, *cells)
        ]
        lines += [f"{form:<14} refused: {why}" for form, why in self.refused.items()]
        if self.rounding is not None:
            lines.append(f"the plain kernel's own rounding error is about {self.rounding:.1e}")
        return "\n".join([self.title, *lines, f"auto chose {self.choice}: {self.why}"])
