"""Which objects a pointer may point into, and so which writes a read may see."""

import functools
import re
from collections import defaultdict

from ..dialect.addresses import is_shared
from ..dialect.kernel import by_value_parameters, parameters
from ..ir.bindings import Operation, Value, unwrapped
from ..ir.traversal import defining_op, own_name
from .effects import CALLS, Effect
from .flow import Flow

_POINTER = re.compile(r"ptr|memref|tensordesc")
_GLOBAL = re.compile(r"ptr<[14]>|space<global>|\bgmem\b|!tt\.")
_IN_CUTE = re.compile(r"!cute\.(?:ptr|memref)<[^,]*, (d?smem|rmem)")
_LOCAL_IN_CUTE = re.compile(r"smem|rmem|tmem")
_COPIES = {"memref.copy": 0, "cute.copy": 1, "cute.copy_atom_call": 1}
_MULTIPLIES = ("cute.gemm", "cute.mma_atom_call")
_STORES_OPERAND_0 = ("llvm.store", "llvm.intr.masked.store", "memref.store")
_SLOTS = (
    "llvm.alloca",
    "memref.alloc",
    "memref.alloca",
    "cute.memref.alloca",
    "cute_nvgpu.arch.alloc_rmem",
)
_ANYWHERE = "anywhere"
_SHARED = "shared"


class Memory:
    """An object is a stack slot, a parameter or a global. All of shared memory counts as one."""

    def __init__(self, flow: Flow) -> None:
        self._flow, self._code = flow, flow.code
        self._objects: dict[Value, frozenset[object]] = {}
        kernel = self._code.kernel
        attributions = unwrapped(kernel.regions[0].blocks[0].arguments)[len(parameters(kernel)) :]
        slots = [unwrapped(op.results)[0] for op in self._code.effects if op.name in _SLOTS]
        candidates = (*slots, *attributions, *by_value_parameters(kernel))
        self._private = frozenset[object](it for it in candidates if not _is_shared(it))

    def touched_by(self, op: Operation) -> frozenset[object]:
        effects = self._code.effects[op]
        shared = frozenset[object]([_SHARED] if Effect.SHARED in effects else [])
        if shared and Effect.ANYWHERE not in effects:
            return shared
        addresses = unwrapped(op.operands)[op.name in _STORES_OPERAND_0 :]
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
        """Of an op that writes."""
        if sides := sides_of_copy(op):
            return self._may_point_to_global(sides[1])
        return op.name not in _MULTIPLIES and self.may_be_global(op)

    def _may_point_to_global(self, pointer: Value) -> bool:
        if str(pointer.type).startswith("!cute"):
            return not _LOCAL_IN_CUTE.search(str(pointer.type))
        return bool(self.objects(pointer) - self._private - {_SHARED})

    def may_be_shared(self, op: Operation) -> bool:
        return _SHARED in self.touched_by(op)

    def may_change(self, slot: Value) -> bool:
        return slot in self._escaped or bool(self._writers[slot])

    def writers_seen_by(self, read: Operation, with_shared: bool) -> list[Operation]:
        """The writes to the thread's own memory, and perhaps to the block's, that it may see."""
        local = self._private | {_SHARED} if with_shared else self._private
        return [op for it in local & self.touched_by(read) for op in self._writers[it]]

    def objects(self, pointer: Value) -> frozenset[object]:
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
        """The list of pointers that this one is made from, or else its object."""
        if _is_shared(pointer):
            return _SHARED
        if pointer in self._private:
            return pointer
        if (choice := self._flow.choice(pointer)) is not None:
            return choice.inputs or pointer
        op = defining_op(pointer)
        assert op is not None
        if not self._code.effects[op] & (Effect.READS | Effect.EXTERNAL | Effect.UNKNOWN):
            if not len(op.operands):
                return pointer
            if sources := list(filter(is_pointer, unwrapped(op.operands))):
                return sources
        return pointer if _GLOBAL.search(str(pointer.type)) else _ANYWHERE

    @functools.cached_property
    def _writers(self) -> dict[object, list[Operation]]:
        found = defaultdict(list)
        for op in self._code.having(Effect.WRITES | Effect.EXTERNAL | Effect.UNKNOWN):
            for target in self.touched_by(op):
                found[target].append(op)
        return found

    @functools.cached_property
    def _escaped(self) -> frozenset[object]:
        """The local objects whose address is stored, or becomes a number."""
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


def sides_of_copy(op: Operation) -> list[Value]:
    """The source and the destination, if it is a copy."""
    first = _COPIES.get(op.name)
    return [] if first is None else unwrapped(op.operands)[first : first + 2]


def _may_give_address(op: Operation, name: str) -> bool:
    casts = ("ptrtoint", "pointer_as_index", "conversion_cast", "inline_asm", "inline_ptx")
    return name not in CALLS and (name.endswith(casts) or name.startswith("clc.user."))


def is_pointer(value: Value) -> bool:
    return _POINTER.search(str(value.type)) is not None


def _is_shared(value: Value) -> bool:
    in_cute = _IN_CUTE.match(str(value.type))
    return "smem" in in_cute[1] if in_cute else is_shared(value)
