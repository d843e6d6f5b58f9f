"""Alias analysis: which objects a pointer may point into, and so which writes a read may see."""

import functools
import re
from collections import defaultdict

from ..dialect.addresses import is_shared
from ..dialect.kernel import by_value_parameters, parameters
from ..ir.bindings import Operation, Value, unwrapped
from ..ir.traversal import defining_op, own_name
from .effects import CALLS, OP_TABLE, Effect, Space, Trait
from .effects.accesses import sides_of_copy, space_of
from .flow import Flow

_POINTER = re.compile(r"ptr|memref|tensordesc")
_STORES_OPERAND_0 = ("llvm.store", "llvm.intr.masked.store", "memref.store")
_ANYWHERE = "anywhere"
_SHARED = "shared"


class AliasAnalysis:
    """An *object* is a stack slot, a parameter or a global. All of shared memory is one object.

    A *private* object belongs to one thread. A *local* object is private or shared.
    """

    def __init__(self, flow: Flow) -> None:
        self._flow, self._code = flow, flow.code
        self._objects: dict[Value, frozenset[object]] = {}
        kernel = self._code.kernel
        attributions = unwrapped(kernel.regions[0].blocks[0].arguments)[len(parameters(kernel)) :]
        allocations = (op for op in self._code.effects if OP_TABLE.has(op, Trait.OWN_SLOT))
        slots = [unwrapped(op.results)[0] for op in allocations]
        candidates = (*slots, *attributions, *by_value_parameters(kernel))
        self._private = frozenset[object](it for it in candidates if not _is_shared(it))

    def touched_by(self, op: Operation) -> frozenset[object]:
        """The objects that the op may read or write."""
        effects = self._code.effects[op]
        shared = frozenset[object]([_SHARED] if Effect.SHARED in effects else [])
        if shared and Effect.ANYWHERE not in effects:
            return shared
        operands = unwrapped(op.operands)
        addresses = operands[1:] if op.name in _STORES_OPERAND_0 else operands
        found = frozenset[object]().union(*map(self.objects, filter(is_pointer, addresses)))
        if not found or _ANYWHERE in found or Effect.ANYWHERE in effects:
            return found | shared | self._escaped | {_ANYWHERE}
        return found

    def may_be_global(self, op: Operation) -> bool:
        return bool(self.touched_by(op) - self._private - {_SHARED})

    def is_global(self, op: Operation) -> bool:
        return self.touched_by(op).isdisjoint(self._private | {_SHARED})

    def is_private(self, op: Operation) -> bool:
        return self.touched_by(op) <= self._private

    def reads_global(self, op: Operation) -> bool:
        sides = sides_of_copy(op)
        return self._may_point_to_global(sides[0]) if sides else self.may_be_global(op)

    def writes_global(self, op: Operation) -> bool:
        """Whether an op that writes may write global memory."""
        if sides := sides_of_copy(op):
            return self._may_point_to_global(sides[1])
        return not OP_TABLE.has(op, Trait.WRITES_NO_GLOBAL) and self.may_be_global(op)

    def _may_point_to_global(self, pointer: Value) -> bool:
        if space := space_of(pointer):
            return space == Space.GLOBAL
        return bool(self.objects(pointer) - self._private - {_SHARED})

    def is_own(self, target: object) -> bool:
        """Whether an object is private to the thread."""
        return not isinstance(target, str) and target in self._private

    def is_local(self, target: object) -> bool:
        """Whether an object is private to the thread, or is shared memory."""
        return target is _SHARED or self.is_own(target)

    def may_be_shared(self, op: Operation) -> bool:
        return _SHARED in self.touched_by(op)

    def may_change(self, slot: Value) -> bool:
        return slot in self._escaped or bool(self._writers[slot])

    def writers_seen_by(self, read: Operation, with_shared: bool) -> list[Operation]:
        """The writes to private memory that a read may see, and with `with_shared` those to
        shared."""
        local = self._private | {_SHARED} if with_shared else self._private
        return [op for it in local & self.touched_by(read) for op in self._writers[it]]

    def objects(self, pointer: Value) -> frozenset[object]:
        """The objects that a pointer may point into."""
        if pointer not in self._objects:
            found: set[object] = set()
            pending, seen = [pointer], {pointer}
            while pending:
                value = pending.pop()
                if value in self._objects:
                    found |= self._objects[value]
                elif isinstance(sources := self._sources(value), list):
                    pending += (fresh := set(sources) - seen)
                    seen |= fresh
                else:
                    found.add(sources)
            self._objects[pointer] = frozenset(found)
        return self._objects[pointer]

    def _sources(self, pointer: Value) -> object:
        """The list of pointers that this one is derived from, or else the object that it points
        to."""
        if _is_shared(pointer):
            return _SHARED
        if pointer in self._private:
            return pointer
        if (phi := self._flow.phi(pointer)) is not None:
            return phi.inputs or pointer
        op = defining_op(pointer)
        assert op is not None
        if not self._code.effects[op] & (Effect.READS | Effect.EXTERNAL | Effect.UNKNOWN):
            if not len(op.operands):
                return pointer
            if sources := list(filter(is_pointer, unwrapped(op.operands))):
                return sources
        return pointer if space_of(pointer) == Space.GLOBAL else _ANYWHERE

    @functools.cached_property
    def _writers(self) -> dict[object, list[Operation]]:
        found = defaultdict(list)
        for op in self._code.having(Effect.WRITES | Effect.EXTERNAL | Effect.UNKNOWN):
            for target in self.touched_by(op):
                found[target].append(op)
        return found

    @functools.cached_property
    def _escaped(self) -> frozenset[object]:
        """The local objects whose address is stored to memory, or cast to an integer."""
        leaked: list[Value] = []
        for op, effects in self._code.effects.items():
            name = own_name(op)
            if name in _STORES_OPERAND_0:
                leaked += unwrapped(op.operands)[:1]
            elif name in ("llvm.atomicrmw", "llvm.cmpxchg"):
                leaked += unwrapped(op.operands)[1:]
            elif effects & (Effect.EXTERNAL | Effect.UNKNOWN) or _may_give_address(op, name):
                leaked += unwrapped(op.operands)
        found = frozenset[object]().union(*map(self.objects, filter(is_pointer, leaked)))
        return found & (self._private | {_SHARED})


def _may_give_address(op: Operation, name: str) -> bool:
    casts = ("ptrtoint", "pointer_as_index", "conversion_cast", "inline_asm", "inline_ptx")
    return name not in CALLS and (name.endswith(casts) or name.startswith("clc.user."))


def is_pointer(value: Value) -> bool:
    return _POINTER.search(str(value.type)) is not None


def _is_shared(value: Value) -> bool:
    return space_of(value) == Space.SHARED or is_shared(value)
