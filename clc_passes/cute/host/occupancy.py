"""Emits the host code that asks how many workers of a kernel the GPU holds at once."""

import functools
import math

from ...analysis.tensor_memory import tensor_memory_blocks
from ...dialect.kernel import kernels_in
from ...hardware.limits import Dim3
from ...hardware.occupancy import block_limits
from ...hardware.targets import Target
from ...ir.bindings import Operation
from ...ir.builder import Expr
from ...ir.symbols import symbol_name
from ...ir.traversal import ancestors, children, defining_op
from .code import RELAXED, HostCode

_MULTIPROCESSOR_COUNT = 16
_CLUSTER_DIMENSION = 4
_CONFIG_BYTES, _ATTRIBUTE_BYTES = 56, 72
_WORKER_BITS = 20
_FUNCTION_ATTRIBUTES_BYTES, _REGISTERS_OFFSET = 512, 28
"""This size exceeds that of a `cudaFuncAttributes`, whose first field is static shared bytes."""


def resident_workers(
    host: HostCode,
    name: str,
    kernel: Expr,
    block: list[Expr],
    shared_bytes: Expr,
    cluster: Dim3,
    target: Target,
) -> list[Expr]:
    """Return a status, and how many blocks or clusters fit. The last result is cached by `name`."""
    builder = host.builder
    current = host.local(builder.const(0))
    status = host.cuda("cudaGetDevice", current)
    device = host.load(current, "i32")
    blocks_by_tensor_memory = tensor_memory_blocks(
        _kernel_named(defining_op(device.value), name), target
    )
    threads = block[0] * block[1] * block[2]
    # The query and its result fit in one word, so threads can share the cache with no lock.
    query = (device.to("i64") << 11 | threads.to("i64")) << 20 | shared_bytes
    cache = host.variable(f"last_workers_{name}")
    last = builder.expr("llvm.load", [cache], "i64", **RELAXED)

    def with_shared_tensor_memory(reported: Expr) -> list[Expr]:
        """Emit the equivalent of `hardware.occupancy.workers_sharing_sms`."""
        count = host.local(builder.const(0))
        attributes = _struct(host, _FUNCTION_ATTRIBUTES_BYTES, {})
        status = host.until_failure(
            lambda: _count_multiprocessors(host, count, device),
            lambda: host.cuda("cudaFuncGetAttributes", attributes, kernel),
        )
        blocks = _fitting_blocks(host, attributes, threads, shared_bytes, target).min(
            blocks_by_tensor_memory
        )
        one_on_each_sm = reported.min(host.load(count, "i32") // math.prod(cluster))
        return [status, reported.max(one_on_each_sm * blocks)]

    def ask_driver() -> list[Expr]:
        if math.prod(cluster) > 1:
            status, workers = _clusters(host, kernel, block, shared_bytes, cluster)
        else:
            status, workers = _blocks(host, kernel, threads, shared_bytes, device)
        if blocks_by_tensor_memory > 1:
            status, workers = builder.update_if(
                status.eq(0), lambda: with_shared_tensor_memory(workers), [status, workers]
            )
        with builder.when(status.eq(0)):
            entry = query << _WORKER_BITS | workers.to("i64")
            builder.op("llvm.store", [entry, cache], **RELAXED)
        return [status, workers]

    is_new = status.eq(0) & (last >> _WORKER_BITS).ne(query)
    return builder.update_if(is_new, ask_driver, [status, (last % (1 << _WORKER_BITS)).to("i32")])


def _kernel_named(place: Operation, name: str) -> Operation:
    *_, module = ancestors(place)
    devices = (op for op in children(module) if op.name == "gpu.module")
    return next(it for device in devices for it in kernels_in(device) if symbol_name(it) == name)


def _count_multiprocessors(host: HostCode, result: Expr, device: Expr) -> Expr:
    return host.cuda("cudaDeviceGetAttribute", result, _MULTIPROCESSOR_COUNT, device)


def _fitting_blocks(
    host: HostCode, attributes: Expr, threads: Expr, shared_bytes: Expr, target: Target
) -> Expr:
    """The blocks that an SM's warps, registers and shared memory allow."""
    builder = host.builder
    registers = host.load(builder.offset(attributes, _REGISTERS_OFFSET), "i32").max(1)
    shared = (host.load(attributes, "i64") + shared_bytes).to("i32")
    warps = (threads.max(1) + (target.warp_size - 1)) // target.warp_size
    limits = block_limits(target, warps, shared, registers, builder.const)
    return functools.reduce(Expr.min, limits)


def _struct(host: HostCode, byte_count: int, fields: dict[int, Expr | int]) -> Expr:
    builder = host.builder
    zeroes = builder.expr("llvm.mlir.zero", [], f"!llvm.array<{byte_count // 8} x i64>")
    address = host.local(zeroes)
    for offset, field in fields.items():
        builder.op("llvm.store", [builder.coerce(field), builder.offset(address, offset)])
    return address


def _blocks(
    host: HostCode, kernel: Expr, threads: Expr, shared_bytes: Expr, device: Expr
) -> list[Expr]:
    each, multiprocessors = (host.local(host.builder.const(0)) for _ in range(2))
    status = host.until_failure(
        lambda: _count_multiprocessors(host, multiprocessors, device),
        lambda: host.cuda(
            "cudaOccupancyMaxActiveBlocksPerMultiprocessor", each, kernel, threads, shared_bytes
        ),
    )
    return [status, host.load(each, "i32") * host.load(multiprocessors, "i32")]


def _clusters(
    host: HostCode, kernel: Expr, block: list[Expr], shared_bytes: Expr, cluster: Dim3
) -> list[Expr]:
    # These are a cudaLaunchAttribute, and a cudaLaunchConfig_t for one cluster.
    x, y, z = cluster
    shape = _struct(host, _ATTRIBUTE_BYTES, {0: _CLUSTER_DIMENSION, 8: x, 12: y, 16: z})
    sizes: list[Expr | int] = [*cluster, *block, shared_bytes]
    fields = {4 * at: it for at, it in enumerate(sizes)}
    config = _struct(host, _CONFIG_BYTES, {**fields, 40: shape, 48: 1})
    count = host.local(host.builder.const(0))
    status = host.cuda("cudaOccupancyMaxActiveClusters", count, kernel, config)
    return [status, host.load(count, "i32")]
