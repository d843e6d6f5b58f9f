"""Typed ops for the instructions that kernels otherwise reach through pasted assembly."""

from ..contract.values import OneOf
from ..errors import OpError
from ..ir.bindings import Operation, bindings_of, unwrapped
from ..ir.traversal import constant
from .addresses import check_alignment
from .definition import (
    AttributeDefinition,
    OpDefinition,
    attribute_of_kind,
    i32_attribute,
    type_list,
    type_names,
    unit_attribute,
)

INSTRUMENTED = "clc.instrumented"
BULK_ALIGNMENT = 16
_MAX_PENDING_GROUPS = 63

_ORDERED = {
    "f16": "f16",
    "bf16": "bf16",
    "si32": "s32",
    "ui32": "u32",
    "si64": "s64",
    "ui64": "u64",
}
_WRAPPING = {"i32": "u32", "ui32": "u32"}
_BITS = {f"{sign}i{bits}": f"b{bits}" for bits in (32, 64) for sign in ("", "s", "u")}
BULK_REDUCTIONS: dict[str, dict[str, str]] = {
    "add": {
        **{"f32": "f32", "f16": "noftz.f16", "bf16": "noftz.bf16", "f64": "f64"},
        **{"i32": "u32", "si32": "s32", "ui32": "u32", "i64": "u64", "ui64": "u64"},
    },
    **dict.fromkeys(("min", "max"), _ORDERED),
    **dict.fromkeys(("inc", "dec"), _WRAPPING),
    **dict.fromkeys(("and", "or", "xor"), _BITS),
}
"""For each kind, the element types that it takes, with their PTX suffixes."""

PACKED_BYTES = {
    f"vector<{length}x{element}>": length * size
    for element, size in (("f16", 2), ("bf16", 2), ("f32", 4))
    for length in (2, 4, 8)
    if length * size <= 16
}


def _check_bulk_reduce(op: Operation) -> None:
    kind, element = op.attributes["kind"].value, str(op.attributes["type"])
    if element not in BULK_REDUCTIONS[kind]:
        raise OpError(
            op, f"has no '{kind}' of {element}", f"use one of {', '.join(BULK_REDUCTIONS[kind])}"
        )
    destination, source, size = unwrapped(op.operands)
    if (byte_count := constant(size)) is not None and (
        byte_count <= 0 or byte_count % BULK_ALIGNMENT
    ):
        raise OpError(
            op,
            f"expects a size that is a positive multiple of {BULK_ALIGNMENT} bytes, "
            f"found {byte_count}",
            "reduce the rest with atomics",
        )
    check_alignment(op, "destination", destination, BULK_ALIGNMENT)
    check_alignment(op, "source", source, BULK_ALIGNMENT)


def _check_packed_atomic_add(op: Operation) -> None:
    found = type_names(op.operands)
    if len(found) != 2 or found[0] != "!llvm.ptr<1>" or found[1] not in PACKED_BYTES:
        raise OpError(
            op,
            "expects operands !llvm.ptr<1> and a vector of 2, 4 or 8 f16 or bf16, or of 2 or 4 "
            f"f32, found {type_list(found)}",
        )
    check_alignment(op, "address", unwrapped(op.operands)[0], PACKED_BYTES[found[1]])


CVTA_SHARED = OpDefinition(
    "clc.cvta_shared",
    """The address within the block's shared memory of a generic pointer into it.

    This is the number that descriptors and `.shared` instructions take. It is undefined for a
    pointer to any other memory. An `!llvm.ptr<3>` is such an address already.
    """,
    operands=("!llvm.ptr",),
    results=("i64",),
)

BULK_REDUCE = OpDefinition(
    "clc.bulk_reduce",
    """Starts an asynchronous reduction of shared into global memory, each element atomically.

    The operands are the destination, the source and the size in bytes, all multiples of 16. One
    thread issues it, follows it with `clc.bulk_commit`, and calls `clc.bulk_wait` before the source
    is written again or the block exits. If ordinary stores filled the source, each writer first
    runs `nvvm.fence.proxy` (`async.shared`, `cta`) and then a barrier; after a bulk load, the wait
    on its mbarrier is enough. The updates are relaxed, and an f32 `add` may flush subnormal inputs
    and results to zero. Needs sm_90.

    | `kind` | `type` |
    |---|---|
    | `add` | f16, bf16, f32, f64, i32, si32, ui32, i64, ui64 |
    | `min`, `max` | f16, bf16, si32, ui32, si64, ui64 |
    | `inc`, `dec` (the source is where they wrap) | i32, ui32 |
    | `and`, `or`, `xor` | any integer of 32 or 64 bits |
    """,
    operands=("!llvm.ptr<1>", "!llvm.ptr<3>", "i32"),
    attributes={
        "kind": attribute_of_kind(
            OneOf(tuple(BULK_REDUCTIONS)), "How elements combine.", required=True
        ),
        "type": AttributeDefinition(
            "a type, such as f32",
            lambda found: isinstance(found, bindings_of(found).ir.TypeAttr),
            "The element type.",
            required=True,
        ),
    },
    check=_check_bulk_reduce,
)

BULK_COMMIT = OpDefinition(
    "clc.bulk_commit",
    """Closes a group of the bulk reductions and stores that this thread has started.

    `clc.bulk_wait` waits for whole groups, oldest first. A group may be empty. Needs sm_90.
    """,
)

BULK_WAIT = OpDefinition(
    "clc.bulk_wait",
    """Waits until this thread's committed bulk groups are complete.

    Other threads learn of it only through a barrier. Needs sm_90.
    """,
    attributes={
        "pending": i32_attribute(
            0, _MAX_PENDING_GROUPS, "How many of the newest groups may still run. The default is 0."
        ),
        "read": unit_attribute(
            "Waits only until the sources have been read, and so can be written again."
        ),
    },
)

PACKED_ATOMIC_ADD = OpDefinition(
    "clc.packed_atomic_add",
    """Adds a vector to global memory, each element atomically, and gives no result.

    The operands are an `!llvm.ptr<1>` to device memory, aligned to the vector's size, and 2, 4 or 8
    f16 or bf16, or 2 or 4 f32. The update is relaxed, at device scope, and may flush f32 subnormals
    to zero. From sm_90 on it is one `red`. Other chips add 32 bits at a time, in a
    compare-and-swap loop where they have no such instruction.
    """,
    operands=None,
    check=_check_packed_atomic_add,
)

REALTIME = OpDefinition(
    "clc.realtime",
    """Reads the clock that runs at a constant rate and is the same across the device.

    It counts nanoseconds on NVIDIA, in steps that depend on the chip. On AMD it counts ticks, at
    the rate that HIP gives as `hipDeviceAttributeWallClockRate`: about 25 MHz on gfx9 chips before
    gfx942, and 100 MHz on the others. No two reads are merged.
    """,
    results=("i64",),
)

SM_ID = OpDefinition(
    "clc.sm_id",
    """Identifies the SM, the CU (gfx9) or the WGP (gfx10 and later) that runs the thread.

    It is unique across the device, but the numbers have gaps, so it cannot index an array of one
    element per SM. It may change after a preemption, so no two reads are merged.
    """,
    results=("i32",),
)

NUM_THREADS = OpDefinition(
    "clc.num_threads",
    """The number of threads in the block.

    It is a constant in a kernel whose block size is known.
    """,
    results=("i32",),
)

NUM_WARPS = OpDefinition(
    "clc.num_warps",
    """The number of warps in the block, counting a partial one.

    A warp has 64 threads on gfx9, and 32 on every other chip. The number is a constant in a kernel
    whose block size is known.
    """,
    results=("i32",),
)

OPS = (
    CVTA_SHARED,
    BULK_REDUCE,
    BULK_COMMIT,
    BULK_WAIT,
    PACKED_ATOMIC_ADD,
    REALTIME,
    SM_ID,
    NUM_THREADS,
    NUM_WARPS,
)
