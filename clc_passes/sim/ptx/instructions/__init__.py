"""How each instruction is translated. Importing a module registers its translations."""

from . import (
    barriers,
    bits,
    comparisons,
    conversions,
    copies,
    floats,
    integers,
    memory,
    tensor_cores,
    tensor_memory,
    warps,
)
from .registry import find_translation

__all__ = [
    "barriers",
    "bits",
    "comparisons",
    "conversions",
    "copies",
    "find_translation",
    "floats",
    "integers",
    "memory",
    "tensor_cores",
    "tensor_memory",
    "warps",
]
