"""Finds the branches that only choose between ways to compute registers.

Functions such as `tanh` branch on their argument. If that is unknown, the thread can go straight to
where the ways meet, with all that they write unknown.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from .instructions import find_translation
from .parser import NAME
from .storage import Unmodelled
from .syntax import Instruction, Module, Symbol

_NAMES = re.compile(NAME, re.ASCII)
_RESULTS = re.compile(r"\s*(\{[^}]*\}|[^,]*)")
_HARMLESS = re.compile(r"(bra|st\.(local|param)|ld(?!\S*\.(volatile|relaxed|acquire)))\b")
_WORK_PER_INSTRUCTION = 50


class Detour(NamedTuple):
    end: int
    registers: list[Symbol]
    writes_local_memory: bool


class Detours:
    def __init__(self, module: Module, body: Sequence[Instruction]) -> None:
        self._module, self._body = module, body
        self._successors = [self._following(index) for index in range(len(body))]
        self._work = _WORK_PER_INSTRUCTION * len(body)
        self._leaves: dict[str, bool] = {}
        self._ends = self._post_dominators()

    def of(self, branch: int) -> Detour | None:
        end, body = self._ends.get(branch), self._body
        seen, pending = {end}, list(self._successors[branch])
        while pending and end is not None:
            if (index := pending.pop()) not in seen:
                self._work -= 1
                if self._work < 0 or index == len(body) or not self._only_computes(body[index]):
                    return None
                seen.add(index)
                pending += self._successors[index]
        if end is None:
            return None
        skipped = [body[index] for index in sorted(it for it in seen - {end} if it is not None)]
        written = (symbol for it in skipped for symbol in _results(it))
        stores = any(it.opcode.startswith(("st.local", "call")) for it in skipped)
        return Detour(end, list(dict.fromkeys(written)), stores)

    def _only_computes(self, instruction: Instruction, may_call: bool = True) -> bool:
        if instruction.opcode.startswith("call"):
            names = _NAMES.findall(instruction.operands)
            callees = [it for it in names if it in self._module.functions]
            return may_call and bool(callees) and all(map(self._is_leaf, callees))
        try:
            opcode = instruction.opcode
            return bool(_HARMLESS.match(opcode)) or find_translation(opcode)[0].is_pure
        except Unmodelled:
            return False

    def _is_leaf(self, name: str) -> bool:
        if name not in self._leaves:
            body = self._module.functions[name].body
            self._leaves[name] = body is not None and all(
                it.opcode.startswith("ret") or self._only_computes(it, may_call=False)
                for it in body
            )
        return self._leaves[name]

    def _following(self, index: int) -> list[int]:
        instruction = self._body[index]
        name, scopes = instruction.opcode.partition(".")[0], instruction.scope.outwards
        labels = _NAMES.findall(instruction.operands) if name in ("bra", "brx") else []
        if name == "brx":
            labels = [
                it for scope in scopes() for name in labels for it in scope.tables.get(name, ())
            ]
        elif name != "bra":
            leaves = name in ("ret", "exit", "trap")
            return [len(self._body)] * leaves + [index + 1] * (
                bool(instruction.guard) or not leaves
            )
        found = (
            [scope.labels[it] for scope in scopes() if it in scope.labels][:1] for it in labels
        )
        return [it for first in found for it in first] + [index + 1] * bool(instruction.guard)

    def _post_dominators(self) -> dict[int, int]:
        """For each instruction, the nearest that every way from it to the end passes."""
        last = len(self._body)
        earlier: list[list[int]] = [[] for _ in range(last + 1)]
        for index, successors in enumerate(self._successors):
            for successor in successors:
                earlier[successor].append(index)
        ranks: dict[int, int] = {}
        stack, seen = [last], {last}
        while stack:
            if not earlier[stack[-1]]:
                ranks[stack.pop()] = len(ranks)
            elif (index := earlier[stack[-1]].pop()) not in seen:
                seen.add(index)
                stack.append(index)
        ends, is_settled = {last: last}, False
        while not is_settled:
            is_settled = True
            for index in list(ranks)[-2::-1]:
                end, *others = (it for it in self._successors[index] if it in ends)
                for other in others:
                    while end != other:
                        end, other = (
                            (ends[end], other) if ranks[end] < ranks[other] else (end, ends[other])
                        )
                        self._work -= 1
                self._work -= 1
                if self._work < 0:
                    return {}
                is_settled &= ends.get(index) == end
                ends[index] = end
        return ends


def _results(instruction: Instruction) -> list[Symbol]:
    found = _RESULTS.match(instruction.operands)
    if found is None or instruction.opcode.startswith(("st.", "bra")):
        return []
    symbols = map(instruction.scope.find, _NAMES.findall(found[1]))
    return [it for it in symbols if it is not None and it.space == "reg"]
