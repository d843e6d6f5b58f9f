"""One table of what each chip can do."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from ..errors import CompileError, suggestion

_KIB = 1024


class RegisterField(NamedTuple):
    """A bit field of an AMD hardware register, or of the reply to an `s_sendmsg`."""

    source: Literal["HW_ID", "HW_ID1", "XCC_ID", "GET_SE_AID_ID"]
    offset: int
    width: int


class SmCapacity(NamedTuple):
    """How much can be resident on one NVIDIA SM."""

    warps: int
    blocks: int
    barriers: int
    """Named barriers. They limit the blocks only from sm_90 on."""


_NO_SM = SmCapacity(0, 0, 0)


@dataclass(frozen=True)
class Target:
    name: str
    vendor: Literal["nvidia", "amd"]
    warp_size: int
    shared_memory_bytes: int
    """The most shared memory that one block can have, static and dynamic together."""
    sm: int = 0
    """Compute capability times ten; 0 on AMD."""
    ptx_version: int = 0
    """PTX ISA version times ten that we emit for this chip."""
    suffix: str = ""
    """`a` unlocks one chip's own features, and `f` those of its family."""
    tick_ns: int = 1
    """The nominal period of `clc.realtime`."""
    placement: tuple[RegisterField, ...] = ()
    """On AMD, the fields that together name a CU or WGP across the device, lowest first."""
    capacity: SmCapacity = _NO_SM
    tensor_memory_columns: int = 0
    llvm_name: str = ""
    """Set for a chip that LLVM does not know yet: the chip whose code it runs."""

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
        return self.tensor_memory_columns > 0

    @property
    def has_vector_atomics(self) -> bool:
        """Whether one `red` adds up to 128 bits, and takes bf16."""
        return self.sm >= 90


def _nvidia(
    sm: int, suffixes: str, shared_kib: int, ptx_version: int, capacity: SmCapacity,
    tensor_memory_columns: int = 0, llvm_sm: int | None = None,
) -> list[Target]:  # fmt: skip
    return [
        Target(
            f"sm_{sm}{suffix}",
            "nvidia",
            warp_size=32,
            shared_memory_bytes=shared_kib * _KIB,
            sm=sm,
            ptx_version=ptx_version,
            suffix=suffix,
            capacity=capacity,
            tensor_memory_columns=tensor_memory_columns,
            llvm_name=f"sm_{llvm_sm}{suffix}" if llvm_sm else "",
        )
        for suffix in ("", *suffixes)
    ]


def _amd(
    chips: str, wave_size: int, shared_kib: int, *placement: RegisterField, tick_ns: int = 10
) -> list[Target]:
    return [
        Target(
            f"gfx{chip}", "amd", wave_size, shared_kib * _KIB, tick_ns=tick_ns, placement=placement
        )
        for chip in chips.split()
    ]


# Before gfx10, the ids of the CU, its shader array and its shader engine are adjacent bits.
_CU_IN_DEVICE = RegisterField("HW_ID", 8, 8)
_CU_IN_DIE = RegisterField("HW_ID", 8, 7)
_WGP_IN_ENGINE = (RegisterField("HW_ID1", 10, 4), RegisterField("HW_ID1", 16, 1))
_ENGINE_AND_DIE = (RegisterField("GET_SE_AID_ID", 0, 4), RegisterField("GET_SE_AID_ID", 16, 4))

TARGETS = {
    target.name: target
    for target in (
        *_nvidia(75, "", 64, 88, SmCapacity(32, 16, 32)),
        *_nvidia(80, "", 163, 88, SmCapacity(64, 32, 64)),
        *_nvidia(86, "", 99, 88, SmCapacity(48, 16, 16)),
        *_nvidia(87, "", 163, 88, SmCapacity(48, 16, 16)),
        *_nvidia(88, "", 99, 90, SmCapacity(48, 16, 16)),
        *_nvidia(89, "", 99, 88, SmCapacity(48, 24, 24)),
        *_nvidia(90, "a", 227, 88, SmCapacity(64, 32, 64)),
        *_nvidia(100, "af", 227, 88, SmCapacity(64, 32, 64), tensor_memory_columns=512),
        *_nvidia(103, "af", 227, 88, SmCapacity(64, 32, 32), tensor_memory_columns=512),
        *_nvidia(
            107, "af", 327, 94, SmCapacity(64, 16, 16), tensor_memory_columns=576, llvm_sm=100
        ),
        *_nvidia(110, "af", 227, 90, SmCapacity(48, 24, 24), tensor_memory_columns=512),
        *_nvidia(120, "af", 99, 88, SmCapacity(48, 24, 24)),
        *_nvidia(121, "af", 99, 88, SmCapacity(48, 24, 24)),
        *_amd("900 902 904 906 908 909 90a 90c", 64, 64, _CU_IN_DEVICE, tick_ns=40),
        *_amd("942", 64, 64, _CU_IN_DIE, RegisterField("XCC_ID", 0, 4)),
        *_amd("950", 64, 160, _CU_IN_DIE, RegisterField("XCC_ID", 0, 4)),
        *_amd("1010 1011 1012 1013", 32, 64, *_WGP_IN_ENGINE, RegisterField("HW_ID1", 18, 2)),
        *_amd("1030 1031 1032 1033", 32, 64, *_WGP_IN_ENGINE, RegisterField("HW_ID1", 18, 2)),
        *_amd("1034 1035 1036", 32, 64, *_WGP_IN_ENGINE, RegisterField("HW_ID1", 18, 2)),
        *_amd("1100 1101 1102 1103", 32, 64, *_WGP_IN_ENGINE, RegisterField("HW_ID1", 18, 3)),
        *_amd("1150 1151 1152 1153", 32, 64, *_WGP_IN_ENGINE, RegisterField("HW_ID1", 18, 3)),
        *_amd("1200 1201", 32, 64, *_WGP_IN_ENGINE, RegisterField("HW_ID1", 18, 2)),
        *_amd("1250 1251", 32, 320, *_WGP_IN_ENGINE, *_ENGINE_AND_DIE),
    )
}


def find_target(name: str) -> Target:
    if name in TARGETS:
        return TARGETS[name]
    if str(name).startswith(("sm", "gfx")):
        fix = suggestion(str(name), TARGETS)
    else:  # It may be a card's name, whose spelling misleads: an H100 is no sm_100.
        fix = "name an architecture, such as sm_80 (A100), sm_90 (H100), sm_100 (B200) or gfx942"
    raise CompileError(f"unknown target '{name}'; {fix}")
