"""Splits PTX into declarations and instructions. Operands are read when they are translated."""

import math
import re

from ...errors import CompileError, shown
from .syntax import TYPES, Function, Instruction, Line, Module, Scope, Source, Symbol

MAX_CHARACTERS = 2**25
MAX_STATEMENTS = 500_000
MAX_DEPTH = 100
MAX_VARIABLE_BYTES = 2**28

NAME = r"[A-Za-z_$%][\w$]*+"
_COUNT = r"(?:0[xX][0-9a-fA-F]{1,16}+|[0-9]{1,18}+)"
_STRING = r'"(?:[^"\\\n]|\\.)*+"'


def _pattern(text: str) -> re.Pattern[str]:
    """Compile a pattern in which a space stands for any white space."""
    return re.compile(text.replace(" ", r"\s*+"), re.ASCII)


_COMMENT = re.compile(rf'//[^\n]*+|/\*(?s:.*?)(?:\*/|\Z)|{_STRING[:-1]}"?')
_SPACE = _pattern(" ")
_VERSION = _pattern(r"\.version [0-9]+\.[0-9]+")
_TARGET = _pattern(r"\.target (\w++)(?: , \w++)*+")
_ADDRESS_SIZE = _pattern(r"\.address_size (\w++)")
_FILE = _pattern(rf"\.file ({_COUNT}) ({_STRING})(?: ({_STRING}))?(?: , {_COUNT})*+")
_SECTION = _pattern(r"\.section [\w.]++ \{[^}]*+\}")
_PRAGMA = _pattern(rf"\.pragma {_STRING}(?: , {_STRING})*+ ;")
_LINKAGE = _pattern(r"(?:\.(?:visible|extern|weak|common)\b )*+")
_FUNCTION = _pattern(
    rf"\.(entry|func)\b (?:\.attribute \([^()]*+\) )?(?:\(([^()]*+)\) )?({NAME}) (?:\(([^()]*+)\))?"
)
_DIRECTIVE = _pattern(
    r"\.(reqntid|maxntid|minnctapersm|maxnctapersm|maxnreg|reqnctapercluster|explicitcluster|"
    rf"maxclusterrank|noreturn|abi_preserve\w*+)\b((?: ,? {_COUNT})*+)"
)
_VARIABLES = _pattern(r"(\.(?:reg|shared|local|param|const|global)\b[^;]*+);")
_QUALIFIER = _pattern(rf" \.(?:align ({_COUNT})|attribute \([^()]*+\)|([\w:]++))")
_DECLARATOR = _pattern(rf" ({NAME}) (?:< ({_COUNT}) >|((?:\[ {_COUNT}? \] )*+)) (?:=([^;]*+)|,|\Z)")
_LOCATION = _pattern(
    rf"\.loc ({_COUNT}) ({_COUNT}) ({_COUNT})"
    rf"(?: , function_name [\w$.]++(?: \+ {_COUNT})?"
    rf" , inlined_at ({_COUNT}) ({_COUNT}) ({_COUNT}))?"
)
_LABEL = _pattern(rf"({NAME}) :(?!:)(?: \.(branchtargets|calltargets|callprototype)\b([^;]*+);)?")
_INSTRUCTION = _pattern(rf"(?:@ (!? {NAME}) )?([a-z]\w*+(?:\.[\w:]++)*+)([^;]*+);")
_OPEN, _CLOSE, _SEMICOLON = map(_pattern, (r"\{", r"\}", ";"))


def parse(text: str, filename: str) -> Module:
    """Raises `CompileError`."""
    if len(text) > MAX_CHARACTERS:
        raise CompileError(
            f"{filename}:1:1: error: the PTX has more than {MAX_CHARACTERS} characters; "
            "compile the kernel on its own"
        )
    return _Parser(Source(text.removeprefix("\ufeff").rstrip("\0"), filename)).module()


def looks_like_ptx(text: str) -> bool:
    return bool(re.match(r"(?:\s++|//.*+|/\*(?s:.*?)\*/)*+\.version\b", text))


def _count(text: str) -> int:
    return int(text, 16 if "x" in text.lower() else 10)


def _blank(found: re.Match[str]) -> str:
    return found[0] if found[0][0] == '"' else " " * len(found[0])


def _unquoted(text: str) -> str:
    """Decode a quoted file name. LLVM writes bytes that are not ASCII in octal."""

    def byte(found: re.Match[bytes]) -> bytes:
        return bytes([int(found[1], 8)]) if found[1] else found[2]

    raw = text[1:-1].encode(errors="replace")
    return re.sub(rb"\\(?:([0-3][0-7]{2})|(.))", byte, raw).decode(errors="replace")


class _Parser:
    def __init__(self, source: Source) -> None:
        self._source, self._module = source, Module(source)
        self._text = _COMMENT.sub(_blank, source.text)
        self._at = self._statements = 0
        self._lines: dict[tuple[int, ...], Line] = {}
        self._skip(0)

    def module(self) -> Module:
        module = self._module
        if not self._take(_VERSION):
            raise self._expected("'.version', with which PTX starts")
        if not (target := self._take(_TARGET)):
            raise self._expected("'.target', such as '.target sm_90a'")
        module.target, module.target_offset = target[1], target.start(1)
        if (size := self._take(_ADDRESS_SIZE)) and size[1] != "64":
            raise self._source.error(size.start(), "addresses must have 64 bits; compile with -m64")
        while self._at < len(self._text):
            self._count_statement()
            if self._skip_directive():
                continue
            self._take(_LINKAGE)
            if found := self._take(_FUNCTION):
                self._function(found)
            elif found := self._take(_VARIABLES):
                self._declare(found[1], found.start(), module.scope)
            else:
                raise self._expected("a function, or a variable that ends in ';'")
        return module

    def _skip(self, end: int) -> None:
        space = _SPACE.match(self._text, end)
        assert space is not None
        self._at = space.end()

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self._at):
            self._skip(found.end())
        return found

    def _skip_directive(self) -> bool:
        """Skip a directive that does not affect how the kernel runs."""
        if found := self._take(_FILE):
            parts = map(_unquoted, filter(None, found.groups()[1:]))
            self._module.files[_count(found[1])] = "/".join(parts)
        return bool(found or self._take(_SECTION) or self._take(_PRAGMA))

    def _expected(self, what: str) -> CompileError:
        rest = self._text[self._at : self._at + 40].splitlines()
        found = shown(rest[0].strip()) if rest else "the end of the file, so it may be cut short"
        return self._source.error(self._at, f"expected {what}, found {found}")

    def _count_statement(self) -> None:
        self._statements += 1
        if self._statements > MAX_STATEMENTS:
            message = f"the PTX has more than {MAX_STATEMENTS} statements"
            raise self._source.error(self._at, f"{message}; compile the kernel on its own")

    def _function(self, header: re.Match[str]) -> None:
        scope = Scope(self._module.scope)
        results, parameters = (self._parameters(header, group, scope) for group in (2, 4))
        function = Function(header[3], header.start(), header[1] == "entry", results, parameters)
        while (found := self._take(_DIRECTIVE)) or self._take(_PRAGMA):
            self._count_statement()
            if found:
                function.directives[found[1]] = tuple(map(_count, re.findall(_COUNT, found[2])))
        earlier = self._module.functions.setdefault(function.name, function)
        if self._take(_SEMICOLON):
            return
        if not self._take(_OPEN):
            raise self._expected(f"the body of {shown(function.name)}")
        if earlier.body is not None:
            message = f"{shown(function.name)} is defined twice; rename one"
            raise self._source.error(header.start(), message)
        function.body = self._body(Scope(scope))
        self._module.functions[function.name] = function

    def _parameters(self, header: re.Match[str], group: int, scope: Scope) -> list[Symbol]:
        symbols, at = [], header.start(group)
        for text in header[group].split(",") if (header[group] or "").strip() else ():
            start = at + len(text) - len(text.lstrip())
            symbols += self._declare(text.strip(), start, scope)
            at += len(text) + 1
        return symbols

    def _body(self, scope: Scope) -> list[Instruction]:
        body: list[Instruction] = []
        line, depth = None, 1
        while depth:
            self._count_statement()
            if found := self._take(_LABEL):
                self._label(found, scope, len(body))
            elif found := self._take(_INSTRUCTION):
                guard = "".join((found[1] or "").split())
                body.append(Instruction(found[2], found[3], guard, scope, found.start(), line))
            elif found := self._take(_LOCATION):
                line = self._line(found) or line
            elif found := self._take(_VARIABLES):
                self._declare(found[1], found.start(), scope)
            elif found := self._take(_OPEN):
                scope, depth = Scope(scope), depth + 1
                if depth > MAX_DEPTH:
                    message = f"braces are nested more than {MAX_DEPTH} deep; close some"
                    raise self._source.error(found.start(), message)
            elif self._take(_CLOSE):
                assert scope.parent is not None
                scope, depth = scope.parent, depth - 1
            elif not (self._skip_directive() or self._take(_SEMICOLON)):
                raise self._expected("an instruction that ends in ';', or '}'")
        return body

    def _label(self, found: re.Match[str], scope: Scope, index: int) -> None:
        name, kind, listed = found.groups()
        if kind is None and name in scope.labels:
            message = f"label {shown(name)} is defined twice; put each in braces of its own"
            raise self._source.error(found.start(), message)
        if kind is None:
            scope.labels[name] = index
        elif kind == "branchtargets":
            scope.tables[name] = [it.strip() for it in listed.split(",")]

    def _line(self, found: re.Match[str]) -> Line | None:
        """Read a `.loc`. Line 0 is the compiler's own code, and keeps the previous location."""
        file, number, column, *call = (_count(it) for it in found.groups() if it)
        caller = None
        if call:
            caller = self._lines.get(tuple(call)) or Line(call[0], call[1], call[2])
        line = self._lines[file, number, column] = Line(file, number, column, caller)
        return line if number else caller

    def _declare(self, text: str, offset: int, scope: Scope) -> list[Symbol]:
        words: list[str] = []
        alignment = at = 0
        while (found := _QUALIFIER.match(text, at)) and len(words) < 16:
            at = found.end()
            if found[1] and "ptr" not in words:
                alignment = _count(found[1])
            words.append(found[2] or "")
        type_ = next((TYPES[it] for it in words if it in TYPES), None)
        lanes = next((int(it[1]) for it in words if it in ("v2", "v4")), 1)
        space = words[0].partition(":")[0] if words else ""
        if type_ is None or space not in ("reg", "shared", "local", "param", "const", "global"):
            message = "expected a space and a type, as in '.param .u64 x', found"
            raise self._source.error(offset, f"{message} {shown(text)}")
        if alignment & alignment - 1 or alignment > MAX_VARIABLE_BYTES:
            raise self._source.error(offset, f"expected a power of two after .align: {alignment}")
        symbols: list[Symbol] = []
        while at < len(text) or not symbols:
            self._count_statement()
            if not (found := _DECLARATOR.match(text, at)):
                raise self._source.error(offset + at, f"expected a name, found {shown(text[at:])}")
            name, count, axes, initialiser = found.groups()
            extents = [_count(it.strip() or "0") for it in re.findall(r"\[([^]]*)]", axes or "")]
            size = type_.size * lanes * math.prod(extents[:32])
            if size > MAX_VARIABLE_BYTES or len(extents) > 32:
                message = f"{shown(name)} has more than {MAX_VARIABLE_BYTES} bytes"
                raise self._source.error(offset, f"{message}; pass it as an argument")
            is_array = bool(extents) or lanes > 1
            stated = alignment or type_.size * lanes
            symbols.append(Symbol(name, space, type_, offset, size, stated, is_array, initialiser))
            if count and space == "reg":
                scope.ranges[name] = _count(count), symbols[-1]
            else:
                scope.symbols[name] = symbols[-1]
            at = found.end()
        return symbols
