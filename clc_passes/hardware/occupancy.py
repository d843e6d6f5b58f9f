"""How many blocks an NVIDIA SM holds, worked out with no GPU."""

from typing import Any

from .targets import Target

_REGISTERS_PER_PARTITION = 16384
_PARTITIONS_PER_SM = 4
_REGISTER_STEP = 8
_SHARED_STEP = 128
_RESERVED_SHARED_BYTES = 1024
_MAX_REGISTERS = 255


def blocks_per_sm(target: Target, warps: int, shared_bytes: int, registers: int = 1) -> int:
    return min(block_limits(target, warps, shared_bytes, registers))


def block_limits(
    target: Target, warps: Any, shared_bytes: Any, registers: Any, number: Any = int
) -> list[Any]:
    """How many blocks each resource allows.

    If the sizes are IR values, `number` makes a constant.
    """
    registers_per_warp = _round_up(registers, _REGISTER_STEP) * target.warp_size
    bytes_per_block = _round_up(shared_bytes + _RESERVED_SHARED_BYTES, _SHARED_STEP)
    return [
        number(target.capacity.blocks),
        number(target.capacity.warps) // warps,
        number(_REGISTERS_PER_PARTITION) // registers_per_warp * _PARTITIONS_PER_SM // warps,
        number(target.shared_memory_bytes + _RESERVED_SHARED_BYTES) // bytes_per_block,
    ]


def blocks_sharing_tensor_memory(target: Target, columns: int, barriers: int) -> int:
    """How many blocks tensor memory and named barriers allow. `blocks_per_sm` ignores both."""
    return min(target.tensor_memory_columns // columns, target.capacity.barriers // barriers)


def workers_sharing_sms(answer: int, multiprocessors: int, cluster_blocks: int, blocks: int) -> int:
    """Correct the driver's `answer` for resident workers, given that an SM really holds `blocks`.

    The driver counts one block on each SM for any kernel that allocates tensor memory.
    """
    return max(answer, min(answer, multiprocessors // cluster_blocks) * blocks)


def register_limit(target: Target, warps: int, blocks: int) -> int:
    """The most registers that a thread can have, if an SM is to hold `blocks` blocks."""
    warps_per_partition = -(-warps * blocks // _PARTITIONS_PER_SM)
    limit = _REGISTERS_PER_PARTITION // (warps_per_partition * target.warp_size)
    return min(limit - limit % _REGISTER_STEP, _MAX_REGISTERS)


def _round_up(number: Any, step: int) -> Any:
    return (number + (step - 1)) // step * step
