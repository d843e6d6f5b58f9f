"""What must be done to the text before MLIR parses it, which needs only its brackets."""

import re
from dataclasses import dataclass

from ..dialect.loop import LOOP

_TOKENS = re.compile(
    r'"(?:[^"\\\n]|\\.)*"?|//.*|->|[<>]=|@|(?P<open>[(\[{<])|(?P<close>[)\]}>])'
    r"|(?P<index_array>\barray\s*<\s*index\b)"
)


def first_fault(text: str, max_depth: int) -> tuple[int, str] | None:
    """Where and why MLIR's parser would crash."""
    depth = 0
    for token in _TOKENS.finditer(text):
        if token.lastgroup == "close":
            depth = max(depth - 1, 0)
        elif token.lastgroup == "open" and (depth := depth + 1) > max_depth:
            return token.start(), f"brackets nest more than {max_depth} deep; flatten them"
        elif token.lastgroup == "index_array":
            return token.start(), "a dense array cannot hold 'index'; write array<i32: ...>"
    return None


@dataclass
class _OpenLoop:
    depth: int
    symbols_before: int
    regions: int = 0


def expose_symbols(text: str) -> str:
    """What `dialect.loop.expose_symbols` does, to text, since parsing also verifies."""
    depth, symbols, copied = 0, 0, 0
    loops: list[_OpenLoop] = []
    pieces = []
    for token in _TOKENS.finditer(text):
        symbols += token[0] == "@"
        if token[0] == f'"{LOOP.name}"':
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
