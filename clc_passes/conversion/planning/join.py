"""Lowers `clc.join_pieces`. No piece waits for another.

Each piece stores its values and increments a counter. The last to arrive loads all the values,
several at a time, folds them in order and runs the rest of the tile. With many pieces, that is done
in groups first. If a tile has just two pieces of many values, the last keeps its own in registers.

A slot is written once in a launch, so executions that overlap write the same values there.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

from ...analysis.pieces import ops_after_join
from ...analysis.roles import Role
from ...contract.plan import HISTOGRAM_BYTES, SLOTS_PER_FOLDED_SLOT
from ...hardware.limits import MAX_THREADS
from ...ir.bindings import Operation, Value, unwrapped
from ...ir.builder import Builder, Expr, Exprs
from ...ir.llvm_enums import Ordering
from ...ir.traversal import children, descendants, terminator
from ..machines import nvvm
from ..machines.base import Machine, Scope
from . import cuts
from .language import WIDEST_ACCESS_BYTES, Language
from .memory import PlanMemory

ANSWER_BYTES = 16
"""One thread uses this shared memory to tell the others whether their piece is the last."""

_LOADED_BYTES_FOR_A_THREAD, _LOADED_BYTES_WHERE_SCARCE = 320, 140
_MOST_LOADED_SLOTS = 8
_COUNT_BITS = 8


@dataclass(frozen=True)
class Piece:
    index: Expr
    count: Expr
    """The number of pieces that its tile has."""
    place: Callable[[], Exprs]
    """Emits the slot and the seat of a piece whose tile is cut. A tile's slots are consecutive."""


@dataclass(frozen=True)
class _Placed:
    index: Expr
    count: Expr
    slot: Expr
    seat: Expr


def threads_of(role: Role, machine: Machine) -> int:
    """How many threads run a role, or the most that may."""
    block = machine.block and machine.block[0] * machine.block[1] * machine.block[2]
    return len(role.warps or ()) * machine.target.warp_size or block or MAX_THREADS


class Slot:
    """Where a join's values lie in a piece's part of the workspace."""

    def __init__(self, join: Operation, role: Role, machine: Machine, language: Language) -> None:
        self.threads = threads_of(role, machine)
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
        self, op: Operation, role: Role, machine: Machine, language: Language, memory: PlanMemory,
        tiles: Callable[[], Expr], state_offset: int, repeats: bool,
    ) -> None:  # fmt: skip
        self._op, self._role, self._memory, self._tiles = op, role, memory, tiles
        self._machine, self._builder, self._language = machine, machine.builder, language
        self._slot, self._state_offset = Slot(op, role, machine, language), state_offset
        self._repeats = repeats
        # Slots that are loaded together take about as long as one, but each needs registers.
        room = (
            _LOADED_BYTES_WHERE_SCARCE if language.saves_registers else _LOADED_BYTES_FOR_A_THREAD
        )
        fitting = room * self._slot.threads // self._slot.block_bytes
        self._loaded_slots = max(min(fitting, _MOST_LOADED_SLOTS), 1)
        self._pairs_up = fitting < 3
        # A role cannot wait for other blocks, so each block's role joins by itself.
        self._spans_cluster = machine.cluster_blocks > 1 and role.warps is None

    def hand_in_chunk(self, piece: Piece, chunk: Expr, values: Exprs) -> None:
        first = piece.place()[0] - piece.index
        self._store(first * self._memory.chunks_per_piece + chunk, values)

    def lower(self, own: Piece, chunks: Expr | None) -> None:
        """Replace the join.

        The rest of the tile is emitted twice, so that a whole tile's code stays as it was. With the
        `chunks` of `batch_invariant` it is emitted once, since two copies might round differently.
        """
        builder, join = self._builder, self._op
        end, rest, values = (
            terminator(join.block),
            ops_after_join(join),
            builder.wrap(join.operands),
        )
        late = {it for op in (join, *rest) for it in unwrapped(op.results)}
        carried = unwrapped(self._role.loop.regions[0].blocks[0].arguments)[3:]
        places = [at for at, it in enumerate(unwrapped(end.operands)) if it in late]
        yielded = [unwrapped(end.operands)[at] for at in places]
        unchanged = builder.wrap(carried[at] for at in places)

        def finish(joined: Exprs) -> Exprs:
            return copy_ops(builder, rest, unwrapped(join.results), joined, yielded)

        def finish_if_last(is_cut: Expr, gather: Callable[[], Exprs]) -> Exprs:
            is_last, *joined = builder.update_if(is_cut, gather, [builder.const(1, "i1"), *values])
            return builder.update_if(is_last, lambda: finish(joined), unchanged)

        def placed() -> _Placed:
            return _Placed(own.index, own.count, *own.place())

        def from_left(chunks: Expr) -> Exprs:
            piece = placed()
            first = piece.slot - piece.index
            is_last = self._arrive(piece, first, piece.count)
            fold = functools.partial(self._fold, first * self._memory.chunks_per_piece, chunks)
            return [is_last, *builder.update_if(is_last, fold, values)]

        def in_workspace() -> Exprs:
            is_last, first, members = self._gather(placed(), values)
            return builder.update_if(is_last, lambda: finish(self._fold(first, members)), unchanged)

        def in_registers() -> Exprs:
            if not self._pairs_up:
                return finish(values)
            return finish_if_last(own.count > 1, lambda: self._pair_up(placed(), values))

        with builder.at(join):
            if chunks is not None:
                results = finish_if_last(own.count > 1, functools.partial(from_left, chunks))
            else:
                is_many = own.count > (2 if self._pairs_up else 1)
                types = [it.type for it in yielded]
                results = builder.either(is_many, in_workspace, in_registers, types)
        for at, result in zip(places, results, strict=True):
            end.operands[at] = result.value
        self._language.discard([join, *rest])

    def _gather(self, piece: _Placed, values: Exprs) -> Exprs:
        """Returns whether this piece is the last, the first slot left to fold, and their number."""
        builder, first = self._builder, piece.slot - piece.index
        self._store(piece.slot, values)
        has_groups = piece.count > cuts.ONE_LEVEL_PIECES
        size = (piece.count > cuts.SMALL_GROUP_PIECES).select(
            builder.const(cuts.LARGE_GROUP), cuts.SMALL_GROUP
        )
        size = has_groups.select(size, piece.count)
        group = piece.index // size
        leader, members = first + group * size, (piece.count - group * size).min(size)
        # A group of one has no counter, since the next tile's would be the same.
        (is_last,) = builder.update_if(
            members > 1, lambda: [self._arrive(piece, leader, members)], [builder.const(1, "i1")]
        )

        def fold_group() -> Exprs:
            after_pieces = self._memory.extra_units(self._tiles()) * 2
            folded = after_pieces + first // SLOTS_PER_FOLDED_SLOT
            groups = (piece.count + size - 1) // size
            self._store(folded + group, self._fold(leader, members))
            return [self._arrive(piece, first + 2, groups), folded, groups]

        return builder.update_if(is_last & has_groups, fold_group, [is_last, first, piece.count])

    def _pair_up(self, piece: _Placed, own: Exprs) -> Exprs:
        """Returns whether this piece is the last of two, and if so, the tile's joined values."""
        builder, first = self._builder, piece.slot - piece.index

        def finds_other() -> Expr:
            counter, shift = self._counter(piece, first)
            before = self._memory.read(counter) >> shift & (1 << _COUNT_BITS) - 1
            return self._close_if(before.ne(0), counter, before << shift)

        def hand_in() -> Exprs:
            self._store(piece.slot, own)
            return [self._arrive(piece, first, piece.count)]

        def fold() -> Exprs:
            other = self._load(first + (piece.index ^ 1))
            if not list(children(self._op)):  # A sum commutes.
                return self._combine(own, other)
            as_first = builder.update_if(piece.index.eq(0), lambda: self._combine(own, other), own)
            return builder.update_if(piece.index.ne(0), lambda: self._combine(other, own), as_first)

        if self._repeats:  # A slow thread may still be reading the previous tile's answer.
            self._barrier()
        # One piece often ends long after the other, and then need store nothing.
        comes_late = self._ask_leader(finds_other)
        (is_last,) = builder.update_if(comes_late.eq(0), hand_in, [comes_late])
        return [is_last, *builder.update_if(is_last, fold, own)]

    def _arrive(self, piece: _Placed, slot: Expr, members: Expr) -> Expr:
        """Count the piece as done, after its stores. Returns whether it is its group's last."""

        def count_in() -> Expr:
            counter, shift = self._counter(piece, slot)
            self._memory.fence(Ordering.RELEASE)
            before = self._memory.update(counter, self._builder.const(1) << shift) >> shift
            is_last = ((before & (1 << _COUNT_BITS) - 1) + 1).eq(members)
            return self._close_if(is_last, counter, members << shift)

        self._barrier()
        return self._ask_leader(count_in)

    def _counter(self, piece: _Placed, slot: Expr) -> tuple[Expr, Expr]:
        """The word that holds the count of the group at `slot`, and the count's bit offset."""
        index = slot // 2
        if not self._spans_cluster:
            index = index * self._machine.cluster_blocks + self._machine.cluster_rank()
        word = self._memory.counter(piece.seat, (index & ~3) + HISTOGRAM_BYTES)
        return word, (index & 3) * _COUNT_BITS

    def _close_if(self, is_last: Expr, counter: Expr, counted: Expr) -> Expr:
        with self._builder.when(is_last):
            self._memory.fence(Ordering.ACQUIRE)
            self._memory.update(counter, self._builder.const(0) - counted)
        return is_last

    def _ask_leader(self, question: Callable[[], Expr]) -> Expr:
        """Have one thread compute an answer, and broadcast it to the others."""
        builder, machine = self._builder, self._machine

        def word() -> Expr:
            return builder.offset(machine.state_address(), self._state_offset)

        def announce() -> None:
            leads = machine.thread_in_role(self._role.warps).eq(0)
            with builder.when(
                leads & machine.cluster_rank().eq(0) if self._spans_cluster else leads
            ):
                answer = question().to("i32")
                builder.op("llvm.store", [answer, word()])
                for rank in range(1, machine.cluster_blocks if self._spans_cluster else 0):
                    builder.op("llvm.store", [answer, nvvm.in_block(word(), rank)])

        machine.effect("arrive", announce)
        self._barrier()
        (answer,) = machine.step("is_last", lambda: [builder.expr("llvm.load", [word()], "i32")])
        return answer.ne(0)

    def _barrier(self) -> None:
        if self._role.warps is not None:
            self._machine.role_barrier(self._role.warps)
        else:
            self._machine.barrier(Scope.CLUSTER if self._spans_cluster else Scope.BLOCK)

    def _fold(self, first: Expr, members: Expr) -> Exprs:
        builder = self._builder

        def add_batch(start: Expr, folded: Exprs) -> Exprs:
            last = members - 1
            batch = [self._load(first + (start + it).min(last)) for it in range(self._loaded_slots)]
            for offset, values in enumerate(batch):
                add = functools.partial(self._combine, folded, values)
                is_member = start + offset < members
                folded = builder.update_if(is_member, add, folded) if offset else add()
            return folded

        return builder.count(
            builder.const(1), members, self._loaded_slots, self._load(first), add_batch
        )

    def _combine(self, a: Exprs, b: Exprs) -> Exprs:
        return combine(self._builder, self._op, a, b)

    def _places(self, slot: Expr) -> tuple[list[Expr], Expr]:
        """Where each of a slot's values starts, and the thread's index among those that hold it."""
        machine, start = self._machine, self._memory.slot_address(slot)
        thread = self._builder.const(0)
        if not self._language.shares_slots:
            thread = machine.thread_in_role(self._role.warps)
            start += (machine.cluster_rank() * self._slot.block_bytes).to("i64")
        return [start + it for it in self._slot.offsets], thread

    def _store(self, slot: Expr, values: Exprs) -> None:
        addresses, thread = self._places(slot)
        for value, address in zip(values, addresses, strict=True):
            self._language.store(value, address, thread, self._slot.threads)

    def _load(self, slot: Expr) -> Exprs:
        addresses, thread = self._places(slot)
        return [
            self._language.load(type_, address, thread, self._slot.threads)
            for type_, address in zip(self._slot.types, addresses, strict=True)
        ]


def combine(builder: Builder, join: Operation, a: Exprs, b: Exprs) -> Exprs:
    """Fold two pieces' values, as a join says."""
    if not (ops := list(children(join))):
        return [builder.expr(_addition(x), [x, y], x.type) for x, y in zip(a, b, strict=True)]
    arguments = unwrapped(join.regions[0].blocks[0].arguments)
    return copy_ops(builder, ops[:-1], arguments, [*a, *b], unwrapped(ops[-1].operands))


def copy_ops(
    builder: Builder, ops: list[Operation], old: list[Value], new: Exprs, results: list[Value]
) -> Exprs:
    """Copy `ops`, with `new` in place of `old`. Returns the copies of `results`."""
    copies = {it: its.value for it, its in zip(old, new, strict=True)}
    for op in ops:
        copy = builder.copy(op, [])
        for user in (copy, *descendants(copy)):
            for index, operand in enumerate(unwrapped(user.operands)):
                user.operands[index] = copies.get(operand, operand)
        copies.update(zip(unwrapped(op.results), unwrapped(copy.results), strict=True))
    return builder.wrap(copies.get(it, it) for it in results)


def _addition(value: Expr) -> str:
    element = str(getattr(value.type, "element_type", value.type))
    return "arith.addf" if "f" in element else "arith.addi"
