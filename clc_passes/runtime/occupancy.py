"""How many workers of a kernel a GPU holds at once."""

import math
from typing import Any

from cuda.bindings import driver as cuda

from ..hardware.limits import Dim3
from .device import Device, check

_PORTABLE_CLUSTER = 8
_PORTABLE_SHARED_BYTES = 48 * 1024


def launch_config(
    block: Dim3, shared_bytes: int, cluster: Dim3, dependent_launch: bool = False
) -> Any:
    """A `CUlaunchConfig` for one worker."""
    attributes = []
    if math.prod(cluster) > 1:
        shape = cuda.CUlaunchAttribute()
        shape.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        shape.value.clusterDim.x, shape.value.clusterDim.y, shape.value.clusterDim.z = cluster
        attributes.append(shape)
    if dependent_launch:
        early = cuda.CUlaunchAttribute()
        early.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        early.value.programmaticStreamSerializationAllowed = 1
        attributes.append(early)
    config = cuda.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = cluster
    config.blockDimX, config.blockDimY, config.blockDimZ = block
    config.sharedMemBytes = shared_bytes
    config.attrs, config.numAttrs = attributes, len(attributes)
    return config


def resident_workers(
    device: Device, function: Any, block: Dim3, shared_bytes: int, cluster: Dim3 = (1, 1, 1)
) -> int:
    """The blocks, or clusters, of a `CUfunction` that fit on an idle GPU. 0 if none does."""
    with device.capture_safe():
        _allow(function, shared_bytes, math.prod(cluster))
        if math.prod(cluster) == 1:
            per_multiprocessor = cuda.cuOccupancyMaxActiveBlocksPerMultiprocessor(
                function, math.prod(block), shared_bytes
            )
            return check(per_multiprocessor) * device.multiprocessors
        config = launch_config(block, shared_bytes, cluster)
        clusters = cuda.cuOccupancyMaxActiveClusters(function, config)
        return (
            0 if clusters[0] == cuda.CUresult.CUDA_ERROR_INVALID_CLUSTER_SIZE else check(clusters)
        )


def _allow(function: Any, shared_bytes: int, cluster_blocks: int) -> None:
    """Opt the function in to large clusters and large shared memory, as Triton may not have yet.

    Otherwise the occupancy queries give 0. If an opt-in fails, 0 is the right answer.
    """
    attributes = cuda.CUfunction_attribute
    if cluster_blocks > _PORTABLE_CLUSTER:
        large_clusters = attributes.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
        cuda.cuFuncSetAttribute(function, large_clusters, 1)
    if shared_bytes > _PORTABLE_SHARED_BYTES:
        limit = attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        if check(cuda.cuFuncGetAttribute(limit, function)) < shared_bytes:
            cuda.cuFuncSetAttribute(function, limit, shared_bytes)
