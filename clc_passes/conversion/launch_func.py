"""Makes `gpu.launch_func` check its grid, and follow its kernel's launch convention."""

from ..contract.convention import COUNTER, COUNTER_BYTES, LaunchConvention
from ..contract.grid import block_count, grid_rules
from ..errors import OpError
from ..hardware.limits import Dim3
from ..ir.bindings import Operation, Value, unwrapped
from ..ir.builder import Builder, Expr
from ..ir.traversal import attributes_of, constant, operand_groups, replace_op

_TOKEN = "!gpu.async.token"
_DEPENDENCIES, _GRID, _CLUSTER, _KERNEL_OPERANDS, _STREAM = 0, slice(1, 4), slice(7, 10), 11, 12


def rewrite_launch(
    launch: Operation, convention: LaunchConvention, cluster: Dim3, workers: int
) -> None:
    """Check the grid, and follow the kernel's convention."""
    builder = Builder.before(launch)
    groups = [builder.wrap(group) for group in operand_groups(launch)]
    grid = [size for (size,) in groups[_GRID]]
    _check_cluster(launch, [size for group in groups[_CLUSTER] for size in group], cluster)
    _check_grid(launch, grid, cluster)
    if not all(constant(size.value) for size in grid):
        _guard(launch, grid, cluster)
    if convention.takes_grid:
        _launch_workers(launch, convention, cluster, workers)


def _launch_workers(
    launch: Operation, convention: LaunchConvention, cluster: Dim3, workers: int
) -> None:
    """Launch at most `workers`, and pass the logical grid and a counter."""
    builder = Builder.before(launch)
    groups = [builder.wrap(group) for group in operand_groups(launch)]
    grid = [size for (size,) in groups[_GRID]]
    launched = convention.launched_grid(grid, cluster, convention.max_workers or workers)
    groups[_GRID] = [[builder.coerce(size, grid[0].type)] for size in launched]
    logical = [size.to("i32") for size in grid]

    is_async, pointer = len(launch.results) > 0, None
    if convention.takes_counter:
        if groups[_STREAM]:
            raise OpError(
                launch,
                "is already bound to a stream, so it cannot be given a counter; "
                "lower the loop before the host code, or use strategy 'static'",
            )
        counter, groups[_DEPENDENCIES] = _zeroed_counter(builder, groups[_DEPENDENCIES], is_async)
        address = builder.expr("memref.extract_aligned_pointer_as_index", [counter], "index")
        pointer = builder.expr("llvm.inttoptr", [address.to("i64")], COUNTER.type)
    groups[_KERNEL_OPERANDS] += convention.arguments(logical, pointer)

    attributes = attributes_of(launch)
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
    for size, found, known in zip(launched, sizes, cluster, strict=False):
        if found is None:
            _assert(launch, size.eq(known), f"clusters must have the shape {cluster}; use that")


def _check_grid(launch: Operation, grid: list[Expr], cluster: Dim3) -> None:
    """Refuse a grid whose constant sizes break a rule."""
    sizes = [constant(size.value) for size in grid]
    least = [blocks if it is None else it for it, blocks in zip(sizes, cluster, strict=True)]
    for rule in grid_rules(least, cluster):
        if rule.is_broken:
            found = ", ".join("?" if it is None else str(it) for it in sizes)
            raise OpError(launch, f"cannot start: its {rule.message(f'({found})')}")


def _guard(launch: Operation, grid: list[Expr], cluster: Dim3) -> None:
    """At run time, stop the program at a grid that breaks a rule, and skip an empty one."""
    sizes = [size.to("i64") for size in grid]
    for rule in grid_rules(sizes, cluster):
        _assert(launch, rule.is_broken.eq(0), f"grid {rule.requirement}; {rule.fix}")
    # Upstream finds a token's stream from the op that made it, so a token cannot leave a branch.
    # The driver refuses such a launch of no blocks, as it does a plain kernel's.
    if len(launch.results) == 0:
        has_tiles, builder = block_count(sizes).ne(0), Builder.before(launch)
        with builder.when(has_tiles):
            builder.move_here([launch])


def _assert(launch: Operation, condition: Expr, message: str) -> None:
    builder, kernel = Builder.before(launch), launch.attributes["kernel"].value[-1]
    builder.op("cf.assert", [condition], msg=builder.string(f"kernel '{kernel}': {message}"))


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
