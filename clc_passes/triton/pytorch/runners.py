"""Launches one of Inductor's kernels under a rule of `enable`."""

import threading
from typing import Any

from triton.runtime import driver

from ...contract.options import LoopOptions
from ...hardware.limits import Dim3
from ..internals import autotuning, rules, streams
from ..internals.compiled import PlainKernel
from ..internals.launch_compile import LAUNCH_REQUEST, compile_for_launch, launch_options
from ..internals.occupancy import multiprocessors
from .inductor import InductorKernel, Runner, warn_of_plain

_KNOWN_GRIDS = 4096


def under_rules(kernel: InductorKernel, plain: Runner) -> Runner:
    if (rule := rules.matching(kernel.name)) is None:
        return plain
    key = rule.options, rule.policy, plain
    if key not in kernel.wrapper_state:
        kernel.wrapper_state[key] = _Enabled(kernel, plain, rule)
    return kernel.wrapper_state[key].runner()


class _Enabled:
    """One of Inductor's kernels under one rule.

    A grid uses Triton's launcher while it is being autotuned, or if another form has won. All other
    grids use Inductor's own, which is quicker.
    """

    def __init__(self, kernel: InductorKernel, plain: Runner, rule: rules.Rule) -> None:
        self._kernel, self._plain, self._rule = kernel, plain, rule
        self._compiled: Any = None
        self._is_loaded, self._is_always_plain, self._lock = False, False, threading.Lock()
        self._plain_grids: set[Dim3] = set()

    def runner(self) -> Runner:
        if self._is_always_plain:
            return self._plain
        plain, plain_grids, launch = self._plain, self._plain_grids, self._launch

        def run(*given: Any) -> None:
            if given[:3] in plain_grids or not launch(*given):
                plain(*given)

        return run

    def _launch(self, x: int, y: int, z: int, stream: int, *rest: Any) -> bool:
        """Launch through Triton, or return False to leave the launch to Inductor."""
        if not self._is_loaded and not self._load(x * y * z, stream, rest):
            self._leave_plain((x, y, z))
            return False
        compiled, (hooks, arguments) = self._compiled, self._kernel.unpack(rest)
        compiled.run(
            x, y, z, stream, compiled.function, compiled.packed_metadata, *hooks, *arguments
        )
        if compiled.chooser and compiled.chooser.has_settled_on_plain(x * y * z):
            self._leave_plain((x, y, z))
        return True

    def _leave_plain(self, grid: Dim3) -> None:
        if len(self._plain_grids) >= _KNOWN_GRIDS:
            self._plain_grids.clear()
        self._plain_grids.add(grid)

    def _load(self, tiles: int, stream: int, rest: tuple[Any, ...]) -> bool:
        """Compile and load the kernel with Triton, unless the launch is sure to stay plain."""
        if self._rule.policy.prepares_forms:
            tiles = autotuning.LEAST_TILES
        is_small = tiles <= multiprocessors(driver.active.get_current_device())
        is_sure = self._is_always_plain or (is_small and self._rule.options == LoopOptions())
        if is_sure or streams.is_capturing(stream):
            return False
        with self._lock:
            try:
                self._compiled = compiled = self._compiled or self._compile(rest)
                is_plain = isinstance(compiled, PlainKernel)
                if not is_plain or (not is_small and compiled.candidates.names(tiles)):
                    compiled._init_handles()
                    self._is_loaded = True
                elif not (is_small or compiled.candidates.names(autotuning.LEAST_TILES)):
                    self._bypass()
            except Warning:
                raise
            except Exception as error:
                self._bypass()
                warn_of_plain(error)
        return self._is_loaded

    def _bypass(self) -> None:
        self._is_always_plain = True
        self._kernel.wrap_again()

    def _compile(self, rest: tuple[Any, ...]) -> Any:
        self._kernel.check(rest)
        source, target, options = self._kernel.compile_inputs
        ours = launch_options(self._rule.options, LAUNCH_REQUEST, self._rule.policy)
        return compile_for_launch(source, target, options | ours)
