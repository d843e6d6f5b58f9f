"""Limits a form's registers, so that as many of its blocks fit on an SM as the plain kernel's."""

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


def keep_occupancy(
    wrapped: str,
    plain: Callable[[], bytes],
    assemble: Callable[[str], bytes],
    target: Target,
    warps: int,
    shared_bytes: int,
    has_split: bool,
) -> tuple[str, bool]:
    """Return `wrapped` with a register limit if it needs one, and whether it lacks registers.

    With no limit, ptxas spends registers on whatever it can hoist out of the loop.
    """

    def blocks(registers: int) -> int:
        return blocks_per_sm(target, warps, shared_bytes, registers)

    unlimited = blocks(usage_of(assemble(wrapped)).registers)
    if unlimited == blocks(1):
        return wrapped, False
    reference = usage_of(plain())
    most = blocks(reference.registers)
    for wanted in range(most, unlimited, -1):
        limit = register_limit(target, warps, wanted)
        limited = limit_registers(wrapped, limit)
        spilled = usage_of(assemble(limited)).stack_bytes - reference.stack_bytes
        if is_small_spill(spilled, limit):
            return limited, wanted < most
        in_plan = max(limit * _SPILLED_BYTES_IN_A_PLAN, _PLANS_OWN_SPILLED_BYTES)
        gains_enough = wanted >= unlimited * _GAIN_WORTH_A_SPILLING_PLAN
        if has_split and gains_enough and spilled <= in_plan:
            return limited, True
    if has_split and ".maxnreg" not in wrapped:
        # Unless it is told how many registers it may use, ptxas recomputes values inside the loop.
        # More blocks than the plain kernel's would also let even tiles crowd on some SMs.
        wrapped = limit_registers(wrapped, register_limit(target, warps, min(unlimited, most)))
    return wrapped, unlimited < most


def if_it_fits(
    changed: str,
    ptx: str,
    plain: Callable[[], bytes],
    assemble: Callable[[str], bytes],
    target: Target,
    warps: int,
    shared_bytes: int,
) -> str | None:
    """Return `changed` at the occupancy of `ptx` or the plain kernel, or None if that spills."""

    def blocks(cubin: bytes) -> int:
        return blocks_per_sm(target, warps, shared_bytes, usage_of(cubin).registers)

    own, before = blocks(assemble(changed)), blocks(assemble(ptx))
    if own < before and own < (wanted := min(before, blocks(plain()))):
        changed = limit_registers(changed, register_limit(target, warps, wanted))
    usage = usage_of(assemble(changed))
    spilled = usage.stack_bytes - usage_of(assemble(ptx)).stack_bytes
    return changed if is_small_spill(spilled, usage.registers) else None


def needs_smaller_join(metadata: Any) -> bool:
    if not getattr(metadata, "clc_lacks_registers", False) or not metadata.clc_plan:
        return False
    threads = metadata.num_warps * metadata.warp_size
    is_large = metadata.clc_plan["slot_bytes"] >= threads * _LARGE_JOIN_BYTES_FOR_A_THREAD
    return is_large and not request_in(metadata._asdict()).saves_registers


def is_small_spill(byte_count: int, registers: int) -> bool:
    return byte_count * _REGISTERS_FOR_A_SPILLED_BYTE <= registers
