"""Splits in MLIR, derived or written: cut tiles give what whole tiles give."""

import re

import numpy as np
import pytest

import clc_passes as clc

_KERNEL = """
gpu.module @kernels {
  gpu.func @kernel(%data: memref<?xi64>, %out: memref<?xi64>, %n: index)
      workgroup(%stage: memref<4xi64, #gpu.address_space<workgroup>>) kernel
      attributes {known_block_size = array<i32: 4, 1, 1>} {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c3 = arith.constant 3 : index
    %c4 = arith.constant 4 : index
    %seven = arith.constant 7 : i64
    %t = gpu.thread_id x
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %row = arith.muli %x, %c4 : index
      %own = arith.addi %row, %t : index
      BODY
      "clc.yield"() : () -> ()
    }) {OPTIONS} : () -> ()
    gpu.return
  }
}
"""
_SPLIT = '%from, %to = "clc.split_range"(%c0, %n, %c1) : (index, index, index) -> (index, index)\n'
_JOIN = '%sum = "clc.join_pieces"(%part) : (i64) -> i64\n'
_LOAD = "%at = arith.addi %i, %own : index\n%v = memref.load %data[%at] : memref<?xi64>\n"
_STAGED = """
    %its = arith.subi %c3, %t : index
    %at = arith.addi %i, %own : index
    %u = memref.load %data[%at] : memref<?xi64>
    memref.store %u, %stage[%t] : memref<4xi64, #gpu.address_space<workgroup>>
    gpu.barrier
    %v = memref.load %stage[%its] : memref<4xi64, #gpu.address_space<workgroup>>
    gpu.barrier
"""


def loop(bounds="%c0 to %n step %c1", update="arith.addi %s, %v : i64", load=_LOAD):
    head = f"%part = scf.for %i = {bounds} iter_args(%s = %seven) -> i64 {{\n"
    return f"{head}{load}%next = {update}\nscf.yield %next : i64\n}}\n"


def store(value="%part"):
    return f"memref.store {value}, %out[%own] : memref<?xi64>\n"


def returns_if(left, right):
    test = f"%is = arith.cmpi eq, {left}, {right} : index\ncf.cond_br %is, ^leave, ^stay\n"
    return f'{test}^leave:\n"clc.yield"() : () -> ()\n^stay:\n'


def under(left, right, body):
    return f"%is = arith.cmpi ne, {left}, {right} : index\nscf.if %is {{\n{body}}}\n"


_PIECE = _SPLIT + loop("%from to %to step %c1")
_ADDS = "%old = memref.atomic_rmw addi %part, %out[%x] : (i64, memref<?xi64>) -> i64\n"
_DIAMOND = """
    %is = arith.cmpi eq, %t, %c1 : index
    cf.cond_br %is, ^double, ^last(%part : i64)
  ^double:
    %twice = arith.addi %part, %part : i64
    cf.br ^last(%twice : i64)
  ^last(%chosen: i64):
"""
_THREAD_INDEX_FROM_MEMORY = """
    %slot = memref.alloca() : memref<index>
    memref.store %t, %slot[] : memref<index>
    %lane = memref.load %slot[] : memref<index>
    scf.for %i = %c0 to %n step %c1 {
      %at = arith.addi %i, %lane : index
      %v = arith.index_cast %i : index to i64
      memref.store %v, %out[%at] : memref<?xi64>
      gpu.barrier
    }
"""
_COUNTS_TO_THREAD_INDEX = """
    %counted = scf.while (%j = %c0) : (index) -> index {
      %more = arith.cmpi ult, %j, %t : index
      scf.condition(%more) %j : index
    } do {
    ^bb0(%k: index):
      %after = arith.addi %k, %c1 : index
      scf.yield %after : index
    }
"""
_EXCHANGES_THROUGH_OUTPUT = """
    memref.store %seven, %out[%own] : memref<?xi64>
    gpu.barrier
    %its = arith.subi %c3, %t : index
    %peer = arith.addi %row, %its : index
    %seen = memref.load %out[%peer] : memref<?xi64>
"""
_STORES_WHAT_IT_SAW = """
    %both = arith.addi %part, %seen : i64
    memref.store %both, %data[%own] : memref<?xi64>
"""
_BARRIER_BESIDE_A_WRITE = """
    memref.store %seven, %stage[%t] : memref<4xi64, #gpu.address_space<workgroup>>
    %runs = arith.cmpi ne, %n, %c0 : index
    scf.if %runs {
      gpu.barrier
      memref.store %seven, %out[%own] : memref<?xi64>
    }
    %its = arith.subi %c3, %t : index
    %seen = memref.load %stage[%its] : memref<4xi64, #gpu.address_space<workgroup>>
"""
CUT = {
    "a sum from seven": loop() + store(),
    "a maximum": loop(update="arith.maxsi %s, %v : i64") + store(),
    "bounds of each thread": loop("%t to %n step %c4") + store(),
    "staged in shared memory": loop(load=_STAGED) + store(),
    "under a guard of the tile": under("%x", "%c1", loop() + store()),
    "under a guard of the thread": under("%t", "%c1", loop() + store()),
    "after a return of the tile": returns_if("%x", "%c1") + loop() + store(),
    "before a return of the thread": loop() + returns_if("%t", "%c1") + store(),
    "before a diamond": loop() + _DIAMOND + store("%chosen"),
    "written, with no join": _PIECE + store(),
    "written, with an atomic": _PIECE + _ADDS,
    "written, past the join": _PIECE + _JOIN + store(),
    "written, one end": _SPLIT + loop("%from to %n step %c1") + _JOIN + store("%sum"),
    "written, another step": _SPLIT + loop("%from to %to step %c3") + _JOIN + store("%sum"),
    "written, join under a guard": _PIECE + under("%x", "%c1", _JOIN + store("%sum")),
    "written, return of a thread": _PIECE + returns_if("%t", "%c1") + _JOIN + store("%sum"),
    "written, return of a piece": _PIECE + returns_if("%from", "%c1") + _JOIN + store("%sum"),
}


def compiled(body, split):
    text = _KERNEL.replace("BODY", body).replace("OPTIONS", f"split = {split}")
    return clc.compile(text, "sm_90", filename="kernel.mlir")


@pytest.mark.parametrize("name", CUT)
def test_cut_tiles_give_what_whole_tiles_give(name):
    data, outs = np.random.default_rng(0).integers(-99, 99, 64), np.zeros((2, 12), np.int64)
    for out, split in zip(outs, ("false", "true"), strict=True):
        kernel = compiled(CUT[name], split)
        assert kernel.signature.convention.splits == (split == "true")
        clc.check(kernel, data, out, 41, grid=3, schedules=2, force_cuts=True)
    assert outs[0].any() and (outs[0] == outs[1]).all()


@pytest.mark.parametrize(
    ("body", "line", "cause"),
    [
        (loop(update="arith.subi %v, %s : i64") + store(), "%next =", "is not a sum"),
        (loop(load=_LOAD + store("%s")), "memref.store %s", "stores the running value"),
        (loop(load=_LOAD + store("%v")), "memref.store %v", "not proved to be apart"),
        (_THREAD_INDEX_FROM_MEMORY, "memref.store %v", "not proved to be apart"),
        (_EXCHANGES_THROUGH_OUTPUT + loop() + _STORES_WHAT_IT_SAW, "store %seven", "barrier"),
        (_BARRIER_BESIDE_A_WRITE + loop() + _STORES_WHAT_IT_SAW, "scf.if", "barrier"),
        (
            _COUNTS_TO_THREAD_INDEX + returns_if("%counted", "%c1") + loop() + store(),
            "scf.for",
            "only some threads",
        ),
        (loop("%c0 to %c4 step %c1") + store(), "scf.for", "only 4 iterations"),
        (returns_if("%t", "%c1") + loop() + store(), "scf.for", "only some threads"),
    ],
)
def test_a_tile_that_stays_whole_warns_once_at_its_line(body, line, cause):
    with pytest.warns(RuntimeWarning, match=f"leaves the tiles whole.*{cause}") as found:
        kernel = compiled(body, "true")
    (warning,) = found
    assert line in _KERNEL.replace("BODY", body).splitlines()[warning.lineno - 1]
    assert re.sub(r"\.loc.*", "", kernel.ptx) == re.sub(r"\.loc.*", "", compiled(body, "false").ptx)
