"""Loads that race with a write. They are faults only if their values reach an output.

Triton gives spare threads a copy of a small tile, which they load and never store. So a run only
records such loads. Trials then repeat the run, and give those loads other values.
"""

from __future__ import annotations

import ctypes
from dataclasses import dataclass, field
from typing import TypeAlias

from ...hardware.limits import Dim3
from .cpu_memory import cpu_view
from .rules import RuleError
from .sites import Site

Identity: TypeAlias = tuple[Dim3, int]
"""Identifies a thread across runs: the first block of its cluster, and its number there."""
_MAX_BYTES = 2**20


@dataclass
class RacingLoads:
    errors: dict[Site, RuleError] = field(default_factory=dict)
    """For each load, what to report if its value matters."""
    writers: dict[int, set[Identity]] = field(default_factory=dict)
    """The threads that write each byte on which a load races."""

    def add(self, address: int, size: int, writer: Identity) -> bool:
        """Record a racing write. Returns False if there are too many bytes for a trial."""
        for byte in range(address, address + size):
            self.writers.setdefault(byte, set()).add(writer)
        return len(self.writers) <= _MAX_BYTES


class Substitution:
    """In a trial, gives `values` to the loads at `sites`, unless a thread reads its own write."""

    def __init__(self, loads: RacingLoads, sites: set[Site], values: dict[int, int]) -> None:
        self.writers, self._sites, self._values = loads.writers, sites, values
        self._copies: dict[int, ctypes.Array[ctypes.c_uint8]] = {}

    def source(self, site: Site, reader: Identity, number: int, address: int, size: int) -> int:
        """The address for a load to read. `number` tells the resident threads apart."""
        if site not in self._sites:
            return address
        copy = (ctypes.c_uint8 * size).from_buffer_copy(cpu_view(address, size))
        for byte in range(address, address + size):
            if reader not in self.writers.get(byte, (reader,)):
                copy[byte - address] = self._values[byte]
        self._copies[number] = copy
        return ctypes.addressof(copy)
