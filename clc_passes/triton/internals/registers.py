"""Limits a form's registers, so that as many of its blocks fit on an SM as the plain kernel's."""

import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from ...hardware.occupancy import blocks_per_sm, register_limit
from ...hardware.targets import Target
from .cubin_tools import resource_report
from .options_key import request_in
from .splice import limit_registers

_REGISTERS_FOR_A_SPILLED_BYTE = 2.5
"""Spilling more than a tenth of a thread's registers costs more than the lost blocks would."""
_SPILLED_BYTES_IN_A_PLAN = 2
"""Per register. A plan and a join may spill more, since an uncut tile hardly runs their code."""
_PLANS_OWN_SPILLED_BYTES = 96
"""A plan needs about 56 registers, so it spills this much under the lowest limit, which is 32."""
_GAIN_WORTH_A_SPILLING_PLAN = 1.25
"""The least gain in blocks per SM. Such spills make a small launch about 3 us longer."""
_LARGE_JOIN_BYTES_FOR_A_THREAD = 32


class Usage(NamedTuple):
    registers: int
    stack_bytes: int


def usage_of(cubin: bytes) -> Usage:
    found = re.findall(r"REG:(\d+) STACK:(\d+)", resource_report(cubin))
    return max(Usage(int(registers), int(stack)) for registers, stack in found)


class RegisterBudget:
    """Fits the forms of one kernel on an SM. `plain` gives the plain kernel's cubin, if needed."""

    def __init__(
        self, plain: Callable[[], bytes], assemble: Callable[[str], bytes], target: Target,
        warps: int, shared_bytes: int,
    ) -> None:  # fmt: skip
        # Each usage takes a run of cuobjdump.
        self._usage = functools.cache(lambda ptx: usage_of(assemble(ptx)))
        self._plain_usage = functools.cache(lambda: usage_of(plain()))
        self._blocks = functools.partial(blocks_per_sm, target, warps, shared_bytes)
        self._limit = functools.partial(register_limit, target, warps)

    def keep_occupancy(self, wrapped: str, has_split: bool) -> tuple[str, bool]:
        """Return `wrapped` with a register limit if it needs one, and whether it lacks registers.

        With no limit, ptxas spends registers on whatever it can hoist out of the loop.
        """
        unlimited = self._blocks(self._usage(wrapped).registers)
        if unlimited == self._blocks(1):
            return wrapped, False
        reference = self._plain_usage()
        most = self._blocks(reference.registers)
        for wanted in range(most, unlimited, -1):
            limit = self._limit(wanted)
            limited = limit_registers(wrapped, limit)
            spilled = self._usage(limited).stack_bytes - reference.stack_bytes
            if is_small_spill(spilled, limit):
                return limited, wanted < most
            in_plan = max(limit * _SPILLED_BYTES_IN_A_PLAN, _PLANS_OWN_SPILLED_BYTES)
            gains_enough = wanted >= unlimited * _GAIN_WORTH_A_SPILLING_PLAN
            if has_split and gains_enough and spilled <= in_plan:
                return limited, True
        if has_split and ".maxnreg" not in wrapped:
            # Unless it is told how many registers it may use, ptxas recomputes values in the loop.
            # More blocks than the plain kernel's would also let even tiles crowd on some SMs.
            wrapped = limit_registers(wrapped, self._limit(min(unlimited, most)))
        return wrapped, unlimited < most

    def if_it_fits(self, changed: str, ptx: str) -> str | None:
        """Return `changed` at the occupancy of `ptx` or the plain kernel, or None if it spills."""
        own, before = (self._blocks(self._usage(it).registers) for it in (changed, ptx))
        if own < before:
            wanted = min(before, self._blocks(self._plain_usage().registers))
            if own < wanted:
                changed = limit_registers(changed, self._limit(wanted))
        usage = self._usage(changed)
        spilled = usage.stack_bytes - self._usage(ptx).stack_bytes
        return changed if is_small_spill(spilled, usage.registers) else None


def needs_smaller_join(metadata: Any) -> bool:
    if not getattr(metadata, "clc_lacks_registers", False) or not metadata.clc_plan:
        return False
    threads = metadata.num_warps * metadata.warp_size
    is_large = metadata.clc_plan["slot_bytes"] >= threads * _LARGE_JOIN_BYTES_FOR_A_THREAD
    return is_large and not request_in(metadata._asdict()).saves_registers


def is_small_spill(byte_count: int, registers: int) -> bool:
    return byte_count * _REGISTERS_FOR_A_SPILLED_BYTE <= registers
