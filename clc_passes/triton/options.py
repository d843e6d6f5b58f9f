"""The options that `persistent` takes, and that a launch or an autotuner's config may override."""

from typing import Any, NamedTuple

from ..conversion.choice import check_strategy_name
from ..dialect.loop import MAX_BATCH
from ..errors import CompileError
from ..hardware.limits import MAX_TILES

_LIMITS = {"swizzle": MAX_TILES, "max_workers": MAX_TILES, "max_batch": MAX_BATCH}


class LoopOptions(NamedTuple):
    """Attributes of `clc.persistent_loop`. A tuple, since Triton keeps its options as JSON."""

    strategy: str = "auto"
    swizzle: int | None = None
    max_workers: int | None = None
    claim: str | None = None
    max_batch: int | None = None
    flatten: bool = False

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
        if type(self.flatten) is not bool:
            raise CompileError(f"flatten must be True or False, found {self.flatten!r}")
        if self.flatten and self.max_batch is not None:
            raise CompileError(
                "cannot use max_batch with flatten=True, which claims long runs of tiles in place "
                "of batches; leave one of them out"
            )
        return self

    def loop_attributes(self) -> dict[str, Any]:
        attributes = self._asdict()
        attributes["even_tiles"] = attributes.pop("flatten")
        return attributes
