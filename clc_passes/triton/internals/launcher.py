"""Launches a compiled kernel by its launch convention, given the logical grid."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import index
from typing import Any, TypeAlias

from ...contract.convention import COUNTER, MAY_OVERLAP_BIT, LaunchConvention
from ...contract.grid import check_grid
from ...contract.launch import LaunchSteps, Memory
from ...errors import LaunchError
from ...hardware.limits import Dim3
from .aliasing import alias_test
from .binary_launch import binary_queue
from .buffer_sources import AmdMemory, nvidia_memory
from .launch_hooks import Hooks
from .occupancy import multiprocessors, resident_programs
from .options_key import FORCED, NEVER, request_in

Queue: TypeAlias = Callable[[Dim3, int, Hooks, Sequence[Any]], None]
"""Launches a kernel on a logical grid and a stream, with its own arguments."""

_CACHED_GRIDS = 4096
_NO_CLUSTER = (1, 1, 1)


def added_parameters(convention: LaunchConvention) -> dict[str, str]:
    """The parameters that the lowering appends, with their types as Triton spells them."""
    return {
        f"__clc_{it.name}": "*i64" if it == COUNTER else it.type for it in convention.parameters
    }


def as_triton_launcher(queue: Queue) -> Callable[..., None]:
    """Wrap `queue` in a function that takes the arguments of Triton's launcher."""

    def launch(
        x: int, y: int, z: int, stream: int, function: int, packed: Any,
        hook_metadata: Any, enter: Any, leave: Any, *arguments: Any,
    ) -> None:  # fmt: skip
        if not (getattr(enter, "calls", enter) or getattr(leave, "calls", leave)):
            enter = leave = None  # Even an empty chain of hooks costs a call into Python.
        # A size may be a mutable tensor or array of no dimensions, so read its value now.
        queue((index(x), index(y), index(z)), stream, (hook_metadata, enter, leave), arguments)

    return launch


def queue_of(
    convention: LaunchConvention, kernel: Any, run: Callable[..., None], ordinal: int
) -> Queue:
    """Return the `Queue` of a loaded kernel. `run` is Triton's launcher for it."""
    metadata, queue_binary = kernel.metadata, binary_queue(kernel, run)
    if not convention.parameters:
        return queue_binary
    request, is_nvidia = request_in(metadata._asdict()), metadata.target.backend == "cuda"
    # A cooperative launch must fit on the GPU at once, so a plan may add no programs to it.
    is_cooperative = getattr(metadata, "launch_cooperative_grid", False)
    plans = is_nvidia and request.cuts != NEVER and not is_cooperative
    memory_on = nvidia_memory(ordinal) if is_nvidia else AmdMemory
    workers, are_aliased = resident_programs(kernel, ordinal), alias_test(kernel)
    forces = int(request.cuts == FORCED)
    sm_count = multiprocessors(ordinal) if metadata.num_ctas == 1 else None
    is_candidate = request.is_candidate
    known: dict[Dim3, tuple[LaunchSteps, Any, LaunchSteps]] = {}
    """For each grid: its steps, its latest stream's memory, and the steps for that stream."""

    def steps_of(grid: Dim3, plans: bool) -> LaunchSteps:
        check_grid(metadata.name, grid, _NO_CLUSTER)
        return convention.steps(grid, _NO_CLUSTER, workers, forces, plans, sm_count)

    def queue(grid: Dim3, stream: int, hooks: Hooks, arguments: Sequence[Any]) -> None:
        if are_aliased and are_aliased(arguments):
            queue_steps(steps_of(grid, plans=False), memory_on(stream), stream, hooks, arguments)
            return
        if (found := known.get(grid)) is None:
            if len(known) >= _CACHED_GRIDS:
                known.clear()
            found = known[grid] = (steps := steps_of(grid, plans)), None, steps
        latest_memory: Any
        general, latest_memory, steps = found
        if general.buffers and (memory := memory_on(stream)) is not latest_memory:
            queue_steps(general, memory, stream, hooks, arguments)
            if hasattr(memory, "owned"):
                known[grid] = general, memory, _with_owned_buffers(general, memory)
        elif steps.buffers:
            steps.run(latest_memory, partial(queue_binary, steps.grid, stream, hooks, arguments))
        else:
            queue_binary(steps.grid, stream, hooks, arguments, steps.arguments)

    def queue_steps(
        steps: LaunchSteps, memory: Memory, stream: int, hooks: Hooks, arguments: Sequence[Any]
    ) -> None:
        def start(added: Any) -> None:
            # A buffer that could not be allocated is 0, or only that bit.
            if is_candidate and any(added[at] <= MAY_OVERLAP_BIT for at, _ in steps.buffers):
                raise LaunchError("the GPU has no memory left for the form's counters")
            queue_binary(steps.grid, stream, hooks, arguments, added)

        steps.run(memory, start)

    return queue


def _with_owned_buffers(steps: LaunchSteps, memory: Any) -> LaunchSteps:
    """Fill in the buffers that the stream owns, so that later launches need not acquire them."""
    arguments = list(steps.arguments)
    for position, buffer in steps.buffers:
        arguments[position] = memory.owned(buffer)
    others = tuple(it for it in steps.buffers if not arguments[it[0]])
    return LaunchSteps(steps.grid, tuple(arguments), others)
