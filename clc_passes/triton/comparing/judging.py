"""Judges whether an output differs from the plain kernel's by more than rounding explains.

The plain kernel's rounding error is measured. Its float inputs move along a line in three tiny
steps, and it runs at each. Exact arithmetic would give outputs on a smooth curve, whose third
difference is almost zero. So the third difference that remains is rounding error (Moré and Wild,
"Estimating computational noise", 2011).
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from .copies import Copies
from .table import CLOSE, DIFFERENT, SAME

_BEST_TO_WORST = (SAME, CLOSE, DIFFERENT)
_MANTISSA_BITS = {
    torch.float64: 52, torch.float32: 23, torch.float16: 10, torch.bfloat16: 7,
    torch.float8_e4m3fn: 3, torch.float8_e4m3fnuz: 3, torch.float8_e5m2: 2,
    torch.float8_e5m2fnuz: 2,
}  # fmt: skip
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_STEP_BITS = 9
"""A step is up to 2**-9 of a value, so that it still shows once the kernel has rounded to bf16."""
_WEIGHTS = (-1, 3, -3, 1)
_LINES = 4
_MARGIN = 6
_GROUP = 64
"""Elements are judged in groups this small, so that one wrong row is not lost among right ones."""
_CHUNK = 2**22
_LEAST_TOLERANCE = 1e-4
"""Tensor cores truncate their sums. That error is smooth, so the third difference misses it."""
_FP8_TOLERANCE = 2**-7


class Similarity(NamedTuple):
    verdict: str
    error: float = 0.0
    """The relative error, as a ratio of norms, over the elements that differ."""
    rounding: float | None = None
    """The same measure of the plain kernel's own rounding, if the verdict needed it."""


class Judge:
    """`run_plain` launches the plain kernel on the copies as they stand. It gave `reference`."""

    def __init__(
        self, copies: Copies, reference: dict[int, Any], run_plain: Callable[[], object]
    ) -> None:
        self._copies, self._reference, self._run_plain = copies, reference, run_plain
        has_fp8 = any(it.element_size() == 1 for it in self._inputs())
        self._least_tolerance = _FP8_TOLERANCE if has_fp8 else _LEAST_TOLERANCE
        self._roundings: dict[int, Any] = {}

    def __call__(self, outputs: dict[int, Any]) -> Similarity:
        """Return the similarity of the worst output."""
        keys = outputs.keys() | self._reference.keys()
        found = (self._judge(it, outputs.get(it, self._copies.original(it))) for it in keys)
        return max(
            found,
            key=lambda it: (_BEST_TO_WORST.index(it.verdict), it.error),
            default=Similarity(SAME),
        )

    def _expected(self, key: int) -> Any:
        return self._reference.get(key, self._copies.original(key))

    def _judge(self, key: int, found: Any) -> Similarity:
        expected = self._expected(key)
        if torch.equal(_bits(found), _bits(expected)):
            return Similarity(SAME)
        if expected.dtype not in _MANTISSA_BITS:
            return Similarity(DIFFERENT, _share(*_group_norms(_bits(found), _bits(expected))))
        share = max(2.0 ** -_MANTISSA_BITS[expected.dtype], self._least_tolerance)
        errors, sizes = _group_norms(found, expected)
        error = _share(errors, sizes)
        if not errors.isfinite().all():
            return Similarity(DIFFERENT, math.inf)
        if (errors <= share * sizes).all():
            return Similarity(CLOSE, error)
        *_, roundings = _group_norms(found, expected, self._rounding(key))
        rounding = _share(roundings, sizes)
        allowed = torch.maximum(_MARGIN * roundings, max(_MARGIN * rounding, share) * sizes)
        return Similarity(CLOSE if (errors <= allowed).all() else DIFFERENT, error, rounding)

    def _inputs(self) -> list[Any]:
        return [it for it in self._copies.of_one_type() if it.dtype in _MANTISSA_BITS]

    def _rounding(self, key: int) -> Any:
        """The standard deviation of the rounding error, at each element of an output."""
        if key not in self._roundings:
            differences = (self._third_difference(key, seed) for seed in range(_LINES))
            norm = functools.reduce(torch.hypot, differences)
            self._roundings[key] = norm / math.sqrt(_LINES * sum(it**2 for it in _WEIGHTS))
        return self._roundings[key]

    def _third_difference(self, key: int, seed: int) -> Any:
        copies, wide = self._copies, _widened(self._expected(key))
        total = torch.zeros_like(wide)
        for steps, weight in enumerate(_WEIGHTS[1:], 1):
            copies.restore()
            for number, values in enumerate(self._inputs()):
                _move(values, steps, seed + _LINES * number)
            self._run_plain()
            total += weight * (_widened(copies.current(key)) - wide)
            copies.restore(everything=True)
        return total.nan_to_num_(0, 0, 0)


def _bits(values: Any) -> Any:
    return values.view(_INTEGERS.get(values.element_size(), torch.int8))


def _widened(values: Any) -> Any:
    return values if values.dtype == torch.float64 else values.float()


def _move(values: Any, steps: int, seed: int) -> None:
    """Move each value by `steps` equal steps, in place.

    It moves towards the middle of its binade, so that the exponent stays and the steps are exact.
    """
    mantissa = _MANTISSA_BITS[values.dtype]
    generator = torch.Generator(values.device).manual_seed(seed)
    for part in values.split(_CHUNK):
        bits, wide = _bits(part), _widened(part)
        step = torch.empty_like(bits).random_(
            1 + 2 ** max(mantissa - _STEP_BITS, 0), generator=generator
        )
        step = torch.where(bits & (1 << (mantissa - 1)) != 0, -step, step)
        is_movable = wide.isfinite() & (wide != 0)
        if not torch.equal(wide[is_movable], wide[is_movable].round()):  # Integers may be indices.
            bits += steps * step * is_movable


def _group_norms(found: Any, expected: Any, *others: Any) -> list[Any]:
    """The norms of the errors, of `expected` and of `others`, per group of differing elements."""
    norms = []
    for parts in zip(*(it.split(_CHUNK) for it in (found, expected, *others)), strict=True):
        ours, theirs, *rest = (it.double() for it in parts)
        differs = (ours != theirs) & ~(ours.isnan() & theirs.isnan())
        rows = torch.stack([it[differs] for it in (ours - theirs, theirs, *rest)])
        rows = torch.nn.functional.pad(rows, (0, -rows.shape[1] % _GROUP))
        norms.append(rows.reshape(len(rows), rows.shape[1] // _GROUP, _GROUP).norm(dim=2))
    return list(torch.cat(norms, 1))


def _share(parts: Any, sizes: Any) -> float:
    share = (parts.norm() / sizes.norm()).item() if parts.any() else 0.0
    return share if math.isfinite(share) else math.inf
