"""One scheduler for each strategy."""

from .atomic import AtomicScheduler
from .base import Scheduler
from .clc import ClcScheduler
from .clc_standin import StandInScheduler
from .grid import GridScheduler
from .runs import HalvingScheduler, WholeColumnScheduler
from .static import StaticScheduler

SCHEDULERS: dict[str, type[Scheduler]] = {
    "clc": ClcScheduler,
    "atomic": AtomicScheduler,
    "static": StaticScheduler,
    "grid": GridScheduler,
    "clc-standin": StandInScheduler,
}
EVEN_SCHEDULERS = SCHEDULERS | {"atomic": HalvingScheduler, "static": WholeColumnScheduler}
"""Under `even_tiles`."""
