"""The raw Cluster Launch Control ops, for authors who write their own loop."""

from .definition import OpDefinition, i32_attribute, unit_attribute

TRY_CANCEL = OpDefinition(
    "clc.try_cancel",
    """Asks the hardware to cancel a cluster that has not started, so as to run its tile here.

    The operands are a 16-byte response slot, aligned to 16, and an mbarrier that expects those 16
    bytes. One thread of a cluster issues it, and never after it has seen a failure. Needs sm_100.
    """,
    operands=("!llvm.ptr<3>", "!llvm.ptr<3>"),
    attributes={
        "multicast": unit_attribute(
            "Every block of the cluster gets the response. Needs an `a` or `f` target."
        )
    },
)

LOAD_RESULT = OpDefinition(
    "clc.load_result",
    """Reads the response from its slot, in one access.

    Wait on the mbarrier first. A proxy fence must follow before the slot is used again.
    """,
    operands=("!llvm.ptr<3>",),
    results=("i128",),
)

IS_CANCELED = OpDefinition(
    "clc.is_canceled",
    """Whether the request won a cluster.

    A failure does not mean that no tiles are left, only that this worker must stop asking.
    """,
    operands=("i128",),
    results=("i1",),
)

FIRST_CTA_ID = OpDefinition(
    "clc.first_cta_id",
    """One coordinate of the first block of the cluster that was won.

    It is undefined after a failure, so use it only under `clc.is_canceled`.
    """,
    operands=("i128",),
    results=("i32",),
    attributes={"dim": i32_attribute(0, 2, "The axis: x, y or z.", required=True)},
)

OPS = (TRY_CANCEL, LOAD_RESULT, IS_CANCELED, FIRST_CTA_ID)
