"""What `compare` needs from Triton: launches in a given form, and facts about the binaries."""

from typing import Any

from triton.runtime import driver

from ...contract.options import TRITON_KEYWORDS, LoopOptions
from ...contract.plan import Plan
from ...contract.strategies import PLAIN_GRID
from ...hardware.limits import Dim3
from . import jit, tuners
from .autotuning import FormChoice
from .occupancy import multiprocessors, resident_programs
from .options_key import CompileRequest
from .registers import usage_of

_SPILL_WORD_BYTES = 4


class ForcedKernel:
    """A copy of a kernel and its autotuners, whose launches take the options that we give."""

    latest_grid: Dim3

    def __init__(self, kernel: Any) -> None:
        self.is_tuned = tuners.is_tuner(kernel)
        self._top = tuner = tuners.with_function(kernel, self._replace_function)
        while tuners.is_tuner(tuner):
            tuner.cache_results, tuner = False, tuner.fn
        self._functions: dict[Any, Any] = {}

    def _replace_function(self, function: Any) -> "ForcedKernel":
        self._function = function
        return self

    def launch(self, changes: dict[str, Any], grid: Any, arguments: Any, meta: Any) -> Any:
        """`changes` holds fields of `LoopOptions` and of `CompileRequest`."""
        self._options = {name: it for name, it in changes.items() if name in LoopOptions._fields}
        request = {name: it for name, it in changes.items() if name not in self._options}
        self._request = CompileRequest(chooses_at_launch=True, **request)
        return self._top.run(*arguments, grid=grid, warmup=False, **meta)

    def run(self, *arguments: Any, grid: Any, **keywords: Any) -> Any:
        """The innermost autotuner calls this in place of the kernel's own `run`."""
        names = TRITON_KEYWORDS.names.keys() - set(self._function.arg_names)
        given = {name: keywords.pop(name) for name in names & keywords.keys()}
        defaults = getattr(self._function, "loop_options", LoopOptions())
        key = TRITON_KEYWORDS.parse(given, defaults)._replace(**self._options), self._request
        if key not in self._functions:
            self._functions[key] = jit.PersistentFunction(self._function, *key)

        def record_grid(meta: dict[str, Any]) -> Dim3:
            x, y, z = (*(grid(meta) if callable(grid) else grid), 1, 1)[:3]
            self.latest_grid = x, y, z
            return x, y, z

        return self._functions[key].run(*arguments, grid=record_grid, **keywords)


def current_sm() -> int:
    target = driver.active.get_current_target()
    return target.arch if target.backend == "cuda" else 0


def choice_of(kernel: Any) -> FormChoice | None:
    """The form that `auto` took for the latest launch, or None if it has yet to decide."""
    if kernel.chooser is not None:
        return kernel.chooser.latest_choice()
    metadata = kernel.metadata
    if kernel.candidates and kernel.candidates.analysis.traits:
        return FormChoice(metadata.clc_strategy, "its forms are timed only on NVIDIA GPUs")
    if metadata.clc_plan and metadata.clc_strategy == PLAIN_GRID.name:
        return FormChoice(PLAIN_GRID.name, "the kernel has a plan, which a plain grid runs best")
    usual = "the kernel or its options need a loop, and this is the GPU's scheduler"
    return FormChoice(metadata.clc_strategy, metadata.clc_plain_reason or usual)


def dropped(kernel: Any) -> dict[str, str]:
    """Why `auto` could not use each form that it gave up."""
    return kernel.candidates.dropped if kernel.candidates else {}


def can_order(kernel: Any) -> bool:
    traits = kernel.candidates and kernel.candidates.analysis.traits
    return bool(traits and traits.can_order)


def splits(kernel: Any) -> bool:
    return bool(kernel.metadata.clc_plan and Plan(**kernel.metadata.clc_plan).splits)


def chosen_kernel(kernel: Any) -> Any:
    choice = choice_of(kernel)
    if choice is None or choice.form == kernel.metadata.clc_strategy:
        return kernel
    return kernel.candidates.kernel(choice.form) or kernel


def resources(kernel: Any) -> tuple[int, int, int | None]:
    """Return the registers and spilled bytes of a thread, and the blocks that fit on an SM."""
    kernel._init_handles()
    if not current_sm():
        return kernel.n_regs, kernel.n_spills * _SPILL_WORD_BYTES, None
    device = driver.active.get_current_device()
    blocks = resident_programs(kernel, device) * kernel.metadata.num_ctas
    return *usage_of(kernel.asm["cubin"]), -(-blocks // multiprocessors(device))
