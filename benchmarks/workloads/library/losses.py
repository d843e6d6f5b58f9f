"""Softmax, and losses over a vocabulary."""

from typing import Any

import numpy as np
import triton
import triton.language as tl

from .case import Case, Tensor

IGNORED = -100


@triton.jit
def softmax_kernel(
    x_ptr: tl.tensor, lengths_ptr: tl.tensor, y_ptr: tl.tensor,
    batch_stride: tl.tensor, head_stride: tl.tensor, row_stride: tl.tensor,
    width: tl.tensor, scale: tl.tensor, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row, head, batch = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    columns = tl.arange(0, BLOCK)
    at = batch * batch_stride + head * head_stride + row * row_stride + columns
    x = tl.load(x_ptr + at, columns < width, 0.0).to(tl.float32) * scale
    x = tl.where(columns < tl.load(lengths_ptr + batch), x, -float("inf"))
    weights = tl.exp(x - tl.max(x))
    tl.store(y_ptr + at, weights / tl.sum(weights), columns < width)


def softmax(batch: int = 2, heads: int = 8, width: int = 2048) -> Case:
    x = Tensor((batch, heads, width, width), "fp16")
    lengths = Tensor((batch,), "i32", lambda rng: rng.integers(width // 2, width, batch))
    arguments = x, lengths, x.zeros(), *x.strides[:3], width, 0.125
    meta = {"BLOCK": triton.next_power_of_2(width), "num_warps": 4}
    return Case("softmax", softmax_kernel, (width, heads, batch), arguments, meta)


@triton.jit
def cross_entropy_kernel(
    logits_ptr: tl.tensor, labels_ptr: tl.tensor, loss_ptr: tl.tensor,
    stride: tl.tensor, vocabulary: tl.tensor, ignored: tl.tensor, gradient_scale: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Leaves the gradient in place of the logits."""
    row = tl.program_id(0).to(tl.int64)
    logits_ptr += row * stride
    label = tl.load(labels_ptr + row)
    if label == ignored:
        for first in range(0, vocabulary, BLOCK):
            columns = first + tl.arange(0, BLOCK)
            tl.store(logits_ptr + columns, 0.0, columns < vocabulary)
        return
    chosen = tl.load(logits_ptr + label).to(tl.float32)
    peak, total = -float("inf"), 0.0
    for first in range(0, vocabulary, BLOCK):
        columns = first + tl.arange(0, BLOCK)
        x = tl.load(logits_ptr + columns, columns < vocabulary, -float("inf")).to(tl.float32)
        higher = tl.maximum(peak, tl.max(x))
        total = total * tl.exp(peak - higher) + tl.sum(tl.exp(x - higher))
        peak = higher
    log_total = peak + tl.log(total)
    tl.store(loss_ptr + row, log_total - chosen)
    tl.debug_barrier()  # every thread has read the label's logit
    for first in range(0, vocabulary, BLOCK):
        columns = first + tl.arange(0, BLOCK)
        x = tl.load(logits_ptr + columns, columns < vocabulary, 0.0).to(tl.float32)
        gradient = tl.exp(x - log_total) - tl.where(columns == label, 1.0, 0.0)
        tl.store(logits_ptr + columns, gradient * gradient_scale, columns < vocabulary)


def cross_entropy(rows: int = 4096, vocabulary: int = 128256) -> Case:
    def draw_labels(rng: np.random.Generator) -> Any:
        return np.where(rng.random(rows) < 0.15, IGNORED, rng.integers(vocabulary, size=rows))

    logits, labels = Tensor((rows, vocabulary), "bf16"), Tensor((rows,), "i64", draw_labels)
    loss = Tensor((rows,), "fp32", "zeros")
    arguments = logits, labels, loss, vocabulary, vocabulary, IGNORED, 1 / rows
    meta = {"BLOCK": 16384, "num_warps": 16}
    return Case("cross_entropy", cross_entropy_kernel, (rows,), arguments, meta)


@triton.jit
def kl_divergence_kernel(
    student_ptr: tl.tensor, teacher_ptr: tl.tensor, loss_ptr: tl.tensor,
    student_stride: tl.tensor, teacher_stride: tl.tensor, vocabulary: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Takes the logarithms of probabilities."""
    row = tl.program_id(0).to(tl.int64)
    terms = tl.zeros([BLOCK], tl.float32)
    for first in range(0, vocabulary, BLOCK):
        columns = first + tl.arange(0, BLOCK)
        mask = columns < vocabulary
        student = tl.load(student_ptr + row * student_stride + columns, mask, 0.0).to(tl.float32)
        teacher = tl.load(teacher_ptr + row * teacher_stride + columns, mask, 0.0).to(tl.float32)
        terms += tl.exp(teacher) * (teacher - student)
    tl.store(loss_ptr + row, tl.sum(terms))


def kl_divergence(rows: int = 4096, vocabulary: int = 50257) -> Case:
    x, loss = Tensor((rows, vocabulary), "bf16"), Tensor((rows,), "fp32", "zeros")
    arguments = x, x, loss, vocabulary, vocabulary, vocabulary
    meta = {"BLOCK": 4096, "num_warps": 8}
    return Case("kl_divergence", kl_divergence_kernel, (rows,), arguments, meta, is_held_back=True)


CASES = softmax(), cross_entropy(), kl_divergence()
