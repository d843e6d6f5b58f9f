"""Chooses autotuning configs by position, since nothing can be timed without a GPU."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from ...hardware.targets import Target
from .devices import (
    check_resources,
)


class Tuning:
    """Lets each autotuner choose the config at `index`, or the next one that fits the chip."""

    def __init__(self, target: Target) -> None:
        self.index, self._target = 0, target
        self.most_configs = 0
        self.choices: list[tuple[Any, Any]] = []
        """Each tuner that has chosen, with its config."""
        self._latest: tuple[Any, Any] = None, None

    def restart(self, index: int) -> None:
        for tuner, _ in self.choices:
            tuner.cache.clear()
        self.index, self.most_configs, self.choices = index, 0, []

    def bench(self, tuner: Any, *arguments: Any, config: Any, **keywords: Any) -> list[float]:
        """Stand in for timing a config. Only the chosen one gets a finite time.

        A new `nargs` on the tuner marks a new launch.
        """
        if self._latest[0] is not tuner.nargs:
            self._latest = tuner.nargs, self._choose(tuner, arguments, keywords)
            self.choices.append((tuner, self._latest[1]))
        return [1.0 if config == self._latest[1] else float("inf")] * 3

    def _choose(self, tuner: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        from triton import OutOfResources
        from triton.compiler.errors import CompileTimeAssertionFailure
        from triton.runtime.errors import PTXASError

        configs = list(tuner.prune_configs(keywords))
        self.most_configs = max(self.most_configs, len(configs))
        first = self.index % len(configs)
        for config in configs[first:] + configs[:first]:
            settings = keywords | config.all_kwargs()
            if config.pre_hook:
                config.pre_hook(tuner.nargs | settings)
            with contextlib.suppress(OutOfResources, CompileTimeAssertionFailure, PTXASError):
                if kernel := tuner.fn.run(*arguments, **settings | {"warmup": True}):
                    check_resources(kernel, self._target)
                return config
        return configs[first]
