"""NVVM's arithmetic on the bytes of a word."""

from ..engine.rules import RuleError
from ..engine.sites import Site, signed
from ..engine.threads import Thread
from .registry import models


def _fields(word: int, width: int, kind: str) -> list[int]:
    fields = [word >> start & (1 << width) - 1 for start in range(0, 32, width)]
    return [signed(it, width) for it in fields] if kind == "signed" else fields


@models("nvvm.dot.accumulate.4way", "nvvm.dot.accumulate.2way")
def dot(thread: Thread, site: Site, a: int, b: int, total: int) -> int:
    stated = site.attributes
    left = _fields(a, 8 if site.name.endswith("4way") else 16, stated["a_type"])
    right = _fields(b, 8, stated["b_type"])[2 * stated.get("b_hi", 0) :]
    return total + sum(x * y for x, y in zip(left, right, strict=False))


@models("nvvm.prmt", "llvm.nvvm.prmt", "__nv_byte_perm")
def permute(thread: Thread, site: Site, low: int, *rest: int) -> int:
    if (mode := site.attributes.get("mode", "default")) != "default":
        raise RuleError("not-modelled", site, f"in mode '{mode}' is not modelled")
    high, selector = rest
    if site.name == "__nv_byte_perm":
        selector &= 0x7777
    source, result = low | high << 32, 0
    for place, choice in enumerate(_fields(selector, 4, "unsigned")[:4]):
        byte = source >> 8 * (choice & 7) & 0xFF
        result |= (0xFF * (byte >> 7) if choice & 8 else byte) << 8 * place
    return result
