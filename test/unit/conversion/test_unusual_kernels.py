"""Kernels off the common path: each must come out right, or be refused with its cause."""

import re
from pathlib import Path

import numpy as np
import pytest

import clc_passes as clc


def kernel(body, parameters="", attributes="", before=""):
    return f"""gpu.module @m {{ {before}
      gpu.func @k({parameters}) kernel attributes {{{attributes}}} {{
        {body}
        gpu.return
      }}
    }}"""


def loop(body="", attributes=""):
    return f"""
    "clc.persistent_loop"() ({{
    ^bb0(%x: index, %y: index, %z: index):
      {body}
      "clc.yield"() : () -> ()
    }}) {{{attributes}}} : () -> ()
    """


def launched(grid, clusters="", attributes=""):
    sizes = "\n".join(f"%c{n} = arith.constant {n} : index" for n in {1, 2, 4, *grid})
    return f"""module attributes {{gpu.container_module}} {{
      {kernel(loop(), attributes=attributes)}
      func.func @host() {{
        {sizes}
        gpu.launch_func @m::@k {clusters} blocks in ({", ".join(f"%c{n}" for n in grid)})
            threads in (%c1, %c1, %c1)
        return
      }}
    }}"""


@pytest.mark.parametrize("strategy", ["clc", "atomic", "static", "grid"])
def test_a_barrier_between_a_tile_s_load_and_store_is_not_hoisted(strategy):
    reverse_in_place = """
        %b = gpu.block_id x
        %t = gpu.thread_id x
        %last = arith.constant 3 : index
        %v = memref.load %rows[%b, %t] : memref<?x4xi32>
        gpu.barrier
        %other = arith.subi %last, %t : index
        memref.store %v, %rows[%b, %other] : memref<?x4xi32>"""
    text = kernel(reverse_in_place, "%rows: memref<?x4xi32>")
    rows = np.arange(40, dtype=np.int32).reshape(10, 4)
    expected = rows[:, ::-1].copy()
    clc.compile(text, "sm_100a", strategy, make_persistent=True).simulate(rows, grid=10, block=4)
    np.testing.assert_array_equal(rows, expected)


USE_SLOT = """
    memref.store %x, %slot[%y] : {0}
    %v = memref.load %slot[%z] : {0}
    memref.store %v, %out[%x] : memref<?xindex>"""


def test_a_stack_slot_of_dynamic_size_is_freed_after_each_tile():
    body = "%slot = memref.alloca(%n) : memref<?xindex>" + USE_SLOT.format("memref<?xindex>")
    ptx = clc.compile(kernel(loop(body), "%out: memref<?xindex>, %n: index"), "sm_100a").ptx
    assert re.findall(r"stack\w+|alloca", ptx) == ["stacksave", "alloca", "stackrestore"]


def test_a_fixed_stack_slot_comes_before_the_scheduler_s_first_branch():
    body = "%slot = memref.alloca() : memref<4xindex>" + USE_SLOT.format("memref<4xindex>")
    text = kernel(loop(f"scf.if %on {{ {body} }}"), "%out: memref<?xindex>, %on: i1")
    llvm = clc.compile(text, "sm_100a").llvm
    assert llvm.index(" alloca ") < llvm.index(" br ")


def test_shared_memory_is_known_by_any_spelling_of_its_address_space():
    table = "memref<4xindex, 3 : index>"
    body = f"%table = memref.get_global @table : {table}\n memref.store %x, %table[%y] : {table}"
    text = kernel(loop(body), before=f'memref.global "private" @table : {table} = uninitialized')
    assert "bar.sync" in clc.compile(text, "sm_90", "static").ptx


def test_roles_under_a_condition_for_waves_of_64():
    body = f"""
        %t = gpu.thread_id x
        %wave = arith.constant 64 : index
        %first = arith.cmpi ult, %t, %wave : index
        scf.if %first {{ {loop("", "warps = array<i32: 0, 1>")} }}
        else {{ {loop("", "warps = array<i32: 1, 1>")} }}"""
    text = kernel(body, attributes="known_block_size = array<i32: 128, 1, 1>")
    assert clc.compile(text, "gfx942", "static").strategy == "static"
    with pytest.raises(clc.CompileError, match="keeps thread 32 out"):
        clc.compile(text, "sm_90", "static")


def test_the_loop_s_name_in_a_location_is_no_loop():
    body = '%c = arith.constant 0 : i32 loc("clc.persistent_loop")\n func.call @f() : () -> ()'
    text = kernel(loop(body), before="func.func @f() { return }")
    assert clc.compile(text, "sm_90", filename=Path("k.mlir")).strategy == "atomic"


@pytest.mark.parametrize("parameter", ["!llvm.ptr {llvm.byval = i128}", "memref<4xi8, 3>"])
def test_an_array_is_not_passed_for_a_struct_or_for_shared_memory(parameter):
    compiled = clc.compile(kernel(loop(), f"%p: {parameter}"), "sm_90")
    with pytest.raises(clc.LaunchError, match="cannot be passed from Python"):
        compiled.simulate(np.zeros(4, np.int8), grid=1, block=1)


def asm(text):
    return f'llvm.inline_asm has_side_effects "{text}", "" : () -> ()'


def aliases(count, uses):
    chain = (f"#a{n + 1} = [{', '.join([f'#a{n}'] * uses)}]\n" for n in range(count))
    return "#a0 = [1]\n" + "".join(chain)


EXIT_BEFORE_LOOP = f"""
    %t = nvvm.read.ptx.sreg.tid.x : i32
    %odd = arith.trunci %t : i32 to i1
    cf.cond_br %odd, ^exit, ^loop
  ^loop:
    {loop()}
    cf.br ^end
  ^exit:
    nvvm.exit
    llvm.unreachable
  ^end:"""
FUNCTION_TABLE = """
    llvm.func @tile() -> i32 {
      %b = nvvm.read.ptx.sreg.ctaid.x : i32
      llvm.return %b : i32
    }
    llvm.mlir.global internal constant @table() : !llvm.ptr {
      %f = llvm.mlir.addressof @tile : !llvm.ptr
      llvm.return %f : !llvm.ptr
    }"""
PAIRS = "known_cluster_size = array<i32: 2, 1, 1>"
ROLES_AFTER_SCF_TO_CF = f"""
    %t = nvvm.read.ptx.sreg.tid.y : i32
    %second = arith.trunci %t : i32 to i1
    cf.cond_br %second, ^second, ^first
  ^first:
    {loop("", "warps = array<i32: 0, 1>")}
    gpu.return
  ^second:
    {loop("", "warps = array<i32: 1, 1>")}"""
REFUSALS = {
    "lower them before --convert-scf-to-cf": kernel(ROLES_AFTER_SCF_TO_CF),
    "lets some threads skip the persistent loop": kernel(EXIT_BEFORE_LOOP),
    "ends the thread": kernel(loop(asm("{exit;}"))),
    "signal on the worker's first tile": kernel(loop(asm("griddepcontrol.launch_dependents;"))),
    "would take tiles": kernel(loop(asm("clusterlaunchcontrol.try_cancel.async [a], [b];"))),
    "is in a function that a persistent kernel calls": kernel(
        loop("%table = llvm.mlir.addressof @table : !llvm.ptr"), before=FUNCTION_TABLE
    ),
    "did you mean 'known_cluster_size'": kernel(loop(), "", PAIRS.replace("cluster", "clustr")),
    "parameters do not end in": kernel("", "", 'clc.launch = {strategy = "static"}'),
    "has a loop and 'clc.launch'": kernel(loop(), "", 'clc.launch = {strategy = "clc"}'),
    "expects 'clc.launch' to be": kernel("", "", 'clc.launch = {strategy = "auto"}'),
    "needs 232544 bytes of shared": kernel(loop(), "", "clc.dynamic_shared_memory = 232448 : i32"),
    "a name that PTX cannot spell": kernel(loop()).replace("@k", '@"a-b"'),
    "make it a 'gpu.func'": "func.func @k() attributes {gpu.kernel} { return }",
    "size y must be from 0 to 65535": launched((1, 65536, 1)),
    "at most 2147483647 tiles": launched((2**30, 4, 1)),
    "must be a multiple of the cluster shape": launched((3, 1, 1), attributes=PAIRS),
    "launches other clusters": launched((4, 1, 1), "clusters in (%c4, %c1, %c1)", PAIRS),
    "aliases nest more than 256 deep": aliases(100_000, uses=1),
    "this alias stands for over": aliases(60, uses=2),
    "over 1024 operators": f"#map = affine_map<(d0) -> ({'- ' * 200_000}d0)>",
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_refusal_names_its_place_and_cause(cause):
    with pytest.raises(clc.CompileError, match=rf"^<string>:\d+:\d+: error: .*{re.escape(cause)}"):
        clc.compile(REFUSALS[cause], "sm_90")


def test_a_helper_process_that_cannot_start_is_not_blamed_on_ptxas(monkeypatch):
    monkeypatch.setattr("clc_passes.compiler.worker._idle", [])
    monkeypatch.setattr("sys.executable", "/no/such/python")
    with pytest.raises(clc.CompileError, match="could not start LLVM's back end"):
        clc.compile(kernel(loop()), "sm_90")
