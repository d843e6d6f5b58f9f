"""Makes `gpu.launch_func` check its grid, and follow its kernel's launch convention."""

from collections.abc import Sequence
from typing import Any

from ..contract.convention import LaunchConvention
from ..contract.grid import Size, block_count, grid_rules
from ..contract.launch import Buffer, Memory
from ..errors import OpError, Phrase
from ..hardware.limits import Dim3
from ..ir.bindings import Operation
from ..ir.builder import Builder, Expr
from ..ir.traversal import attributes_of, constant, operand_groups, replace_op

_TOKEN = "!gpu.async.token"
_DEPENDENCIES, _GRID, _BLOCK, _CLUSTER = 0, slice(1, 4), slice(4, 7), slice(7, 10)
_KERNEL_OPERANDS, _STREAM = 11, 12
_WORD_BYTES = 4


def rewrite_launch(
    launch: Operation, convention: LaunchConvention, cluster: Dim3, workers: int,
    memory: Memory | None = None,
) -> None:  # fmt: skip
    """Check the grid, and follow the kernel's convention."""
    builder = Builder.before(launch)
    groups = [builder.wrap(group) for group in operand_groups(launch)]
    grid = [size for (size,) in groups[_GRID]]
    _check_cluster(launch, [size for group in groups[_CLUSTER] for size in group], cluster)
    _check_grid(launch, grid, cluster)
    if not all(constant(size.value) for size in grid):
        _guard(launch, grid, cluster)
    if convention.parameters:
        _LaunchChain(launch).follow(convention, cluster, convention.max_workers or workers, memory)


class _LaunchChain:
    """Replaces a launch with a chain of ops. Where it is async, each waits for the one before."""

    def __init__(self, op: Operation) -> None:
        self._op, self._builder = op, Builder.before(op)
        self._groups = [self._builder.wrap(group) for group in operand_groups(op)]
        self._token_types = [_TOKEN] * len(op.results)
        self._tokens = self._groups[_DEPENDENCIES] if self._token_types else []
        self._allocated: dict[str, Expr] = {}

    def follow(
        self, convention: LaunchConvention, cluster: Dim3, workers: int, memory: Memory | None
    ) -> None:
        builder, groups = self._builder, self._groups
        sizes = [constant(size.value) for (size,) in groups[_GRID]]
        # A front end's own memory is easier to size from ints.
        is_known = memory is not None and None not in sizes
        grid = sizes if is_known else [size.to("i64") for (size,) in groups[_GRID]]
        steps = convention.steps(grid, cluster, workers)
        size_type = groups[_BLOCK][0][0].type
        groups[_GRID] = [[builder.coerce(size, size_type).to(size_type)] for size in steps.grid]

        def start(added: Sequence[Size]) -> None:
            for parameter, value in zip(convention.parameters, added, strict=True):
                groups[_KERNEL_OPERANDS].append(_argument(builder, value, parameter.type))
            if self._token_types:
                groups[_DEPENDENCIES] = self._tokens
            attributes = attributes_of(self._op)
            attributes["operandSegmentSizes"] = _segments(*map(len, groups))
            flat = [operand for group in groups for operand in group]
            launch = builder.op(self._op.name, flat, self._token_types, extra=attributes)
            self._tokens = builder.wrap(launch.results)

        with builder.ir.InsertionPoint(self._op), builder.location:
            steps.run(memory or self, start)
        replace_op(self._op, [it.value for it in self._tokens])

    def acquire(self, buffer: Buffer) -> Expr:
        """Allocate memory for this launch alone."""
        if self._groups[_STREAM]:
            raise OpError(
                self._op,
                f"is already bound to a stream, so it cannot be given a {buffer.parameter.name}",
                "lower the loop before the host code, or use strategy 'static' with no plan",
            )
        builder, words = self._builder, (buffer.byte_count + (_WORD_BYTES - 1)) // _WORD_BYTES
        dynamic = [] if isinstance(words, int) else [words.max(1).to("index")]
        segments = _segments(len(self._tokens), len(dynamic), 0)
        type_ = f"memref<{'?' if dynamic else words}xi32>"
        (memory,) = self._chain("gpu.alloc", dynamic, type_, operandSegmentSizes=segments)
        self._allocated[buffer.parameter.name] = memory
        if buffer.is_zeroed:
            self._chain("gpu.memset", [memory, builder.const(0)])
        start = builder.expr("memref.extract_aligned_pointer_as_index", [memory], "index")
        return _argument(builder, start.to("i64"), buffer.parameter.type)

    def release(self, buffer: Buffer, argument: Expr) -> None:
        self._chain("gpu.dealloc", [self._allocated[buffer.parameter.name]])

    def _chain(self, name: str, operands: list[Expr], *types: str, **attributes: Any) -> list[Expr]:
        all_types = [*types, *self._token_types]
        op = self._builder.op(name, [*self._tokens, *operands], all_types, **attributes)
        results = self._builder.wrap(op.results)
        self._tokens = results[len(types) :]
        return results[: len(types)]


def _argument(builder: Builder, given: Any, type_: str) -> Expr:
    """Make a kernel argument from a Python int, an integer value or a pointer."""
    is_ours = isinstance(given, int | Expr)
    value = builder.coerce(given, "i64") if is_ours else builder.wrap([given])[0]
    if str(value.type) == type_:
        return value
    if "ptr" in str(value.type):
        value = builder.expr("llvm.ptrtoint", [value], "i64")
    if "ptr" in type_:
        return builder.expr("llvm.inttoptr", [value.to("i64")], type_)
    return value.to(type_)


def _check_cluster(launch: Operation, launched: list[Expr], cluster: Dim3) -> None:
    sizes = tuple(constant(size.value) for size in launched)
    if sizes and cluster == (1, 1, 1) != sizes:
        raise OpError(
            launch,
            "launches clusters, but the kernel's scheduler was not told of them",
            Phrase.STATE_CLUSTER,
        )
    if any(size not in (None, known) for size, known in zip(sizes, cluster, strict=False)):
        raise OpError(launch, f"launches other clusters than the kernel's {cluster}", "use those")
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
            raise OpError(
                launch, f"cannot start: its grid {rule.requirement}, found ({found})", rule.fix
            )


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
