"""One table of what each chip can do."""

import re
from dataclasses import dataclass
from typing import Literal

from .bindings import Operation, ancestors, attribute
from .errors import CompileError, OpError, suggestion

_KIB = 1024


@dataclass(frozen=True)
class Target:
    name: str
    vendor: Literal["nvidia", "amd"]
    warp_size: int
    shared_memory_bytes: int
    """The most that one block can have, static and dynamic together."""
    sm: int = 0
    """Compute capability times ten; 0 on AMD."""
    ptx_version: int = 0
    """PTX ISA version times ten that we emit for this chip."""
    has_clc_multicast: bool = False

    @property
    def has_clc(self) -> bool:
        return self.sm >= 100

    @property
    def has_clusters(self) -> bool:
        """Clusters come with mbarrier transactions, bulk copies and dependent launch."""
        return self.sm >= 90


def _nvidia(sm: int, shared_kib: int, ptx_version: int, *suffixes: str) -> list[Target]:
    return [
        Target(
            f"sm_{sm}{suffix}",
            "nvidia",
            warp_size=32,
            shared_memory_bytes=shared_kib * _KIB,
            sm=sm,
            ptx_version=ptx_version,
            has_clc_multicast=sm >= 100 and suffix != "",
        )
        for suffix in ("", *suffixes)
    ]


TARGETS = {
    target.name: target
    for target in (
        *_nvidia(75, 64, 88),
        *_nvidia(80, 163, 88),
        *_nvidia(86, 99, 88),
        *_nvidia(87, 163, 88),
        *_nvidia(89, 99, 88),
        *_nvidia(90, 227, 88, "a"),
        *_nvidia(100, 227, 88, "a", "f"),
        *_nvidia(103, 227, 88, "a", "f"),
        *_nvidia(110, 227, 90, "a", "f"),
        *_nvidia(120, 99, 88, "a", "f"),
        *_nvidia(121, 99, 88, "a", "f"),
    )
}

# What MLIR leaves out when it prints a target attribute.
_DEFAULT_CHIPS = {"nvvm": "sm_75", "rocdl": "gfx900"}


def find_target(name: str) -> Target:
    if name not in TARGETS:
        raise CompileError(f"unknown target '{name}'; {suggestion(str(name), TARGETS)}")
    return TARGETS[name]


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
    if not targets:
        raise OpError(
            op,
            "has no target; put it in a 'gpu.module' and run "
            "--nvvm-attach-target='chip=sm_100a' or --rocdl-attach-target first",
        )
    if len({target.vendor for target in targets}) > 1:
        raise OpError(module, "targets both NVIDIA and AMD; give each its own 'gpu.module'")
    return min(targets, key=lambda target: (target.has_clc_multicast, target.sm))
