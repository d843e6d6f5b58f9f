"""Translates a kernel, and the functions that it calls, into a table of entries."""

import contextlib
import functools
import itertools
import re
from collections.abc import Iterator

from ...errors import shown
from ...hardware.targets import TARGETS
from ..engine.meter import COUNTED_ITERATIONS_PER_TICK, ITERATIONS_PER_TICK, Meter
from ..engine.rules import RuleError
from ..engine.sites import Site
from ..models import faults
from . import calls, dispatch
from .entries import KernelContext
from .instructions import find_translation
from .operands import Malformed, Name
from .parser import NAME
from .registers import Registers
from .state import Calling, WarpState
from .step import Step
from .storage import Storage, Unmodelled
from .syntax import U32, U64, Function, Instruction, Module, Scope
from .table import Label

MAX_INSTRUCTIONS = 100_000
MAX_CALL_DEPTH = 64
_NAMES = re.compile(NAME, re.ASCII)
_POLL = re.compile(r"atom|_wait|ld\..*(volatile|acquire|relaxed)")


class Translation:
    def __init__(self, module: Module, entry: Function) -> None:
        functions = _reachable(module, entry)
        instructions = [it for function in functions for it in function.body or ()]
        if len(instructions) > MAX_INSTRUCTIONS:
            message = f"the kernel has more than {MAX_INSTRUCTIONS} instructions; unroll it less"
            raise module.source.error(entry.offset, message)
        registers, target = Registers(), TARGETS.get(module.target)
        self.kernel = KernelContext(
            module,
            Storage(entry, registers),
            registers,
            sm=target.sm if target else 0,
            directives=entry.directives,
            used_names={name for it in instructions for name in _read_names(it)},
        )
        self.waits_for_blocks = False
        self.polls = functools.cache(lambda it: any(map(_is_poll, it.body or ())))
        self._callers: list[Function] = []
        self.translate(entry)

    def is_new(self, function: Function) -> bool:
        """Whether a function that is being called has yet to be translated."""
        if function in self._callers:
            raise Unmodelled(f"of {shown(function.name)} is recursive, which")
        if len(self._callers) > MAX_CALL_DEPTH:
            raise Unmodelled(f"more than {MAX_CALL_DEPTH} calls deep")
        return (function, 0) not in self.kernel.table.labels

    def translate(self, function: Function) -> None:
        """Translate a function. Each of its instructions gets the label `(function, index)`."""
        self._callers.append(function)
        _Body(self, function).translate()
        self._callers.pop()


def _reachable(module: Module, entry: Function) -> list[Function]:
    found = {entry.name: entry}
    pending = [entry]
    while pending:
        for instruction in pending.pop().body or ():
            if instruction.opcode.startswith("call"):
                for name in _NAMES.findall(instruction.operands):
                    if name in module.functions and name not in found:
                        found[name] = module.functions[name]
                        pending.append(found[name])
    return list(found.values())


def _read_names(instruction: Instruction) -> list[str]:
    """The names that an instruction reads. It may include some that are only written."""
    text = instruction.operands
    if instruction.opcode.startswith("mov."):
        return _NAMES.findall(text)[1:]
    is_read = instruction.opcode.startswith(("atom.", "ld."))
    return _NAMES.findall(text[text.find("[") :] if is_read else text)


class _Body:
    def __init__(self, translation: Translation, function: Function) -> None:
        self._translation, self._kernel, self._function = translation, translation.kernel, function
        self._instructions = function.body or []
        scopes = {
            scope for it in {it.scope for it in self._instructions} for scope in it.outwards()
        }
        self._targets = {0, *(index for it in scopes for index in it.labels.values())}
        self._global_polls = [0]
        """Prefix sums over the instructions, as are `_polls` and `_tests`."""
        self._polls = [0, *itertools.accumulate(map(_is_poll, self._instructions))]
        self._tests = [0, *itertools.accumulate(_counter_tests(self._instructions))]

    def translate(self) -> None:
        kernel, count = self._kernel, len(self._instructions)
        for index, instruction in enumerate(self._instructions):
            kernel.table.mark((self._function, index))
            kernel.registers.position += 1
            if index in self._targets:
                kernel.registers.cut()
            with self._located(instruction):
                self._instruction(index)
        kernel.table.mark((self._function, count))
        kernel.registers.cut()
        last = Instruction("ret", "", "", Scope(), self._function.offset, None)
        step = Step(kernel, self._function, count, last)
        self._leave(step, self._function.is_kernel)

    @contextlib.contextmanager
    def _located(self, instruction: Instruction) -> Iterator[None]:
        module, opcode = self._kernel.module, instruction.opcode[:200]
        try:
            yield
        except Malformed as error:
            raise module.source.error(instruction.offset, f"'{opcode}' {error}") from None
        except Unmodelled as error:
            location, origins = module.places(instruction)
            site = Site(opcode, location, origins=origins)
            raise RuleError("not-modelled", site, f"{error} is not modelled".strip()) from None

    def _instruction(self, index: int) -> None:
        instruction = self._instructions[index]
        name, *modifiers = instruction.opcode.split(".")
        if name in ("bra", "brx", "ret", "exit", "call"):
            step = Step(self._kernel, self._function, index, instruction)
            step.modifiers = modifiers
            step.ignore("uni")
            self._transfer_control(name, step, index)
            self._kernel.registers.cut()
        else:
            translate, prefix, modifiers = find_translation(instruction.opcode)
            step = Step(self._kernel, self._function, index, instruction)
            step.name, step.modifiers = prefix, modifiers
            translate(step)
            step.end()
        if step.modifiers:
            raise Unmodelled(f"with '.{step.modifiers[0][:40]}'")
        self._global_polls.append(self._global_polls[-1] + step.polls_global_memory)

    def _transfer_control(self, name: str, step: Step, index: int) -> None:
        if name == "bra":
            target = self._label(step, *step.operands(1))
            self._count_round(step, target, index)
            return step.branch(step.active, (self._function, target))
        step.branch_on_guard()
        if name == "call":
            self._call(step)
        elif name == "brx":
            self._switch(step, index)
        else:
            step.operands(0)
            self._leave(step, name == "exit" or self._function.is_kernel)

    def _leave(self, step: Step, exits: bool) -> None:
        warp = step.warp
        if exits:
            warp[WarpState.live] &= ~step.active
            warp[WarpState.runnable] &= ~step.active
            step.code.call(dispatch.unparker(), step.block)
        else:
            caller = step.storage.own_register((self._function, "caller"), U64)
            dispatch.send(warp, step.active, step.read(caller, U64))
        step.end(step.code.word(0))

    def _call(self, step: Step) -> None:
        if (callee := calls.pass_arguments(step)) is None:
            return
        back = step.following, "returned"
        step.write(step.storage.own_register((callee, "caller"), U64), step.label(back))
        step.jump((callee, 0))
        step.polls_global_memory = self._translation.polls(callee)
        # The callee's entries come first, so that its lanes catch up with those that have returned.
        if self._translation.is_new(callee):
            self._translation.translate(callee)
        self._kernel.registers.cut()
        step.mark(back)
        calls.take_results(step, callee)

    def _switch(self, step: Step, index: int) -> None:
        step.need("idx")
        chosen, table = step.operands(2)
        name = table.text if isinstance(table, Name) else ""
        tables = [it.tables[name] for it in step.instruction.scope.outwards() if name in it.tables]
        if not tables:
            raise Malformed("expects the label of a '.branchtargets'")
        targets = [self._label(step, Name(it)) for it in tables[0]]
        self._count_round(step, min(targets), index)
        site = step.site(msg=f"its index is not below {len(targets)}")
        is_beyond = step.read(chosen, U32).compare("uge", len(targets))
        step.ask(faults.assertion, site, when=is_beyond, calling=Calling.AT_ONCE)
        number = step.read(chosen, U32).apply("umin", len(targets) - 1).resize(64)
        first = step.arguments([Label((self._function, it)) for it in targets])
        dispatch.send(step.warp, step.active, step.code.load(first + number * 8, 64))
        step.end(step.code.word(0))

    def _label(self, step: Step, operand: object) -> int:
        name = operand.text if isinstance(operand, Name) else operand
        for scope in step.instruction.scope.outwards():
            if isinstance(name, str) and name in scope.labels:
                return scope.labels[name]
        raise Malformed(f"goes to {shown(name)}, which is no label in these braces or around them")

    def _count_round(self, step: Step, start: int, end: int) -> None:
        """Let others run now and then, on a branch that goes back."""
        if start > end:
            return
        if self._global_polls[end] > self._global_polls[start]:
            self._translation.waits_for_blocks = True
        is_counted = (
            self._tests[end] > self._tests[start] and self._polls[end] == self._polls[start]
        )
        warp, meter = step.warp, step.warp[WarpState.meter]
        lanes = step.active.apply("ctpop").resize(64)
        meter[Meter.iterations] += lanes
        if not is_counted:
            meter[Meter.rounds] += lanes
        # The two kinds of loop count apart, or one could always take the other's tick.
        field = WarpState.iterations if is_counted else WarpState.rounds
        warp[field] += 1
        period = COUNTED_ITERATIONS_PER_TICK if is_counted else ITERATIONS_PER_TICK
        step.ask(faults.tick, step.site(), when=(warp[field] & period - 1).compare("eq", 0))


def _is_poll(instruction: Instruction) -> bool:
    return bool(_POLL.search(instruction.opcode[:200]))


def _counter_tests(instructions: list[Instruction]) -> list[bool]:
    """Whether each instruction compares a sum, as a loop that counts does."""
    adding = (it for it in instructions if it.opcode.startswith(("add.s", "sub.s")))
    sums = {name for it in adding for name in _NAMES.findall(it.operands)[:1]}
    return [
        it.opcode.startswith("setp.") and not sums.isdisjoint(_NAMES.findall(it.operands))
        for it in instructions
    ]
