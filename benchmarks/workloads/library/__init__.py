"""Plain Triton kernels of the kinds that inference and training libraries ship.

Each module holds a family. A function for each kernel describes a launch, by default at a size
for an H100 or H200.
"""

from . import (
    activations,
    attention,
    copies,
    experts,
    linear_attention,
    losses,
    matmuls,
    norms,
    optimizers,
    quantization,
    rotary,
)
from .case import Case, Tensor

__all__ = ["CASES", "Case", "Tensor"]

CASES: tuple[Case, ...] = (
    *norms.CASES,
    *activations.CASES,
    *rotary.CASES,
    *losses.CASES,
    *quantization.CASES,
    *copies.CASES,
    *optimizers.CASES,
    *matmuls.CASES,
    *experts.CASES,
    *attention.CASES,
    *linear_attention.CASES,
)
