"""Reads the chip from a `gpu.module`'s target attributes."""

import re

from ..errors import CompileError, OpError
from ..hardware.targets import Target, find_target
from ..ir.bindings import Operation
from ..ir.traversal import ancestors, attribute

# MLIR does not print the chip of a target attribute if it is the default.
_DEFAULT_CHIPS = {"nvvm": "sm_75", "rocdl": "gfx900"}


def attached_target(op: Operation) -> Target:
    """The chip attached to the `gpu.module` around `op`; of several, the least capable."""
    module = next((outer for outer in (op, *ancestors(op)) if outer.name == "gpu.module"), None)
    attached = attribute(module, "targets") if module is not None else None
    targets = []
    for text in map(str, attached or ()):
        if dialect := re.match(r"#(nvvm|rocdl)\.target", text):
            chip = re.search(r'chip = "([^"]*)"', text)
            try:
                targets.append(find_target(chip[1] if chip else _DEFAULT_CHIPS[dialect[1]]))
            except CompileError as error:
                raise OpError(module, f"has an {error}") from None
            _check_wave_size(module, text, targets[-1])
    if not targets:
        raise OpError(
            op,
            "has no target",
            "put it in a 'gpu.module' and run "
            "--nvvm-attach-target='chip=sm_100a' or --rocdl-attach-target first",
        )
    if len({target.vendor for target in targets}) > 1:
        raise OpError(module, "targets both NVIDIA and AMD", "give each its own 'gpu.module'")
    if len({target.placement for target in targets}) > 1:
        raise OpError(module, "targets AMD chips of two families", "give each its own 'gpu.module'")
    return min(targets, key=lambda target: (target.has_clc_multicast, target.sm))


def _check_wave_size(module: Operation, attached: str, target: Target) -> None:
    asked = re.search(r"\+wavefrontsize(\d+)", attached)
    if asked and int(asked[1]) != target.warp_size:
        raise OpError(
            module,
            f"asks for waves of {asked[1]}, but those of {target.name} have {target.warp_size} "
            f"threads",
            f"remove '{asked[0]}'",
        )
