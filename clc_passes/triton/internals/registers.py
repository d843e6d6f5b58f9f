"""Holds a wrapped kernel to the registers that keep the plain kernel's blocks on each SM."""

import re
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import triton

from ...hardware.occupancy import blocks_per_sm, register_limit
from ...hardware.targets import Target
from ..lowering.ttir import FLATTEN
from .options_key import options_in, request_in
from .refusals import target_of
from .splice import limit_registers

_REGISTERS_FOR_A_SPILLED_BYTE = 2.5
"""Spilling more than a tenth of a thread's registers costs more than the lost blocks would."""
_SPILLED_BYTES_IN_A_PLAN = 2
"""For each register. A plan and a join may spill more, as a tile that is whole hardly runs them."""
_GAIN_WORTH_A_SPILLING_PLAN = 1.25
"""In blocks on an SM. Such a plan makes a small launch about 3 us longer."""
_LARGE_JOIN_BYTES_FOR_A_THREAD = 32


class Usage(NamedTuple):
    registers: int
    stack_bytes: int


def usage_of(cubin: bytes) -> Usage:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    found = re.findall(r"REG:(\d+) STACK:(\d+)", report)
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
    """The PTX of `wrapped`, with a limit if it needs one, and whether registers are short. Left
    alone, ptxas spends registers on whatever it can hoist out of the loop."""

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
        if _is_small_spill(spilled, limit):
            return limited, wanted < most
        gains_enough = wanted >= unlimited * _GAIN_WORTH_A_SPILLING_PLAN
        if has_split and gains_enough and spilled <= limit * _SPILLED_BYTES_IN_A_PLAN:
            return limited, True
    if has_split and ".maxnreg" not in wrapped:
        # Unless it is told how many registers it may use, ptxas recomputes values inside the loop.
        wrapped = limit_registers(wrapped, register_limit(target, warps, unlimited))
    return wrapped, unlimited < most


def needs_smaller_join(metadata: Any) -> bool:
    if not getattr(metadata, "clc_lacks_registers", False) or not metadata.clc_plan:
        return False
    threads = metadata.num_warps * metadata.warp_size
    is_large = metadata.clc_plan["slot_bytes"] >= threads * _LARGE_JOIN_BYTES_FOR_A_THREAD
    return is_large and not request_in(metadata._asdict()).saves_registers


def _is_small_spill(byte_count: int, registers: int) -> bool:
    return byte_count * _REGISTERS_FOR_A_SPILLED_BYTE <= registers


def is_flattened_with_spills(kernel: Any) -> bool:
    is_flattened = FLATTEN in kernel.asm.get("ttir", "") and "cubin" in kernel.asm
    asked = options_in(kernel.metadata._asdict()).even_tiles
    return asked and is_flattened and usage_of(kernel.asm["cubin"]).stack_bytes > 0


def decline_flatten(flattened: Any, unflattened: Any) -> bool:
    """A fused loop carries the next tile's pointers too. If they do not fit, say so."""
    (registers, spilled), plain = (usage_of(it.asm["cubin"]) for it in (flattened, unflattened))
    added, metadata = spilled - plain.stack_bytes, flattened.metadata
    # Below the limit, a small spill is the assembler's own choice, to fit more blocks on an SM.
    is_full = registers >= register_limit(target_of(metadata), metadata.num_warps, blocks=1)
    is_declined = added > 0 and (is_full or not _is_small_spill(added, registers))
    if is_declined:
        code = flattened.src.fn.fn.__code__
        message = (
            f"flatten=True is ignored, since the fused loop would spill {spilled} bytes of each "
            "thread's registers; use smaller tiles, more warps or tensor descriptors, "
            "or leave flatten out"
        )
        warnings.warn_explicit(message, RuntimeWarning, code.co_filename, code.co_firstlineno)
    return is_declined
