"""NVIDIA's side of the lowering: each instruction of the protocol, as an upstream op."""

from typing import Any

from ...analysis.code import KernelCode
from ...analysis.named_barriers import free_barrier
from ...dialect.plan_ops import JOIN_PIECES
from ...hardware.limits import RESPONSE_BYTES, ROLE_BARRIER
from ...hardware.targets import Target
from ...ir.asm import Asm
from ...ir.bindings import Operation
from ...ir.builder import Builder, Expr
from ...ir.symbols import Callees
from ...ir.traversal import descendants
from .base import Machine, Scope

_FIRST_SM_WITH_REDUX = 80
_IDENTITY = Asm("", {"response": "i128"}, {"response": "i128"}, pure=True)
_STORE_ASYNC = Asm(
    "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.b64 "
    "[$slot], {$low, $high}, [$barrier];",
    {"slot": "!llvm.ptr<7>", "low": "i64", "high": "i64", "barrier": "!llvm.ptr<7>"},
)


class NvidiaMachine(Machine):
    def __init__(self, kernel: Operation, target: Target) -> None:
        super().__init__(kernel, target)
        # The kernel's own barriers are looked for now, before the lowering moves its ops.
        has_join = any(op.name == JOIN_PIECES.name for op in descendants(kernel))
        free = free_barrier(KernelCode(kernel, Callees(kernel.parent))) if has_join else None
        self._role_barrier = free or ROLE_BARRIER

    def thread_id(self, axis: int) -> Expr:
        return register(self.builder, "tid", axis)

    def block_dim(self, axis: int) -> Expr:
        return register(self.builder, "ntid", axis)

    def block_id(self, axis: int) -> Expr:
        return register(self.builder, "ctaid", axis)

    def grid_dim(self, axis: int) -> Expr:
        return register(self.builder, "nctaid", axis)

    def clock(self) -> Expr:
        return register(self.builder, "clock")

    def warp_uniform(self, value: Expr) -> Expr:
        return self.shuffle(value, self.builder.const(0), self.target.warp_size)

    def sm_count(self) -> Expr:
        return register(self.builder, "nsmid")

    def shuffle(self, value: Expr, lane: Expr, width: int) -> Expr:
        operands = [self._mask(width), value, lane, self.builder.const(31)]
        return self.builder.expr("nvvm.shfl.sync", operands, "i32", kind="#nvvm<shfl_kind idx>")

    def reduce_lanes(self, kind: str, value: Expr, width: int) -> Expr | None:
        if self.target.sm < _FIRST_SM_WITH_REDUX:
            return None
        operands, spelling = [value, self._mask(width)], f"#nvvm<redux_kind {kind}>"
        return self.builder.expr("nvvm.redux.sync", operands, "i32", kind=spelling)

    def ballot(self, condition: Expr, width: int) -> Expr:
        operands, kind = [self._mask(width), condition], "#nvvm<vote_sync_kind ballot>"
        return self.builder.expr("nvvm.vote.sync", operands, "i32", kind=kind)

    def sync_lanes(self, width: int) -> None:
        self.builder.op("nvvm.bar.warp.sync", [self._mask(width)])

    def _mask(self, width: int) -> Expr:
        return self.builder.const(-1 if width == self.target.warp_size else (1 << width) - 1)

    def execution_id(self) -> Expr:
        # Each executable of a graph has ids of its own. Its replays share them, but never overlap.
        return register(self.builder, "gridid")

    def barrier(self, scope: Scope) -> None:
        if scope == Scope.BLOCK:
            self.builder.op("nvvm.barrier0")
        elif scope == Scope.CLUSTER:
            self.builder.op("nvvm.cluster.arrive")
            self.builder.op("nvvm.cluster.wait")

    def role_barrier(self, warps: range) -> None:
        threads = self.builder.const(len(warps) * self.target.warp_size)
        operands = [self.builder.const(self._role_barrier), threads]
        self.builder.op("nvvm.barrier", operands)

    def wait_for_cluster_start(self) -> None:
        self.builder.op("nvvm.cluster.arrive.relaxed")
        self.builder.op("nvvm.cluster.wait")


def register(builder: Builder, name: str, axis: int | None = None) -> Expr:
    suffix = "" if axis is None else f".{'xyz'[axis]}"
    return builder.expr(f"nvvm.read.ptx.sreg.{name}{suffix}", [], "i32")


def try_cancel(slot: Expr, barrier: Expr, multicast: bool) -> None:
    slot.builder.op(
        "nvvm.clusterlaunchcontrol.try.cancel",
        [slot, barrier],
        multicast="unit" if multicast else None,
    )


def load_response(slot: Expr) -> Expr:
    return slot.builder.expr("llvm.load", [slot], "i128", alignment=str(RESPONSE_BYTES))


def is_canceled(response: Expr) -> Expr:
    return _query(response, "is_canceled", "i1")


def first_cta_id(response: Expr, axis: int) -> Expr:
    # LLVM would hoist the query out of the success branch, but not past an empty asm.
    (pinned,) = _IDENTITY.emit(response.builder, response)
    return _query(pinned, f"get_first_cta_id_{'xyz'[axis]}", "i32")


def _query(response: Expr, what: str, result: str) -> Expr:
    return response.builder.expr(
        "nvvm.clusterlaunchcontrol.query.cancel",
        [response],
        result,
        query_type=f"#nvvm<cluster_launch_control_query_type {what}>",
    )


def fence_async_proxy(builder: Builder) -> None:
    """Order the reads of a slot so far before the hardware's next write to it."""
    builder.op(
        "nvvm.fence.proxy", kind="#nvvm.proxy_kind<async.shared>", space="#nvvm.shared_space<cta>"
    )


def release_to_async_proxy(builder: Builder) -> None:
    """Make the next relaxed arrive release the reads of this block's shared memory, and no more."""
    builder.op("nvvm.fence.proxy.sync_restrict", order="#nvvm.mem_order<release>")


def acquire_for_async_proxy(builder: Builder) -> None:
    """After a relaxed wait: order those reads, in any block, before the hardware's next write."""
    builder.op("nvvm.fence.proxy.sync_restrict", order="#nvvm.mem_order<acquire>")


def in_block(address: Expr, rank: int) -> Expr:
    """The same place in the shared memory of another block of the cluster."""
    builder = address.builder
    return builder.expr("nvvm.mapa", [address, builder.const(rank)], "!llvm.ptr<7>")


def _scope(scope: Scope) -> str:
    return f"#nvvm.mem_scope<{'cluster' if scope == Scope.CLUSTER else 'cta'}>"


def init_barrier(barrier: Expr, arrivals: Expr | int) -> None:
    barrier.builder.op("nvvm.mbarrier.init", [barrier, barrier.builder.coerce(arrivals)])


def expect_response(barrier: Expr, scope: Scope) -> None:
    """Arrive, and hold the phase open until a response's bytes have landed."""
    builder = barrier.builder
    operands = [barrier, builder.const(RESPONSE_BYTES)]
    builder.op("nvvm.mbarrier.arrive.expect_tx", operands, **_ordering(scope, relaxed=True))


def _ordering(scope: Scope, relaxed: bool) -> dict[str, Any]:
    return {"scope": _scope(scope), "relaxed": "true" if relaxed else None}


def arrive(barrier: Expr, scope: Scope, relaxed: bool = False) -> None:
    barrier.builder.op("nvvm.mbarrier.arrive", [barrier], **_ordering(scope, relaxed))


def wait(barrier: Expr, parity: Expr, scope: Scope, relaxed: bool = False) -> None:
    """Spin until the phase of this parity has ended."""
    builder = barrier.builder

    def poll(_: object) -> tuple[Expr, list[Expr]]:
        done = builder.expr(
            "nvvm.mbarrier.try_wait", [barrier, parity], "i1", **_ordering(scope, relaxed)
        )
        return done.eq(0), []

    builder.repeat([], poll)


def store_async(slot: Expr, barrier: Expr, response: Expr) -> None:
    """Write a response into a block of the cluster, and count its bytes on that one's barrier."""
    _STORE_ASYNC.emit(slot.builder, slot, response.to("i64"), (response >> 64).to("i64"), barrier)


def grid_dependency(builder: Builder, action: str) -> None:
    builder.op("nvvm.griddepcontrol", kind=f"#nvvm<grid_dep_action {action}>")
