"""Right kernels are not refused, and stay right when their tiles are cut."""

import numpy as np
import pytest

import clc_passes as clc
from clc_passes.sim import RuleError

KERNEL = """gpu.module @kernels {{
  gpu.func @sums(%lengths: memref<?xi64>, %values: memref<?xi64>, %out: memref<?xi64>) kernel
      attributes {{{attributes}}} {{
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %zero = arith.constant 0 : i64
    %t = gpu.thread_id x
    %threads = gpu.block_dim x
    %kept = "clc.persistent_loop"(%zero) ({{
    ^bb0(%x: index, %y: index, %z: index, %before: i64):
      %length = memref.load %lengths[%x] : memref<?xi64>
      %n = arith.index_cast %length : i64 to index
      {body}
      "clc.yield"({carried}) : (i64) -> ()
    }}) {{order = "longest-first"}} : (i64) -> i64
    %old = memref.atomic_rmw addi %kept, %out[%c0] : (i64, memref<?xi64>) -> i64
    gpu.return
  }}
}}"""
SPLIT = """
      %from, %to = "clc.split_range"(%c0, %n, %threads)
          : (index, index, index) -> (index, index)
      %first = arith.addi %from, %t : index
"""
LOOP = """%part = scf.for %i = %first to %to step %threads iter_args(%s = %zero) -> i64 {
        %value = memref.load %values[%i] : memref<?xi64>
        %next = arith.addi %s, %value : i64
        scf.yield %next : i64
      }
"""
WHOLE = LOOP.replace("%first to %to", "%t to %n")
JOIN = '%sum = "clc.join_pieces"(%part) : (i64) -> i64\n'
ADD = "%added = memref.atomic_rmw addi %sum, %out[%x] : (i64, memref<?xi64>) -> i64\n"
UNJOINED = ADD.replace("%sum", "%part")
IS_EMPTY = "%is_empty = arith.cmpi sle, %n, %c0 : index\n"
RETURN = f"""{IS_EMPTY} cf.cond_br %is_empty, ^leave, ^stay
    ^leave:
      %none = memref.atomic_rmw addi %zero, %out[%x] : (i64, memref<?xi64>) -> i64
      "clc.yield"(%before) : (i64) -> ()
    ^stay:
"""
COST = '%cost = arith.constant 9000 : index\n"clc.tile_cost"(%cost) : (index) -> ()\n'


def in_slot(type_):
    return f"""%slot = memref.alloca() : {type_}
      memref.store %zero, %slot[] : {type_}
      scf.for %i = %first to %to step %threads {{
        %value = memref.load %values[%i] : memref<?xi64>
        %s = memref.load %slot[] : {type_}
        %next = arith.addi %s, %value : i64
        memref.store %next, %slot[] : {type_}
      }}
      %part = memref.load %slot[] : {type_}
      {JOIN.replace("%sum", "%joined")}
      memref.store %joined, %slot[] : {type_}
      %sum = memref.load %slot[] : {type_}
"""


def in_vector(shape, last):
    return f"""%wide = vector.broadcast %part : i64 to vector<{shape}xi64>
      %flag = arith.cmpi slt, %part, %zero : i64
      %count = arith.subi %to, %from : index
      %all:3 = "clc.join_pieces"(%flag, %wide, %count)
          : (i1, vector<{shape}xi64>, index) -> (i1, vector<{shape}xi64>, index)
      %sum = vector.extract %all#1[{last}] : i64 from vector<{shape}xi64>
"""


POINTER = """%address = memref.extract_aligned_pointer_as_index %values : memref<?xi64> -> index
      %word = arith.index_cast %address : index to i64
      %base = llvm.inttoptr %word : i64 to !llvm.ptr
      %t64 = arith.index_cast %t : index to i64
      %stride = arith.index_cast %threads : index to i64
      %own = llvm.getelementptr %base[%t64] : (!llvm.ptr, i64) -> !llvm.ptr, i64
      %part, %end = scf.for %i = %first to %to step %threads iter_args(%s = %zero, %at = %own)
          -> (i64, !llvm.ptr) {
        %value = llvm.load %at : !llvm.ptr -> i64
        %next = arith.addi %s, %value : i64
        %moved = llvm.getelementptr %at[%stride] : (!llvm.ptr, i64) -> !llvm.ptr, i64
        scf.yield %next, %moved : i64, !llvm.ptr
      }
"""
BODIES = {
    "join": SPLIT + LOOP + JOIN + ADD,
    "atomic": SPLIT + LOOP + UNJOINED,
    "return before the split": RETURN + SPLIT + LOOP + JOIN + ADD,
    "return after the split": SPLIT + RETURN.replace("%none", "// ") + (LOOP + JOIN + ADD),
    "one way out": f"{IS_EMPTY} cf.cond_br %is_empty, ^out, ^stay\n^stay:\n"
    + (SPLIT + LOOP + JOIN + ADD)
    + "cf.br ^out\n^out:",
    "guard": f"%some = arith.cmpi sgt, %n, %c0 : index\nscf.if %some {{{SPLIT + LOOP + UNJOINED}}}",
    "slot": SPLIT + in_slot("memref<i64>") + ADD,
    "vector of 5": SPLIT + LOOP + in_vector("5", "4") + ADD,
    "vector of 3x14": SPLIT + LOOP + in_vector("3x14", "2, 13") + ADD,
    "vector of 1": SPLIT + LOOP + in_vector("1", "0") + ADD,
    "pointer": SPLIT + POINTER + JOIN + ADD,
    "stated cost": COST + RETURN + SPLIT + LOOP + JOIN + ADD,
    "order alone": WHOLE + UNJOINED,
    "cost alone": '"clc.tile_cost"(%n) : (index) -> ()\n' + WHOLE + UNJOINED,
}
KNOWN = "known_block_size = array<i32: 2, 1, 1>"
LENGTHS = [0, 301, 3, -5, 40, 1]


def build(body, target="sm_90a", attributes=KNOWN, carried="%before", **options):
    text = KERNEL.format(body=body, attributes=attributes, carried=carried)
    return clc.compile(text, target, "static", **options)


def problem(lengths):
    values = np.random.default_rng(0).integers(1, 1000, max(lengths))
    sums = np.append(0, values.cumsum())[np.maximum(lengths, 0)]
    return [np.array(lengths), values, np.zeros_like(sums)], sums


def check(kernel, lengths=LENGTHS, **options):
    arguments, sums = problem(lengths)
    kernel.simulator.run(*arguments, grid=len(lengths), **options)
    np.testing.assert_array_equal(arguments[2], sums)


@pytest.mark.parametrize("name", BODIES)
def test_sums(name):
    kernel = build(BODIES[name])
    assert kernel.signature.convention.sorts
    check(kernel, force_cuts=True)


def test_an_unknown_block_size():
    check(build(BODIES["join"], attributes=""), [9000, 0, 2], block=3, force_cuts=True)


def test_a_sum_that_the_worker_carries():
    kernel = build(f"{SPLIT}{LOOP}%after = arith.addi %before, %part : i64", carried="%after")
    arguments, sums = problem(LENGTHS)
    kernel.simulator.run(*arguments, grid=len(LENGTHS), force_cuts=True)
    assert arguments[2][0] == sums.sum()


def test_huge_ranges_among_many_tiles():
    body = """%lo = arith.subi %c0, %n : index
      %from, %to = "clc.split_range"(%lo, %n, %c1) : (index, index, index) -> (index, index)
      %steps = arith.subi %to, %from : index
      %wide = arith.index_cast %steps : index to i64
      %part = arith.maxsi %wide, %zero : i64
"""
    kernel = build(body + JOIN + ADD, attributes=KNOWN.replace("2,", "1,"))
    lengths = np.resize([3, 0, -(2**61), 1], 4200)
    lengths[[5, 4199]] = 2**40 + 1, 2**62 - 1
    out = np.zeros_like(lengths)
    kernel.simulate(lengths, lengths, out, grid=len(lengths))
    np.testing.assert_array_equal(out, 2 * lengths.clip(min=0))


def test_a_kernel_of_the_llvm_dialect_is_wrapped():
    text = """gpu.module @kernels {
      llvm.func @count(%lengths: !llvm.ptr, %out: !llvm.ptr) attributes {nvvm.kernel} {
        %c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %x = nvvm.read.ptx.sreg.ctaid.x : i32
        %source = llvm.getelementptr %lengths[%x] : (!llvm.ptr, i32) -> !llvm.ptr, i64
        %length = llvm.load %source : !llvm.ptr -> i64
        %n = arith.index_cast %length : i64 to index
        %from, %to = "clc.split_range"(%c0, %n, %c1) : (index, index, index) -> (index, index)
        %steps = arith.subi %to, %from : index
        %part = arith.index_cast %steps : index to i64
        %sum = "clc.join_pieces"(%part) : (i64) -> i64
        %place = llvm.getelementptr %out[%x] : (!llvm.ptr, i32) -> !llvm.ptr, i64
        llvm.store %sum, %place : i64, !llvm.ptr
        llvm.return
      }
    }"""
    kernel = clc.compile(text, "sm_90", make_persistent=True)
    lengths, out = np.array([900, 0, 7]), np.zeros(3, np.int64)
    kernel.simulate(lengths, out, grid=3, block=1)
    assert kernel.signature.convention.sorts and (out == lengths).all()


def test_amd_gets_an_object_file():
    assert build(BODIES["vector of 3x14"], "gfx942").hsaco.startswith(b"\x7fELF")


PADDED = """%works = arith.cmpi sgt, %n, %c0 : index
      %size = memref.dim %values, %c0 : memref<?xi64>
      {bound}
      scf.if %works {{
        {split}
      }} else {{
        %mark = arith.constant -1 : i64
        %marked = memref.atomic_rmw addi %mark, %out[%x] : (i64, memref<?xi64>) -> i64
      }}
"""
BOUNDS = {
    "an argument": ("%end = arith.divui %size, %c1 : index", False),
    "a load": (
        "%found = memref.load %values[%c0] : memref<?xi64>\n"
        "%end = arith.index_cast %found : i64 to index",
        True,
    ),
    "an unknown op": ("%end = index.ceildivs %size, %c1", True),
    "a quotient": (
        "%square = arith.muli %size, %size : index\n%end = arith.divui %square, %size : index",
        True,
    ),
}


@pytest.mark.parametrize("name", BOUNDS)
def test_the_skipped_tiles_of_a_padded_grid_run_once(name):
    """Such a grid needs no sorting, unless its range might fault outside the guard."""
    (bound, sorts), split = BOUNDS[name], SPLIT.replace("%n", "%end") + LOOP + JOIN + ADD
    kernel = build(PADDED.format(bound=bound, split=split))
    assert kernel.signature.convention.sorts == sorts
    values = np.arange(400, 0, -1)
    # These get equal pieces, tails, chains and forced cuts.
    for tiles, options in ((3, {"workers": 12}), (4, {"workers": 6}), (5, {"workers": 4}), (5, {})):
        works, out = np.resize([1, 0], tiles), np.zeros(tiles, np.int64)
        kernel.simulator.run(works, values, out, grid=tiles, force_cuts=not options, **options)
        # Each of the two threads marks a skipped tile.
        np.testing.assert_array_equal(out, np.where(works, values.sum(), -2))


@pytest.mark.parametrize("working", [0, 5, 11])
def test_forced_cuts_find_the_tile_of_a_padded_grid_that_has_work(working):
    wrong_join = """%sum = "clc.join_pieces"(%part) ({
        ^bb0(%a: i64, %b: i64):
          %c = arith.subi %a, %b : i64
          "clc.yield"(%c) : (i64) -> ()
        }) : (i64) -> i64
"""
    split = SPLIT.replace("%n", "%end") + LOOP + wrong_join + ADD
    kernel = build(PADDED.format(bound=BOUNDS["an argument"][0], split=split))
    works, out = (np.arange(12) == working).astype(np.int64), np.zeros(12, np.int64)
    with pytest.raises(RuleError, match="when tiles are cut"):
        kernel.simulator.explore(works, np.arange(400), out, grid=12, schedules=1)
