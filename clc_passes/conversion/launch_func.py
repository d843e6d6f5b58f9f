"""Makes `gpu.launch_func` follow a software scheduler's launch convention."""

import math

from ..contract.convention import COUNTER_BYTES, LaunchConvention
from ..errors import OpError
from ..hardware.limits import MAX_GRID, MAX_TILES, Dim3
from ..ir.bindings import Operation, Value, unwrapped
from ..ir.builder import Builder, Expr
from ..ir.traversal import attribute_names, constant, replace_op
from .schedulers.batching import MAX_WORKERS

_TOKEN = "!gpu.async.token"
_DEPENDENCIES, _GRID, _CLUSTER, _KERNEL_OPERANDS, _STREAM = 0, slice(1, 4), slice(7, 10), 11, 12


def rewrite_launch(
    launch: Operation, convention: LaunchConvention, cluster: Dim3, workers: int
) -> None:
    """Under a software strategy: launch at most `workers`, and pass the grid and a counter."""
    builder = Builder.before(launch)
    operands = iter(builder.wrap(launch.operands))
    groups = [[next(operands) for _ in range(n)] for n in launch.attributes["operandSegmentSizes"]]
    grid = [size for (size,) in groups[_GRID]]
    _check_cluster(launch, [size for group in groups[_CLUSTER] for size in group], cluster)
    _check_grid(launch, grid, cluster)
    if not convention.takes_grid:
        return

    tiles = grid[0] * grid[1] * grid[2] // math.prod(cluster)
    width = tiles.min(min(convention.max_workers or workers, MAX_WORKERS)) * cluster[0]
    groups[_GRID] = [[width], *([builder.const(size, width.type)] for size in cluster[1:])]
    groups[_KERNEL_OPERANDS] += [size.to("i32") for size in grid]

    is_async = len(launch.results) > 0
    if convention.takes_counter:
        if groups[_STREAM]:
            raise OpError(
                launch,
                "is already bound to a stream, so it cannot be given a counter; "
                "lower the loop before the host code, or use strategy 'static'",
            )
        counter, groups[_DEPENDENCIES] = _zeroed_counter(builder, groups[_DEPENDENCIES], is_async)
        address = builder.expr("memref.extract_aligned_pointer_as_index", [counter], "index")
        groups[_KERNEL_OPERANDS].append(
            builder.expr("llvm.inttoptr", [address.to("i64")], "!llvm.ptr<1>")
        )

    attributes = {name: launch.attributes[name] for name in attribute_names(launch)}
    attributes["operandSegmentSizes"] = _segments(*map(len, groups))
    flat = [operand for group in groups for operand in group]
    tokens: list[Value] = unwrapped(
        builder.op(launch.name, flat, [_TOKEN] * is_async, extra=attributes).results
    )
    if convention.takes_counter:
        tokens = unwrapped(
            builder.op("gpu.dealloc", [*tokens, counter], [_TOKEN] * is_async).results
        )
    replace_op(launch, tokens)


def _check_cluster(launch: Operation, launched: list[Expr], cluster: Dim3) -> None:
    sizes = tuple(constant(size.value) for size in launched)
    if sizes and cluster == (1, 1, 1) != sizes:
        raise OpError(
            launch,
            "launches clusters, but the kernel's scheduler was not told of them; "
            "give the kernel a 'known_cluster_size'",
        )
    if any(size not in (None, known) for size, known in zip(sizes, cluster, strict=False)):
        raise OpError(launch, f"launches other clusters than the kernel's {cluster}; use those")


def _check_grid(launch: Operation, grid: list[Expr], cluster: Dim3) -> None:
    """As far as it is constant. The hardware never sees a software scheduler's grid."""
    sizes = [constant(size.value) for size in grid]
    for axis, size, limit, blocks in zip("xyz", sizes, MAX_GRID, cluster, strict=True):
        if size is not None and not 0 <= size <= limit:
            raise OpError(launch, f"has grid size {axis} = {size}; keep it from 0 to {limit}")
        if size is not None and size % blocks:
            raise OpError(
                launch, f"has grid size {axis} = {size}; round it up to clusters of {blocks} blocks"
            )
    if math.prod(1 if size is None else size for size in sizes) > MAX_TILES:
        raise OpError(launch, f"has more than {MAX_TILES} tiles; use larger tiles or more launches")


def _zeroed_counter(
    builder: Builder, dependencies: list[Expr], is_async: bool
) -> tuple[Expr, list[Expr]]:
    """A counter for this launch alone, and the tokens that the launch must now wait for."""
    before = dependencies if is_async else []
    token = [_TOKEN] * is_async
    allocation = builder.op(
        "gpu.alloc",
        before,
        [f"memref<{COUNTER_BYTES // 4}xi32>", *token],
        operandSegmentSizes=_segments(len(before), 0, 0),
    )
    counter, *allocated = builder.wrap(allocation.results)
    zeroed = builder.op("gpu.memset", [*allocated, counter, builder.const(0)], token)
    return counter, builder.wrap(zeroed.results) if is_async else dependencies


def _segments(*sizes: int) -> str:
    return f"array<i32: {', '.join(map(str, sizes))}>"
