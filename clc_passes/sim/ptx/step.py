"""The translation of one instruction: its modifiers, its operands, and its calls of models.

What a tensor core computes is *unknown*. Such a value is a pattern of bits, so it survives any move
through memory or between lanes. In a kernel with tensor cores, arithmetic on the pattern gives the
pattern, and whatever steers the kernel is checked against it.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ...errors import shown
from ..engine.sites import Site
from ..host.calls import adapted, next_word
from ..models import unknowns
from ..models.registers import FIXED
from ..models.registry import OPS, Model
from .code import POINTER, Code, Unit, Value, joined
from .operands import Group, Malformed, Name, Operand, Real, bits_of, parse_operands
from .storage import Storage, Unmodelled
from .syntax import PRED, TYPES, U32, U64, Function, Instruction, Module, Symbol, Type

_Site = TypeVar("_Site", bound=Site)
_WORD = 64
WINDOWS = ("local", "const", "param")
SINK = Name("_")
_RESERVED = Symbol("reserved shared memory", "shared", U32, 0, size=512, alignment=16)
"""Cooperative groups keep their scratch space here."""


@dataclass
class Kernel:
    """What the translations of all instructions share."""

    module: Module
    storage: Storage
    has_unknowns: bool
    directives: dict[str, tuple[int, ...]]
    used_names: set[str]
    """Those that appear anywhere but as an instruction's result."""
    unit: Unit = field(default_factory=Unit)
    sites: list[Site | None] = field(default_factory=lambda: [None])
    has_float_atomics: bool = False


class Step(Code):
    def __init__(self, kernel: Kernel, function: Function, instruction: Instruction) -> None:
        super().__init__(kernel.unit)
        self.kernel, self.function, self.instruction = kernel, function, instruction
        self.storage = kernel.storage
        self.name = ""
        """The start of the opcode, by which its translation was found."""
        self.modifiers: list[str] = []
        self.given = parse_operands(instruction.operands)
        self.arguments: list[int] = []
        self.unknown: Value | None = None
        """Whether anything that has been read for arithmetic is unknown."""
        self.polls_global_memory = False
        self._file = self.parameter("i64")
        self._start = self.parameter("i64")
        self._words = self._start.cast("inttoptr", POINTER).name
        self._targets: dict[int, Hashable] = {}
        self._plain_site: Site | None = None

    def take(self, *names: str) -> str | None:
        """Remove the first modifier that is one of `names`. Any that stay are refused."""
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
        """Those in brackets. One operand needs no braces."""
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

    def argument(self, number: int) -> Value:
        """A constant that other instructions of this kind need not share."""
        place = f"{self._words}[{len(self.arguments)}] : ({POINTER}) -> {POINTER}, i64"
        self.arguments.append(number % 2**_WORD)
        pointer = self.define(f"llvm.getelementptr {place}", POINTER).name
        return self.define(f"llvm.load {pointer} : {POINTER} -> i64", "i64")

    def target(self, labels: Sequence[Hashable], number: Value | None = None) -> Value:
        """The address of the entry at one of `labels`: the first, or that with this number."""
        first = len(self.arguments)
        self._targets.update(enumerate(labels, first))
        self.arguments += [0] * len(labels)
        place = self._start + 8 * first
        if number is not None:
            place += number.resize(_WORD).apply("umin", len(labels) - 1) * 8
        return self._start + self.load(place, _WORD)

    def run_from(self, label: Hashable) -> None:
        self.call("run", [self._file, self.target([label])])

    def emit(self, target: Value | None = None) -> None:
        """Add it to the table. The thread goes on at `target`, or else with the next entry."""
        self.unit.add_entry(self.finish(target), self.arguments, self._targets, target is not None)

    def slot(self, offset: int) -> Value:
        return self._file + self.argument(offset)

    def symbol(self, operand: Operand) -> Symbol | None:
        symbol = self.instruction.scope.find(operand.text) if isinstance(operand, Name) else None
        if symbol is not None and symbol.space == "reg" and symbol.is_array:
            raise Unmodelled("on a vector register")
        return symbol

    def register(self, symbol: Symbol) -> Value:
        return self.slot(self.storage.slot(symbol, symbol.type.size))

    def move(self, operand: Operand, type_: Type) -> Value:
        """An operand's bits, unknown or not. A predicate has eight."""
        width = max(type_.width, 8)
        if isinstance(operand, int | Real):
            number = bits_of(operand, type_)
            return self.argument(number).resize(width)
        if isinstance(operand, Group):
            parts = self._parts(operand)
            part = TYPES.get(f"b{width // len(parts)}")
            if part is None or part.width * len(parts) != width:
                raise Malformed(f"cannot make {width} bits of {len(parts)} parts")
            return joined([self.move(it, part) for it in parts])
        symbol = self.symbol(operand)
        if symbol is None:
            value = self._special_register(operand.text)
        elif symbol.space == "reg":
            if (symbol.type == PRED) != (type_ == PRED):
                wanted = "a predicate" if type_ == PRED else "no predicate"
                raise Malformed(f"expects {wanted}, found {shown(operand.text)}")
            value = self.load(self.register(symbol), 8 * symbol.type.size)
        elif self.storage.space_of(symbol) in WINDOWS:
            value = self.argument(self.storage.offset_of(symbol))
        else:
            value = self.load(self.slot(self.storage.address_slot(symbol)), _WORD)
        if operand.offset:
            value += self.argument(operand.offset).resize(value.width)
        if operand.is_negated:
            value = value.compare("ugt", 1).select(value, value ^ 1)
        return value.resize(width)

    def _special_register(self, name: str) -> Value:
        if name in ("_", "WARP_SZ"):
            return self.constant(32 * (name != "_"), "i64")
        if name.startswith("%reserved_smem_offset_"):
            start = self.load(self.slot(self.storage.address_slot(_RESERVED)), _WORD)
            return start + _RESERVED.size * name.endswith(("end", "cap"))
        if name.startswith("%envreg"):
            raise Unmodelled(f"of '{name}', which only a cooperative launch sets,")
        op = "nvvm.read.ptx.sreg." + name[1:].replace("_", ".")
        if name[0] != "%" or op not in OPS:
            if name in self.kernel.module.functions:
                raise Unmodelled(f"of the address of {shown(name)}")
            raise Malformed(f"uses {shown(name)}, which is not declared")
        if op in FIXED:
            return self.load(self.slot(self.storage.request(OPS[op])), _WORD)
        return self.model(OPS[op], self.site(op), [], [_WORD])[0]

    def is_unknown(self, bits: Value, type_: Type) -> Value | None:
        """None where it cannot be. Eight bits of data are too few to tell."""
        if not self.kernel.has_unknowns or (bits.width == 8 and type_ != PRED):
            return None
        parts = bits.split(max(bits.width // 32, type_.lanes if bits.width > 16 else 1))
        found = parts[0].compare("eq", unknowns.PATTERN)
        for part in parts[1:]:
            found |= part.compare("eq", unknowns.PATTERN)
        return found

    def depend_on(self, bits: Value, type_: Type) -> None:
        """Make the instruction's results unknown if `bits` are."""
        if (found := self.is_unknown(bits, type_)) is not None:
            self.unknown = found if self.unknown is None else self.unknown | found

    def read(self, operand: Operand, type_: Type) -> Value:
        """An operand of arithmetic."""
        held = TYPES["b16"] if type_.width == 8 else type_
        bits = self.move(operand, held if self.symbol(operand) else type_)
        if not isinstance(operand, int | Real):
            self.depend_on(bits, held if bits.width > 8 else type_)
        return bits.resize(type_.width)

    def steer(self, operand: Operand, type_: Type = U32, what: str = "an operand") -> Value:
        """An operand that must be known."""
        bits = self.move(operand, type_)
        if isinstance(operand, Name) and (found := self.is_unknown(bits, type_)) is not None:
            use = self.constant(unknowns.USES.index(what), "i64")
            self.model(unknowns.report, self.site(), [use], when=found)
        return bits.resize(type_.width)

    def write(self, operand: Operand, value: Value, is_signed: bool = False) -> None:
        if isinstance(operand, Group):
            parts = self._parts(operand)
            if value.width % len(parts):
                raise Malformed(f"cannot split {value.width} bits into {len(parts)} parts")
            for part, bits in zip(parts, value.split(len(parts)), strict=True):
                self.write(part, bits)
            return
        if operand == SINK:
            return
        symbol = self.symbol(operand)
        if symbol is None or symbol.space != "reg":
            found = operand.text if isinstance(operand, Name) else operand
            raise Malformed(f"expects a declared register for its result, found {shown(found)}")
        if (symbol.type == PRED) != (value.width == 1) and value.width != 8:
            raise Malformed(f"cannot put its result in {shown(symbol.name)}, of that type")
        bits = value.bits().resize(8 * symbol.type.size, is_signed)
        if self.kernel.has_unknowns and 16 <= value.width < bits.width:
            bits = value.bits().compare("eq", unknowns.PATTERN).select(unknowns.PATTERN, bits)
        if self.unknown is not None:
            bits = self.unknown.select(unknowns.PATTERN, bits)
        self.store(self.register(symbol), bits)

    def write_unknown(self, operand: Operand) -> None:
        for item in self.items(operand):
            symbol = self.symbol(item)
            width = 8 * symbol.type.size if symbol else 32
            self.write(item, self.constant(unknowns.PATTERN, f"i{width}"))

    def window(self, space: str) -> Value:
        return self.load(self.slot(self.storage.window(space)), _WORD)

    def address(self, operand: Operand, is_shared: bool = False) -> Value:
        """What is in `[...]`, in 64 bits. Only the lower 32 of a shared address count."""
        [inner] = self.items(operand, 1, "[")
        if not isinstance(inner, Name):
            return self.move(inner, U64)
        symbol = self.symbol(inner)
        is_short = is_shared or (symbol is not None and symbol.type.width == 32)
        is_short &= is_shared or (symbol is not None and symbol.space == "reg")
        base = self.steer(Name(inner.text), U32 if is_short else U64, "an address")
        return (base + self.argument(inner.offset).resize(base.width)).resize(_WORD)

    def site(self, name: str = "", types: tuple[str, ...] = (), **attributes: Any) -> Site:
        """`name` and the attributes are those of the `nvvm` op that a model was written for."""
        if name or attributes:
            return self.site_of(Site, name, attributes=attributes, types=types)
        self._plain_site = self._plain_site or self.site_of(Site, "")
        return self._plain_site

    def site_of(self, kind: type[_Site], name: str, **fields: Any) -> _Site:
        opcode = self.instruction.opcode
        location, origins = self.kernel.module.places(self.instruction)
        site = kind(name or opcode, location, spelling=opcode, origins=origins, **fields)
        self.unit.objects.append(site)
        return site

    def enlist(self, site: _Site) -> _Site:
        """Give a number to an instruction that may touch global memory."""
        site.number = len(self.kernel.sites)
        self.kernel.sites.append(site)
        return site

    def op(
        self, name: str, operands: Sequence[Value | None] = (), *widths: int, **attributes: Any
    ) -> list[Value]:
        """Call the model of an `nvvm` op."""
        return self.model(OPS[name], self.site(name, **attributes), operands, widths)

    def model(
        self,
        model: Model,
        site: Site,
        operands: Sequence[Value | None] = (),
        widths: Sequence[int] = (),
        when: Value | None = None,
    ) -> list[Value]:
        """Call `model`, if `when`. It has one result for each of `widths`."""
        groups = [
            [] if it is None else [it.field(at, _WORD) for at in range(0, it.width, _WORD)]
            for it in operands
        ]
        counts = [len(group) for group in groups]
        if len(widths) > 1 or sum(widths) > _WORD or any(count != 1 for count in counts):
            key = model, tuple(counts), tuple(widths)
            model = self.unit.models.setdefault(key, adapted(model, counts, list(widths)))
        self.unit.models[model] = model
        condition = self.constant(1, "i1") if when is None else when
        site_address = self.argument(id(site))

        def call(model: Model, words: list[Value]) -> Value:
            self.unit.arities.add(len(words))
            operands = [condition, self.constant(id(model), "i64"), site_address, *words]
            return self.call(f"sim.call{len(words)}", operands, "i64")

        first = call(model, [word for group in groups for word in group])
        answer = joined([first, *(call(next_word, []) for _ in range(_WORD, sum(widths), _WORD))])
        return [answer.field(sum(widths[:index]), width) for index, width in enumerate(widths)]
