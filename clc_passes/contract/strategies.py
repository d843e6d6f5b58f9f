"""The strategies: the ways in which a worker gets its next tile."""

from dataclasses import dataclass

from ..errors import CompileError, suggestion

AUTO = "auto"


@dataclass(frozen=True)
class Strategy:
    """One row of `STRATEGIES`.

    The file of the same name in `conversion/schedulers/` implements it.
    """

    name: str
    how: str
    advice: str
    takes_grid: bool = False
    """Whether the host starts only some workers, and passes the logical grid as arguments."""
    takes_counter: bool = False
    least_sm: int = 0
    is_automatic: bool = False
    """Whether `auto` may choose it. `auto` takes the first such row that can run the kernel."""
    is_for_tests: bool = False


STRATEGIES = {
    strategy.name: strategy
    for strategy in (
        Strategy(
            "clc",
            "A worker asks the hardware to cancel a block that has not started, and runs its tile.",
            "It is what `auto` takes on Blackwell.",
            least_sm=100,
            is_automatic=True,
        ),
        Strategy(
            "atomic",
            "Workers claim batches of tiles from a counter in global memory.",
            "It is what `auto` takes on other chips, and with `max_workers`.",
            takes_grid=True,
            takes_counter=True,
            is_automatic=True,
        ),
        Strategy(
            "static",
            "Each worker steps through the tiles with a fixed stride.",
            "The tiles cost the same, and no other kernel shares the GPU.",
            takes_grid=True,
        ),
        Strategy(
            "grid",
            "Each tile gets a block of its own, as in an ordinary launch.",
            "You want a baseline to measure against.",
        ),
        Strategy(
            "clc-standin",
            "The slots, barriers and fences of `clc`, with a counter in place of the hardware.",
            "You test the `clc` protocol without a Blackwell card.",
            takes_grid=True,
            takes_counter=True,
            least_sm=90,
            is_for_tests=True,
        ),
    )
}
STRATEGY_NAMES = (AUTO, *STRATEGIES)
PLAIN_GRID = STRATEGIES["grid"]


def check_strategy_name(name: str) -> None:
    if name not in STRATEGY_NAMES:
        raise CompileError(f"unknown strategy '{name}'; {suggestion(str(name), STRATEGY_NAMES)}")
