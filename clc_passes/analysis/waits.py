"""Finds code that waits for another block to write global memory.

A wait is a read whose own result decides whether it runs again. Locks and compare-and-swap retries
have that shape too. They do not count, since they never wait for a tile that has not started.
"""

import functools

from ..ir.bindings import Block, Operation, Value, unwrapped
from ..ir.traversal import constant, defining_op, own_name, users
from .dependence import Dependence, Walk
from .effects import OP_TABLE, Effect, Trait
from .effects.accesses import stored, write_operator
from .flow import is_carried

_COMPARISONS = ("arith.cmpi", "arith.cmpf", "llvm.icmp", "llvm.fcmp", "index.cmp")
_EQUAL_OR_NOT = (0, 1)
_MAY_OBSERVE = Effect.OBSERVES | Effect.EXTERNAL


def find_wait(dependence: Dependence, ops: list[Operation]) -> Operation | None:
    """The first of a tile's `ops` that may wait for another tile."""
    return _Finder(dependence).first_wait(ops)


class _Finder:
    def __init__(self, dependence: Dependence) -> None:
        self._dependence, self._code, self._flow = dependence, dependence.code, dependence.flow
        self._repeats = functools.cache(self._flow.repeats)
        self._deciders = functools.cache(self._find_deciders)
        self._feeds_itself = functools.cache(lambda op: op in self._inputs(unwrapped(op.operands)))

    def first_wait(self, ops: list[Operation]) -> Operation | None:
        reads = self._code.having(Effect.READS | Effect.SPINS | _MAY_OBSERVE, ops)
        return next(filter(self._waits, reads), None)

    def _waits(self, read: Operation) -> bool:
        effects = self._code.effects[read]
        if Effect.SPINS in effects:
            return True
        observes = bool(effects & _MAY_OBSERVE)
        if not self._repeats(read.block, open_ended=not observes):
            return False
        if not self._dependence.memory.may_be_global(read):
            return False
        if not observes:
            return self._decides(read) and (self._is_fenced(read) or self._expects_change(read))
        if self._decides(read):
            return not (self._takes_lock(read) or self._retries(read))
        return self._decides_own_mask(read)

    def _decides(self, read: Operation) -> bool:
        """Whether the read's result decides if it runs again.

        One shared walk rules out most reads.
        """
        return read in self._all_deciders and read in self._deciders(read.block)

    @functools.cached_property
    def _all_deciders(self) -> set[Operation]:
        blocks = {op.block for op in self._code.having(Effect.READS | _MAY_OBSERVE)}
        return set(self._dependence.sources(self._walk(), [], blocks))

    def _walk(self, *stops: Value) -> Walk:
        """A walk that stays within one tile, and also stops at `stops`."""
        return Walk(with_shared=True, stops_at=lambda it: it in stops or is_carried(it))

    def _find_deciders(self, block: Block, *stops: Value) -> set[Operation]:
        return set(self._dependence.sources(self._walk(*stops), [], [block]))

    def _decides_own_mask(self, read: Operation) -> bool:
        masks = [it for it in unwrapped(read.operands) if str(it.type).endswith(("i1", "xi1>"))]
        return read in self._dependence.sources(self._walk(), masks)

    def _is_fenced(self, read: Operation) -> bool:
        """Whether the loop makes a plain load see other blocks' writes."""
        return any(
            self._repeats(op.block, open_ended=True) and read in self._deciders(op.block)
            for op in self._code.having(Effect.FENCES)
        )

    def _expects_change(self, read: Operation) -> bool:
        """Whether the loop loads one address until it changes, as opposed to searching or
        counting."""
        if self._advances(unwrapped(read.operands), read):
            return False
        bound_checks = [
            unwrapped(op.results)[0]
            for op in self._deciders(read.block)
            if own_name(op) in _COMPARISONS
            and any(self._counts(it, read) for it in unwrapped(op.operands))
        ]
        return read in self._deciders(read.block, *bound_checks)

    def _counts(self, value: Value, read: Operation) -> bool:
        return self._advances([value], read) and read not in self._inputs([value])

    def _advances(self, values: list[Value], read: Operation) -> bool:
        """Whether any of `values` is computed from its previous iteration, in the loop that `read`
        ends."""
        return any(
            self._feeds_itself(op) and read in self._deciders(op.block)
            for op in self._inputs(values)
        )

    def _inputs(self, values: list[Value]) -> set[Operation]:
        walk = self._walk()
        walk.with_control = False
        return set(self._dependence.sources(walk, values))

    def _retries(self, read: Operation) -> bool:
        """Whether the read belongs to a compare-and-swap loop that only retries with the value it
        saw."""
        address, deciders = self._address(read), self._deciders(read.block)

        def reads_here(op: Operation) -> bool:
            return Effect.READS in self._code.effects[op] and self._address(op) == address

        for swap in (op for op in deciders if _is_swap(op) and reads_here(op)):
            expected = unwrapped(swap.operands)[1]
            held = self._held_by(expected)
            if not any(reads_here(op) and self._repeats(op.block, open_ended=True) for op in held):
                continue
            tests = self._success_tests(swap, [expected])
            for op in filter(_tests_equality, deciders):
                # A loop that tests at its top compares two values that it carries.
                sides = list(map(self._held_by, unwrapped(op.operands)))
                if all(swap in side and all(map(reads_here, side)) for side in sides):
                    tests += unwrapped(op.results)
            if read not in self._deciders(read.block, *tests):
                return True
        return False

    def _held_by(self, value: Value) -> list[Operation]:
        """The ops whose result `value` may be, unchanged."""
        found, pending, seen = [], [value], {value}
        while pending:
            op, phi = defining_op(pending[-1]), self._flow.phi(pending.pop())
            if phi is not None or op is None:
                inputs = phi.inputs if phi else []
            elif OP_TABLE.has(op, Trait.SAME_BITS) or op.name == "llvm.extractvalue":
                inputs = unwrapped(op.operands)
            else:
                inputs = []
                found.append(op)
            pending += (fresh := set(inputs) - seen)
            seen |= fresh
        return found

    def _takes_lock(self, take: Operation) -> bool:
        """Whether the op takes a lock: it replaces 0 by a constant, and only the taker writes 0
        back."""
        operands, mark = unwrapped(take.operands), _written(take)
        is_swap = _is_swap(take)
        if mark is None or not constant(mark) or (is_swap and constant(operands[1]) != 0):
            return False
        if take in self._deciders(take.block, *self._success_tests(take, [mark], or_zero=True)):
            return False
        memory, dependence = self._dependence.memory, self._dependence
        releases = [
            op
            for op in self._code.having(Effect.WRITES)
            if memory.touched_by(op) & memory.touched_by(take)
            and ((value := _written(op)) is None or not constant(value))
        ]
        if len(releases) != 1 or self._address(release := releases[0]) != self._address(take):
            return False

        def is_own_test(condition: Value) -> bool:
            return take in self._inputs([condition])

        order = list(self._code.effects)
        return (
            (value := _written(release)) is not None
            and constant(value) == 0
            and order.index(take) < order.index(release)
            and dependence.guards(take.block, is_own_test) == dependence.guards(release.block)
        )

    def _success_tests(
        self, swap: Operation, others: list[Value], or_zero: bool = False
    ) -> list[Value]:
        """The values that only say whether `swap` found one of `others` in memory."""
        wanted = [self._dependence.value_key(it) for it in others]
        tests: list[Value] = []
        pending = unwrapped(swap.results)
        while pending:
            for op in users(found := pending.pop()):
                results = unwrapped(op.results)
                if op.name == "llvm.extractvalue":
                    (tests if op.attributes["position"][0] else pending).extend(results)
                elif _tests_equality(op) or (or_zero and own_name(op) in _COMPARISONS):
                    other = next((it for it in unwrapped(op.operands) if it != found), found)
                    is_wanted = self._dependence.value_key(other) in wanted
                    if is_wanted or (or_zero and constant(other) == 0):
                        tests += results
        return tests

    def _address(self, op: Operation) -> object:
        operands = unwrapped(op.operands)
        if op.name.startswith("memref."):
            operands = operands if op.name == "memref.load" else operands[1:]
        else:
            operands = operands[1:2] if op.name == "llvm.store" else operands[:1]
        return [self._dependence.value_key(it) for it in operands]


def _tests_equality(op: Operation) -> bool:
    is_comparison = own_name(op) in ("arith.cmpi", "llvm.icmp")
    return is_comparison and op.attributes["predicate"].value in _EQUAL_OR_NOT


def _is_swap(op: Operation) -> bool:
    return write_operator(op) == "swap"


def _written(op: Operation) -> Value | None:
    """The value that a store, an exchange or a compare-and-swap writes."""
    return stored(op) if write_operator(op) in ("assign", "swap") else None
