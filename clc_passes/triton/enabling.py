"""`enable`, which switches the library on for kernels that have no decorator."""

from typing import Any

from ..contract.options import TRITON_KEYWORDS
from ..errors import CompileError
from .internals import caches, rules
from .internals.options_key import EVERY_KERNEL, PATTERN, LaunchPolicy
from .pytorch import inductor, runners
from .unknown import warn_of_unknown_triton


class Enabled:
    """The result of `enable`. At the end of a `with`, its pattern is switched off again."""

    def __init__(self, rule: rules.Rule) -> None:
        self._rule = rule

    def __enter__(self) -> None:
        if not warn_of_unknown_triton():
            rules.switch(self._rule, True)

    def __exit__(self, *_: object) -> None:
        rules.switch(self._rule, False)


@TRITON_KEYWORDS.shown_on
def enable(pattern: str = "*", **options: Any) -> Enabled:
    """Launch each Triton kernel whose name matches as under `@persistent(**options)`.

    `pattern` is a glob: `*` stands for any text. It applies in all threads, to kernels that are
    already defined, and to those that Inductor writes. Of two matching patterns, the later wins.
    """
    return switched_on(pattern, options)


def switched_on(pattern: str, options: dict[str, Any], prepares_forms: bool = False) -> Enabled:
    if not isinstance(pattern, str) or not pattern:
        raise CompileError(
            f"enable() takes a pattern of kernels' names, such as 'attention*', found {pattern!r}; "
            "to wrap one kernel, call persistent(kernel)"
        )
    policy = LaunchPolicy(PATTERN if pattern.strip("*") else EVERY_KERNEL, prepares_forms)
    enabled = Enabled(rules.Rule(pattern, TRITON_KEYWORDS.parse(options), policy))
    enabled.__enter__()
    return enabled


def _follow_rules() -> None:
    caches.follow_rules()
    inductor.switch(runners.under_rules, bool(rules.active))


rules.listeners.append(_follow_rules)
