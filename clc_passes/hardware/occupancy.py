"""How many blocks an NVIDIA SM holds, worked out with no GPU."""

from typing import Any

from .targets import Target

_REGISTERS_IN_QUARTER = 16384
_QUARTERS = 4
_REGISTER_STEP = 8
_SHARED_STEP = 128
_RESERVED_SHARED_BYTES = 1024
_MAX_REGISTERS = 255

# The warps, blocks and named barriers of an SM. Barriers are a limit only from sm_90 on.
_CAPACITIES = {
    75: (32, 16, 32),
    80: (64, 32, 64),
    **dict.fromkeys((86, 87, 88), (48, 16, 16)),
    **dict.fromkeys((90, 100), (64, 32, 64)),
    103: (64, 32, 32),
    107: (64, 16, 16),
    **dict.fromkeys((89, 110, 120, 121), (48, 24, 24)),
}


def blocks_per_sm(target: Target, warps: int, shared_bytes: int, registers: int = 1) -> int:
    return min(block_limits(target, warps, shared_bytes, registers))


def block_limits(
    target: Target, warps: Any, shared_bytes: Any, registers: Any, number: Any = int
) -> list[Any]:
    """The blocks that each resource allows. For sizes in IR, `number` makes a constant."""
    max_warps, max_blocks, _ = _CAPACITIES[target.sm]
    for_warp = _round_up(registers, _REGISTER_STEP) * target.warp_size
    for_block = _round_up(shared_bytes + _RESERVED_SHARED_BYTES, _SHARED_STEP)
    return [
        number(max_blocks),
        number(max_warps) // warps,
        number(_REGISTERS_IN_QUARTER) // for_warp * _QUARTERS // warps,
        number(target.shared_memory_bytes + _RESERVED_SHARED_BYTES) // for_block,
    ]


def blocks_sharing_tensor_memory(target: Target, columns: int, barriers: int) -> int:
    """The limit that tensor memory and named barriers set, beside `blocks_per_sm`."""
    return min(target.tensor_memory_columns // columns, _CAPACITIES[target.sm][2] // barriers)


def workers_sharing_sms(answer: int, multiprocessors: int, cluster_blocks: int, blocks: int) -> int:
    """The workers that fit with `blocks` on each SM, given the driver's `answer`.

    The driver counts one block on each SM for any kernel that allocates tensor memory.
    """
    return max(answer, min(answer, multiprocessors // cluster_blocks) * blocks)


def register_limit(target: Target, warps: int, blocks: int) -> int:
    """The most registers that a thread can have, if an SM is to hold so many blocks."""
    in_quarter = -(-warps * blocks // _QUARTERS)
    limit = _REGISTERS_IN_QUARTER // (in_quarter * target.warp_size)
    return min(limit - limit % _REGISTER_STEP, _MAX_REGISTERS)


def _round_up(number: Any, step: int) -> Any:
    return (number + (step - 1)) // step * step
