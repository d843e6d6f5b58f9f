"""Emits the host code that asks how many workers of a kernel the GPU holds at once."""

import math

from ...hardware.limits import Dim3
from ...ir.builder import Expr
from .code import RELAXED, HostCode

_MULTIPROCESSOR_COUNT = 16
_CLUSTER_DIMENSION = 4
_CONFIG_BYTES, _ATTRIBUTE_BYTES = 56, 72
_WORKER_BITS = 20


def resident_workers(
    host: HostCode, name: str, kernel: Expr, block: list[Expr], shared_bytes: Expr, cluster: Dim3
) -> list[Expr]:
    """A status, and the blocks or clusters that fit. The last answer is kept under `name`."""
    builder = host.builder
    current = host.local(builder.const(0))
    status = host.cuda("cudaGetDevice", current)
    device = host.load(current, "i32")
    threads = block[0] * block[1] * block[2]
    # With the answer, the question fits one word, so threads need no lock to share it.
    question = (device.to("i64") << 11 | threads.to("i64")) << 20 | shared_bytes
    memory = host.variable(f"last_workers_{name}")
    last = builder.expr("llvm.load", [memory], "i64", **RELAXED)

    def ask() -> list[Expr]:
        if math.prod(cluster) > 1:
            status, workers = _clusters(host, kernel, block, shared_bytes, cluster)
        else:
            status, workers = _blocks(host, kernel, threads, shared_bytes, device)
        with builder.when(status.eq(0)):
            answer = question << _WORKER_BITS | workers.to("i64")
            builder.op("llvm.store", [answer, memory], **RELAXED)
        return [status, workers]

    is_new = status.eq(0) & (last >> _WORKER_BITS).ne(question)
    return builder.update_if(is_new, ask, [status, (last % (1 << _WORKER_BITS)).to("i32")])


def _blocks(
    host: HostCode, kernel: Expr, threads: Expr, shared_bytes: Expr, device: Expr
) -> list[Expr]:
    each, multiprocessors = (host.local(host.builder.const(0)) for _ in range(2))
    status = host.in_turn(
        lambda: host.cuda("cudaDeviceGetAttribute", multiprocessors, _MULTIPROCESSOR_COUNT, device),
        lambda: host.cuda(
            "cudaOccupancyMaxActiveBlocksPerMultiprocessor", each, kernel, threads, shared_bytes
        ),
    )
    return [status, host.load(each, "i32") * host.load(multiprocessors, "i32")]


def _clusters(
    host: HostCode, kernel: Expr, block: list[Expr], shared_bytes: Expr, cluster: Dim3
) -> list[Expr]:
    builder = host.builder

    def struct(byte_count: int, fields: dict[int, Expr | int]) -> Expr:
        zeroes = builder.expr("llvm.mlir.zero", [], f"!llvm.array<{byte_count // 8} x i64>")
        address = host.local(zeroes)
        for offset, field in fields.items():
            builder.op("llvm.store", [builder.coerce(field), builder.offset(address, offset)])
        return address

    # A cudaLaunchAttribute, and a cudaLaunchConfig_t of one cluster.
    x, y, z = cluster
    shape = struct(_ATTRIBUTE_BYTES, {0: _CLUSTER_DIMENSION, 8: x, 12: y, 16: z})
    sizes: list[Expr | int] = [*cluster, *block, shared_bytes]
    config = struct(_CONFIG_BYTES, {4 * at: it for at, it in enumerate(sizes)} | {40: shape, 48: 1})
    count = host.local(builder.const(0))
    status = host.cuda("cudaOccupancyMaxActiveClusters", count, kernel, config)
    return [status, host.load(count, "i32")]
