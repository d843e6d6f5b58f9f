"""An optimiser's step."""

import triton
import triton.language as tl

from .case import Case, Tensor


@triton.jit
def adamw_kernel(
    weight_ptr: tl.tensor, gradient_ptr: tl.tensor, mean_ptr: tl.tensor, square_ptr: tl.tensor,
    size: tl.tensor, rate: tl.tensor, beta1: tl.tensor, beta2: tl.tensor,
    correction1: tl.tensor, correction2: tl.tensor, decay: tl.tensor, epsilon: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = at < size
    gradient = tl.load(gradient_ptr + at, mask, 0.0).to(tl.float32)
    mean = beta1 * tl.load(mean_ptr + at, mask, 0.0) + (1 - beta1) * gradient
    square = beta2 * tl.load(square_ptr + at, mask, 0.0) + (1 - beta2) * gradient * gradient
    weight = tl.load(weight_ptr + at, mask, 0.0)
    step = mean / correction1 / (tl.sqrt(square / correction2) + epsilon)
    tl.store(weight_ptr + at, weight - rate * (step + decay * weight), mask)
    tl.store(mean_ptr + at, mean, mask)
    tl.store(square_ptr + at, square, mask)


def adamw(size: int = 4096 * 14336) -> Case:
    state, square = Tensor((size,), "fp32"), Tensor((size,), "fp32", "positive")
    settings = 1e-3, 0.9, 0.95, 1 - 0.9**10, 1 - 0.95**10, 0.1, 1e-8
    arguments = state, Tensor((size,), "bf16"), state, square, size, *settings
    meta = {"BLOCK": 1024, "num_warps": 4}
    return Case("adamw", adamw_kernel, (triton.cdiv(size, 1024),), arguments, meta)


CASES = (adamw(),)
