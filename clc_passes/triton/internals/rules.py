"""The patterns that `enable` has switched on."""

import fnmatch
import threading
from collections.abc import Callable
from dataclasses import dataclass

from ...contract.options import LoopOptions
from .options_key import LaunchPolicy


@dataclass(frozen=True, eq=False)
class Rule:
    pattern: str
    options: LoopOptions
    policy: LaunchPolicy


active: tuple[Rule, ...] = ()
"""The newest rule is last. Each change makes a new tuple, so a launch can detect it with `is`."""
listeners: list[Callable[[], None]] = []
"""Called after each change."""
_lock = threading.RLock()


def matching(name: str) -> Rule | None:
    return next((it for it in reversed(active) if fnmatch.fnmatchcase(name, it.pattern)), None)


def switch(rule: Rule, is_on: bool) -> None:
    global active
    with _lock:
        if is_on != (rule in active):
            active = (*active, rule) if is_on else tuple(it for it in active if it is not rule)
            for listener in listeners:
                listener()
