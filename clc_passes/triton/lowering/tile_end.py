"""Adds the clean-up that a Gluon kernel can skip only because its block exits after one tile."""

from ...ir.bindings import Operation, unwrapped
from ...ir.builder import Builder
from ...ir.traversal import children, descendants, own_name
from . import ttir

_INIT, _INVALIDATE = "ttng.init_barrier", "ttng.inval_barrier"
_COPY_IN = "ttg.async_copy_global_to_local"
_COPIES_OUT = {
    "ttng.async_tma_copy_local_to_global",
    "ttng.async_tma_reduce",
    "ttng.async_tma_scatter",
}
_ARRIVE_LATER = ("ttng.tc_gen5", "ttng.tmem_copy", "ttng.async_copy_mbarrier_arrive")


def finish_tile(kernel: Operation, blocks: int) -> None:
    """Wait for asynchronous copies and invalidate mbarriers, in a kernel about to be wrapped.

    If an arrival may still be on its way, the kernel's author must invalidate the mbarriers.
    """
    names = set(map(own_name, descendants(kernel)))
    ends = [op for op in children(kernel) if own_name(op) == "tt.return"]
    barriers = []
    may_get_arrivals = blocks > 1 or any(it.startswith(_ARRIVE_LATER) for it in names)
    if len(ends) == 1 and not may_get_arrivals and _INVALIDATE not in names:
        inits = (op for op in children(kernel) if own_name(op) == _INIT)
        barriers = [unwrapped(op.operands)[0] for op in inits if op.block == ends[0].block]
    for end in ends:
        _wait_for_copies(end, names)
        for barrier in barriers:
            Builder.before(end).op(ttir.opaque(_INVALIDATE), [barrier])
    for end in (op for op in descendants(kernel) if own_name(op) == "ttg.warp_return"):
        _wait_for_copies(end, set(map(own_name, descendants(end.parent))))


def _wait_for_copies(end: Operation, names: set[str]) -> None:
    builder = Builder.before(end)
    if _COPY_IN in names:
        builder.op(ttir.opaque("ttg.async_commit_group"), [], ["!ttg.async.token"])
        builder.op(ttir.opaque("ttg.async_wait"), [], ["!ttg.async.token"], num="0 : i32")
    if names & _COPIES_OUT:
        builder.op(ttir.opaque("ttng.async_tma_store_wait"), pendings="0 : i32")
