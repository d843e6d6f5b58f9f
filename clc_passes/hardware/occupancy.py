"""How many blocks an NVIDIA SM holds, worked out with no GPU."""

from .targets import Target

_REGISTERS_IN_QUARTER = 16384
_QUARTERS = 4
_REGISTER_STEP = 8
_SHARED_STEP = 128
_RESERVED_SHARED_BYTES = 1024
_MAX_REGISTERS = 255
_WARPS_AND_BLOCKS = {75: (32, 16), 80: (64, 32), 86: (48, 16), 87: (48, 16), 88: (48, 16)}
_WARPS_AND_BLOCKS |= dict.fromkeys((89, 110, 120, 121), (48, 24))
_OF_DATA_CENTRE_CHIPS = 64, 32


def blocks_per_sm(target: Target, warps: int, shared_bytes: int, registers: int = 1) -> int:
    max_warps, max_blocks = _WARPS_AND_BLOCKS.get(target.sm, _OF_DATA_CENTRE_CHIPS)
    for_warp = _round_up(registers, _REGISTER_STEP) * target.warp_size
    fitting_warps = min(max_warps, _REGISTERS_IN_QUARTER // for_warp * _QUARTERS)
    for_block = _round_up(shared_bytes + _RESERVED_SHARED_BYTES, _SHARED_STEP)
    fitting_blocks = (target.shared_memory_bytes + _RESERVED_SHARED_BYTES) // for_block
    return min(max_blocks, fitting_warps // warps, fitting_blocks)


def register_limit(target: Target, warps: int, blocks: int) -> int:
    """The most registers that a thread can have, if an SM is to hold so many blocks."""
    in_quarter = -(-warps * blocks // _QUARTERS)
    limit = _REGISTERS_IN_QUARTER // (in_quarter * target.warp_size)
    return min(limit - limit % _REGISTER_STEP, _MAX_REGISTERS)


def _round_up(number: int, step: int) -> int:
    return -(-number // step) * step
