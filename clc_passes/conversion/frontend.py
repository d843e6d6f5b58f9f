"""What a compiler tells the lowering about itself, and about the form that a kernel gets."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any

from ..analysis.cuts.refusal import warn_of_whole_tiles
from ..analysis.effects import OP_TABLE, Rows
from ..analysis.roles import Role
from ..contract.options import ATTRIBUTE_KEYWORDS
from ..contract.strategies import AUTO, check_strategy_name
from ..errors import CompileError, OpError, Phrase, shown
from ..hardware.limits import MAX_CLUSTER_BLOCKS, MAX_THREADS, Dim3
from ..hardware.targets import Target, find_target
from ..ir.bindings import Operation
from ..ir.builder import Builder
from ..ir.locations import place_of
from .machines import make_machine
from .machines.base import Machine
from .planning.language import Language
from .respelling import Lack


class Frontend:
    """Derive a class from this one, and state only what differs from upstream MLIR."""

    rows: Rows | Sequence[Rows] = ()
    """What its own ops mean. They join the one table as soon as the class is defined."""
    lacks: Lack = Lack.ALL
    """What its back end cannot take. The lowering then uses a spelling that all of them can."""
    terms: Mapping[str, str] = MappingProxyType({})
    """What its users call an op, by the op's name, and its own words for any `Phrase`."""
    subjects: Mapping[str, str] = MappingProxyType({})
    """What an error about an op starts with, where that differs from the op's term."""

    def __init_subclass__(cls) -> None:
        own = vars(cls).get("rows", ())
        for rows in [own] if isinstance(own, Rows) else own:
            OP_TABLE.add(rows)

    def machine(self, kernel: Operation, target: Target) -> Machine:
        """Emits the scheduler's barriers, shared state and parameters into a kernel."""
        return make_machine(kernel, target)

    def language(self, builder: Builder) -> Language:
        """Copies, stores and loads the kernel's own values, for a plan."""
        return Language(builder)

    def roles(self, kernel: Operation) -> tuple[Role, ...] | None:
        """The warp roles, if the language has its own way to specialise warps."""
        return None

    def stays_whole(self, refusal: OpError) -> None:
        """Called when `split=True` cannot cut a kernel's tiles."""
        warn_of_whole_tiles(refusal.message, refusal.place or place_of(refusal.location))

    def subject_of(self, op_name: str) -> str | None:
        return self.subjects.get(op_name) or self.terms.get(op_name)

    def reworded(self, error: OpError) -> OpError:
        """Put an error's fields into the users' terms, and give it its line of source."""
        if error.is_reworded:
            return error
        if error.subject == f"'{error.op_name}' op":
            error.subject = self.subject_of(error.op_name) or error.subject
        # Phrases come first, since they may name ops.
        for key in sorted(self.terms, key=lambda it: not isinstance(it, Phrase)):
            old, new = key if isinstance(key, Phrase) else f"'{key}'", self.terms[key]
            error.cause, error.fix = error.cause.replace(old, new), error.fix.replace(old, new)
        error.place, error.is_reworded = place_of(error.location), True
        return error

    @contextmanager
    def wording(self) -> Iterator[None]:
        """Reword the errors that are raised inside."""
        try:
            yield
        except OpError as error:
            self.reworded(error)
            raise


class Form:
    """The form that one kernel is to get, and what its launch will be.

    `options` are those of the loop, and win over a written loop's own. `block` and `cluster` are
    for a kernel that does not state them. A `preferred_cluster` is a larger shape that the hardware
    may use where it fits. `may_start_early` says that a launch may overlap the previous kernel.
    Without `wrap`, a kernel that has no loop is left a plain grid.
    """

    def __init__(
        self,
        target: str | Target,
        strategy: str = AUTO,
        *,
        block: Sequence[int] | None = None,
        cluster: Sequence[int] | None = None,
        preferred_cluster: Sequence[int] | None = None,
        may_start_early: bool = False,
        wrap: bool = True,
        **options: Any,
    ) -> None:
        check_strategy_name(strategy)
        self.target = target if isinstance(target, Target) else find_target(str(target))
        self.strategy = strategy
        self.block = _shape("block", block, MAX_THREADS)
        self.cluster = _shape("cluster", cluster, MAX_CLUSTER_BLOCKS)
        self.preferred_cluster = _shape("preferred_cluster", preferred_cluster, MAX_CLUSTER_BLOCKS)
        self.may_start_early, self.wrap = may_start_early, wrap
        self.options = ATTRIBUTE_KEYWORDS.parse(options)


def _shape(name: str, sizes: Any, most: int) -> Dim3 | None:
    if sizes is None:
        return None
    given = tuple(sizes) if isinstance(sizes, Sequence) else (sizes,)
    if not 1 <= len(given) <= 3 or not all(type(it) is int and it > 0 for it in given):
        raise CompileError(f"'{name}' must be one to three positive ints, found {shown(sizes)}")
    if math.prod(given) > most:
        raise CompileError(
            f"the {name} shape {shown(given)} is too large; use at most {most} in all"
        )
    x, y, z = (*given, 1, 1)[:3]
    return x, y, z
