"""A wrapped kernel's offsets are worked out in each tile, and not held in registers."""

import numpy as np
import pytest

import clc_passes as clc

THREADS = 32


def kernel(count):
    steps = "".join(
        f"""
    %step{n} = arith.constant {n * THREADS} : index
    %column{n} = arith.addi %thread, %step{n} : index
    %inside{n} = arith.cmpi ult, %column{n}, %width : index
    %offset{n} = arith.muli %column{n}, %stride : index
    %place{n} = arith.addi %offset{n}, %row : index
    scf.if %inside{n} {{ memref.store %column{n}, %out[%place{n}] : memref<?xindex> }}"""
        for n in range(count)
    )
    return f"""gpu.module @m {{
  gpu.func @k(%out: memref<?xindex>, %width: index, %stride: index)
      kernel attributes {{known_block_size = array<i32: {THREADS}, 1, 1>}} {{
    %thread = gpu.thread_id x
    %row = gpu.block_id x
    {steps}
    gpu.return
  }}
}}"""


@pytest.mark.parametrize(("target", "strategy"), [("sm_90", "atomic"), ("sm_100a", "clc")])
def test_many_offsets_are_tied_to_the_tile(target, strategy):
    compiled = clc.compile(kernel(12), target, strategy, make_persistent=True)
    assert "arith.xori %thread_id" in compiled.mlir
    out = np.full((300, 9), -1)
    compiled.simulate(out.ravel(), 300, 9, grid=9, workers=2)
    assert (out == np.arange(300)[:, None]).all()


def test_a_few_are_left_to_be_hoisted():
    assert "arith.xori" not in clc.compile(kernel(1), "sm_100a", make_persistent=True).mlir
