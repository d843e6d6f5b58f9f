"""Softmax attention over sequences of uneven length."""

import math

import numpy as np
import triton
import triton.language as tl

from .case import Case, Tensor
from .tables import offsets, ragged_lengths

HEAD = 128
SCALE = math.log2(math.e) / math.sqrt(HEAD)


@triton.jit
def attend(
    scores: tl.tensor, v: tl.tensor, peak: tl.tensor, total: tl.tensor, out: tl.tensor
) -> tl.tuple:
    """One step of a running softmax, in base two."""
    higher = tl.maximum(peak, tl.max(scores, 1))
    weights, fade = tl.exp2(scores - higher[:, None]), tl.exp2(peak - higher)
    out = tl.dot(weights.to(v.dtype), v, out * fade[:, None])
    return higher, total * fade + tl.sum(weights, 1), out


@triton.jit
def paged_decode_kernel(
    q_ptr: tl.tensor, k_ptr: tl.tensor, v_ptr: tl.tensor, pages_ptr: tl.tensor,
    lengths_ptr: tl.tensor, out_ptr: tl.tensor, log_sums_ptr: tl.tensor, scale: tl.tensor,
    q_sequence_stride: tl.tensor, q_head_stride: tl.tensor,
    page_stride: tl.tensor, slot_stride: tl.tensor, kv_head_stride: tl.tensor,
    pages_stride: tl.tensor,
    out_sequence_stride: tl.tensor, out_head_stride: tl.tensor, out_part_stride: tl.tensor,
    log_sums_sequence_stride: tl.tensor, log_sums_head_stride: tl.tensor,
    GROUP: tl.constexpr, HEAD: tl.constexpr, PAGE: tl.constexpr, PART: tl.constexpr,
    BLOCK_H: tl.constexpr, BLOCK_N: tl.constexpr,
) -> None:  # fmt: skip
    """Attends to one PART of a sequence. The grid has parts for the longest allowed."""
    sequence, kv_head, part = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    end = tl.minimum(tl.load(lengths_ptr + sequence), (part + 1) * PART)
    if part * PART >= end:
        return
    heads = kv_head * GROUP + tl.arange(0, BLOCK_H)
    is_head = tl.arange(0, BLOCK_H) < GROUP
    columns = tl.arange(0, HEAD)[None, :]
    q_ptrs = q_ptr + sequence * q_sequence_stride + heads[:, None] * q_head_stride + columns
    q = tl.load(q_ptrs, is_head[:, None], 0.0)
    peak = tl.full([BLOCK_H], -float("inf"), tl.float32)
    total = tl.zeros([BLOCK_H], tl.float32)
    out = tl.zeros([BLOCK_H, HEAD], tl.float32)
    for first in range(part * PART, end, BLOCK_N):
        keys = first + tl.arange(0, BLOCK_N)
        is_key = keys < end
        pages = tl.load(pages_ptr + sequence * pages_stride + keys // PAGE, is_key, 0).to(tl.int64)
        slots = pages * page_stride + keys % PAGE * slot_stride + kv_head * kv_head_stride
        k = tl.load(k_ptr + slots[:, None] + columns, is_key[:, None], 0.0)
        v = tl.load(v_ptr + slots[:, None] + columns, is_key[:, None], 0.0)
        scores = tl.where(is_key[None, :], tl.dot(q, tl.trans(k)) * scale, -float("inf"))
        peak, total, out = attend(scores, v, peak, total, out)
    out_ptr += sequence * out_sequence_stride + part * out_part_stride
    out /= total[:, None]
    tl.store(out_ptr + heads[:, None] * out_head_stride + columns, out, is_head[:, None])
    log_sums_ptr += sequence * log_sums_sequence_stride + part
    tl.store(log_sums_ptr + heads * log_sums_head_stride, peak + tl.log2(total), is_head)


def paged_decode(
    sequences: int = 64, kv_heads: int = 8, median: int = 1024, longest: int = 16384
) -> Case:
    group, page, part = 4, 16, 512
    lengths = ragged_lengths(sequences, median, longest)
    page_counts = -(-lengths // page)
    used_pages, parts = int(page_counts.sum()), triton.cdiv(longest, part)
    table = np.zeros((sequences, triton.cdiv(longest, page)), int)
    is_used = np.arange(table.shape[1]) < page_counts[:, None]
    table[is_used] = np.random.default_rng(0).permutation(used_pages)
    q = Tensor((sequences, kv_heads * group, HEAD), "bf16")
    cache = Tensor((used_pages, page, kv_heads, HEAD), "bf16")
    out = Tensor((sequences, kv_heads * group, parts, HEAD), "fp32", "zeros")
    log_sums = Tensor(out.shape[:3], "fp32", "zeros")
    tensors = q, cache, cache, Tensor.of(table), Tensor.of(lengths), out, log_sums
    strides = *q.strides[:2], *cache.strides[:3], table.shape[1], *out.strides[:3]
    shape = {"GROUP": group, "HEAD": HEAD, "PAGE": page, "PART": part}
    return Case(
        "paged_decode",
        paged_decode_kernel,
        (sequences, kv_heads, parts),
        (*tensors, SCALE, *strides, *log_sums.strides[:2]),
        shape | {"BLOCK_H": 16, "BLOCK_N": 32, "num_warps": 4, "num_stages": 2},
    )


@triton.jit
def prefill_kernel(
    q_ptr: tl.tensor, k_ptr: tl.tensor, v_ptr: tl.tensor, out_ptr: tl.tensor,
    starts_ptr: tl.tensor, scale: tl.tensor,
    q_token_stride: tl.tensor, q_head_stride: tl.tensor,
    k_token_stride: tl.tensor, k_head_stride: tl.tensor,
    v_token_stride: tl.tensor, v_head_stride: tl.tensor,
    out_token_stride: tl.tensor, out_head_stride: tl.tensor,
    GROUP: tl.constexpr, HEAD: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
) -> None:  # fmt: skip
    first_row, head, sequence = tl.program_id(0) * BLOCK_M, tl.program_id(1), tl.program_id(2)
    start = tl.load(starts_ptr + sequence)
    length = tl.load(starts_ptr + sequence + 1) - start
    if first_row >= length:
        return
    rows = first_row + tl.arange(0, BLOCK_M)[:, None]
    columns = tl.arange(0, HEAD)[None, :]
    q_ptrs = q_ptr + (start + rows) * q_token_stride + head * q_head_stride + columns
    q = tl.load(q_ptrs, rows < length, 0.0)
    k_ptr += start * k_token_stride + head // GROUP * k_head_stride
    v_ptr += start * v_token_stride + head // GROUP * v_head_stride
    peak = tl.full([BLOCK_M], -float("inf"), tl.float32)
    total = tl.zeros([BLOCK_M], tl.float32)
    out = tl.zeros([BLOCK_M, HEAD], tl.float32)
    for first in range(0, tl.minimum(first_row + BLOCK_M, length), BLOCK_N):
        keys = first + tl.arange(0, BLOCK_N)
        k = tl.load(k_ptr + keys[:, None] * k_token_stride + columns, keys[:, None] < length, 0.0)
        v = tl.load(v_ptr + keys[:, None] * v_token_stride + columns, keys[:, None] < length, 0.0)
        scores = tl.where(keys[None, :] <= rows, tl.dot(q, tl.trans(k)) * scale, -float("inf"))
        peak, total, out = attend(scores, v, peak, total, out)
    out_ptrs = out_ptr + (start + rows) * out_token_stride + head * out_head_stride + columns
    tl.store(out_ptrs, out / total[:, None], rows < length)


def prefill(sequences: int = 12, kv_heads: int = 8, median: int = 1024) -> Case:
    group = 4
    lengths = ragged_lengths(sequences, median, 8 * median)
    q = Tensor((int(lengths.sum()), kv_heads * group, HEAD), "bf16")
    kv = Tensor((int(lengths.sum()), kv_heads, HEAD), "bf16")
    strides = *q.strides[:2], *kv.strides[:2], *kv.strides[:2], *q.strides[:2]
    shape = {"GROUP": group, "HEAD": HEAD}
    return Case(
        "prefill",
        prefill_kernel,
        (triton.cdiv(int(lengths.max()), 128), kv_heads * group, sequences),
        (q, kv, kv, q.zeros(), Tensor.of(offsets(lengths)), SCALE, *strides),
        shape | {"BLOCK_M": 128, "BLOCK_N": 64, "num_warps": 8, "num_stages": 3},
    )


@triton.jit
def merge_attention_kernel(
    a_ptr: tl.tensor, b_ptr: tl.tensor, a_log_sums_ptr: tl.tensor, b_log_sums_ptr: tl.tensor,
    out_ptr: tl.tensor, token_stride: tl.tensor, head_stride: tl.tensor,
    HEAD: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Joins the results of attending to two sets of keys."""
    token, head = tl.program_id(0), tl.program_id(1)
    a_log_sum = tl.load(a_log_sums_ptr + head * tl.num_programs(0) + token)
    b_log_sum = tl.load(b_log_sums_ptr + head * tl.num_programs(0) + token)
    share = tl.sigmoid(a_log_sum - b_log_sum)
    columns = tl.arange(0, BLOCK)
    at = token * token_stride + head * head_stride + columns
    a, b = tl.load(a_ptr + at, columns < HEAD), tl.load(b_ptr + at, columns < HEAD)
    tl.store(out_ptr + at, a * share + b * (1 - share), columns < HEAD)


def merge_attention(tokens: int = 4096, heads: int = 32) -> Case:
    part, log_sums = Tensor((tokens, heads, HEAD), "bf16"), Tensor((heads, tokens), "fp32")
    return Case(
        "merge_attention",
        merge_attention_kernel,
        (tokens, heads),
        (part, part, log_sums, log_sums, part.zeros(), *part.strides[:2]),
        {"HEAD": HEAD, "BLOCK": HEAD, "num_warps": 2},
        is_held_back=True,
        is_launch_bound=True,
    )


CASES = paged_decode(), prefill(), merge_attention()
