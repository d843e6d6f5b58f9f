"""The hooks that Triton's launcher calls just before and just after the driver."""

from typing import Any, TypeAlias

Hooks: TypeAlias = tuple[Any, Any, Any]
"""A launch's metadata, and the hooks that are called with it before and after the launch."""


def has_listeners(hook: Any) -> bool:
    return bool(getattr(hook, "calls", hook))


class TimedHooks:
    """Hooks that run a stopwatch inside the user's hooks, so that no Python code is timed."""

    def __init__(self, hooks: Hooks, stopwatch: Any) -> None:
        _, self._enter, self._leave = hooks
        self._stopwatch, self.has_launched = stopwatch, False

    def enter(self, metadata: Any) -> None:
        if has_listeners(self._enter):
            self._enter(metadata)
        if self._stopwatch:
            self._stopwatch.start()

    def leave(self, metadata: Any) -> None:
        self.has_launched = True
        if self._stopwatch:
            self._stopwatch.stop()
        if has_listeners(self._leave):
            self._leave(metadata)
