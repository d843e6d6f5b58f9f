"""The effects that matter when a block runs more than one tile."""

import enum
from collections.abc import Mapping
from typing import TypeVar

_Entry = TypeVar("_Entry")


class Effect(enum.Flag):
    """What an op may do. Each member's text describes an op that has it."""

    NONE = 0
    """It computes its results from its operands."""

    READS = enum.auto()
    WRITES = enum.auto()
    OBSERVES = enum.auto()
    """It may read what another thread wrote during the launch: an atomic or a volatile load."""
    SPINS = enum.auto()
    """It contains a whole loop that reads global memory, and so may wait for another block."""
    FENCES = enum.auto()
    SHARED = enum.auto()
    """It uses shared memory, whatever its operands' types say."""
    ANYWHERE = enum.auto()
    """It is assembly that uses memory other than shared, whatever its operands' types say."""
    COPIES_IN = enum.auto()
    """It is a `cp.async`, which may still be running after the code that follows it."""
    BULK_IN = enum.auto()
    """It writes shared memory through the async proxy."""
    BULK_OUT = enum.auto()
    """It starts a copy out of shared memory that ends with its bulk group."""

    BY_THREAD = enum.auto()
    """Its results may differ between threads that give it the same operands."""
    BY_WORKER = enum.auto()
    """Its results depend on where or when it runs."""
    IN_CLUSTER = enum.auto()
    """It depends on the cluster that the block was launched in."""
    SEES_LAUNCH = enum.auto()
    """It reads the real grid, in a way that the lowering cannot rewrite."""

    WARP_SYNC = enum.auto()
    BLOCK_SYNC = enum.auto()
    GROUP_SYNC = enum.auto()
    """It may wait for some or all of the block's warps."""
    SPLITS_BARRIER = enum.auto()
    """It may wait for only some threads at barrier 0, which is the one between tiles."""
    GROUP_ARRIVE = enum.auto()
    CLUSTER_ARRIVE = enum.auto()
    CLUSTER_WAIT = enum.auto()

    INITS = enum.auto()
    """It initializes an mbarrier."""
    INVALIDATES = enum.auto()
    """It invalidates an mbarrier."""
    ALLOCATES = enum.auto()
    """It allocates tensor memory."""
    FREES = enum.auto()
    """It frees tensor memory."""
    RELINQUISHES = enum.auto()
    """It gives up the block's right to allocate tensor memory."""
    SETS_REGISTERS = enum.auto()
    EXITS = enum.auto()
    """It ends the thread."""
    SIGNALS = enum.auto()
    """It lets a dependent launch start."""
    AWAITS_GRID = enum.auto()
    """It waits for the stream's previous kernel."""
    REQUESTS = enum.auto()
    """It makes a CLC request."""

    GUARDED = enum.auto()
    """It is assembly with a predicate or a branch, so its other effects may not happen."""
    EXTERNAL = enum.auto()
    """It calls a function whose body is not in the module."""
    UNKNOWN = enum.auto()

    ATOMIC = READS | WRITES | OBSERVES | BY_THREAD
    SYNCS = WARP_SYNC | BLOCK_SYNC | GROUP_SYNC | CLUSTER_ARRIVE | CLUSTER_WAIT


class EffectsByName:
    """Maps dotted names to effects. The entry for the longest matching prefix wins."""

    def __init__(self, names_by_effect: Mapping[Effect, str]) -> None:
        self._effects: dict[tuple[str, ...], Effect] = {}
        self._found: dict[str, Effect] = {}
        self.add(names_by_effect)

    def add(self, names_by_effect: Mapping[Effect, str]) -> None:
        self._effects |= {_words(name): it for name, it in by_name(names_by_effect).items()}
        self._found.clear()

    def __getitem__(self, name: str) -> Effect:
        if name not in self._found:
            words = _words(name)
            prefixes = (words[:count] for count in range(len(words), 0, -1))
            known = (self._effects[it] for it in prefixes if it in self._effects)
            self._found[name] = next(known, Effect.UNKNOWN)
        return self._found[name]


def by_name(names_by_entry: Mapping[_Entry, str]) -> dict[str, _Entry]:
    """Invert a table whose values are names separated by white space."""
    return {name: entry for entry, names in names_by_entry.items() for name in names.split()}


def _words(name: str) -> tuple[str, ...]:
    return tuple(name.replace("::", ".").replace("_", ".").split("."))
