"""How many programs of a Triton kernel a GPU holds at once."""

import functools
import re
from typing import Any

from triton.runtime import driver

from ...errors import LaunchError
from ...hardware.limits import NAMED_BARRIERS
from ...hardware.occupancy import blocks_per_sm, blocks_sharing_tensor_memory, workers_sharing_sms
from .refusals import target_of

_AMD_SIMDS_PER_UNIT = 4
_AMD_WAVES_PER_SIMD = 8
_BARRIER_ID = re.compile(r"\bbar(?:rier)?(?:\.cta)?\.(?:sync|arrive)[\w.]*\s+([%\w]+)")


def resident_programs(kernel: Any, ordinal: int) -> int:
    """How many programs of a loaded kernel fit on the GPU at once. Raises if none does."""
    is_amd = kernel.metadata.target.backend == "hip"
    count = (_amd_resident_programs if is_amd else _nvidia_resident_programs)(kernel, ordinal)
    if count == 0:
        metadata = kernel.metadata
        raise LaunchError(
            f"kernel '{metadata.name}' does not fit on GPU {ordinal}, with num_warps="
            f"{metadata.num_warps}, num_ctas={metadata.num_ctas} and {metadata.shared} bytes of "
            "shared memory; use fewer warps, fewer blocks or smaller tiles"
        )
    return count


def _nvidia_resident_programs(kernel: Any, ordinal: int) -> int:
    from ...runtime.device import device_at
    from ...runtime.occupancy import resident_workers

    metadata = kernel.metadata
    block = metadata.num_warps * metadata.warp_size, 1, 1
    cluster = metadata.num_ctas, 1, 1
    count = resident_workers(device_at(ordinal), kernel.function, block, metadata.shared, cluster)
    columns = getattr(metadata, "tmem_size", None)
    if count and not columns:
        return count
    target = target_of(metadata)
    blocks = blocks_per_sm(target, metadata.num_warps, metadata.shared, kernel.n_regs)
    if columns:
        blocks = min(blocks, _tensor_memory_blocks(kernel, columns))
    sms = multiprocessors(ordinal)
    if count == 0:
        # The driver's query may not know Triton's mode for oversized shared memory, so estimate. If
        # the kernel really does not fit, its launch fails as the plain one would.
        return sms // metadata.num_ctas * blocks
    return workers_sharing_sms(count, sms, metadata.num_ctas, blocks)


def _tensor_memory_blocks(kernel: Any, columns: int) -> int:
    """How many blocks can share an SM's tensor memory. Triton allocates it all at the start."""
    target = target_of(kernel.metadata)
    if not target.has_tensor_memory:  # The chip is one that we do not know.
        return 1
    ids = _BARRIER_ID.findall(kernel.asm["ptx"])
    highest = max((int(it) if it.isdecimal() else NAMED_BARRIERS - 1 for it in ids), default=0)
    return blocks_sharing_tensor_memory(target, columns, highest + 1)


def _amd_resident_programs(kernel: Any, ordinal: int) -> int:
    """Estimate it from the waves per SIMD that LLVM reports, since our runtime cannot ask HIP."""
    properties, metadata = _properties(ordinal), kernel.metadata
    stated = re.findall(r"; Occupancy: (\d+)", kernel.asm["amdgcn"])
    waves = _AMD_SIMDS_PER_UNIT * min(map(int, stated), default=_AMD_WAVES_PER_SIMD)
    by_shared_memory = properties["max_shared_mem"] // (metadata.shared or 1)
    return min(waves // metadata.num_warps, by_shared_memory) * properties["multiprocessor_count"]


def multiprocessors(ordinal: int) -> int:
    return _properties(ordinal)["multiprocessor_count"]


def _properties(ordinal: int) -> dict[str, int]:
    return _asked_once(driver.active.utils.get_device_properties, ordinal)


@functools.cache
def _asked_once(query: Any, ordinal: int) -> dict[str, int]:
    """Triton's query reads the clock rates too, which can take milliseconds."""
    return query(ordinal)
