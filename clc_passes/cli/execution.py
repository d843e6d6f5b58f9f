"""Compiles `clc-run`'s kernel, and runs it on the GPU or in the simulator."""

import argparse
from dataclasses import replace
from typing import Any

import numpy as np

from ..compiler import source
from ..compiler.kernel import Kernel, compile
from ..errors import LaunchError
from ..hardware.targets import find_target
from ..ir.bindings import UPSTREAM
from ..runtime import DeviceArray
from ..runtime.device import Device, current_device
from ..sim.launch_check import LaunchCheck
from ..sim.ptx.parser import MAX_CHARACTERS, looks_like_ptx
from ..timeline import Timeline, record
from . import tool
from .arrays import make_argument
from .checks import check, say, warn
from .phases import Phases
from .ptx_runs import run_ptx
from .results import Results
from .run_flags import SIMULATOR_DEFAULTS
from .tool import UsageError

_SIMULATED_TARGET = "sm_100a"
_LAUNCH_OPTIONS = ("grid", "block", "dynamic_shared_memory")


def execute(flags: argparse.Namespace, phases: Phases) -> bool:
    _ = UPSTREAM.ir  # Load our MLIR now, so that no helper process is used for it.
    is_named_ptx = flags.input.lower().endswith(".ptx")
    limit = MAX_CHARACTERS if is_named_ptx else source.MAX_INPUT_CHARACTERS
    text = tool.read_text(flags.input, limit)
    if is_named_ptx or looks_like_ptx(text):
        return run_ptx(text, flags, phases)
    if flags.cluster is not None:
        raise UsageError("--cluster is for PTX; in MLIR, give the kernel a known_cluster_size")
    device, target, place = _choose_place(flags)
    with phases.during("the compiler"):
        kernel = compile(
            text,
            target,
            flags.strategy,
            kernel=flags.kernel,
            make_persistent=flags.make_persistent,
            instrument=flags.trace is not None,
            filename=tool.display_name(flags.input),
        )
    arguments = _make_arguments(kernel, flags)
    results = Results(arguments, flags)
    say(f"running '{kernel.name}' ({target}, strategy {kernel.strategy}) {place}")
    names = (*_LAUNCH_OPTIONS, *(() if device else SIMULATOR_DEFAULTS))
    options = {name: getattr(flags, name) for name in names}
    timeline = None
    with phases.during("the GPU's driver" if device else "the simulator"):
        if flags.check:
            if not check(LaunchCheck.of(kernel, arguments, options), flags, results):
                return False
        elif device:
            timeline = _launch(kernel, arguments, options, flags.trace)
        elif flags.trace:
            timeline = record(kernel, *arguments, simulate=True, **options)
        else:
            warn(LaunchCheck.of(kernel, arguments, options).run().warnings)
    return results.deliver(timeline)


def _choose_place(flags: argparse.Namespace) -> tuple[Device | None, str, str]:
    """The GPU (None for the simulator), the target, and a phrase that tells the user the choice."""
    simulated = flags.target or _SIMULATED_TARGET
    if flags.on == "simulator":
        return None, simulated, "in the simulator"
    try:
        device = current_device()
    except LaunchError:
        obstacle = "there is no NVIDIA GPU"
    else:
        target = find_target(flags.target) if flags.target else device.target
        if target is None or not device.runs(target):
            obstacle = f"the {device.name} cannot run {flags.target or 'any known target'}"
        elif flags.strategy == "clc" and not target.has_clc and not flags.target:
            obstacle = f"the {device.name} has no cluster launch control"
        else:
            return device, target.name, f"on the {device.name}"
    if flags.on == "gpu":
        raise UsageError(f"--on gpu: {obstacle}; drop the flag to use the simulator")
    return None, simulated, f"in the simulator, since {obstacle}"


def _make_arguments(kernel: Kernel, flags: argparse.Namespace) -> list[Any]:
    signature, arguments = kernel.signature, []
    if flags.trace:
        signature = replace(signature, parameters=signature.parameters[:-1])
    for position, parameter in enumerate(signature.check_count(flags.arguments)):
        random = np.random.default_rng([flags.input_seed, position])
        try:
            arguments.append(make_argument(flags.arguments[position], parameter, random))
        except UsageError as error:
            raise signature.argument_error(position, error) from None
    return arguments


def _launch(
    kernel: Kernel, arguments: list[Any], options: dict[str, Any], trace: str | None
) -> Timeline | None:
    copies = [DeviceArray(it) if isinstance(it, np.ndarray) else it for it in arguments]
    timeline = None
    if trace:
        timeline = record(kernel, *copies, **options)
    else:
        kernel.launch(*copies, **options)
    DeviceArray(np.empty(0)).numpy()  # Waits for the kernel, even for one that takes no array.
    for argument, copy in zip(arguments, copies, strict=True):
        if isinstance(copy, DeviceArray):
            argument[...] = copy.numpy()
    return timeline
