"""How a worker gets its tiles. Each strategy has a file of its name, with a `SCHEDULER` in it."""

import importlib

from ...contract.options import LoopOptions
from ...contract.strategies import Strategy
from .base import Scheduler


def scheduler_class(strategy: Strategy, options: LoopOptions) -> type[Scheduler]:
    """Under `even_tiles` it is the file's `EVEN_SCHEDULER`, if it has one."""
    module = importlib.import_module(f"{__name__}.{strategy.name.replace('-', '_')}")
    even = getattr(module, "EVEN_SCHEDULER", None) if options.even_tiles else None
    return even or module.SCHEDULER
