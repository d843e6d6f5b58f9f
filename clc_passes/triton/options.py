"""The options that `persistent` takes, and that a launch or an autotuner's config may override."""

from typing import NamedTuple

from ..conversion.strategy import check_strategy_name
from ..dialect.kernel import MAX_TILES
from ..dialect.loop import MAX_BATCH
from ..errors import CompileError

_LIMITS = {"swizzle": MAX_TILES, "max_workers": MAX_TILES, "max_batch": MAX_BATCH}


class LoopOptions(NamedTuple):
    """Attributes of `clc.persistent_loop`. A tuple, since Triton keeps its options as JSON."""

    strategy: str = "auto"
    swizzle: int | None = None
    max_workers: int | None = None
    claim: str | None = None
    max_batch: int | None = None

    def checked(self) -> "LoopOptions":
        check_strategy_name(self.strategy)
        for name, most in _LIMITS.items():
            value = getattr(self, name)
            if value is not None and not (type(value) is int and 1 <= value <= most):
                raise CompileError(
                    f"{name} must be None or an int from 1 to {most}, found {value!r}"
                )
        if self.claim not in (None, "early", "late"):
            raise CompileError(f"claim must be None, 'early' or 'late', found {self.claim!r}")
        return self
