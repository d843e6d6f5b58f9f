"""One table of what each chip can do."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from ..errors import CompileError, suggestion

_KIB = 1024


class Field(NamedTuple):
    """Some bits of an AMD hardware register, or of the answer to a message."""

    source: Literal["HW_ID", "HW_ID1", "XCC_ID", "GET_SE_AID_ID"]
    offset: int
    width: int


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
    suffix: str = ""
    """`a` unlocks one chip's own features, and `f` those of its family."""
    tick_ns: int = 1
    """The nominal period of `clc.realtime`."""
    placement: tuple[Field, ...] = ()
    """On AMD, the fields that together name a CU or WGP across the device, lowest first."""

    @property
    def has_clc(self) -> bool:
        return self.sm >= 100

    @property
    def has_clc_multicast(self) -> bool:
        return self.has_clc and self.suffix != ""

    @property
    def has_clusters(self) -> bool:
        """Clusters come with mbarrier transactions, bulk copies and dependent launch."""
        return self.sm >= 90

    @property
    def has_tensor_memory(self) -> bool:
        return 100 <= self.sm < 120

    @property
    def tensor_memory_columns(self) -> int:
        return 576 if self.sm == 107 else 512 * self.has_tensor_memory

    @property
    def has_vector_atomics(self) -> bool:
        """Whether one `red` adds up to 128 bits, and takes bf16."""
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
            suffix=suffix,
        )
        for suffix in ("", *suffixes)
    ]


def _amd(
    chips: str, wave_size: int, shared_kib: int, *placement: Field, tick_ns: int = 10
) -> list[Target]:
    return [
        Target(
            f"gfx{chip}", "amd", wave_size, shared_kib * _KIB, tick_ns=tick_ns, placement=placement
        )
        for chip in chips.split()
    ]


# The CU, its shader array and its shader engine lie side by side; from gfx10 on they do not.
_CU_IN_DEVICE = Field("HW_ID", 8, 8)
_CU_IN_DIE = Field("HW_ID", 8, 7)
_WGP_IN_ENGINE = (Field("HW_ID1", 10, 4), Field("HW_ID1", 16, 1))
_ENGINE_AND_DIE = (Field("GET_SE_AID_ID", 0, 4), Field("GET_SE_AID_ID", 16, 4))

TARGETS = {
    target.name: target
    for target in (
        *_nvidia(75, 64, 88),
        *_nvidia(80, 163, 88),
        *_nvidia(86, 99, 88),
        *_nvidia(87, 163, 88),
        *_nvidia(88, 99, 90),
        *_nvidia(89, 99, 88),
        *_nvidia(90, 227, 88, "a"),
        *_nvidia(100, 227, 88, "a", "f"),
        *_nvidia(103, 227, 88, "a", "f"),
        *_nvidia(107, 327, 94, "a", "f"),
        *_nvidia(110, 227, 90, "a", "f"),
        *_nvidia(120, 99, 88, "a", "f"),
        *_nvidia(121, 99, 88, "a", "f"),
        *_amd("900 902 904 906 908 909 90a 90c", 64, 64, _CU_IN_DEVICE, tick_ns=40),
        *_amd("942", 64, 64, _CU_IN_DIE, Field("XCC_ID", 0, 4)),
        *_amd("950", 64, 160, _CU_IN_DIE, Field("XCC_ID", 0, 4)),
        *_amd("1010 1011 1012 1013", 32, 64, *_WGP_IN_ENGINE, Field("HW_ID1", 18, 2)),
        *_amd("1030 1031 1032 1033", 32, 64, *_WGP_IN_ENGINE, Field("HW_ID1", 18, 2)),
        *_amd("1034 1035 1036", 32, 64, *_WGP_IN_ENGINE, Field("HW_ID1", 18, 2)),
        *_amd("1100 1101 1102 1103", 32, 64, *_WGP_IN_ENGINE, Field("HW_ID1", 18, 3)),
        *_amd("1150 1151 1152 1153", 32, 64, *_WGP_IN_ENGINE, Field("HW_ID1", 18, 3)),
        *_amd("1200 1201", 32, 64, *_WGP_IN_ENGINE, Field("HW_ID1", 18, 2)),
        *_amd("1250 1251", 32, 320, *_WGP_IN_ENGINE, *_ENGINE_AND_DIE),
    )
}


def find_target(name: str) -> Target:
    if name not in TARGETS:
        raise CompileError(f"unknown target '{name}'; {suggestion(str(name), TARGETS)}")
    return TARGETS[name]
