"""Triton kernels that rely on a plain grid, for the tests with and without a GPU."""

import triton
import triton.language as tl

from clc_passes.triton import tiles

POLLS = tl.constexpr(200_000)
"""A wait gives up after this many, so that a fault shows as a wrong result and not as a hang."""


@triton.jit
def await_value(slot, gave_up):
    value, polls = tl.atomic_add(slot, 0), 0
    while (value == 0) & (polls < POLLS):
        value = tl.atomic_add(slot, 0)  # waits
        polls += 1 + tl.load(gave_up, volatile=True) * POLLS
    tl.store(gave_up, 1, value == 0)
    return value


@triton.jit
def sum_pair(out, slots):
    """Each even program waits for the odd one after it. The grid's last slot is `gave_up`."""
    own = tl.program_id(0)
    if own % 2 == 1:
        tl.atomic_xchg(slots + own, own)
    else:
        tl.store(out + own // 2, own + await_value(slots + own + 1, slots + tl.num_programs(0)))


@triton.jit
def sum_pair_in_loop(out, slots):
    for _ in range(tiles()):
        sum_pair(out, slots)


@triton.jit
def count_under_lock(out, slots):
    while tl.atomic_cas(slots, 0, 1) == 1:
        pass
    tl.store(out, tl.load(out, volatile=True) + 1)
    tl.debug_barrier()
    tl.atomic_xchg(slots, 0)


@triton.jit
def reverse_in_assembly(out, slots):
    """Needs four warps."""
    text: tl.constexpr = """{
        .shared .b32 cells[128];
        .reg .b32 base, at;
        mov.u32 base, cells;
        mov.u32 at, %tid.x;
        mad.lo.u32 at, at, 4, base;
        st.shared.b32 [at], $1;
        bar.sync 0;
        mov.u32 at, %tid.x;
        sub.u32 at, 127, at;
        mad.lo.u32 at, at, 4, base;
        ld.shared.b32 $0, [at];
    }"""
    places = tl.program_id(0) * 128 + tl.arange(0, 128)
    tl.store(out + places, tl.inline_asm_elementwise(text, "=r,r", [places], tl.int32, False, 1))


LIBRARY = """target triple = "nvptx64-nvidia-cuda"
declare i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
define i32 @block_plus(i32 %amount) {
  %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %sum = add i32 %block, %amount
  ret i32 %sum
}
"""


@tl.core.extern
def block_plus(amount, _semantic=None):
    forms = {(tl.int32,): ("block_plus", tl.int32)}
    return tl.core.extern_elementwise("", "", [amount], forms, True, _semantic=_semantic)


@triton.jit
def ask_library(out, slots):
    tl.store(out + tl.program_id(0), block_plus(tl.load(slots)))


@triton.jit
def count_in_memory(counts, identity, tickets, depth):
    """Each worker counts its tiles in a matrix of its own, which passes through a dot."""
    cells = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)
    own = counts + tl.atomic_add(tickets, 1) * 4096 + cells
    for _ in range(tiles()):
        total = tl.zeros([64, 64], tl.float32)
        for step in range(0, depth, 64):
            total = tl.dot(tl.load(own), tl.load(identity + step * 64 + cells), total)
        tl.store(own, (total + 1).to(tl.float16))
