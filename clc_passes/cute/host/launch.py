"""Makes a `kernel(...).launch(...)` follow the convention of the kernel's scheduler."""

from collections import defaultdict
from collections.abc import Sequence

from ...contract.convention import LaunchConvention
from ...contract.grid import Size, block_count, grid_rules
from ...contract.launch import LaunchSteps
from ...contract.plan import FORCING_SWITCH
from ...errors import OpError
from ...hardware.limits import Dim3
from ...hardware.targets import Target
from ...ir.bindings import Operation, unwrapped
from ...ir.builder import Builder, Expr
from ...ir.symbols import reference
from ...ir.traversal import (
    attributes_of,
    children,
    constant,
    defining_op,
    descendants,
    replace_op,
    users,
)
from . import occupancy
from .code import POINTER, HostCode
from .memory import HostMemory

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
        """Return a setting's values, with None for those that are known only at run time."""
        if name not in self._settings:
            return list(default)
        return [constant(value) for value in unwrapped(self._settings[name].operands)[1:]]

    def _refuse(self, cause: str, fix: str = "") -> OpError:
        return OpError(self._op, cause, fix, subject="the launch of a kernel with a tiles() loop")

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
            raise self._refuse("needs a constant cluster shape", "pass Python ints")
        return x, y, z

    def may_start_early(self) -> bool:
        return self._setting(_EARLY_START, [0]) != [0]

    def follow(self, convention: LaunchConvention, target: Target) -> None:
        """Rewrite the launch to check its grid, size the real one and pass the added arguments."""
        if self._setting("cooperative", [0]) != [0]:
            raise self._refuse("cannot be cooperative, since tiles may not wait for each other")
        host = HostCode(self._config)
        builder = host.builder
        grid = builder.wrap(self._config.operands)[_GRID]
        wide = [size.to("i64") for size in grid]
        for rule in grid_rules(wide, self.preferred_cluster()):
            self._fail_if(rule.is_broken, rule.message("(%d, %d, %d)"), grid)
        workers = self._resident_workers(host, target).to("i64") if convention.parameters else 1
        forces = host.load(host.variable(FORCING_SWITCH), "i64") if convention.splits else 0
        steps = convention.steps(wide, self.cluster(), workers, forces)
        if convention.parameters:
            for position, size in enumerate(steps.grid, _GRID.start):
                self._config.operands[position] = builder.coerce(size).to("i32").value

        with builder.at(self._op):
            if convention.dependent_launch:
                self._allow_early_start(builder)
            # An empty grid runs nothing, where CUDA would call it an error.
            with builder.when(block_count(wide).ne(0)):
                self._launch(host, steps, convention)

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
        # Before CuTe DSL 4.9 this op keeps only the first part of a nested name, so flatten it.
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

    def _launch(self, host: HostCode, steps: LaunchSteps, convention: LaunchConvention) -> None:
        """Replace the old launch and its check by a launch with the added arguments."""
        builder, old = host.builder, self._op

        def start(added: Sequence[Size]) -> Expr:
            operands = builder.wrap(old.operands)
            for parameter, value in zip(convention.parameters, added, strict=True):
                operands.append(
                    builder.coerce(value, "i64").to("i32" if parameter.type == "i32" else "i64")
                )
            result = builder.expr(old.name, operands, old.result.type, extra=attributes_of(old))
            return builder.expr("cuda.cast", [result], "i32")

        stream = _as_pointer(builder.wrap(self._config.operands)[_STREAM])
        status = steps.run(HostMemory(host, stream), start)
        (cast,) = users(old.result)
        builder.move_here(users(cast.result))
        replace_op(cast, [status.value])
        old.erase()


def _as_pointer(handle: Expr) -> Expr:
    return handle.builder.expr("builtin.unrealized_conversion_cast", [handle], POINTER)
