"""The hooks that Triton's launcher calls just before and just after the driver."""

from typing import Any, TypeAlias

Hooks: TypeAlias = tuple[Any, Any, Any]
"""What Triton passes to the hooks of a launch, and those that it calls before and after it."""


def has_listeners(hook: Any) -> bool:
    return bool(getattr(hook, "calls", hook))


class TimedHooks:
    """Triton's launcher calls these just around the driver, so the time leaves out our own code."""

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
