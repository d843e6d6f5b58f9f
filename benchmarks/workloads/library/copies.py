"""Gathers and scatters through a table of indices."""

from typing import Any

import numpy as np
import triton
import triton.language as tl

from .case import Case, Tensor


@triton.jit
def write_cache_kernel(
    k_ptr: tl.tensor, v_ptr: tl.tensor, slots_ptr: tl.tensor,
    k_cache_ptr: tl.tensor, v_cache_ptr: tl.tensor,
    k_token_stride: tl.tensor, k_head_stride: tl.tensor,
    v_token_stride: tl.tensor, v_head_stride: tl.tensor,
    page_stride: tl.tensor, head_stride: tl.tensor, slot_stride: tl.tensor,
    PAGE: tl.constexpr, HEAD: tl.constexpr,
) -> None:  # fmt: skip
    token, head = tl.program_id(0), tl.program_id(1)
    slot = tl.load(slots_ptr + token)
    if slot < 0:  # padding
        return
    columns = tl.arange(0, HEAD)
    k = tl.load(k_ptr + token * k_token_stride + head * k_head_stride + columns)
    v = tl.load(v_ptr + token * v_token_stride + head * v_head_stride + columns)
    at = slot // PAGE * page_stride + head * head_stride + slot % PAGE * slot_stride + columns
    tl.store(k_cache_ptr + at, k)
    tl.store(v_cache_ptr + at, v)


def write_cache(tokens: int = 16384, heads: int = 8, pages: int = 4096) -> Case:
    page, head = 16, 128

    def draw_slots(rng: np.random.Generator) -> Any:
        return np.where(rng.random(tokens) < 0.05, -1, rng.permutation(pages * page)[:tokens])

    new, slots = Tensor((tokens, heads, head), "bf16"), Tensor((tokens,), "i64", draw_slots)
    cache = Tensor((pages, heads, page, head), "bf16", "zeros")
    return Case(
        "write_cache",
        write_cache_kernel,
        (tokens, heads),
        (new, new, slots, cache, cache, *new.strides[:2], *new.strides[:2], *cache.strides[:3]),
        {"PAGE": page, "HEAD": head, "num_warps": 1},
        is_launch_bound=True,
    )


@triton.jit
def embedding_kernel(
    table_ptr: tl.tensor, ids_ptr: tl.tensor, out_ptr: tl.tensor,
    table_stride: tl.tensor, out_stride: tl.tensor, count: tl.tensor, width: tl.tensor,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
) -> None:  # fmt: skip
    tokens = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    columns = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    ids = tl.load(ids_ptr + tokens, tokens < count, 0)
    mask = (tokens < count)[:, None] & (columns < width)
    vectors = tl.load(table_ptr + ids[:, None] * table_stride + columns, mask)
    tl.store(out_ptr + tokens[:, None] * out_stride + columns, vectors, mask)


def embedding(tokens: int = 1536, vocabulary: int = 32000, width: int = 4096) -> Case:
    ids = Tensor((tokens,), "i64", lambda rng: rng.integers(vocabulary, size=tokens))
    table, out = Tensor((vocabulary, width), "bf16"), Tensor((tokens, width), "bf16", "zeros")
    return Case(
        "embedding",
        embedding_kernel,
        (triton.cdiv(tokens, 16), triton.cdiv(width, 256)),
        (table, ids, out, width, width, tokens, width),
        {"BLOCK_M": 16, "BLOCK_N": 256, "num_warps": 4},
    )


CASES = write_cache(), embedding()
