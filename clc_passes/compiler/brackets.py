"""Checks and edits MLIR text before it is parsed, by scanning little more than its brackets."""

import re
from dataclasses import dataclass

from ..dialect.loop import LOOP

_TOKENS = re.compile(
    r'"(?:[^"\\\n]|\\.)*"?|//.*|->|[<>]=|@|(?P<open>[(\[{<])|(?P<close>[)\]}>])'
    r"|(?P<index_array>\barray\s*<\s*index\b)|(?P<operator>[-+*]|\b(?:floordiv|ceildiv|mod)\b)"
)
_END_OF_EXPRESSION = re.compile(r"[,=:]")
_ALIAS_DEFINITION = re.compile(r"^[ \t]*([#!][\w$.-]+)[ \t]*=(.*)", re.MULTILINE)
_ALIAS = re.compile(r"[#!][\w$.-]+")
_OPERANDS_FOLLOW = re.compile(r"\s*[(/]")
_MAX_OPERATORS = 1024


def first_fault(text: str, max_depth: int) -> tuple[int, str] | None:
    """The offset and the cause of the first construct that would crash MLIR's parser."""
    depth, operators, last_operator = 0, 0, 0
    for token in _TOKENS.finditer(text):
        if token.lastgroup == "operator":
            is_new = _END_OF_EXPRESSION.search(text, last_operator, token.start())
            operators, last_operator = 1 if is_new else operators + 1, token.end()
            if operators > _MAX_OPERATORS:
                return token.start(), f"an expression has over {_MAX_OPERATORS} operators; split it"
        elif token.lastgroup == "close":
            depth = max(depth - 1, 0)
        elif token.lastgroup == "open" and (depth := depth + 1) > max_depth:
            return token.start(), f"brackets nest more than {max_depth} deep; flatten them"
        elif token.lastgroup == "index_array":
            return token.start(), "a dense array cannot hold 'index'; write array<i32: ...>"
    return None


def first_alias_fault(text: str, max_depth: int, max_size: int) -> tuple[int, str] | None:
    """Like `first_fault`, for aliases of aliases, which can nest and grow without any brackets."""
    depths: dict[str, int] = {}
    sizes: dict[str, int] = {}
    for definition in _ALIAS_DEFINITION.finditer(text):
        name, value = definition.groups()
        used = [it for it in _ALIAS.findall(value) if it in depths]
        depths[name] = 1 + max((depths[it] for it in used), default=0)
        sizes[name] = len(value) + sum(sizes[it] for it in used)
        if depths[name] > max_depth:
            return definition.start(1), f"aliases nest more than {max_depth} deep; flatten them"
        if sizes[name] > max_size:
            return definition.start(1), f"this alias stands for over {max_size} characters; trim it"
    return None


@dataclass
class _OpenLoop:
    depth: int
    symbols_before: int
    regions: int = 0


def expose_symbols(text: str) -> str:
    """Apply `dialect.loop.expose_symbols` to text.

    It cannot wait, since the parser also verifies.
    """
    depth, symbols, copied = 0, 0, 0
    loops: list[_OpenLoop] = []
    pieces = []
    for token in _TOKENS.finditer(text):
        if token[0] == "@":
            symbols += 1
        if token[0] == f'"{LOOP.name}"' and _OPERANDS_FOLLOW.match(text, token.end()):
            loops.append(_OpenLoop(depth, symbols))
        elif token.lastgroup == "open":
            depth += 1
            if token[0] == "{" and loops and depth == loops[-1].depth + 2:
                loops[-1].regions += 1
        elif token.lastgroup == "close":
            depth -= 1
            if loops and depth == loops[-1].depth and loops[-1].regions:
                loop = loops.pop()
                if token[0] == ")" and loop.regions == 1 and symbols > loop.symbols_before:
                    pieces += [text[copied : token.start()], ", {}"]
                    copied = token.start()
    return "".join([*pieces, text[copied:]])
