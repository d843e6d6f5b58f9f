"""Slots with mbarriers, through which one thread's claims reach all threads of a worker."""

from contextlib import AbstractContextManager, nullcontext

from ...analysis.persistent_kernel import PersistentKernel
from ...hardware.limits import RESPONSE_BYTES
from ...ir.builder import Expr
from ..machines import nvvm
from ..machines.base import Machine, Scope

_DEFAULT_STAGES = 2
_FULL_OFFSET = RESPONSE_BYTES
_EMPTY_OFFSET = _FULL_OFFSET + 8
_STAGE_BYTES = _EMPTY_OFFSET + 8


class SingleSlot:
    """One slot and its full barrier. A block barrier after each read frees the slot.

    Methods take `claim_number`, the responses so far, which picks the slot and the parity.
    """

    stages = 1
    needs_block_barrier = True

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.builder = machine.builder
        self.scope = Scope.CLUSTER if machine.cluster_blocks > 1 else Scope.BLOCK

    @property
    def byte_count(self) -> int:
        return self.stages * _STAGE_BYTES

    @property
    def has_remote_readers(self) -> bool:
        return self.scope == Scope.CLUSTER

    def slot(self, claim_number: Expr) -> Expr:
        offset = claim_number % self.stages * _STAGE_BYTES if self.stages > 1 else 0
        return self.builder.offset(self.machine.state_address(), offset)

    def full(self, claim_number: Expr) -> Expr:
        return self.builder.offset(self.slot(claim_number), _FULL_OFFSET)

    def _parity(self, claim_number: Expr) -> Expr:
        return claim_number // self.stages & 1

    def init(self) -> None:
        with self.builder.when(self.machine.thread_index().eq(0)):
            for stage in range(self.stages):
                self._init_stage(self.builder.const(stage))
            if self.scope == Scope.CLUSTER:
                self.builder.op("nvvm.fence.mbarrier.init")

    def _init_stage(self, claim_number: Expr) -> None:
        nvvm.init_barrier(self.full(claim_number), 1)

    def acquire(self, claim_number: Expr) -> None:
        """In the issuer: make the slot safe to write."""
        nvvm.fence_async_proxy(self.builder)

    def expect(self, claim_number: Expr, ranks: range) -> None:
        """In the issuer: arm the full barriers of these blocks."""
        for rank in ranks:
            with self._if_present(rank):
                full = self.full(claim_number)
                nvvm.expect_response(nvvm.in_block(full, rank) if rank else full, self.scope)

    def send(self, claim_number: Expr, response: Expr, ranks: range) -> None:
        """In the issuer: write a response into these blocks of a cluster, which expect it."""
        for rank in ranks:
            with self._if_present(rank):
                own = self.slot(claim_number), self.full(claim_number)
                slot, full = (nvvm.in_block(it, rank) for it in own)
                nvvm.store_async(slot, full, response)

    def _blocks(self) -> Expr | int:
        if self.machine.cluster_may_shrink:
            return nvvm.register(self.builder, "cluster.nctarank")
        return self.machine.cluster_blocks

    def _if_present(self, rank: int) -> AbstractContextManager[None]:
        blocks = self._blocks() if rank else 1
        return nullcontext() if isinstance(blocks, int) else self.builder.when(blocks > rank)

    def store(self, claim_number: Expr, response: Expr) -> None:
        self.builder.op(
            "llvm.store", [response, self.slot(claim_number)], alignment=str(RESPONSE_BYTES)
        )

    def wait(self, claim_number: Expr) -> None:
        nvvm.wait(self.full(claim_number), self._parity(claim_number), self.scope)

    def load(self, claim_number: Expr) -> Expr:
        return nvvm.load_response(self.slot(claim_number))

    def release(self, claim_number: Expr) -> None:
        """In every reader, after a success: the response is in registers."""

    def drain(self, claim_number: Expr) -> None:
        """In the issuer, after the failure: wait until no other block will access this one."""


class Ring(SingleSlot):
    """Several slots, each freed through an empty barrier in the cluster's first block."""

    needs_block_barrier = False

    def __init__(self, machine: Machine, kernel: PersistentKernel, async_writes: bool) -> None:
        super().__init__(machine)
        self.stages = kernel.options.stages or _DEFAULT_STAGES
        self._role_warps = sum(len(role.warps or ()) for role in kernel.roles)
        self._async_writes = async_writes

    @staticmethod
    def is_needed(machine: Machine, kernel: PersistentKernel) -> bool:
        return machine.cluster_blocks > 1 or kernel.has_warp_roles or bool(kernel.options.stages)

    def _empty(self, claim_number: Expr) -> Expr:
        return self.builder.offset(self.slot(claim_number), _EMPTY_OFFSET)

    def _init_stage(self, claim_number: Expr) -> None:
        super()._init_stage(claim_number)
        nvvm.init_barrier(self._empty(claim_number), self._readers())

    def _readers(self) -> Expr | int:
        """Within a block each thread arrives, which racecheck can follow; across one, each warp."""
        machine = self.machine
        if self.has_remote_readers:
            warps, blocks = self._role_warps or machine.warp_count(), self._blocks()
            return warps * blocks if isinstance(blocks, int) else blocks * warps
        return self._role_warps * machine.target.warp_size or machine.thread_count()

    def acquire(self, claim_number: Expr) -> None:
        self._wait_until_free(claim_number)
        if self.has_remote_readers:
            nvvm.acquire_for_async_proxy(self.builder)

    def release(self, claim_number: Expr) -> None:
        builder, machine = self.builder, self.machine
        if not self.has_remote_readers:
            if self._async_writes:
                nvvm.fence_async_proxy(builder)
            nvvm.arrive(self._empty(claim_number), self.scope)
            return
        # An arrive that released to the cluster would wait for all of the tile's global stores.
        builder.op("nvvm.bar.warp.sync", [builder.const(-1)])
        nvvm.release_to_async_proxy(builder)
        with builder.when((machine.thread_index() % machine.target.warp_size).eq(0)):
            nvvm.arrive(nvvm.in_block(self._empty(claim_number), 0), self.scope, relaxed=True)

    def drain(self, claim_number: Expr) -> None:
        # Nobody releases the failure's slot, but the slots before it may have arrivals to come.
        for ahead in range(self.stages - 1):
            self._wait_until_free(claim_number + ahead)

    def _wait_until_free(self, claim_number: Expr) -> None:
        # On the first lap this names the phase before the first, which counts as ended.
        parity = self._parity(claim_number) ^ 1
        nvvm.wait(self._empty(claim_number), parity, self.scope, relaxed=self.has_remote_readers)
