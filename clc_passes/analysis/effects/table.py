"""The op table, which says what each op means. `upstream.py` and each front end add rows to it."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ...ir import symbols
from ...ir.bindings import Operation
from ...ir.traversal import own_name
from .. import grid_ids
from .kinds import Effect, EffectsByName, by_name


class Trait(enum.Flag):
    """A property of an op. Each member's text describes an op that has it."""

    NONE = 0
    CALLS = enum.auto()
    """It calls a function."""
    PURE = enum.auto()
    """Its results depend on its operands and the launch alone."""
    STATELESS = enum.auto()
    """It has no hidden state: equal operands and `PROPERTIES` give equal results."""
    ELEMENTWISE = enum.auto()
    """It calls a function for each element."""
    SAME_BITS = enum.auto()
    """It is a bitcast."""
    OWN_SLOT = enum.auto()
    """It allocates memory that only its thread can reach."""
    WRITES_NO_GLOBAL = enum.auto()
    """It never writes global memory, even if an operand points there."""
    NAMES_TILE = enum.auto()
    """It reads the tile's index."""
    WARP_WIDE = enum.auto()
    """The threads of a warp agree on its result."""
    BLOCK_WIDE = enum.auto()
    """The threads of a block agree on its result."""
    OF_PROGRAM = enum.auto()
    """All threads of a block run it together, on values that they share, as in Triton."""
    NESTS_RETURNS = enum.auto()
    """It is a kernel whose early returns were raised to `scf.if` ops that each end the tile."""


class Access(NamedTuple):
    """Describes an op that writes memory. Its remaining operands are the address and the mask."""

    stored: int | None = None
    """The position of the operand that it stores."""
    source: int | None = None
    """For a copy, the position of the source operand. The destination is the next one."""
    kinds: tuple[str, Mapping[object, str]] | None = None
    """For an atomic, the attribute that holds its kind, and the operator for each of its values."""
    operator: str = "assign"
    """How it combines its value with memory, if `kinds` is None."""


class Space(enum.Enum):
    GLOBAL = enum.auto()
    SHARED = enum.auto()
    OTHER = enum.auto()
    """Registers or tensor memory."""


PROPERTIES = ("axis", "predicate", "value", "start", "end")
"""The properties that tell opaque ops apart, which are those with `traversal.OPAQUE_PREFIX`.
The bindings do not list such an op's properties, so they are asked for by name."""


@dataclass(frozen=True)
class Rows:
    """What a front end's ops mean. Separate names in one string by white space.

    Nothing is assumed of an op that no row lists.
    """

    effects: Mapping[Effect, str] = field(default_factory=dict)
    """A name here also covers all longer dotted names. The longest match wins."""
    ids: Mapping[str, grid_ids.IdRead] = field(default_factory=dict)
    """The ops that read the block's index or the grid's size, by their whole names."""
    traits: Mapping[Trait, str] = field(default_factory=dict)
    operators: Mapping[str, str] = field(default_factory=dict)
    """Maps each operator of `analysis/reductions/lifting.py` to the ops that compute it."""
    accesses: Mapping[str, Access] = field(default_factory=dict)
    """The operands of the ops that write memory."""
    qualifiers: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For an opaque read, the properties that may make it see other threads' writes."""
    typed_qualifiers: str = ""
    """The reads whose qualifiers, such as `volatile`, are in their first operand's type."""
    symbols: Mapping[str, str] = field(default_factory=dict)
    """The attribute that names an op's callee."""
    assembly: Mapping[str, str] = field(default_factory=dict)
    """The attribute that has an op's inline assembly."""
    spaces: Mapping[str, Space] = field(default_factory=dict)
    """Where a pointer points, by a pattern that matches the start of its type."""
    splats: Mapping[str, str] = field(default_factory=dict)
    """The op that broadcasts a scalar to a type, by the type's first word."""
    worker_types: str = ""
    """Patterns for types that describe hardware, such as an MMA's descriptor, and hold no data."""


class OpTable:
    def __init__(self) -> None:
        self.effects = EffectsByName({})
        self.calls: set[str] = set()
        self.accesses: dict[str, Access] = {}
        self.qualifiers: dict[str, tuple[str, ...]] = {}
        self.typed_qualifiers: set[str] = set()
        self.spaces: dict[str, Space] = {}
        self.splats: dict[str, str] = {}
        self.worker_types: list[str] = []
        self._traits: dict[str, Trait] = {}
        self._operators: dict[str, str] = {}

    def add(self, rows: Rows) -> None:
        self.effects.add(rows.effects)
        for trait, names in rows.traits.items():
            for name in names.split():
                self._traits[name] = self._traits.get(name, Trait.NONE) | trait
        self.calls.update(name for name, it in self._traits.items() if Trait.CALLS in it)
        self._operators |= by_name(rows.operators)
        self.accesses |= {it: row for names, row in rows.accesses.items() for it in names.split()}
        self.qualifiers |= rows.qualifiers
        self.typed_qualifiers.update(rows.typed_qualifiers.split())
        self.spaces |= rows.spaces
        self.splats |= rows.splats
        self.worker_types += rows.worker_types.split()
        grid_ids.OWN_READS.update(rows.ids)
        symbols.SYMBOL_ATTRIBUTES.update(rows.symbols)
        symbols.ASSEMBLY_ATTRIBUTES.update(rows.assembly)

    def has(self, op: Operation, trait: Trait) -> bool:
        """Whether the op has a trait. A row such as `arith.` gives it to a whole dialect."""
        name = own_name(op)
        names = (name, name[: name.find(".") + 1])
        return any(trait & self._traits.get(it, Trait.NONE) for it in names)

    def operator(self, op: Operation) -> str | None:
        """The operator that the op computes. A call is looked up by the name of its callee."""
        name = own_name(op)
        return self._operators.get((name in self.calls and symbols.referenced_symbol(op)) or name)


OP_TABLE = OpTable()
