"""The translation of one instruction: its modifiers and its operands.

An operand's value is a vector of the warp's lanes, or a scalar if all lanes have the same.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from ...errors import shown
from ..models.registers import FIXED
from ..models.registry import OPS
from ..native.code import Value, joined
from .dispatch import blend
from .entries import Entries, KernelContext
from .operands import Group, Malformed, Name, Operand, Real, bits_of, parse_operands
from .registers import STAGE
from .state import LANES, BlockState, Calling
from .storage import Unmodelled
from .syntax import PRED, TYPES, U32, U64, Function, Instruction, Symbol, Type

WINDOWS = ("local", "const", "param")
SINK = Name("_")
_RESERVED = Symbol("reserved shared memory", "shared", U32, 0, size=512, alignment=16)
"""Cooperative groups keep their scratch space here."""
_IDS = [f"%{name}.{axis}" for name in ("ctaid", "clusterid") for axis in "xyz"]
_SUMS, _COPIES = ("add", "sub", "and", "or", "xor"), ("mov", "cvta", "selp")

Source: TypeAlias = Operand | Symbol


class Step(Entries):
    def __init__(
        self, kernel: KernelContext, function: Function, index: int, instruction: Instruction
    ) -> None:
        super().__init__(kernel, function, index, instruction)
        self.name = ""
        """The start of the opcode, by which its translation was found."""
        self.modifiers: list[str] = []
        self.given = parse_operands(self.instruction.operands)
        self.polls_global_memory = False
        self._lane: Value | None = None
        if guard := self.instruction.guard:
            symbol = self.symbol(Name(guard.removeprefix("!")))
            if symbol is None or symbol.space != "reg" or symbol.type != PRED:
                raise Malformed(f"expects a predicate, found {shown(guard)}")
            self.guard = symbol, guard.startswith("!")

    def take(self, *names: str) -> str | None:
        """Remove and return the first modifier among `names`. A modifier that nothing takes is
        refused.
        """
        found = next((it for it in self.modifiers if it in names), None)
        if found is not None:
            self.modifiers.remove(found)
        return found

    def need(self, *names: str) -> str:
        if found := self.take(*names):
            return found
        raise Unmodelled

    def ignore(self, *names: str) -> None:
        self.modifiers = [it for it in self.modifiers if it not in names]

    def take_type(self, *names: str) -> Type:
        return TYPES[self.need(*(names or TYPES))]

    def operands(self, least: int, most: int | None = None) -> list[Any]:
        """All operands, with None for those that may be left out and are."""
        most = least if most is None else most
        if not least <= len(self.given) <= most:
            wanted = f"{least} to {most}" if most > least else least
            raise Malformed(f"takes {wanted} operands, found {len(self.given)}")
        return [*self.given, *[None] * (most - len(self.given))]

    def items(self, operand: Operand, count: int | None = None, kind: str = "{") -> list[Operand]:
        """The operands inside brackets of this `kind`. A single operand needs no braces."""
        is_group = isinstance(operand, Group) and operand.kind == kind
        if not is_group and kind in "[(":
            raise Malformed(f"expects an operand in '{kind}'")
        items = operand.items if is_group and isinstance(operand, Group) else [operand]
        if len(items) != (count or len(items) or 1):
            raise Malformed(f"expects {count or 'some'} operands in '{kind}', found {len(items)}")
        return items

    def _parts(self, operand: Group) -> list[Operand]:
        if operand.kind != "{":
            raise Malformed(f"expects a register or a number, found '{operand.kind}'")
        return self.items(operand)

    def pair(self, operand: Operand) -> list[Operand]:
        """The two results of `a|b`. The second may be left out."""
        return [*self.items(operand, kind="|"), SINK][:2]

    def integer(self, operand: Operand) -> int:
        if not isinstance(operand, int):
            raise Malformed("expects a constant integer")
        return operand

    def symbol(self, operand: Source) -> Symbol | None:
        if isinstance(operand, Symbol):
            return operand
        symbol = self.instruction.scope.find(operand.text) if isinstance(operand, Name) else None
        if symbol is not None and symbol.space == "reg" and symbol.is_array:
            raise Unmodelled("on a vector register")
        return symbol

    def temporary(self, type_: Type) -> Symbol:
        """A register that carries a value from one entry of the instruction to another."""
        symbol = Symbol("a temporary", "reg", type_, self.instruction.offset)
        self.kernel.registers.note(symbol, replaces=True)
        return symbol

    @contextmanager
    def each_lane(self, mask: Value | None = None) -> Iterator[Value]:
        """Repeat the body for each active lane. Inside it, registers are that lane's scalars."""
        with self.code.each_bit(self.active if mask is None else mask) as lane:
            self._lane = lane
            yield lane
        self._lane = None

    def lanes_at(self, address: Value, width: int) -> Value:
        if self._lane is None:
            return self.code.load(address, width, LANES)
        return self.code.load(address + self._lane * (width // 8), width)

    def result(self, index: int, width: int = 64) -> Value:
        """One of the words that a model, or the check of an access, has left."""
        return self.lanes_at(self.word_address(index), 64).resize(width)

    def _value_of(self, symbol: Symbol) -> Value:
        if symbol.type != PRED:
            return self.lanes_at(self.register(symbol), 8 * symbol.type.size)
        mask = self.code.load(self.register(symbol), LANES)
        return (
            mask.unpacked() if self._lane is None else (mask >> self._lane.resize(LANES)).resize(1)
        )

    def read(self, operand: Source, type_: Type = U32) -> Value:
        """An operand's bits."""
        if isinstance(operand, int | Real):
            return self.argument(bits_of(operand, type_)).resize(type_.width)
        if isinstance(operand, Group):
            parts = self._parts(operand)
            part = TYPES.get(f"b{type_.width // len(parts)}")
            if part is None or part.width * len(parts) != type_.width:
                raise Malformed(f"cannot make {type_.width} bits of {len(parts)} parts")
            return joined([self.read(it, part) for it in parts])
        if isinstance(operand, Symbol):
            return self._value_of(operand).resize(type_.width)
        symbol = self.symbol(operand)
        if symbol is None:
            value = self._special_register(operand.text)
        elif symbol.space == "reg":
            if (symbol.type == PRED) != (type_ == PRED):
                wanted = "a predicate" if type_ == PRED else "no predicate"
                raise Malformed(f"expects {wanted}, found {shown(operand.text)}")
            value = self._value_of(symbol)
        elif self.storage.space_of(symbol) in WINDOWS:
            value = self.argument(self.storage.offset_of(symbol))
        else:
            value = self._value_of(self.storage.address_of(symbol))
        if operand.offset:
            value += self.argument(operand.offset).resize(value.width)
        return (value ^ 1 if operand.is_negated else value).resize(type_.width)

    def _special_register(self, name: str) -> Value:
        if name in ("_", "WARP_SZ"):
            return self.code.word(LANES * (name != "_"))
        if name in _IDS:
            return self.code.load(
                self.block + self.argument(BlockState.ids.offset + 8 * _IDS.index(name)), 64
            )
        if name.startswith("%reserved_smem_offset_"):
            start = self._value_of(self.storage.address_of(_RESERVED))
            return start + _RESERVED.size * name.endswith(("end", "cap"))
        if name.startswith("%envreg"):
            raise Unmodelled(f"of '{name}', which only a cooperative launch sets,")
        op = "nvvm.read.ptx.sreg." + name[1:].replace("_", ".")
        if name[0] != "%" or op not in OPS:
            if name in self.kernel.module.functions:
                raise Unmodelled(f"of the address of {shown(name)}")
            raise Malformed(f"uses {shown(name)}, which is not declared")
        if op in FIXED:
            return self._value_of(self.storage.request(OPS[op]))
        if self.name not in ("mov", "cvt") or self.given[1:] != [Name(name)]:
            raise Malformed(f"cannot read {shown(name)}; move it to a register first")
        self.ask(OPS[op], self.site(op))
        return self.result(0)

    def write(self, operand: Source, value: Value, is_signed: bool = False) -> None:
        if isinstance(operand, Group):
            parts = self._parts(operand)
            if value.width % len(parts):
                raise Malformed(f"cannot split {value.width} bits into {len(parts)} parts")
            for part, bits in zip(parts, value.split(len(parts)), strict=True):
                self.write(part, bits)
            return
        if operand == SINK:
            return
        symbol = self.target_of(operand)
        if (symbol.type == PRED) != (value.width == 1):
            raise Malformed(f"cannot put its result in {shown(symbol.name)}, of that type")
        code, bits = self.code, value.bits().resize(symbol.type.width, is_signed)
        address = self.register(symbol, replaces=self.guard is None)
        if symbol.type.width == 64:
            self._note_flow(symbol)
        if symbol.type == PRED:
            lane = self._lane
            mask = self.active if lane is None else code.constant(1, "i32") << lane.resize(LANES)
            code.store(
                address, code.load(address, LANES) & ~mask | bits.spread(LANES).packed() & mask
            )
        elif self._lane is None:
            blend(address, bits, self.active)
        else:
            code.store(address + self._lane * symbol.type.size, bits)

    def target_of(self, operand: Source) -> Symbol:
        symbol = self.symbol(operand)
        if symbol is None or symbol.space != "reg":
            found = operand.text if isinstance(operand, Name) else operand
            raise Malformed(f"expects a declared register for its result, found {shown(found)}")
        return symbol

    def _note_flow(self, result: Symbol) -> None:
        sources: Sequence[Operand] = [0]
        if self.name in _SUMS or self.name in _COPIES:
            sources = self.given[1:3]
        elif self.name == "mad":
            sources = self.given[3:]
        elif result in self.loaded_parameters:
            return self.kernel.pointers.load_parameter(result, self.loaded_parameters[result])
        self.kernel.pointers.define(result, [*map(self.symbol, sources)], self.name in _SUMS)

    def window(self, space: str) -> Value:
        if space == "param":
            return self.block[BlockState.parameters]
        return self._value_of(self.storage.window(space))

    def address(self, operand: Operand, is_shared: bool = False) -> Value:
        """The 64-bit address in `[...]`. Only the lower 32 bits of a shared address count."""
        [inner] = self.items(operand, 1, "[")
        if not isinstance(inner, Name):
            return self.read(inner, U64)
        symbol = self.symbol(inner)
        is_short = is_shared or (symbol is not None and symbol.type.width == 32)
        is_short &= is_shared or (symbol is not None and symbol.space == "reg")
        base = self.read(Name(inner.text), U32 if is_short else U64)
        return (base + self.argument(inner.offset).resize(base.width)).resize(64)

    def op(self, name: str, operands: Sequence[Value | None] = (), **attributes: Any) -> None:
        """Ask the model of an `nvvm` op."""
        self.ask(OPS[name], self.site(name, **attributes), operands)

    def op_if_watched(self, name: str, calling: Calling, **attributes: Any) -> None:
        """As `op`, for an op that matters only to the checks of shared memory."""
        site, is_watched = self.site(name, **attributes), self.block[BlockState.is_watched].is_set()
        self.ask(OPS[name], site, when=is_watched, calling=calling)

    def stage(self, operands: Sequence[Operand], type_: Type = U32, first: int = 0) -> None:
        """Lay registers of a whole warp side by side from `STAGE`, after the `first` there."""
        symbols = []
        for operand in operands:
            symbol = self._whole_register(operand, type_)
            if symbol is None:
                self.write(symbol := self.temporary(type_), self.read(operand, type_))
                self.end()
            symbols.append(symbol)
        self.copy_registers(symbols, STAGE + first * LANES * type_.size, LANES * type_.size, False)

    def unstage(self, results: Sequence[Operand], type_: Type = U32) -> None:
        symbols = [self._whole_register(it, type_) or self.temporary(type_) for it in results]
        self.copy_registers(symbols, STAGE, LANES * type_.size, True)
        for result, symbol in zip(results, symbols, strict=True):
            if symbol is not self.symbol(result):
                self.write(result, self.read(symbol, type_))
                self.end()
            elif type_.width == 64:
                self._note_flow(symbol)

    def _whole_register(self, operand: Operand, type_: Type) -> Symbol | None:
        symbol = self.symbol(operand)
        is_plain = isinstance(operand, Name) and operand == Name(operand.text)
        is_register = symbol is not None and symbol.space == "reg"
        return (
            symbol
            if is_plain and is_register and symbol and symbol.type.width == type_.width
            else None
        )
