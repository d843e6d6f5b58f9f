"""Linear attention with decay, a chunk of tokens at a time.

Tensors are [batch, token, head, column]. `decay` holds logarithms, summed from a chunk's start.
"""

from typing import Any

import numpy as np
import triton
import triton.language as tl

from .case import Case, Tensor

CHUNK = 64


@triton.jit
def chunk_states_kernel(
    k_ptr: tl.tensor, v_ptr: tl.tensor, decay_ptr: tl.tensor, states_ptr: tl.tensor,
    length: tl.tensor, HEADS: tl.constexpr, K: tl.constexpr, V: tl.constexpr,
    CHUNK: tl.constexpr, BLOCK_K: tl.constexpr, BLOCK_V: tl.constexpr,
) -> None:  # fmt: skip
    """Writes the state with which each chunk starts."""
    batch, head = tl.program_id(2).to(tl.int64) // HEADS, tl.program_id(2) % HEADS
    depths = tl.program_id(0) * BLOCK_K + tl.arange(0, BLOCK_K)[:, None]
    columns = tl.program_id(1) * BLOCK_V + tl.arange(0, BLOCK_V)[None, :]
    chunks = tl.cdiv(length, CHUNK)
    origin = batch * length * HEADS + head
    k_ptr += origin * K
    v_ptr += origin * V
    decay_ptr += origin
    states_ptr += (batch * chunks * HEADS + head) * K * V
    state = tl.zeros([BLOCK_K, BLOCK_V], tl.float32)
    for chunk in range(chunks):
        tl.store(states_ptr + chunk * HEADS * K * V + depths * V + columns, state)
        tokens = chunk * CHUNK + tl.arange(0, CHUNK)
        mask = tokens < length
        k = tl.load(k_ptr + tokens[None, :] * HEADS * K + depths, mask[None, :], 0.0)
        v = tl.load(v_ptr + tokens[:, None] * HEADS * V + columns, mask[:, None], 0.0)
        decay = tl.load(decay_ptr + tokens * HEADS, mask, 0.0)
        whole = tl.load(decay_ptr + (tl.minimum((chunk + 1) * CHUNK, length) - 1) * HEADS)
        faded = (v * tl.exp(whole - decay)[:, None]).to(k.dtype)
        state = tl.dot(k, faded, state * tl.exp(whole))


@triton.jit
def chunk_outputs_kernel(
    q_ptr: tl.tensor, k_ptr: tl.tensor, v_ptr: tl.tensor, decay_ptr: tl.tensor,
    states_ptr: tl.tensor, out_ptr: tl.tensor, scale: tl.tensor, length: tl.tensor,
    HEADS: tl.constexpr, K: tl.constexpr, V: tl.constexpr,
    CHUNK: tl.constexpr, BLOCK_K: tl.constexpr, BLOCK_V: tl.constexpr,
) -> None:  # fmt: skip
    chunk = tl.program_id(1)
    batch, head = tl.program_id(2).to(tl.int64) // HEADS, tl.program_id(2) % HEADS
    columns = tl.program_id(0) * BLOCK_V + tl.arange(0, BLOCK_V)[None, :]
    tokens = chunk * CHUNK + tl.arange(0, CHUNK)
    mask = tokens < length
    rows = (batch * length + tokens) * HEADS + head
    states_ptr += ((batch * tl.cdiv(length, CHUNK) + chunk) * HEADS + head) * K * V
    carried = tl.zeros([CHUNK, BLOCK_V], tl.float32)
    scores = tl.zeros([CHUNK, CHUNK], tl.float32)
    for first in range(0, K, BLOCK_K):
        depths = first + tl.arange(0, BLOCK_K)
        q = tl.load(q_ptr + rows[:, None] * K + depths[None, :], mask[:, None], 0.0)
        k = tl.load(k_ptr + rows[None, :] * K + depths[:, None], mask[None, :], 0.0)
        carried = tl.dot(q, tl.load(states_ptr + depths[:, None] * V + columns), carried)
        scores = tl.dot(q, k, scores)
    decay = tl.load(decay_ptr + rows, mask, 0.0)
    scores *= tl.exp(decay[:, None] - decay[None, :])
    scores = tl.where((tokens[:, None] >= tokens[None, :]) & mask[:, None], scores, 0.0)
    v = tl.load(v_ptr + rows[:, None] * V + columns, mask[:, None], 0.0)
    out = carried * tl.exp(decay)[:, None] + tl.dot(scores.to(v.dtype), v)
    tl.store(out_ptr + rows[:, None] * V + columns, out * scale, mask[:, None])


def _inputs(batch: int, length: int, heads: int, head: int) -> tuple[Tensor, Tensor, Tensor]:
    """The shape of q, k and v; the decays; the states."""
    chunks = triton.cdiv(length, CHUNK)

    def draw_decay(rng: np.random.Generator) -> Any:
        sums = -rng.uniform(0, 0.1, (batch, chunks, CHUNK, heads)).cumsum(2)
        return sums.reshape(batch, -1, heads)[:, :length]

    return (
        Tensor((batch, length, heads, head), "bf16"),
        Tensor((batch, length, heads), "fp32", draw_decay),
        Tensor((batch, chunks, heads, head, head), "bf16"),
    )


def chunk_states(batch: int = 8, length: int = 2048, heads: int = 32, head: int = 128) -> Case:
    x, decay, states = _inputs(batch, length, heads, head)
    shape = {"HEADS": heads, "K": head, "V": head, "CHUNK": CHUNK}
    return Case(
        "chunk_states",
        chunk_states_kernel,
        (head // 64, head // 64, batch * heads),
        (x, x, decay, states.zeros(), length),
        shape | {"BLOCK_K": 64, "BLOCK_V": 64, "num_warps": 4, "num_stages": 2},
        is_held_back=True,
    )


def chunk_outputs(batch: int = 4, length: int = 4096, heads: int = 16, head: int = 128) -> Case:
    x, decay, states = _inputs(batch, length, heads, head)
    shape = {"HEADS": heads, "K": head, "V": head, "CHUNK": CHUNK}
    return Case(
        "chunk_outputs",
        chunk_outputs_kernel,
        (head // 128, triton.cdiv(length, CHUNK), batch * heads),
        (x, x, x, decay, states, x.zeros(), head**-0.5, length),
        shape | {"BLOCK_K": 64, "BLOCK_V": 128, "num_warps": 4, "num_stages": 2},
    )


CASES = chunk_states(), chunk_outputs()
