"""Writes the entries of one instruction: its branches, its meetings and its calls of models.

A model runs between two entries, once native code has returned. So no value lives across `ask`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ..engine.meter import SITES
from ..engine.sites import Site
from ..models import matrices
from ..models.registry import Model
from ..native.code import Code, Value
from ..native.code import Function as NativeFunction
from ..native.rounding import MODES, set_rounding
from . import dispatch
from .pointers import PointerFlow
from .registers import Registers
from .state import ALL_LANES, LANES, WARP, WORDS, Calling, Request, WarpState
from .storage import Storage, Unmodelled
from .syntax import Function, Instruction, Module, Symbol
from .table import Item, Label, Table

_Site = TypeVar("_Site", bound=Site)
_WORD = 8
_OWN_NUMBERS = SITES * 3 // 4


@dataclass
class KernelContext:
    """What the translations of all instructions share."""

    module: Module
    storage: Storage
    registers: Registers
    sm: int
    directives: dict[str, tuple[int, ...]]
    used_names: set[str]
    """The names that some instruction may read."""
    table: Table = field(default_factory=Table)
    pointers: PointerFlow = field(default_factory=PointerFlow)
    requests: dict[int, Request] = field(default_factory=dict)
    sites: list[Site | None] = field(default_factory=lambda: [None])
    numbers: dict[tuple[str, str], int] = field(default_factory=dict)
    """The first number of a site with each place and opcode."""
    accesses: list[Site] = field(default_factory=list)
    """The accesses that native code checks."""
    odd_barriers: set[int | None] = field(default_factory=set)
    """The named barriers that need not hold the whole block. None stands for any."""
    has_float_atomics: bool = False
    has_bulk_reductions: bool = False
    has_polls: bool = False
    """Whether the kernel has an atomic read whose result is used, and so can acquire."""
    has_mbarriers: bool = False


class Entries:
    def __init__(
        self, kernel: KernelContext, function: Function, index: int, instruction: Instruction
    ) -> None:
        self.kernel, self.function, self.storage = kernel, function, kernel.storage
        self.instruction, self.following = instruction, (function, index + 1)
        self.guard: tuple[Symbol, bool] | None = None
        """The predicate, and whether it is negated."""
        self.loaded_parameters: dict[Symbol, int] = {}
        self._code: Code | None = None
        self._active: Value | None = None
        self._arguments: list[Item] = []
        self._plain_site: Site | None = None

    @property
    def code(self) -> Code:
        """The code of the entry that is being written."""
        if self._code is None:
            code = self._code = Code()
            self._warp, self._entry = code.parameter(), code.parameter()
            self._mask = code.parameter("i32")
            # It is worked out first, so that every block of the function can use it.
            self._active = self._mask
            if self.guard is not None:
                symbol, is_negated = self.guard
                bits = code.load(self.register(symbol), LANES)
                self._active = self._mask & (~bits if is_negated else bits)
        return self._code

    @property
    def warp(self) -> Value:
        return self.code.own(self._warp)

    @property
    def block(self) -> Value:
        return self.warp[WarpState.block]

    @property
    def active(self) -> Value:
        """The mask of the lanes that run the entry, and whose guard holds."""
        code = self.code
        assert self._active is not None
        return code.own(self._active)

    def constant(self, number: float, type_: str) -> Value:
        return self.code.constant(number, type_)

    def argument(self, item: Item) -> Value:
        """Pass a constant through the table, so that similar instructions can share code."""
        code = self.code
        self._arguments.append(item)
        return code.load(self._entry + _WORD * len(self._arguments), 64, is_fixed=True)

    def arguments(self, items: Sequence[Item]) -> Value:
        """Put several constants in the table, and return the address of the first."""
        first = self.next_entry()
        self._arguments += items
        return first

    def register(self, symbol: Symbol, replaces: bool = False) -> Value:
        """The address of a register. `replaces` says that the instruction overwrites it."""
        warp = self.warp
        self.kernel.registers.note(symbol, replaces)
        return warp + self.argument(symbol)

    def word_address(self, index: int) -> Value:
        return self.warp + (WarpState.words.offset + index * LANES * _WORD)

    def next_entry(self) -> Value:
        """The address of the next entry. No argument may be added after this call."""
        return self.code.own(self._entry) + _WORD * (len(self._arguments) + 1)

    def end(self, target: Value | None = None) -> None:
        """Add the entry to the table. Its lanes go on at `target`, or else with the next."""
        if self._code is not None:
            function = self._code.finish(self.next_entry() if target is None else target)
            self.kernel.table.add_entry(function, self._arguments)
            self._code, self._arguments = None, []

    def label(self, key: Hashable) -> Value:
        return self.argument(Label(key))

    def mark(self, key: Hashable) -> None:
        self.end()
        self.kernel.table.mark(key)

    def jump(self, key: Hashable) -> None:
        self.end(self.label(key))

    def branch(self, lanes: Value, key: Hashable) -> None:
        """Send some of the lanes to a label, and the others to the next entry."""
        code, target, following = self.code, self.label(key), self.next_entry()
        with code.when(lanes.is_set() & lanes.compare("ne", self._mask)):
            dispatch.send(self.warp, self._mask, lanes.unpacked().select(target, following))
            code.leave(code.word(0))
        self.end(lanes.is_set().select(target, following))

    def branch_on_guard(self) -> None:
        """Let the lanes whose guard fails skip the instruction, which then needs no guard."""
        if self.guard is not None:
            self.branch(self.active ^ self._mask, self.following)
            self.guard = None
            self.kernel.registers.cut()

    def retry_if_asking(self) -> None:
        """Run the entry again once the runner has served a request that needs no model."""
        with self.code.when(self.warp[WarpState.request].is_set()):
            dispatch.send(self.warp, self._mask, self._entry)
            self.code.leave(self.code.word(0))

    def ask(
        self,
        model: Model,
        site: Site,
        operands: Sequence[Value | None] | Callable[[], Sequence[Value | None]] = (),
        when: Value | None = None,
        calling: Calling = Calling.MAY_SLEEP,
    ) -> None:
        """End the entry, and call `model` for the active lanes. `when` is a truth or a mask."""
        code, asked = self.code, self.active
        if when is not None:
            asked &= when if when.width > 1 else when.spread(LANES).packed()
        with code.when(asked.is_set()):
            values = operands() if callable(operands) else operands
            given = [it for it in values if it is not None]
            if len(given) > WORDS:
                raise Unmodelled("with so many operands")
            for index, value in enumerate(given):
                dispatch.blend(self.word_address(index), value.resize(64), asked)
            absent = tuple(index for index, it in enumerate(values) if it is None)
            request = Request(model, site, calling, len(given), absent)
            self.kernel.requests[id(request)] = request
            warp = self.warp
            warp[WarpState.request], warp[WarpState.asking] = self.argument(id(request)), asked
            dispatch.send(warp, self._mask, self.next_entry())
            code.leave(code.word(0))
        self.end()

    def meet(self, scope: int, key: Hashable, may_meet: Callable[[], Value] | None = None) -> None:
        """Send the lanes to a label once all of `scope` are here, or else to the next entry."""
        self.branch_on_guard()
        code, resume, number = self.code, self.label(key), self.argument(scope).resize(32)
        is_possible = code.constant(1, "i1") if may_meet is None else may_meet()
        with code.when(~is_possible):
            code.leave(self.next_entry())
        if scope == WARP:
            with code.when(self._mask.compare("eq", ALL_LANES)):
                code.leave(resume)
        operands = self.warp, self._entry, self._mask, number, resume, self.next_entry()
        self.end(code.call(dispatch.meeting(), *operands))

    def converge(self) -> None:
        """Gather all 32 lanes, for an instruction that they must run together."""
        key = self.following, "converged"
        self.meet(WARP, key)
        self.ask(matrices.gather, self.site())
        self.mark(key)

    def order_lanes(self) -> None:
        """Let each lane of a converged warp release to all the others."""
        self.warp[WarpState.synced] = dispatch.advance(self.warp[WarpState.meter])

    def round_next_entry(self, mode: str | None) -> None:
        if mode not in (None, "rn"):
            self.end()
            self.kernel.table.add_entry(_rounding_wrapper(), [MODES[mode or ""]])

    def copy_registers(self, symbols: list[Symbol], offset: int, size: int, writes: bool) -> None:
        """Copy between registers of `size` bytes and consecutive places from `offset`."""
        self.end()
        for symbol in symbols:
            self.kernel.registers.note(symbol, replaces=writes)
        self.kernel.table.add_entry(
            _register_copier(size, writes), [offset, len(symbols), *symbols]
        )

    def site(self, name: str = "", types: tuple[str, ...] = (), **attributes: Any) -> Site:
        """This instruction's site, with the name and attributes of the `nvvm` op that its model
        expects.
        """
        if name or attributes:
            return self.site_of(Site, name, attributes=attributes, types=types)
        self._plain_site = self._plain_site or self.site_of(Site, "")
        return self._plain_site

    def site_of(self, kind: type[_Site], name: str, **fields: Any) -> _Site:
        opcode = self.instruction.opcode
        location, origins = self.kernel.module.places(self.instruction)
        return kind(name or opcode, location, spelling=opcode, origins=origins, **fields)

    def register_site(self, site: _Site, writes: bool, base: Symbol | None = None) -> _Site:
        """Number an instruction that may touch global memory, at the address in `base`."""
        kernel, key = self.kernel, (site.location, site.spelling)
        site.number = kernel.numbers.setdefault(key, len(kernel.sites))
        # A stamp has few bits for this number. Once they run short, unrolled copies share one.
        if site.number == len(kernel.sites) or len(kernel.sites) < _OWN_NUMBERS:
            site.number = len(kernel.sites)
            kernel.sites.append(site)
        kernel.pointers.bases[site] = base
        kernel.pointers.writers += [site] * writes
        return site


@functools.cache
def _rounding_wrapper() -> NativeFunction:
    code = Code()
    warp, entry, mask = code.parameter(), code.parameter(), code.parameter("i32")
    set_rounding(code.load(entry + _WORD, 64))
    following = entry + 2 * _WORD
    result = code.call_at(code.load(following, 64), [warp, following, mask], "i64")
    set_rounding(code.word(MODES["rn"]))
    return code.finish(result)


@functools.cache
def _register_copier(size: int, writes: bool) -> NativeFunction:
    code = Code()
    warp, entry, _ = code.parameter(), code.parameter(), code.parameter("i32")
    offset, count = (code.load(entry + _WORD * it, 64) for it in (1, 2))
    with code.steps(0, count) as index:
        register = warp + code.load(entry + (index + 3) * _WORD, 64)
        pair = register, warp + offset + index * size
        code.store(pair[not writes], code.load(pair[writes], 32, size // 4))
    return code.finish(entry + (count + 3) * _WORD)
