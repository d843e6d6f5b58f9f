"""`clc-run FILE.ptx`, which runs in the simulator."""

import argparse
import re
from typing import Any

import numpy as np

from ..contract.signature import ScalarParameter
from ..errors import LaunchError
from ..sim.launch_check import LaunchCheck
from ..sim.ptx.syntax import Symbol
from ..sim.ptx_simulator import PtxSimulator
from ..sim.tensor_map import TensorMap
from . import tool
from .arrays import make_argument, make_array
from .checks import check, say, warn
from .phases import Phases
from .results import Results
from .run_flags import SIMULATOR_DEFAULTS
from .tool import UsageError

_OPTIONS = ("grid", "block", "cluster", "dynamic_shared_memory", *SIMULATOR_DEFAULTS)
_TENSOR_MAP = re.compile(r"(.*)@([0-9]{1,9}(?:x[0-9]{1,9})*)(?:/([0-9]{1,9}))?")
_INTEGER = re.compile(r"[-+]?(0x[0-9a-f]+|[0-9]+)|true|false", re.IGNORECASE)


def run_ptx(text: str, flags: argparse.Namespace, phases: Phases) -> bool:
    _refuse_flags(flags)
    with phases.during("the PTX translator"):
        simulator = PtxSimulator(text, flags.kernel, tool.display_name(flags.input))
    simulator.check_count(flags.arguments)
    arguments = []
    for position, parameter in enumerate(simulator.parameters):
        random = np.random.default_rng([flags.input_seed, position])
        try:
            arguments.append(_argument(flags.arguments[position], parameter, random))
        except (UsageError, LaunchError) as error:
            raise simulator.argument_error(position, error) from None
    results = Results([getattr(it, "array", it) for it in arguments], flags)
    say(f"running '{simulator.name}' ({simulator.target}) in the simulator")
    options = {name: getattr(flags, name) for name in _OPTIONS}
    with phases.during("the simulator"):
        if not flags.check:
            warn(simulator.run(*arguments, **options).warnings)
        elif not check(LaunchCheck(simulator, arguments, options), flags, results):
            return False
    return results.deliver(None)


def _refuse_flags(flags: argparse.Namespace) -> None:
    given = {
        "--on gpu": flags.on == "gpu",
        "--trace": flags.trace,
        "--target": flags.target,
        "--strategy": flags.strategy != "auto",
        "--make-persistent": flags.make_persistent,
    }
    for flag in filter(given.get, given):
        raise UsageError(f"{flag} is for MLIR; PTX runs as it is, in the simulator, so drop it")


def _argument(text: str, parameter: Symbol, random: np.random.Generator) -> Any:
    size, is_float = parameter.size, parameter.type.is_float
    if found := _TENSOR_MAP.fullmatch(text):
        box = [int(it) for it in found[2].split("x")]
        return TensorMap(make_array(found[1], None, None, random), box, swizzle=int(found[3] or 0))
    if re.search(r"[:,]|\.npy$", text, re.IGNORECASE):
        array = make_array(text, None, None, random)
        return array if size == 8 else array.tobytes()
    if size not in (1, 2, 4, 8):
        raise UsageError(
            "expected a tensor map, as in ones:256x256xf16@128x64, or a struct's values"
        )
    is_float |= size > 1 and not _INTEGER.fullmatch(text)
    return make_argument(text, ScalarParameter(f"{'f' if is_float else 'i'}{8 * size}"), random)
