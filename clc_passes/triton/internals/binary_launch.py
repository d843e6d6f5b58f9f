"""Starts a loaded binary on its real grid, with as little Python as possible."""

from collections.abc import Callable
from typing import Any

from ...hardware.limits import Dim3
from .launch_hooks import Hooks

_NVIDIAS_LAUNCHER = "triton.backends.nvidia.driver", "CudaLauncher"


def binary_queue(kernel: Any, run: Any) -> Callable[..., None]:
    """Return a function that launches on the real grid, with any arguments the lowering added.

    Triton's NVIDIA launcher only allocates scratch memory and then calls C. If the kernel needs no
    scratch, this calls C directly, which offsets much of the host time that a plan adds.
    """
    function, packed = kernel.function, kernel.packed_metadata
    is_nvidias = (type(run).__module__, type(run).__name__) == _NVIDIAS_LAUNCHER
    needs = ("global_scratch_size", "profile_scratch_size", "gsan_enabled")
    if not is_nvidias or any(getattr(run, it, False) for it in needs):
        return lambda grid, stream, hooks, own, added=(): run(
            *grid, stream, function, packed, *hooks, *own, *added
        )
    launch, is_cooperative, uses_pdl = run.launch, run.launch_cooperative_grid, run.launch_pdl
    annotations, signature = (
        getattr(run, it, None) for it in ("arg_annotations", "kernel_signature")
    )

    def queue_in_3_6(grid: Dim3, stream: int, hooks: Hooks, own: Any, added: Any = ()) -> None:
        (x, y, z), (hook_metadata, enter, leave) = grid, hooks
        launch(
            x, y, z, stream, function, is_cooperative, uses_pdl, None, None, packed,
            hook_metadata, enter, leave, *own, *added,
        )  # fmt: skip

    def queue(grid: Dim3, stream: int, hooks: Hooks, own: Any, added: Any = ()) -> None:
        (x, y, z), (hook_metadata, enter, leave) = grid, hooks
        launch(
            x, y, z, stream, function, is_cooperative, uses_pdl, packed,
            hook_metadata, enter, leave, None, None, annotations, signature, (*own, *added),
        )  # fmt: skip

    # From Triton 3.7 on, one C function serves all kernels and takes each one's signature.
    return queue_in_3_6 if signature is None else queue
