"""Checks of the helper ops' values, for the simulator and for a GPU alike.

`run(kernel, *arrays, **options)` runs a kernel on NumPy arrays, in place.
"""

import ml_dtypes
import numpy as np

import clc_passes as clc
from clc_passes.contract.signature import ELEMENT_TYPES
from clc_passes.dialect.helper_ops import BULK_REDUCTIONS, PACKED_BYTES

BULK_FORMS = [(kind, element) for kind, known in BULK_REDUCTIONS.items() for element in known]
PACKED_FORMS = list(PACKED_BYTES)

_BULK = """
gpu.module @tests {{
  llvm.mlir.global internal @stage() {{addr_space = 3 : i32}} : !llvm.array<{words} x i64>
  gpu.func @reduce(%out: !llvm.ptr<1>, %source: !llvm.ptr<1>) kernel
      attributes {{known_block_size = array<i32: {words}, 1, 1>}} {{
    %zero = arith.constant 0 : i32
    %bytes = arith.constant 64 : i32
    %id = gpu.thread_id x
    %thread = arith.index_castui %id : index to i32
    %stage = llvm.mlir.addressof @stage : !llvm.ptr<3>
    %from = llvm.getelementptr %source[%thread] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i64
    %to = llvm.getelementptr %stage[%thread] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i64
    %word = llvm.load %from : !llvm.ptr<1> -> i64
    llvm.store %word, %to : i64, !llvm.ptr<3>
    nvvm.fence.proxy {{kind = #nvvm.proxy_kind<async.shared>, space = #nvvm.shared_space<cta>}}
    gpu.barrier
    %is_first = arith.cmpi eq, %thread, %zero : i32
    scf.if %is_first {{
      {reductions}
      "clc.bulk_commit"() : () -> ()
      "clc.bulk_wait"() : () -> ()
    }}
    gpu.return
  }}
}}
"""
_REDUCTION = """
      %to{n} = llvm.getelementptr %out[{offset}] : (!llvm.ptr<1>) -> !llvm.ptr<1>, i8
      %from{n} = llvm.getelementptr %stage[{offset}] : (!llvm.ptr<3>) -> !llvm.ptr<3>, i8
      "clc.bulk_reduce"(%to{n}, %from{n}, %bytes) {{kind = "{kind}", type = {element}}}
          : (!llvm.ptr<1>, !llvm.ptr<3>, i32) -> ()
"""
_ONE_ELEMENT = {
    "add": lambda old, new: old + new,
    "min": min,
    "max": max,
    "inc": lambda old, limit: 0 if old >= limit else old + 1,
    "dec": lambda old, limit: limit if old == 0 or old > limit else old - 1,
    "and": lambda old, new: old & new,
    "or": lambda old, new: old | new,
    "xor": lambda old, new: old ^ new,
}


def _dtype(element):
    return np.dtype(ml_dtypes.bfloat16 if element == "bf16" else ELEMENT_TYPES[element][1][-1])


def check_bulk_reduce(run, target):
    """Runs all forms at once, each on 64 bytes. Negative numbers tell signed from unsigned."""
    reductions = "".join(
        _REDUCTION.format(n=n, offset=64 * n, kind=kind, element=element)
        for n, (kind, element) in enumerate(BULK_FORMS)
    )
    kernel = clc.compile(_BULK.format(words=8 * len(BULK_FORMS), reductions=reductions), target)
    rng = np.random.default_rng(0)
    pairs = [
        rng.integers(-4, 5, (2, 64 // _dtype(element).itemsize)).astype(_dtype(element))
        for _, element in BULK_FORMS
    ]
    out, source = (np.stack([it[side].view(np.uint8) for it in pairs]) for side in (0, 1))
    run(kernel, out, source, grid=1)
    for (kind, element), (old, new), found in zip(BULK_FORMS, pairs, out, strict=True):
        with np.errstate(over="ignore"):
            expected = np.array(list(map(_ONE_ELEMENT[kind], old, new)), old.dtype)
        assert found.view(old.dtype).tolist() == expected.tolist(), (kind, element)


_PACKED = """
gpu.module @tests {{
  gpu.func @add(%out: !llvm.ptr<1>, %source: !llvm.ptr<1>) kernel
      attributes {{known_block_size = array<i32: 64, 1, 1>}} {{
    %id = gpu.thread_id x
    %thread = arith.index_castui %id : index to i32
    %from = llvm.getelementptr %source[%thread] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, {vector}
    %values = llvm.load %from : !llvm.ptr<1> -> {vector}
    "clc.packed_atomic_add"(%out, %values) : (!llvm.ptr<1>, {vector}) -> ()
    gpu.return
  }}
}}
"""


def check_packed_atomic_add(run, target, vector):
    """Every thread of two blocks adds to one address. The memory after it must not change."""
    length, element = vector.removeprefix("vector<").removesuffix(">").split("x")
    source = np.random.default_rng(0).integers(-1, 3, (64, int(length))).astype(_dtype(element))
    out = np.ones((2, int(length)), source.dtype)
    run(clc.compile(_PACKED.format(vector=vector), target), out, source, grid=2)
    expected = [1 + 2 * source.astype(np.float64).sum(axis=0), np.ones(int(length))]
    np.testing.assert_array_equal(out.astype(np.float64), expected)


_QUERIES = """
gpu.module @tests {
  llvm.mlir.global internal @table() {addr_space = 3 : i32} : !llvm.array<64 x i32>
  gpu.func @query(%counts: memref<?x3xi32>, %words: memref<?x4xi64>) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c2 = arith.constant 2 : index
    %c3 = arith.constant 3 : index
    %block = gpu.block_id x
    %before = "clc.realtime"() : () -> i64
    %threads = "clc.num_threads"() : () -> i32
    %warps = "clc.num_warps"() : () -> i32
    %sm = "clc.sm_id"() : () -> i32
    %table = llvm.mlir.addressof @table : !llvm.ptr<3>
    %generic = llvm.addrspacecast %table : !llvm.ptr<3> to !llvm.ptr
    %entry = llvm.getelementptr %generic[%warps] : (!llvm.ptr, i32) -> !llvm.ptr, i32
    %address = "clc.cvta_shared"(%entry) : (!llvm.ptr) -> i64
    %table_address = llvm.ptrtoint %table : !llvm.ptr<3> to i64
    %wait = arith.constant 2000 : i64
    %deadline = arith.addi %before, %wait : i64
    %after = scf.while : () -> i64 {
      %now = "clc.realtime"() : () -> i64
      %early = arith.cmpi ult, %now, %deadline : i64
      scf.condition(%early) %now : i64
    } do {
    ^bb0(%now: i64):
      scf.yield
    }
    %thread = gpu.thread_id x
    %row = gpu.thread_id y
    %either = arith.ori %thread, %row : index
    %is_first = arith.cmpi eq, %either, %c0 : index
    scf.if %is_first {
      memref.store %threads, %counts[%block, %c0] : memref<?x3xi32>
      memref.store %warps, %counts[%block, %c1] : memref<?x3xi32>
      memref.store %sm, %counts[%block, %c2] : memref<?x3xi32>
      memref.store %before, %words[%block, %c0] : memref<?x4xi64>
      memref.store %after, %words[%block, %c1] : memref<?x4xi64>
      memref.store %address, %words[%block, %c2] : memref<?x4xi64>
      memref.store %table_address, %words[%block, %c3] : memref<?x4xi64>
    }
    gpu.return
  }
}
"""


def check_queries(run, target, blocks, sms, block=(13, 5), **options):
    kernel = clc.compile(_QUERIES, target)
    counts, words = np.full((blocks, 3), -1, np.int32), np.full((blocks, 4), -1, np.int64)
    run(kernel, counts, words, grid=blocks, block=block, **options)
    threads = block[0] * block[1]
    warps = -(-threads // kernel.target.warp_size)
    assert counts[:, :2].tolist() == [[threads, warps]] * blocks
    assert len(set(counts[:, 2])) == sms
    before, after, address, table = words.T
    assert (after - before >= 2000).all()
    assert (address - table == 4 * warps).all()
