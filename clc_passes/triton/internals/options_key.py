"""The entries that we add to Triton's options, and so to its cache keys and metadata."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ...contract.convention import LaunchConvention
from ...contract.options import LoopOptions
from ...contract.plan import Plan

OPTIONS_KEY = "clc_options"
"""Holds the user's `LoopOptions`, as a dict."""
REQUEST_KEY = "clc_request"
"""Holds the `CompileRequest`."""
POLICY_KEY = "clc_policy"
"""Holds the `LaunchPolicy`. Only a launch has this entry, which is removed before the compile."""
DECORATOR, PATTERN, EVERY_KERNEL = "decorator", "pattern", "every kernel"
CHOSEN, NEVER, FORCED = "chosen", "never", "forced"


class CompileRequest(NamedTuple):
    """The options of a compile that the library sets itself, and users do not."""

    chooses_at_launch: bool = False
    """Whether `auto` may leave a wrapped kernel plain, for its launches to choose a form."""
    may_splice: bool = True
    """Whether the kernel's finished PTX may go into a template. If not, Triton sees the loop."""
    is_candidate: bool = False
    """Whether this is a form for `auto` to try, which must give the plain kernel's bits."""
    is_template: bool = False
    """Whether to compile only the code around a tile, for `splice.py`."""
    template_costs: Mapping[str, bool] | None = None
    """For a loop's template, the `CostHints` of the kernel that will be its tile."""
    records_address: int | None = None
    """Where the kernel is to record its tiles' times, for a timeline."""
    cuts: str = CHOSEN
    """Whether launches cut tiles where the plan chooses, never, or always, to test the join."""
    saves_registers: bool = False
    """Whether to use the slower join that needs fewer registers."""


class LaunchPolicy(NamedTuple):
    """How launches treat a kernel. It does not affect the binary."""

    asked_by: str = DECORATOR
    """What asked for the options. Under `enable`, a kernel that cannot take them runs plain."""
    prepares_forms: bool = False
    """Whether every form is compiled with the kernel, and not when a launch first needs it."""
    remembers: bool = True
    """Whether autotuning's choices are stored on disk, for other processes."""


def by_name(options: Any) -> dict[str, Any]:
    """The fields of a named tuple that differ from their defaults."""
    defaults = options._field_defaults
    return {name: it for name, it in options._asdict().items() if it != defaults[name]}


def options_in(stored: Mapping[str, Any]) -> LoopOptions:
    return LoopOptions(**stored.get(OPTIONS_KEY, {}))


def request_in(stored: Mapping[str, Any]) -> CompileRequest:
    return CompileRequest(**stored.get(REQUEST_KEY, {}))


def changed(stored: dict[str, Any], **changes: Any) -> dict[str, Any]:
    """A copy of Triton's options, with a changed `LoopOptions` or `CompileRequest`."""
    result = dict(stored)
    for key, record in ((OPTIONS_KEY, options_in(stored)), (REQUEST_KEY, request_in(stored))):
        own_changes = {name: changes[name] for name in record._fields if name in changes}
        result[key] = by_name(record._replace(**own_changes))
    return result


def convention_of(metadata: Any) -> LaunchConvention:
    plan = metadata.clc_plan and Plan(**metadata.clc_plan)
    max_workers = options_in(metadata._asdict()).max_workers
    return LaunchConvention.of(metadata.clc_strategy, max_workers, False, plan)
