"""How a lowered kernel is launched."""

from dataclasses import dataclass

COUNTER_BYTES = 8


@dataclass(frozen=True)
class LaunchConvention:
    """How a lowered kernel is launched. It is kept on the kernel, as `clc.launch`."""

    strategy: str = "grid"
    max_workers: int | None = None
    dependent_launch: bool = False

    @property
    def takes_grid(self) -> bool:
        """Whether workers are launched along x, with the logical grid as three more i32s."""
        return self.strategy not in ("grid", "clc")

    @property
    def takes_counter(self) -> bool:
        """Whether a pointer to `COUNTER_BYTES` of zeroes follows the grid. They end as zeroes."""
        return self.takes_grid and self.strategy != "static"

    @property
    def parameters(self) -> tuple[str, ...]:
        """The types that follow the author's parameters."""
        return ("i32",) * 3 * self.takes_grid + ("!llvm.ptr<1>",) * self.takes_counter
