"""Refuses ops that are wrong in a kernel with a loop, because its threads outlive a tile."""

from ..errors import OpError, Phrase
from ..ir.bindings import Operation
from .code import KernelCode
from .effects import Effect, effects_of
from .grid_ids import grid_id
from .verdict import launch_reads


def is_request(op: Operation) -> bool:
    """Whether the op asks the hardware for a tile."""
    return Effect.REQUESTS in effects_of(op)


def check_grid_ids(code: KernelCode, outside: list[Operation]) -> None:
    """Refuse reads of the block's index outside the loop, in a callee or in assembly.

    The lowering cannot replace those with the tile's index.
    """
    for op in outside:
        if (found := grid_id(op)) and found.names_tile and any(True for _ in op.result.uses):
            raise OpError(
                op,
                "is outside the persistent loop, where a block has no tile",
                "move it into the body",
            )
    for obstacle in launch_reads(code):
        raise obstacle.error()


def check_no_exit(code: KernelCode, ops: list[Operation]) -> None:
    for op in code.having(Effect.EXITS, ops):
        raise OpError(op, f"{Phrase.ENDS_THREAD}, which loses tiles", Phrase.END_TILE)


def check_no_signal(code: KernelCode, body: list[Operation]) -> None:
    for op in code.having(Effect.SIGNALS, body):
        raise OpError(op, Phrase.WOULD_SIGNAL, Phrase.SIGNAL_LATER)


def check_no_request(code: KernelCode) -> None:
    for op in code.having(Effect.REQUESTS):
        raise OpError(
            op, "would take tiles from the kernel's persistent loop", "use one or the other"
        )
