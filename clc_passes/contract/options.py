"""Declares the loop's options.

The op's attributes, the DSLs' keywords and the manual derive from it.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, TypeVar, get_type_hints

from ..errors import CompileError, suggestion
from ..hardware.limits import MAX_TILES
from .strategies import AUTO, STRATEGY_NAMES
from .values import Flag, Integer, Kind, OneOf, Switch, WarpRange

GRID_ORDER, LONGEST_FIRST = "grid", "longest-first"
MAX_STAGES = 16
MAX_BATCH = 128
"""It bounds the imbalance when heavy tiles follow light ones, and so land in one batch."""

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Option:
    kind: Kind
    doc: str
    default_doc: str = "off"
    in_triton: str | None = None
    """The keyword in Triton, if there is one. MLIR and CuTe DSL use the option's own name."""
    is_per_role: bool = False
    """Whether it applies to one loop. Other options apply to the kernel, and any role may state
    them."""
    excludes: tuple[str, str] | None = None
    """An option that cannot go with this one, and why."""


class LoopOptions(NamedTuple):
    """It is a tuple because Triton stores its options as JSON. So add new fields at the end."""

    strategy: Annotated[
        str,
        Option(
            OneOf(STRATEGY_NAMES),
            "How workers get their tiles. A strategy given to the compiler wins, unless it is "
            "`auto`.",
            "`auto`",
            in_triton="strategy",
        ),
    ] = AUTO
    swizzle: Annotated[
        int | None,
        Option(
            Integer(1, MAX_TILES),
            "Runs the tiles in groups of this many rows (y), column by column, which keeps a "
            "matmul's operands in the L2 cache. With clusters, a row is a row of clusters.",
            in_triton="swizzle",
        ),
    ] = None
    max_workers: Annotated[
        int | None,
        Option(
            Integer(1, MAX_TILES),
            "The most workers that a launch may start. That leaves whole SMs to other kernels "
            "only if one worker fills an SM. `clc` and `grid` refuse it.",
            "all that fit",
            in_triton="max_workers",
        ),
    ] = None
    claim: Annotated[
        str | None,
        Option(
            OneOf(("early", "late")),
            "Whether the next tile is claimed before the body, which hides the latency, or after "
            "it, which balances better. An early claim under `atomic` takes one tile, or with "
            "`even_tiles` the next run. "
            "`static` and `grid` make no claims.",
            "early under `clc` or `even_tiles`, else late",
            in_triton="claim",
        ),
    ] = None
    max_batch: Annotated[
        int | None,
        Option(
            Integer(1, MAX_BATCH),
            "The most tiles that `atomic` claims at once. It sizes its batches by their time, up "
            "to this. Other strategies have no batches.",
            str(MAX_BATCH),
            in_triton="max_batch",
            excludes=("even_tiles", "claims long runs in place of batches"),
        ),
    ] = None
    even_tiles: Annotated[
        bool,
        Option(
            Flag(),
            "Says that the tiles cost about the same. `atomic` then claims long runs of them. It "
            "and `static` put a run in one `scf.for`, which Triton or a later pass can pipeline. "
            "Other strategies ignore it.",
            in_triton="flatten",
        ),
    ] = False
    stages: Annotated[
        int | None,
        Option(
            Integer(1, MAX_STAGES),
            "The slots in the ring that hands tiles to the warps. More let one role run further "
            "ahead of another.",
            "2 with clusters or roles, else no ring",
        ),
    ] = None
    dependent_launch: Annotated[
        bool,
        Option(
            Flag(),
            "The kernel may start before the previous one in its stream ends. It waits for that "
            "one at its start, and lets the next one start after the loop. To run set-up before "
            "the wait, put a `griddepcontrol.wait` of your own ahead of the loop. Needs sm_90. "
            "CuTe DSL then sets `use_pdl`; in Triton, launch with `launch_pdl=True` instead.",
        ),
    ] = False
    overlap_tiles: Annotated[
        bool,
        Option(
            Flag(),
            "Leaves out the barrier between tiles: the body orders its shared memory by itself.",
            is_per_role=True,
        ),
    ] = False
    warps: Annotated[
        tuple[int, int] | None,
        Option(
            WarpRange(),
            "Makes this loop a warp role: only these warps run it, and every role sees the same "
            "tiles in the same order. No barrier lies between a role's tiles.",
            "the whole block",
            is_per_role=True,
        ),
    ] = None
    issuer: Annotated[
        bool,
        Option(
            Flag(),
            "This role's first thread claims the tiles. An issuer with an empty body is a "
            "dedicated scheduler warp.",
            "the role with the lowest warp",
            is_per_role=True,
        ),
    ] = False
    order: Annotated[
        str,
        Option(
            OneOf((AUTO, GRID_ORDER, LONGEST_FIRST)),
            "Whether tiles start in the grid's order, or [the longest first](plans.md). `auto` is "
            "the grid's, except in a kernel with a split, and in a Triton launch where the longest "
            "first is timed as faster.",
            "`auto`",
            in_triton="order",
        ),
    ] = AUTO
    split: Annotated[
        bool | None,
        Option(
            Switch(),
            "With True, the library may [cut the kernel's reduction loop](plans.md), and so add "
            "floats in another order. With False, tiles stay whole, even where the kernel calls "
            "`split_range`.",
            "cut only where the kernel calls `split_range`",
            in_triton="split",
        ),
    ] = None
    batch_invariant: Annotated[
        bool,
        Option(
            Flag(),
            "A tile's bits depend on its own range and data alone, and not on other tiles, the "
            "grid, the workers, a graph or free memory. Long tiles are still cut.",
            in_triton="batch_invariant",
        ),
    ] = False

    def stated(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        defaults = self._field_defaults
        return {name: it for name, it in self._asdict().items() if it != defaults[name]}


OPTIONS: dict[str, Option] = {
    name: hint.__metadata__[0]
    for name, hint in get_type_hints(LoopOptions, include_extras=True).items()
}


class Keywords:
    """One front end's names for the options that it takes."""

    def __init__(self, keyword_of: Mapping[str, str]) -> None:
        self._keyword_of = keyword_of
        self.names = {keyword: name for name, keyword in keyword_of.items()}
        """The option's name for each keyword."""

    def parse(self, given: Mapping[str, Any], base: LoopOptions | None = None) -> LoopOptions:
        """Check a user's keywords, and apply them to `base`.

        None stands for an option's default.
        """
        changes = {}
        for keyword, value in given.items():
            if keyword not in self.names:
                raise CompileError(
                    f"the loop has no option '{keyword}'; {suggestion(keyword, self.names)}"
                )
            name = self.names[keyword]
            kind = OPTIONS[name].kind
            if value is not None and not kind.accepts(value):
                raise CompileError(
                    f"loop option '{keyword}' must be {kind.in_python}, found {value!r}"
                    + kind.hint(value)
                )
            changes[name] = LoopOptions._field_defaults[name] if value is None else value
        options = (base or LoopOptions())._replace(**changes)
        if conflict := self.conflict(options):
            raise CompileError(f"the loop {conflict[1]}")
        return options

    def conflict(self, options: LoopOptions) -> tuple[str, str] | None:
        """An option that cannot go with another one that is set, and the message for that."""
        stated = options.stated()
        for name in stated:
            other, reason = OPTIONS[name].excludes or ("", "")
            if other in stated:
                first, second = self._keyword_of[name], self._keyword_of[other]
                return name, f"has '{first}', but '{second}' {reason}; remove one of them"
        return None

    def shown_on(self, function: _Function) -> _Function:
        """Make `help` and `inspect` list the keywords in place of the function's `**options`."""
        signature = inspect.signature(function)
        *own, _ = signature.parameters.values()
        only, defaults = inspect.Parameter.KEYWORD_ONLY, LoopOptions._field_defaults
        keywords = [
            inspect.Parameter(keyword, only, default=defaults[name])
            for keyword, name in self.names.items()
        ]
        vars(function)["__signature__"] = signature.replace(parameters=[*own, *keywords])
        return function


ATTRIBUTE_KEYWORDS = Keywords({name: name for name in OPTIONS})
TRITON_KEYWORDS = Keywords({name: it.in_triton for name, it in OPTIONS.items() if it.in_triton})
