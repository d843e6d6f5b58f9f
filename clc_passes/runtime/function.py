"""Loads a kernel on one GPU, and works out how many of its workers fit there."""

import functools
import math
from typing import Any

from cuda.bindings import driver as cuda

from ..contract.signature import Signature
from ..errors import LaunchError, shown
from ..hardware.limits import Dim3
from ..hardware.occupancy import blocks_per_sm, workers_sharing_sms
from ..hardware.targets import Target
from .device import Device, check
from .occupancy import resident_workers


@functools.cache
def _load_module(device: Device, cubin: bytes) -> Any:
    """A module is never unloaded, since a CUDA graph may replay its kernels at any later time."""
    return check(cuda.cuModuleLoadData(cubin), f"load the cubin on {device.name}")


class Function:
    def __init__(self, device: Device, signature: Signature, target: Target, cubin: bytes) -> None:
        self._device, self._name, self._cluster = device, signature.name, signature.cluster
        self._target = target
        if not device.runs(target):
            fix = f"compile it with target='{device.target.name}'" if device.target else None
            raise LaunchError(
                f"kernel '{self._name}' was compiled for {target.name}, but GPU {device.ordinal} "
                f"({device.name}) is sm_{device.sm}; {fix or 'run it with `kernel.simulate`'}"
            )
        with device.capture_safe():
            found = cuda.cuModuleGetFunction(_load_module(device, cubin), self._name.encode())
            self.handle = check(found, f"find kernel '{self._name}' in the cubin")
            self._static_bytes = self._get("SHARED_SIZE_BYTES")
            self._max_threads = self._get("MAX_THREADS_PER_BLOCK")
            self._registers = self._get("NUM_REGS")
            self._spare_bytes = device.shared_memory_bytes - self._static_bytes
            self._set("MAX_DYNAMIC_SHARED_SIZE_BYTES", self._spare_bytes)

    def resident_workers(
        self, block: Dim3, shared_bytes: int, tensor_memory_blocks: int = 1
    ) -> int:
        """How many workers fit at once. If none does, the error says why."""
        where = f"kernel '{self._name}' does not fit on {self._device.name}"
        if shared_bytes > self._spare_bytes:
            raise LaunchError(
                f"{where}: it has {self._static_bytes} bytes of static and {shown(shared_bytes)} "
                f"of dynamic shared memory; use at most {self._spare_bytes} dynamic bytes"
            )
        if math.prod(block) > self._max_threads:
            raise LaunchError(
                f"{where}: block {block} is too large, at {self._registers} registers a thread; "
                f"use at most {self._max_threads} threads"
            )
        workers = resident_workers(self._device, self.handle, block, shared_bytes, self._cluster)
        if workers == 0:
            raise LaunchError(
                f"{where}: there is no room for a cluster of {self._cluster} blocks; "
                "use a smaller cluster, smaller blocks or less shared memory"
            )
        if tensor_memory_blocks == 1:
            return workers
        warps = -(-math.prod(block) // self._target.warp_size)
        shared_bytes += self._static_bytes
        chip = self._device.target or self._target
        fitting = blocks_per_sm(chip, warps, shared_bytes, self._registers)
        blocks, sms = min(fitting, tensor_memory_blocks), self._device.multiprocessors
        return workers_sharing_sms(workers, sms, math.prod(self._cluster), blocks)

    def _get(self, name: str) -> int:
        return check(cuda.cuFuncGetAttribute(_attribute(name), self.handle))

    def _set(self, name: str, value: int) -> None:
        check(cuda.cuFuncSetAttribute(self.handle, _attribute(name), value))


def _attribute(name: str) -> Any:
    return getattr(cuda.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
