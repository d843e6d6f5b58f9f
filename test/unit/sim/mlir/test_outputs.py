"""An exploration says when two schedules give different outputs."""

import ml_dtypes
import numpy as np
import pytest

from clc_passes.sim import RuleError, simulator

SWAPS = """
    %other = arith.xori %tid, %i32 : i32
    %own = llvm.getelementptr %slot[%tid] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i32
    %theirs = llvm.getelementptr %slot[%other] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i32
    llvm.store volatile %tid, %own : i32, !llvm.ptr<3>
    {barrier}
    %v = llvm.load volatile %theirs : !llvm.ptr<3> -> i32
    memref.store %v, %out[%t] : memref<?xi32>
"""


def test_volatile_accesses_without_a_barrier(kernel):
    assert kernel(SWAPS.format(barrier="gpu.barrier"), block=64).explore().warnings == ()
    racy = kernel(SWAPS.format(barrier=""), block=64)
    with pytest.raises(RuleError, match=r"argument 0 differs in \d+ of 64 elements") as caught:
        racy.explore()
    assert caught.value.rule == "unstable-output"
    assert (racy.run(seed=0) != racy.run(seed=caught.value.seed)).any()


def test_order_of_tickets_is_a_warning(kernel):
    appends = kernel("""
        %n = memref.atomic_rmw addi %i1, %out[%c0] : (i32, memref<?xi32>) -> i32
        %own = gpu.global_id x
        %at = arith.addi %own, %c1 : index
        memref.store %n, %out[%at] : memref<?xi32>
    """)
    found = appends.explore(grid=8)
    [warning] = found.warnings
    assert warning.rule == "order-dependent" and "at this atomic" in str(warning)
    assert "with 1 warning" in str(found)


SUMS = """
    %own = gpu.global_id x
    %x = memref.load %xs[%own] : memref<?x{0}>
    %old = memref.atomic_rmw {1} %x, %sum[%c0] : ({0}, memref<1x{0}>) -> {0}
"""


@pytest.mark.parametrize(("type_", "dtype"), [("f32", np.float32), ("bf16", ml_dtypes.bfloat16)])
def test_rounding_of_float_atomics_is_no_difference(kernel, type_, dtype):
    parameters = f"%sum: memref<1x{type_}>, %xs: memref<?x{type_}>"
    total, sums = np.zeros(1, dtype), set()
    xs = np.random.default_rng(0).random(32).astype(dtype)
    adds = kernel(SUMS.format(type_, "addf"), parameters)
    found = adds.explore(total, xs, grid=16, after_each=lambda _: sums.add(float(total[0])))
    assert len(sums) > 1 and found.warnings == ()
    assert kernel(SUMS.format(type_, "assign"), parameters).explore(total, xs, grid=16).warnings


def test_a_long_kernel_gets_fewer_seeds_by_default(kernel):
    budget = simulator.Budget(seeds=100, steps=100)
    waits = kernel("gpu.barrier", block=64)
    assert waits.explore(grid=8, schedules=None, budget=budget).schedules == 2
    assert waits.explore(grid=8, schedules=5, budget=budget).schedules == 5
