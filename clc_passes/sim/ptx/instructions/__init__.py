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
    warps,
)
from .registry import find_translation
from .tensor_cores import is_tensor_op

__all__ = [
    "barriers",
    "bits",
    "comparisons",
    "conversions",
    "copies",
    "find_translation",
    "floats",
    "integers",
    "is_tensor_op",
    "memory",
    "tensor_cores",
    "warps",
]
