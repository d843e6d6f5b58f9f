"""Checks the arguments of a run, and packs them as the kernel takes them."""

import math
import numbers
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np

from ..contract import launch
from ..contract.convention import COUNTER, TABLE, WORKSPACE
from ..contract.plan import COUNTERS_BYTES
from ..contract.signature import ELEMENT_TYPES, ArrayView, Parameter, ScalarParameter, Signature
from ..contract.strategies import PLAIN_GRID
from ..errors import LaunchError, shown, suggestion
from ..hardware.targets import Target
from .engine.grid import RunConfig
from .engine.layout import Buffer, garbage
from .engine.rules import ERRORS, WAIVABLE

_NAMES = {COUNTER: "the tile counter", TABLE: "the plan's table", WORKSPACE: "the plan's workspace"}
PLAN_BUFFERS = _NAMES[TABLE], _NAMES[WORKSPACE]


class _Memory:
    """Gives a launch's counter, table and workspace their memory, as NumPy arrays."""

    def __init__(self) -> None:
        self.arrays: dict[launch.AddedParameter, np.ndarray] = {}

    def acquire(self, buffer: launch.Buffer) -> int:
        array = self.arrays[buffer.parameter] = garbage(-(-buffer.byte_count // 8) * 8)
        if buffer.is_zeroed:
            array[:] = 0
        return array.ctypes.data

    def release(self, buffer: launch.Buffer, argument: int) -> None:
        """Do nothing, since the arrays are checked after the launch."""


def configure(
    signature: Signature,
    target: Target,
    arguments: Sequence[Any],
    *,
    grid: int | Sequence[int],
    workers: int = 4,
    early_failure_rate: float = 0.0,
    block: int | Sequence[int] | None = None,
    dynamic_shared_memory: int | None = None,
    pending: Collection[int] = (),
    max_steps: int | None = None,
    force_cuts: bool = False,
    plans: bool = True,
    waive: Collection[str] = (),
    thorough: bool = False,
    has_replicas: bool = False,
    most_workers: int = 0,
) -> RunConfig:
    """Check the arguments and options of `Simulator.run`. Raises `LaunchError`."""
    if not (isinstance(pending, Collection) and all(isinstance(it, Hashable) for it in pending)):
        raise LaunchError(
            f"pending must be a list of positions, such as [0], found {shown(pending)}"
        )
    words: list[int] = []
    buffers = []
    for index, parameter in enumerate(signature.check_count(arguments)):
        try:
            words += words_of(parameter, arguments[index])
        except LaunchError as error:
            raise signature.argument_error(index, error) from None
        if not isinstance(parameter, ScalarParameter):
            buffers.append(Buffer(f"argument {index}", arguments[index], index in pending))
    if sum(buffer.is_pending for buffer in buffers) != len(set(pending)):
        raise LaunchError(f"pending must hold positions of array arguments, found {shown(pending)}")
    if not isinstance(early_failure_rate, numbers.Real) or not 0 <= early_failure_rate <= 1:
        raise LaunchError(
            f"early_failure_rate must be from 0 to 1, found {shown(early_failure_rate)}"
        )
    logical, convention = signature.check_grid(grid), signature.convention
    workers = check_integer("workers", workers, 1)
    steps = convention.steps(logical, signature.cluster, workers, int(force_cuts), plans)
    memory = _Memory()
    steps.run(memory, words.extend)
    buffers += [
        Buffer(_NAMES[it], array, it == COUNTER and convention.dependent_launch)
        for it, array in memory.arrays.items()
    ]
    counter, table = memory.arrays.get(COUNTER), memory.arrays.get(TABLE)
    if dynamic_shared_memory is None:
        dynamic_shared_memory = signature.dynamic_shared_memory
    threads = signature.check_block(block)
    if max_steps is None:
        # Tiles that touch no new memory show no progress, so the limit grows with the grid.
        max_steps = 2**21 + 8 * math.prod(logical) * math.prod(threads)
    return RunConfig(
        target=target,
        grid=steps.grid,
        block=threads,
        cluster=signature.cluster,
        workers=workers,
        dynamic_shared_memory=check_integer("dynamic_shared_memory", dynamic_shared_memory, 0),
        early_failure_rate=float(early_failure_rate),
        max_steps=check_integer("max_steps", max_steps, 1),
        words=np.array([word % 2**64 for word in words], np.uint64),
        buffers=buffers,
        counter=None if counter is None else counter.view(np.uint64),
        plan_counters=None if table is None else table[:COUNTERS_BYTES],
        is_plain_grid=convention.strategy == PLAIN_GRID.name,
        waived=check_waivers(waive),
        is_thorough=bool(thorough),
        has_replicas=has_replicas,
        most_workers=most_workers,
    )


def check_waivers(rules: Any) -> frozenset[str]:
    rules = [rules] if isinstance(rules, str) else rules
    if not isinstance(rules, Collection):
        raise LaunchError(f"waive must be a list of rules' names, found {shown(rules)}")
    for rule in rules:
        if isinstance(rule, str) and rule in ERRORS and rule not in WAIVABLE:
            raise LaunchError(f"the rule '{rule}' cannot be waived, since no run can go on from it")
        if rule not in WAIVABLE:
            raise LaunchError(f"there is no rule {shown(rule)}; {suggestion(str(rule), WAIVABLE)}")
    return frozenset(rules)


def check_integer(name: str, value: Any, lowest: int | None = None) -> int:
    if not isinstance(value, numbers.Integral) or (lowest is not None and int(value) < lowest):
        wanted = "an integer" if lowest is None else f"an integer of at least {lowest}"
        raise LaunchError(f"{name} must be {wanted}, found {shown(value)}")
    return int(value)


def words_of(parameter: Parameter, argument: Any) -> Sequence[int]:
    if isinstance(parameter, ScalarParameter):
        number = parameter.check(argument)
        if isinstance(number, int):
            return [number]
        if parameter.type not in ("f16", "f32", "f64"):
            import ml_dtypes  # noqa: F401 (slow to import; it gives NumPy the other dtypes' names)
        with np.errstate(over="ignore"):
            scalar = np.array(number, ELEMENT_TYPES[parameter.type][1][0])
        return [int.from_bytes(scalar.tobytes(), "little")]
    if not isinstance(argument, np.ndarray):
        raise LaunchError(f"expected a NumPy array, found {type(argument).__name__}")
    dtype = argument.dtype
    if (
        dtype.hasobject
        or not dtype.isnative
        or not dtype.itemsize
        or any(it % dtype.itemsize for it in argument.strides)
    ):
        raise LaunchError(
            f"expected numbers in native byte order and whole strides, found dtype {dtype.str} "
            f"with strides {argument.strides}; pass a converted copy"
        )
    strides = tuple(stride // dtype.itemsize for stride in argument.strides)
    return parameter.check(ArrayView(argument.ctypes.data, dtype.name, argument.shape, strides))
