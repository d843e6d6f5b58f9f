"""Makes `gpu.launch_func` check its grid, and follow its kernel's launch convention."""

from typing import Any

from ..contract.convention import COUNTER, COUNTER_BYTES, LaunchConvention
from ..contract.grid import Size, block_count, grid_rules
from ..contract.plan import HEADER_BYTES, PLANNER_SUFFIX, PLANNER_THREADS, Plan
from ..errors import OpError
from ..hardware.limits import Dim3
from ..ir.bindings import Attribute, Operation
from ..ir.builder import Builder, Expr
from ..ir.symbols import with_suffix
from ..ir.traversal import attributes_of, constant, operand_groups, replace_op

_TOKEN = "!gpu.async.token"
_DEPENDENCIES, _GRID, _BLOCK, _CLUSTER = 0, slice(1, 4), slice(4, 7), slice(7, 10)
_SHARED_BYTES, _KERNEL_OPERANDS, _STREAM = 10, 11, 12
_WORD_BYTES = 4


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
    if convention.parameters:
        _Launch(launch).follow(convention, cluster, convention.max_workers or workers)


class _Launch:
    """Replaces a launch with a chain of ops. Where it is async, each waits for the one before."""

    def __init__(self, op: Operation) -> None:
        self._op, self._builder = op, Builder.before(op)
        self._groups = [self._builder.wrap(group) for group in operand_groups(op)]
        self._token_types = [_TOKEN] * len(op.results)
        self._tokens = self._groups[_DEPENDENCIES] if self._token_types else []
        self._allocated: list[Expr] = []

    def follow(self, convention: LaunchConvention, cluster: Dim3, workers: int) -> None:
        builder, groups, counter = self._builder, self._groups, None
        grid = [size.to("i64") for (size,) in groups[_GRID]]
        if convention.plan:
            grid = self._plan(convention.plan, grid, cluster, workers)
        if convention.takes_counter:
            address = self._allocate("a counter", COUNTER_BYTES, COUNTER_BYTES)
            counter = builder.expr("llvm.inttoptr", [address], COUNTER.type)
        groups[_KERNEL_OPERANDS] += convention.arguments([it.to("i32") for it in grid], counter)
        groups[_GRID] = self._sizes(*convention.launched_grid(grid, cluster, workers))
        self._start(groups)
        for memory in self._allocated:
            self._chain("gpu.dealloc", [memory])
        replace_op(self._op, [it.value for it in self._tokens])

    def _plan(self, plan: Plan, grid: list[Expr], cluster: Dim3, workers: int) -> list[Expr]:
        """Pass a plan's arguments, and start its planner. Gives the units' grid."""
        builder, sizes = self._builder, plan.sizes(grid, cluster, workers)
        table = workspace = builder.const(0, "i64")
        if plan.has_planner:
            table = self._allocate("a plan's table", sizes.table_bytes)
        if plan.slot_bytes:
            size = sizes.workspace_bytes.max(HEADER_BYTES)
            workspace = self._allocate("a workspace", size, HEADER_BYTES)
        numbers = [it.to("i32") for it in (*grid, sizes.shares)]
        self._groups[_KERNEL_OPERANDS] += [*numbers, table, workspace]
        if plan.has_planner:
            own, kernel = list(self._groups), self._op.attributes["kernel"]
            own[_GRID], own[_BLOCK] = self._sizes(1, 1, 1), self._sizes(PLANNER_THREADS, 1, 1)
            own[_CLUSTER], own[_SHARED_BYTES] = [[], [], []], []
            self._start(own, kernel=with_suffix(builder, kernel, PLANNER_SUFFIX))
        return [builder.coerce(size, "i64") for size in sizes.grid]

    def _sizes(self, *sizes: Size) -> list[list[Expr]]:
        type_ = self._groups[_BLOCK][0][0].type
        return [[self._builder.coerce(size, type_).to(type_)] for size in sizes]

    def _start(self, groups: list[list[Expr]], **changed: Attribute) -> None:
        groups = [self._tokens if self._token_types else groups[_DEPENDENCIES], *groups[1:]]
        attributes = attributes_of(self._op) | changed
        attributes["operandSegmentSizes"] = _segments(*map(len, groups))
        flat = [operand for group in groups for operand in group]
        launch = self._builder.op(self._op.name, flat, self._token_types, extra=attributes)
        self._tokens = self._builder.wrap(launch.results)

    def _allocate(self, what: str, byte_count: Size, zeroed_bytes: int = 0) -> Expr:
        """The address of memory for this launch alone."""
        if self._groups[_STREAM]:
            raise OpError(
                self._op,
                f"is already bound to a stream, so it cannot be given {what}; lower the loop "
                "before the host code, or use strategy 'static' with no plan",
            )
        builder, words, zeroed = (
            self._builder,
            byte_count // _WORD_BYTES,
            zeroed_bytes // _WORD_BYTES,
        )
        dynamic = [] if isinstance(words, int) else [words.to("index")]
        segments = _segments(len(self._tokens), len(dynamic), 0)
        type_ = f"memref<{'?' if dynamic else words}xi32>"
        (memory,) = self._chain("gpu.alloc", dynamic, type_, operandSegmentSizes=segments)
        self._allocated.append(memory)
        if zeroed:
            start = _first_words(memory, zeroed) if dynamic else memory
            self._chain("gpu.memset", [start, builder.const(0)])
        return builder.expr("memref.extract_aligned_pointer_as_index", [memory], "index").to("i64")

    def _chain(self, name: str, operands: list[Expr], *types: str, **attributes: Any) -> list[Expr]:
        all_types = [*types, *self._token_types]
        op = self._builder.op(name, [*self._tokens, *operands], all_types, **attributes)
        results = self._builder.wrap(op.results)
        self._tokens = results[len(types) :]
        return results[: len(types)]


def _first_words(memory: Expr, count: int) -> Expr:
    return memory.builder.expr(
        "memref.reinterpret_cast", [memory], f"memref<{count}xi32>",
        static_offsets="array<i64: 0>", static_sizes=f"array<i64: {count}>",
        static_strides="array<i64: 1>", operandSegmentSizes=_segments(1, 0, 0, 0),
    )  # fmt: skip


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


def _segments(*sizes: int) -> str:
    return f"array<i32: {', '.join(map(str, sizes))}>"
