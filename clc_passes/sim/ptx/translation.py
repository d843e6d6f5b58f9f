"""Translates a kernel, and the functions that it calls, into a table of entries."""

import contextlib
import functools
import itertools
import re
from collections.abc import Iterator

from ...errors import shown
from ..engine.rules import RuleError
from ..engine.sites import Site
from ..models import faults, unknowns
from . import calls
from .code import Value
from .detours import Detour, Detours
from .instructions import find_translation, is_tensor_op
from .operands import Malformed, Name
from .parser import NAME
from .step import Kernel, Step
from .storage import Storage, Unmodelled
from .syntax import PRED, U32, Function, Instruction, Module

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
        self.kernel = Kernel(
            module,
            Storage(entry),
            has_unknowns=any(is_tensor_op(it.opcode) for it in instructions),
            directives=entry.directives,
            used_names={name for it in instructions for name in _read_names(it)},
        )
        self.waits_for_blocks = False
        self.polls = functools.cache(lambda it: any(map(_is_poll, it.body or ())))
        self._callers: list[Function] = []
        self.translate(entry)
        self.kernel.unit.link()
        self.entry = self.kernel.unit.labels[entry, 0]
        """The word of the table at which the kernel starts."""

    def is_new(self, function: Function) -> bool:
        """Whether a function that is being called has yet to be translated."""
        if function in self._callers:
            raise Unmodelled(f"of {shown(function.name)} is recursive, which")
        if len(self._callers) > MAX_CALL_DEPTH:
            raise Unmodelled(f"more than {MAX_CALL_DEPTH} calls deep")
        return (function, 0) not in self.kernel.unit.labels

    def translate(self, function: Function) -> None:
        """Each of its instructions gets the label `(function, index)`."""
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
    """It may take a result for an operand, but never the other way round."""
    text = instruction.operands
    is_read = instruction.opcode.startswith(("atom.", "ld."))
    return _NAMES.findall(text[text.find("[") :] if is_read else text)


class _Body:
    def __init__(self, translation: Translation, function: Function) -> None:
        self._translation, self._kernel, self._function = translation, translation.kernel, function
        self._instructions = function.body or []
        self._mark = self._kernel.unit.mark
        self._global_polls = [0]
        """Like the next two, how many there are before each instruction."""
        self._polls = [0, *itertools.accumulate(map(_is_poll, self._instructions))]
        self._tests = [0, *itertools.accumulate(_counter_tests(self._instructions))]
        self._detours: dict[int, Detour] = {}
        if self._kernel.has_unknowns:
            detours = Detours(self._kernel.module, self._instructions)
            for index, it in enumerate(self._instructions):
                if it.guard and it.opcode.startswith("bra") and (detour := detours.of(index)):
                    self._detours[index] = detour

    def translate(self) -> None:
        for index, instruction in enumerate(self._instructions):
            self._mark((self._function, index))
            with self._located(instruction):
                self._instruction(index, instruction)
        self._mark((self._function, len(self._instructions)))
        self._kernel.unit.table.append(0)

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

    def _step(self, instruction: Instruction) -> Step:
        return Step(self._kernel, self._function, instruction)

    def _at(self, step: Step, index: int) -> Value:
        return step.target([(self._function, index)])

    def _instruction(self, index: int, instruction: Instruction) -> None:
        name, *modifiers = instruction.opcode.split(".")
        if name in ("bra", "brx", "ret", "call"):
            step = self._step(instruction)
            step.modifiers = modifiers
            step.ignore("uni")
            self._transfer_control(name, step, index)
        else:
            translation, prefix, modifiers = find_translation(instruction.opcode)
            step = self._step(instruction)
            step.name, step.modifiers = prefix, modifiers
            with contextlib.ExitStack() as guarded:
                if instruction.guard and translation.is_pure:
                    guarded.enter_context(step.when(_may_run(step)))
                elif instruction.guard:
                    guarded.enter_context(step.when(step.steer(_guard(step), PRED, "a guard")))
                translation.translate(step)
            step.emit()
        if step.modifiers:
            raise Unmodelled(f"with '.{step.modifiers[0][:40]}'")
        self._global_polls.append(self._global_polls[-1] + step.polls_global_memory)

    def _transfer_control(self, name: str, step: Step, index: int) -> None:
        if index in self._detours:
            self._skip_if_unknown(step.instruction, self._detours[index], index)
        if step.instruction.guard:
            test, taken = self._step(step.instruction), (self._function, index, "taken")
            is_taken = test.steer(_guard(test), PRED, "a branch")
            test.emit(test.target([(self._function, index + 1), taken], is_taken))
            self._mark(taken)
        if name == "call":
            self._call(step, index)
        elif name == "ret":
            step.operands(0)
            self._kernel.unit.table.append(0)
        elif name == "bra":
            target = self._label(step, *step.operands(1))
            self._count_round(step, target, index)
            step.emit(self._at(step, target))
        else:
            self._switch(step, index)

    def _skip_if_unknown(self, branch: Instruction, detour: Detour, index: int) -> None:
        test = self._step(branch)
        known, skip = ((self._function, index, it) for it in ("known", "skip"))
        unknown = test.is_unknown(test.move(_guard(test), PRED), PRED)
        test.emit(test.target([known, skip], unknown))
        self._mark(skip)
        for symbol in detour.registers:
            step = self._step(branch)
            pattern = step.constant(unknowns.PATTERN, f"i{8 * symbol.type.size}")
            step.store(step.register(symbol), pattern)
            step.emit()
        step = self._step(branch)
        if detour.writes_local_memory:
            size = step.load(step.slot(step.storage.request(step.storage.local_size)), 64)
            step.model(unknowns.forget, step.site(), [step.window("local"), size])
        self._count_round(step, detour.end, index)
        step.emit(self._at(step, detour.end))
        self._mark(known)

    def _call(self, step: Step, index: int) -> None:
        callee = calls.pass_arguments(step)
        if callee is None:
            return step.emit()
        step.run_from((callee, 0))
        calls.take_results(step, callee)
        step.emit()
        step.polls_global_memory = self._translation.polls(callee)
        if self._translation.is_new(callee):
            past = self._step(step.instruction)
            past.emit(self._at(past, index + 1))
            self._translation.translate(callee)

    def _switch(self, step: Step, index: int) -> None:
        step.need("idx")
        chosen, table = step.operands(2)
        name = table.text if isinstance(table, Name) else ""
        tables = [it.tables[name] for it in step.instruction.scope.outwards() if name in it.tables]
        if not tables:
            raise Malformed("expects the label of a '.branchtargets'")
        targets = [self._label(step, Name(it)) for it in tables[0]]
        self._count_round(step, min(targets), index)
        value = step.steer(chosen, U32, "a branch")
        site = step.site(msg=f"its index is not below {len(targets)}")
        step.model(faults.assertion, site, when=value.compare("uge", len(targets)))
        step.emit(step.target([(self._function, it) for it in targets], value))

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
        is_due = step.call("sim.iterate", [step.constant(is_counted, "i1")], "i1")
        step.model(faults.tick, step.site(), when=is_due)


def _guard(step: Step) -> Name:
    guard = step.instruction.guard
    return Name(guard.removeprefix("!"), is_negated=guard.startswith("!"))


def _may_run(step: Step) -> Value:
    """Arithmetic under an unknown guard runs, and its result is unknown."""
    bits = step.move(_guard(step), PRED)
    step.depend_on(bits, PRED)
    return bits.compare("ne", 0)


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
