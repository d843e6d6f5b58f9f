"""Runs a user's Python function in the place of their assembly."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import ml_dtypes  # noqa: F401 (teaches NumPy the name "bfloat16")
import numpy as np

from ...contract.signature import ELEMENT_TYPES
from ...ir.asm import Asm, Registers
from ..engine.rules import RuleError
from ..engine.sites import Site
from ..engine.threads import Thread
from .registry import HELPERS


def model_helper(name: str, asm: Asm, function: Callable[..., Any] | None) -> None:
    if function is None:
        HELPERS.pop((name, asm.text), None)
        return

    def model(thread: Thread, site: Site, *words: int) -> Any:
        remaining = iter(words)
        arguments = [_decode(registers, remaining) for registers in asm.inputs.values()]
        try:
            with np.errstate(over="ignore"):
                answer = function(*arguments)
            values = (answer,) if len(asm.outputs) == 1 else answer if asm.outputs else ()
            pairs = zip(asm.outputs.values(), values, strict=True)
            results = tuple(word for pair in pairs for word in _encode(*pair))
        except Exception as error:
            message = f"has a 'simulate' that failed in {thread}: {error!r}"
            raise RuleError("not-modelled", site, message) from error
        return results[0] if len(results) == 1 else results or None

    HELPERS[name, asm.text] = model


def _layout(registers: Registers) -> tuple[np.dtype | None, int, int]:
    """Return the dtype (None for a Python int), the element count, and each register's bytes."""
    vector = re.fullmatch(r"vector<(\d+)x(\w+)>", registers.type)
    length, element = (int(vector[1]), vector[2]) if vector else (1, registers.type)
    if element not in ELEMENT_TYPES:
        return None, 1, int(registers.register[1:]) // 8
    size, names = ELEMENT_TYPES[element]
    return np.dtype(names[-1]), length, length * size // registers.count


def _decode(registers: Registers, words: Iterator[int]) -> Any:
    dtype, _, size = _layout(registers)
    if dtype is None:
        return next(words)
    data = b"".join(next(words).to_bytes(size, "little") for _ in range(registers.count))
    values = np.frombuffer(data, dtype).copy()
    return values if registers.type.startswith("vector") else values[0]


def _encode(registers: Registers, value: Any) -> list[int]:
    if value is None:  # NumPy would make it a NaN.
        raise TypeError(f"it returned None for an output of type {registers.type}")
    dtype, length, size = _layout(registers)
    if dtype is None:
        return [int(value) % 2 ** (8 * size)]
    data = np.asarray(value).astype(dtype).reshape(length).tobytes()
    return [int.from_bytes(data[at : at + size], "little") for at in range(0, len(data), size)]
