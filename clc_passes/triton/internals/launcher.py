"""Launches a compiled kernel by its convention, from the logical grid and its own arguments."""

import operator
from collections.abc import Callable
from typing import Any

from ...contract.convention import COUNTER, SEATED, LaunchConvention
from ...contract.grid import check_grid
from ...contract.launch import Buffer, LaunchSteps, Memory
from ...errors import LaunchError
from .aliasing import alias_test
from .occupancy import residents
from .options_key import FORCED, NEVER, request_in

_CACHED_GRIDS = 4096
_NO_CLUSTER = (1, 1, 1)


def added_parameters(convention: LaunchConvention) -> dict[str, str]:
    """What the lowering appends to the kernel's parameters, in Triton's spelling."""
    return {
        f"__clc_{it.name}": "*i64" if it == COUNTER else it.type for it in convention.parameters
    }


def is_heard(hook: Any) -> bool:
    return bool(getattr(hook, "calls", hook))


def following(
    convention: LaunchConvention, kernel: Any, run: Callable[..., None], ordinal: int
) -> Callable[..., None]:
    """Both `run` and the result take what Triton's launcher takes."""
    metadata, workers = kernel.metadata, residents(kernel, ordinal)
    request, is_nvidia = request_in(metadata._asdict()), metadata.target.backend == "cuda"
    # All programs of a cooperative launch must fit at once, so it can have no more of them.
    is_cooperative = getattr(metadata, "launch_cooperative_grid", False)
    plans = is_nvidia and request.cuts != NEVER and not is_cooperative
    memory_on = _nvidia_memory(ordinal) if is_nvidia else _AmdMemory
    are_aliased = alias_test(kernel)
    known: dict[tuple[int, int, int], LaunchSteps] = {}

    def steps_of(grid: tuple[int, int, int], plans: bool) -> LaunchSteps:
        check_grid(metadata.name, grid, _NO_CLUSTER)
        return convention.steps(grid, _NO_CLUSTER, workers, int(request.cuts == FORCED), plans)

    def launch(
        x: int, y: int, z: int, stream: int, function: int, packed: Any,
        for_hooks: Any, enter: Any, leave: Any, *arguments: Any,
    ) -> None:  # fmt: skip
        # A size may be a tensor or an array of no dimensions, which can change.
        grid = operator.index(x), operator.index(y), operator.index(z)
        if are_aliased and are_aliased(arguments):
            steps = steps_of(grid, plans=False)
        elif (steps := known.get(grid)) is None:  # type: ignore[assignment]
            if len(known) >= _CACHED_GRIDS:
                known.clear()
            steps = known[grid] = steps_of(grid, plans)
        if not (getattr(enter, "calls", enter) or getattr(leave, "calls", leave)):
            enter = leave = None  # Even an empty chain of hooks costs a call into Python.

        def start(added: Any) -> None:
            if request.is_rival and any(added[at] <= SEATED for at, _ in steps.buffers):
                raise LaunchError("the GPU has no memory left for the form's counters")
            run(*steps.grid, stream, function, packed, for_hooks, enter, leave, *arguments, *added)

        if steps.buffers:
            steps.run(memory_on(stream), start)
        else:
            start(steps.arguments)

    return launch


def _nvidia_memory(ordinal: int) -> Callable[[int], Memory]:
    from ...runtime.device import device_at
    from ...runtime.launch_memory import memory_of

    memory = memory_of(device_at(ordinal))
    memory.reserve()
    return memory.on


class _AmdMemory:
    """There is no plan on AMD, so the only buffer is a counter. It comes from torch."""

    def __init__(self, stream: int) -> None:
        self._stream = stream

    def acquire(self, buffer: Buffer) -> Any:
        import torch

        stream = self._stream
        own = torch.cuda.ExternalStream(stream) if stream else torch.cuda.default_stream()
        with torch.cuda.stream(own):
            if torch.cuda.is_current_stream_capturing():
                return SEATED
            return torch.zeros(1, dtype=torch.int64, device="cuda")

    def release(self, buffer: Buffer, argument: Any) -> None:
        """Torch frees the tensor in the stream's order."""
