"""The candidates: the forms that a kernel's launches may take in place of the plain one."""

import functools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from ...errors import CompileError
from ..lowering.traits import Traits
from ..warning import cause_of
from . import autotuning
from .options_key import LaunchPolicy
from .refusals import target_of
from .store import Store


class Analysis(NamedTuple):
    """What the analysis of a kernel has found."""

    traits: Traits | None = None
    """None if the kernel's launches cannot choose a form."""
    plain_reason: str | None = None
    whole_reason: str = ""
    has_plan: bool = False

    @classmethod
    def of(cls, fields: dict[str, Any]) -> "Analysis":
        """Read it from the `clc_*` fields of a kernel's metadata."""
        traits = Traits(**fields["clc_traits"]) if fields["clc_traits"] else None
        reasons = fields["clc_plain_reason"], fields["clc_whole_reason"]
        return cls(traits, *reasons, bool(fields["clc_plan"]))


class Candidates:
    """One kernel's analysis and candidate forms. Each is computed only when it is first needed."""

    def __init__(
        self, metadata: Any, policy: LaunchPolicy, store: Store,
        analyse: Callable[[], dict[str, Any]], recompile: Callable[..., Any],
        may_loop: bool = True,
    ) -> None:  # fmt: skip
        self.policy, self.store, self.may_loop = policy, store, may_loop
        self._target, self._analyse, self._recompile = target_of(metadata), analyse, recompile
        self.kernels: dict[str, Any] = {}
        self.dropped: dict[str, str] = {}
        """The reason for each form that failed, and is no longer tried."""
        self.lock = threading.RLock()

    @functools.cached_property
    def analysis(self) -> Analysis:
        try:
            return Analysis.of(self._analyse())
        except Warning:
            raise  # The user has turned our warnings into errors.
        except Exception as error:
            reason = f"the analysis failed: {cause_of(error)}"
            return Analysis(plain_reason=reason, whole_reason=reason)

    def names(self, tiles: int) -> list[str]:
        """The forms that are worth timing on a grid of so many tiles."""
        traits = self.analysis.traits
        return autotuning.candidates(traits, self._target, tiles) if traits else []

    def prepare(self) -> None:
        """Compile every form that any launch could want."""
        for name in self.names(autotuning.LEAST_TILES):
            self.kernel(name)

    def kernel(self, name: str) -> Any:
        """The compiled form, or None if it is dropped."""
        with self.lock:
            if name not in self.kernels and name not in self.dropped:
                self._compile(name)
            return None if name in self.dropped else self.kernels[name]

    def _compile(self, name: str) -> None:
        if refusal := self.store.read("refusal", name):
            self.dropped[name] = refusal
            return
        try:
            self.kernels[name] = self._recompile(**autotuning.options_of(name), is_candidate=True)
        except Exception as error:
            self.dropped[name] = cause_of(error)
            if isinstance(error, CompileError):  # Other errors, such as a full disk, may not last.
                self.store.write(self.dropped[name], "refusal", name)
