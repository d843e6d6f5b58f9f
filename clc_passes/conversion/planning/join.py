"""Lowers `clc.join_pieces` to a tree in the workspace, which nobody waits in.

Each piece stores its values and counts itself in with a few neighbours. The last of those to arrive
folds them all in order, and takes their place one level up. The last at the top runs the rest of
the tile. Where a tile has just two pieces of many values, the last keeps its own in registers.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...analysis.pieces import after
from ...analysis.roles import Role
from ...contract.plan import ARRIVAL_BYTES, HEADER_BYTES, LOCK_BYTES
from ...hardware.limits import MAX_THREADS
from ...ir.bindings import Operation, Value, unwrapped
from ...ir.builder import Expr, Exprs
from ...ir.llvm_enums import AtomicOp, Ordering
from ...ir.traversal import children, descendants, terminator
from ..machines.base import Machine, Scope
from .language import WIDEST_ACCESS_BYTES, Language, pointer

_FEW_BYTES_FOR_A_THREAD = 96
_FAN = 8
_FAN_OF_MANY = 4
"""For many values in more than one level, whose loads take longer than a level's latency."""


@dataclass(frozen=True)
class Piece:
    index: Expr
    count: Expr
    """Of its tile's pieces."""
    slot: Expr
    """The tile's pieces have consecutive ones. It means nothing in a tile that is whole."""


class Slot:
    """Where a join's values lie in a piece's part of the workspace."""

    def __init__(self, join: Operation, role: Role, machine: Machine, language: Language) -> None:
        block = machine.block and machine.block[0] * machine.block[1] * machine.block[2]
        self.threads = len(role.warps or ()) * machine.target.warp_size or block or MAX_THREADS
        self.types = [it.type for it in unwrapped(join.operands)]
        self.offsets = [0]
        for type_ in self.types:
            size = language.byte_count(type_, self.threads)
            self.offsets.append(self.offsets[-1] + size + -size % WIDEST_ACCESS_BYTES)
        self.block_bytes = self.offsets.pop()
        blocks = 1 if language.shares_slots else machine.cluster_blocks
        self.byte_count = self.block_bytes * blocks


class Join:
    def __init__(
        self, op: Operation, role: Role, machine: Machine, language: Language, workspace: Expr
    ) -> None:
        self._op, self._role, self._workspace = op, role, workspace
        self._machine, self._builder, self._language = machine, machine.builder, language
        self._slot = Slot(op, role, machine, language)
        # Few values are all loaded at once, which hides the latency. Many would not fit.
        self._loads_at_once = self._slot.block_bytes <= _FEW_BYTES_FOR_A_THREAD * self._slot.threads
        # A role cannot wait for other blocks, so each block's role joins by itself.
        self._spans_cluster = machine.cluster_blocks > 1 and role.warps is None

    def lower(self, piece: Piece) -> None:
        """The rest of the tile stands twice, so that a whole tile's code is as it was."""
        builder, join = self._builder, self._op
        end, rest, values = terminator(join.block), after(join), builder.wrap(join.operands)
        late = {it for op in (join, *rest) for it in unwrapped(op.results)}
        carried = unwrapped(self._role.loop.regions[0].blocks[0].arguments)[3:]
        places = [at for at, it in enumerate(unwrapped(end.operands)) if it in late]
        yielded = [unwrapped(end.operands)[at] for at in places]
        unchanged = builder.wrap(carried[at] for at in places)

        def finish(joined: Exprs) -> Exprs:
            return self._copy(rest, unwrapped(join.results), joined, yielded)

        def in_tree() -> Exprs:
            is_last, stride = self._climb(piece, values)
            first = piece.slot - piece.index
            members = (piece.count + stride - 1) // stride
            return builder.update_if(
                is_last, lambda: finish(self._fold(first, members, stride)), unchanged
            )

        def in_registers() -> Exprs:
            if self._loads_at_once:
                return finish(values)
            whole = [builder.const(1, "i1"), *values]
            is_last, *both = builder.update_if(
                piece.count > 1, lambda: self._pair_up(piece, values), whole
            )
            return builder.update_if(is_last, lambda: finish(both), unchanged)

        with builder.at(join):
            self._place_in_group()
            needs_tree = piece.count > (1 if self._loads_at_once else 2)
            branch = builder.op("scf.if", [needs_tree], [it.type for it in yielded], regions=2)
            for region, build in enumerate((in_tree, in_registers)):
                with builder.at(builder.block(branch, region=region)):
                    builder.op("scf.yield", build())
        for at, result in zip(places, branch.results, strict=True):
            end.operands[at] = result
        self._language.discard([join, *rest])

    def _place_in_group(self) -> None:
        machine = self._machine

        def read() -> Exprs:
            return [machine.thread_in_role(self._role.warps), machine.cluster_rank()]

        self._thread, self._rank = machine.step("place", read)

    def _climb(self, piece: Piece, values: Exprs) -> tuple[Expr, Expr]:
        """Whether this piece is the last at the top, and how far apart the top's members lie."""
        builder, first = self._builder, piece.slot - piece.index
        fan = builder.const(_FAN)
        if not self._loads_at_once:
            fan = (piece.count <= _FAN).select(fan, _FAN_OF_MANY)
        self._store(piece.slot, values)

        # Triton 3.6 fails on an `scf.while` that carries tensors, so the slots carry them.
        def level(state: Exprs) -> tuple[Expr, Exprs]:
            stride, _ = state
            span = stride * fan
            leader = piece.index // span * span
            members = ((piece.count - leader + stride - 1) // stride).min(fan)
            # No two groups share a count. One with a single member uses none.
            arrive = functools.partial(self._arrive, piece, first + leader + stride, members)
            (is_last,) = builder.update_if(members > 1, arrive, [builder.const(1, "i1")])
            goes_on = is_last & (span < piece.count)
            with builder.when(goes_on & (members > 1)):
                folded = self._fold(first + leader, members, stride)
                if self._language.shares_slots:
                    self._barrier()  # Another thread may still be loading what this one replaces.
                self._store(first + leader, folded)
            return goes_on, [goes_on.select(span, stride), is_last]

        stride, is_last = builder.repeat([builder.const(1), builder.const(0, "i1")], level)
        return is_last, stride

    def _pair_up(self, piece: Piece, own: Exprs) -> Exprs:
        """Whether this piece is the last of two, and if so, the tile's values."""
        builder, first = self._builder, piece.slot - piece.index

        def finds_other() -> Expr:
            count = self._arrival(first + 1)
            before = builder.expr("llvm.load", [count], "i32", **self._relaxed())
            return self._close_if(count, before.ne(0))

        def hand_in() -> Exprs:
            self._store(piece.slot, own)
            return self._arrive(piece, first + 1, piece.count)

        def fold() -> Exprs:
            other = self._load(first + (piece.index ^ 1))
            if not list(children(self._op)):  # A sum commutes.
                return self._combine(own, other)
            as_first = builder.update_if(piece.index.eq(0), lambda: self._combine(own, other), own)
            return builder.update_if(piece.index.ne(0), lambda: self._combine(other, own), as_first)

        # One piece often ends long after the other, and then need store nothing.
        comes_late = self._ask_leader(piece, finds_other)
        (is_last,) = builder.update_if(comes_late.eq(0), hand_in, [comes_late])
        return [is_last, *builder.update_if(is_last, fold, own)]

    def _arrive(self, piece: Piece, counted: Expr, members: Expr) -> Exprs:
        """Count the piece in, once its values are stored. Gives whether it is its group's last."""

        def count_in() -> Expr:
            count = self._arrival(counted)
            self._fence(Ordering.RELEASE)
            before = self._builder.expr(
                "llvm.atomicrmw", [count, self._builder.const(1)], "i32",
                bin_op=str(AtomicOp.ADD), **self._relaxed(),
            )  # fmt: skip
            return self._close_if(count, (before + 1).eq(members))

        self._barrier()
        return [self._ask_leader(piece, count_in)]

    def _ask_leader(self, piece: Piece, question: Callable[[], Expr]) -> Expr:
        """One thread finds the answer, and all get it."""
        builder, machine = self._builder, self._machine
        leads = self._thread.eq(0) & self._rank.eq(0) if self._spans_cluster else self._thread.eq(0)

        def word() -> Expr:
            return builder.offset(self._arrival(piece.slot), 4)

        def announce() -> None:
            with builder.when(leads):
                builder.op("llvm.store", [question().to("i32"), word()])

        def hear() -> Exprs:
            return [builder.expr("llvm.load", [word()], "i32")]

        machine.effect("arrive", announce)
        self._barrier()
        return machine.step("is_last", hear)[0].ne(0)

    def _close_if(self, count: Expr, is_last: Expr) -> Expr:
        with self._builder.when(is_last):
            self._fence(Ordering.ACQUIRE)
            self._builder.op("llvm.store", [self._builder.const(0), count], **self._relaxed())
        return is_last

    def _fence(self, ordering: Ordering) -> None:
        scope = self._builder.string(self._machine.device_scope)
        self._builder.op("llvm.fence", ordering=str(ordering), syncscope=scope)

    def _relaxed(self) -> dict[str, Any]:
        scope = self._builder.string(self._machine.device_scope)
        return {"ordering": str(Ordering.MONOTONIC), "syncscope": scope, "alignment": "4"}

    def _arrival(self, slot: Expr) -> Expr:
        if not self._spans_cluster:
            slot = slot * self._machine.cluster_blocks + self._rank
        return pointer(self._workspace + (slot * ARRIVAL_BYTES + LOCK_BYTES).to("i64"))

    def _barrier(self) -> None:
        if self._role.warps is not None:
            self._machine.role_barrier(self._role.warps)
        else:
            self._machine.barrier(Scope.CLUSTER if self._spans_cluster else Scope.BLOCK)

    def _fold(self, first: Expr, members: Expr, stride: Expr) -> Exprs:
        builder = self._builder
        if not self._loads_at_once:

            def add_member(member: Expr, folded: Exprs) -> Exprs:
                return self._combine(folded, self._load(first + member * stride))

            return builder.count(builder.const(1), members, 1, self._load(first), add_member)
        folded, *others = (
            self._load(first + (members - 1).min(member) * stride) for member in range(_FAN)
        )
        for member, values in enumerate(others, 1):
            combine = functools.partial(self._combine, folded, values)
            folded = builder.update_if(members > member, combine, folded)
        return folded

    def _combine(self, a: Exprs, b: Exprs) -> Exprs:
        if not (ops := list(children(self._op))):
            return [
                self._builder.expr(_addition(x), [x, y], x.type) for x, y in zip(a, b, strict=True)
            ]
        arguments = unwrapped(self._op.regions[0].blocks[0].arguments)
        return self._copy(ops[:-1], arguments, [*a, *b], unwrapped(ops[-1].operands))

    def _addresses(self, slot: Expr) -> list[Expr]:
        start = slot.to("i64") * self._slot.byte_count
        if not self._language.shares_slots:
            start += (self._rank * self._slot.block_bytes).to("i64")
        return [self._workspace + start + (HEADER_BYTES + it) for it in self._slot.offsets]

    def _store(self, slot: Expr, values: Exprs) -> None:
        for value, address in zip(values, self._addresses(slot), strict=True):
            self._language.store(value, address, self._thread, self._slot.threads)

    def _load(self, slot: Expr) -> Exprs:
        return [
            self._language.load(type_, address, self._thread, self._slot.threads)
            for type_, address in zip(self._slot.types, self._addresses(slot), strict=True)
        ]

    def _copy(
        self, ops: list[Operation], old: list[Value], new: Exprs, results: list[Value]
    ) -> Exprs:
        """Copy `ops`, with `new` for `old`. Gives what then stands for `results`."""
        copies = {it: its.value for it, its in zip(old, new, strict=True)}
        for op in ops:
            copy = self._builder.copy(op, [])
            for user in (copy, *descendants(copy)):
                for index, operand in enumerate(unwrapped(user.operands)):
                    user.operands[index] = copies.get(operand, operand)
            copies.update(zip(unwrapped(op.results), unwrapped(copy.results), strict=True))
        return self._builder.wrap(copies.get(it, it) for it in results)


def _addition(value: Expr) -> str:
    element = str(getattr(value.type, "element_type", value.type))
    return "arith.addf" if "f" in element else "arith.addi"
