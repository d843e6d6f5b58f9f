"""The Blackwell GEMM on Gluon's own `clc` calls: two slots, and the loading warp asks."""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.blackwell import clc, mbarrier, tma

from kernels.gluon.blackwell_gemm import Accumulators, multiply_tile, set_up, store_tile
from kernels.gluon.pipeline import Matrix, Operands, Shared, load_tile, stage_and_phase

from .order import swizzled


class Slots(NamedTuple):
    responses: Shared
    full: Shared
    empty: Shared


@gluon.jit
def make_slots(READERS: gl.constexpr) -> Slots:
    shared: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [0], [[0]] * (gl.num_ctas() - 1))
    responses = gl.allocate_shared_memory(gl.int64, [2, 2], shared)
    full = mbarrier.allocate_mbarrier(2)
    empty = gl.allocate_shared_memory(gl.int64, [2, 1], shared)
    for slot in gl.static_range(2):
        mbarrier.init(full.index(slot), count=1)
        mbarrier.init(empty.index(slot), count=READERS)
    return Slots(responses, full, empty)


@gluon.jit
def request(slots: Slots, number: gl.tensor) -> None:
    slot, phase = stage_and_phase(number, slots.full)
    mbarrier.wait(slots.empty.index(slot), phase ^ 1)
    mbarrier.expect(slots.full.index(slot), 16, from_cta=0)
    clc.try_cancel(slots.responses.index(slot), slots.full.index(slot))


@gluon.jit
def receive(slots: Slots, number: gl.tensor, x: gl.tensor, y: gl.tensor) -> tuple:
    slot, phase = stage_and_phase(number, slots.full)
    mbarrier.wait(slots.full.index(slot), phase)
    response = clc.load_result(slots.responses.index(slot))
    has_tile = response.is_canceled()
    if has_tile:
        x, y = response.program_id(0), response.program_id(1)
        mbarrier.arrive(slots.empty.index(slot))
    return has_tile, number + 1, x, y


@gluon.jit
def load(operands: Operands, slots: Slots) -> None:
    step = 0
    has_tile, number, x, y = gl.to_tensor(True), gl.to_tensor(0), gl.program_id(0), gl.program_id(1)
    while has_tile:
        request(slots, number)
        row, column = swizzled(x, y, gl.num_programs(0), gl.num_programs(1))
        step = load_tile(operands, step, row, column)
        has_tile, number, x, y = receive(slots, number, x, y)


@gluon.jit
def multiply(operands: Operands, totals: Accumulators, slots: Slots) -> None:
    step = 0
    has_tile, number, x, y = gl.to_tensor(True), gl.to_tensor(0), gl.program_id(0), gl.program_id(1)
    while has_tile:
        step = multiply_tile(operands, totals, step, number)
        has_tile, number, x, y = receive(slots, number, x, y)


@gluon.jit
def store(totals: Accumulators, c: Matrix, staging: Shared, slots: Slots) -> None:
    has_tile, number, x, y = gl.to_tensor(True), gl.to_tensor(0), gl.program_id(0), gl.program_id(1)
    while has_tile:
        row, column = swizzled(x, y, gl.num_programs(0), gl.num_programs(1))
        store_tile(totals, c, staging, number, row, column)
        has_tile, number, x, y = receive(slots, number, x, y)
    tma.store_wait(0)


@gluon.jit
def gemm_kernel(a: Matrix, b: Matrix, c: Matrix, STAGES: gl.constexpr) -> None:
    operands, totals, staging = set_up(a, b, c, STAGES)
    slots = make_slots(READERS=3)
    gl.warp_specialize(
        [
            (store, (totals, c, staging, slots)),
            (multiply, (operands, totals, slots)),
            (load, (operands, slots)),
        ],
        [1, 1],
        [40, 40],
    )
