"""Makes a `kernel(...).launch(...)` follow the convention of the kernel's scheduler."""

from collections import defaultdict

from ...contract.convention import LaunchConvention
from ...contract.grid import block_count, grid_rules, least
from ...contract.plan import FORCING_SHARES, FORCING_SWITCH, PLANNER_SUFFIX, PLANNER_THREADS, Sizes
from ...errors import OpError
from ...hardware.limits import Dim3
from ...hardware.targets import Target
from ...ir.bindings import Attribute, Operation, unwrapped
from ...ir.builder import Builder, Expr
from ...ir.symbols import reference, with_suffix
from ...ir.traversal import (
    attributes_of,
    children,
    constant,
    defining_op,
    descendants,
    replace_op,
    users,
)
from . import counters, occupancy
from .code import POINTER, HostCode
from .plan_memory import PlanMemory

_BLOCK, _SHARED_BYTES, _GRID, _STREAM = slice(0, 3), 3, slice(4, 7), 7
_INVALID_CONFIGURATION = 9
_PREFERRED = "preferred_cluster_dim"
_EARLY_START = "programmatic_stream_serialization_allowed"


def launches_by_kernel(module: Operation) -> dict[str, list["HostLaunch"]]:
    found = defaultdict(list)
    for function in (op for op in children(module) if op.name != "gpu.module"):
        for op in descendants(function):
            if op.name == "cuda.launch_ex":
                found[op.attributes["callee"].value[-1]].append(HostLaunch(op))
    return found


class HostLaunch:
    """A `cuda.launch_ex`, with the ops that make its configuration and check its result."""

    def __init__(self, op: Operation) -> None:
        self._op = op
        self._kernel_name = op.attributes["callee"].value[-1]
        (config,) = unwrapped([op.operands[0]])
        self._config: Operation = defining_op(config)
        self._settings = {it.name.removeprefix("cuda.launch_cfg."): it for it in users(config)}

    def _setting(self, name: str, default: list[int]) -> list[int | None]:
        """Its values, with None for those that are only known at run time."""
        if name not in self._settings:
            return list(default)
        return [constant(value) for value in unwrapped(self._settings[name].operands)[1:]]

    def _refuse(self, message: str) -> OpError:
        error = OpError(self._op, message)
        error.args = (f"the launch of a kernel with a tiles() loop {message}",)
        return error

    def cluster(self) -> Dim3:
        """The fallback shape, if there is a preferred one too."""
        return self._shape("cluster_dim")

    def preferred_cluster(self) -> Dim3:
        if _PREFERRED not in self._settings:
            return self.cluster()
        preferred = self._shape(_PREFERRED)
        if any(whole % part for whole, part in zip(preferred, self.cluster(), strict=True)):
            raise self._refuse(
                f"needs a fallback cluster that divides {preferred} on each axis, "
                f"found {self.cluster()}"
            )
        return preferred

    def drop_preferred_cluster(self) -> None:
        if _PREFERRED in self._settings:
            self._settings.pop(_PREFERRED).erase()

    def _shape(self, name: str) -> Dim3:
        x, y, z = self._setting(name, [1, 1, 1])
        if x is None or y is None or z is None:
            raise self._refuse("needs a constant cluster shape; pass Python ints")
        return x, y, z

    def may_start_early(self) -> bool:
        return self._setting(_EARLY_START, [0]) != [0]

    def follow(self, convention: LaunchConvention, target: Target) -> None:
        if self._setting("cooperative", [0]) != [0]:
            raise self._refuse("cannot be cooperative, since tiles may not wait for each other")
        host = HostCode(self._config)
        builder = host.builder
        grid = builder.wrap(self._config.operands)[_GRID]
        wide = [size.to("i64") for size in grid]
        for rule in grid_rules(wide, self.preferred_cluster()):
            self._fail_if(rule.is_broken, rule.message("(%d, %d, %d)"), grid)
        units, sizes = wide, None
        if convention.parameters:
            workers = self._resident_workers(host, target).to("i64")
            if convention.plan:
                workers = least(workers, convention.max_workers or workers)
                forces = builder.const(0, "i64")
                if convention.splits:
                    forces = host.load(host.variable(FORCING_SWITCH), "i64")
                shares = forces.ne(0).select(builder.const(FORCING_SHARES, "i64"), workers)
                sizes = convention.plan.sizes(wide, self.cluster(), shares, forces)
                units = [builder.coerce(size, "i64") for size in sizes.grid]
            launched = convention.launched_grid(units, self.cluster(), workers)
            for position, size in enumerate(launched, _GRID.start):
                self._config.operands[position] = builder.coerce(size).to("i32").value

        with builder.at(self._op):
            if convention.dependent_launch or (convention.planner and target.has_clusters):
                self._allow_early_start(builder)
            # An empty grid runs nothing, where CUDA would call it an error.
            with builder.when(block_count(wide).ne(0)):
                self._launch(host, grid, [size.to("i32") for size in units], sizes, convention)

    def _fail_if(self, is_bad: Expr, message: str, numbers: list[Expr]) -> None:
        builder = is_bad.builder
        text = f"error: kernel '{self._kernel_name}': {message}\n".replace("%d", "{}")
        with builder.when(is_bad):
            builder.op("cute.print", numbers, fmt=builder.string(text))
        status = is_bad.select(builder.const(_INVALID_CONFIGURATION), 0)
        builder.op("cuda.return_if_error", [status])

    def _resident_workers(self, host: HostCode, target: Target) -> Expr:
        builder, cluster = host.builder, self.cluster()
        operands = builder.wrap(self._config.operands)
        # Before 4.9 the op drops all but the first part of a nested name, so it gets the flat one.
        handle = reference(builder, "_".join(self._op.attributes["callee"].value))
        symbol = builder.expr("cuda.addressof", [], "!ptr.ptr<#ptr.generic_space>", symname=handle)
        kernel = host.load(_as_pointer(symbol), POINTER)
        shared_bytes = operands[_SHARED_BYTES].to("i64")
        status, resident = occupancy.resident_workers(
            host, self._kernel_name, kernel, operands[_BLOCK], shared_bytes, cluster, target
        )
        builder.op("cuda.return_if_error", [status])
        self._fail_if(
            resident.eq(0),
            "no worker fits on this GPU with %d bytes of shared memory, beside up to 1024 for "
            "the scheduler; use less shared memory, fewer registers or a smaller cluster",
            [shared_bytes],
        )
        return resident

    def _allow_early_start(self, builder: Builder) -> None:
        if _EARLY_START in self._settings:
            self._settings.pop(_EARLY_START).erase()
        builder.op(f"cuda.launch_cfg.{_EARLY_START}", [*self._config.results, builder.const(1)])

    def _launch(
        self,
        host: HostCode,
        grid: list[Expr],
        units: list[Expr],
        sizes: Sizes | None,
        convention: LaunchConvention,
    ) -> None:
        """Launch here with more arguments, in place of the old launch and its check."""
        builder, handle, steps = host.builder, None, []
        stream = _as_pointer(builder.wrap(self._config.operands)[_STREAM])
        config, *arguments = builder.wrap(self._op.operands)
        if convention.takes_counter:
            status, handle = counters.acquire(host, stream)
            builder.op("cuda.return_if_error", [status])
        if convention.plan and sizes:
            memory = PlanMemory(host, stream, convention.plan)
            size = sizes.workspace_bytes + sizes.table_bytes
            lease = memory.acquire(size)
            shares = (size.eq(0) | lease.address.ne(0)).select(sizes.shares, 0).to("i32")
            arguments += [*grid, shares, lease.address + sizes.workspace_bytes, lease.address]
            if convention.planner:
                steps.append(lambda: self._start_planner(builder, arguments))
        every = [config, *arguments, *convention.arguments(units, handle)]
        status = host.in_turn(*steps, lambda: self._start(builder, every))
        if sizes:
            memory.release(lease)
        if handle is not None:
            counters.release(host, stream, handle)
        (cast,) = users(self._op.result)
        builder.move_here(users(cast.result))
        replace_op(cast, [status.value])
        self._op.erase()

    def _start_planner(self, builder: Builder, arguments: list[Expr]) -> Expr:
        one, threads = builder.const(1), builder.const(PLANNER_THREADS)
        shape = [threads, one, one, builder.const(0, "i64"), one, one, one]
        config = builder.copy(self._config, shape)
        callee = with_suffix(builder, self._op.attributes["callee"], PLANNER_SUFFIX)
        return self._start(builder, [*builder.wrap(config.results), *arguments], callee=callee)

    def _start(self, builder: Builder, operands: list[Expr], **changed: Attribute) -> Expr:
        old, attributes = self._op, attributes_of(self._op) | changed
        result = builder.expr(old.name, operands, old.result.type, extra=attributes)
        return builder.expr("cuda.cast", [result], "i32")


def _as_pointer(handle: Expr) -> Expr:
    return handle.builder.expr("builtin.unrealized_conversion_cast", [handle], POINTER)
