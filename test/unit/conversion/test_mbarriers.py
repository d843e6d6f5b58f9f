"""A kernel that sets up its own mbarriers gets the loop, which invalidates them after each tile."""

import numpy as np
import pytest

import clc_passes as clc
from clc_passes.conversion.renewal import MbarrierRenewal
from clc_passes.sim import RuleError

TILES, THREADS = 9, 64
KERNEL = """
gpu.module @kernels {
  llvm.mlir.global internal @buffer() {addr_space = 3 : i32, alignment = 128}
    : !llvm.array<64 x i32>
  llvm.mlir.global internal @barriers() {addr_space = 3 : i32, alignment = 8} : !llvm.array<4 x i64>
  gpu.func @copy(%x: !llvm.ptr<1>, %out: !llvm.ptr<1>) kernel
      attributes {known_block_size = array<i32: 64, 1, 1>} {
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c4 = arith.constant 4 : i32
    %c64 = arith.constant 64 : i32
    %bytes = arith.constant 256 : i32
    %thread = nvvm.read.ptx.sreg.tid.x : i32
    %is_first = arith.cmpi eq, %thread, %c0 : i32
    %buffer = llvm.mlir.addressof @buffer : !llvm.ptr<3>
    %barriers = llvm.mlir.addressof @barriers : !llvm.ptr<3>
    %barrier = llvm.getelementptr %barriers[1] : (!llvm.ptr<3>) -> !llvm.ptr<3>, i64
    %tile = nvvm.read.ptx.sreg.ctaid.x : i32
    %is_skipped = arith.cmpi eq, %tile, %c4 : i32
    cf.cond_br %is_skipped, ^done, ^work
  ^work:
    SET_UP
    gpu.barrier
    %start = arith.muli %tile, %c64 : i32
    scf.if %is_first {
      %from = llvm.getelementptr %x[%start] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i32
      nvvm.mbarrier.arrive.expect_tx %barrier, %bytes : !llvm.ptr<3>, i32
      nvvm.cp.async.bulk.shared.cluster.global %buffer, %from, %barrier, %bytes
        : !llvm.ptr<3>, !llvm.ptr<1>
    }
    WAIT
    %own = llvm.getelementptr %buffer[%thread] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i32
    %value = llvm.load %own : !llvm.ptr<3> -> i32
    %index = arith.addi %start, %thread : i32
    %to = llvm.getelementptr %out[%index] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i32
    llvm.store %value, %to : i32, !llvm.ptr<1>
    gpu.return
  ^done:
    gpu.return
  }
}"""
WAIT = "nvvm.mbarrier.try_wait.parity %barrier, %c0, %c64 : !llvm.ptr<3>, i32, i32"
INIT = "nvvm.mbarrier.init {}, %c1 : !llvm.ptr<3>, i32"
AT = "%at = llvm.getelementptr %barriers[{}] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i64\n"
ASSEMBLY = """llvm.inline_asm has_side_effects "{}", "r,r,b" %barriers, %c1, {}
    : (!llvm.ptr<3>, i32, i1) -> ()"""
SET_UPS = {
    "one thread": f"scf.if %is_first {{ {INIT.format('%barrier')} }}",
    "predicate": "nvvm.mbarrier.init %barrier, %c1, predicate = %is_first : !llvm.ptr<3>, i32, i1",
    "every thread": INIT.format("%barrier"),
    "one warp": f"""%c32 = arith.constant 32 : i32
        %is_low = arith.cmpi ult, %thread, %c32 : i32
        scf.if %is_low {{ {INIT.format("%barrier")} }}""",
    "a thread for each": f"""%is_low = arith.cmpi ult, %thread, %c4 : i32
        scf.if %is_low {{ {AT.format("%thread")} {INIT.format("%at")} }}""",
    "loop": f"""scf.if %is_first {{ scf.for %i = %c1 to %c4 step %c1 : i32 {{
        {AT.format("%i")} {INIT.format("%at")} }} }}""",
    "a thread by the tile": f"""%is_own = arith.cmpi eq, %thread, %tile : i32
        scf.if %is_own {{ {INIT.format("%barrier")} }}""",
    "assembly": "%is_other = arith.cmpi ne, %thread, %c0 : i32\n"
    + ASSEMBLY.format("@!$2 mbarrier.init.shared::cta.b64 [$0+8], $1;", "%is_other"),
}


def compiled(set_up, target="sm_90a", strategy="auto", wait=WAIT):
    text = KERNEL.replace("SET_UP", set_up).replace("WAIT", wait)
    return clc.compile(text, target, strategy, make_persistent=True)


def check(kernel):
    x = np.arange(TILES * THREADS, dtype=np.int32).reshape(TILES, -1)
    out = np.zeros_like(x)
    # Through the PTX alone, where many threads may run one `init`, as on the hardware.
    kernel.ptx_simulator.explore(x, out, grid=TILES, workers=2, schedules=3)
    np.testing.assert_array_equal(out, x * (np.arange(TILES) != 4)[:, None])


@pytest.mark.parametrize(("target", "strategy"), [("sm_90a", "atomic"), ("sm_100a", "clc")])
@pytest.mark.parametrize("name", SET_UPS)
def test_each_way_to_set_one_up(name, target, strategy):
    kernel = compiled(SET_UPS[name], target)
    assert kernel.strategy == strategy
    check(kernel)


def test_the_mlir_simulator_takes_it_too():
    x = np.ones(TILES * THREADS, np.int32)
    out = np.zeros_like(x)
    compiled(SET_UPS["loop"], strategy="static").simulate(x, out, grid=TILES, workers=2)
    assert out.sum() == (TILES - 1) * THREADS


def test_the_checker_would_see_a_missing_invalidation(monkeypatch):
    monkeypatch.setattr(MbarrierRenewal, "invalidate", lambda *_: None)
    with pytest.raises(RuleError, match="mbarrier"):
        check(compiled(SET_UPS["one thread"]))


def test_a_plain_grid_gets_no_invalidation():
    assert "mbarrier.inval" not in compiled(SET_UPS["one thread"], strategy="grid").ptx


@pytest.mark.parametrize(
    "wait",
    [
        "",
        f"%is_early = arith.cmpi ult, %tile, %c4 : i32\n scf.if %is_early {{ {WAIT} }}",
        "%is_late = arith.cmpi ugt, %tile, %c4 : i32\n cf.cond_br %is_late, ^done, ^on\n ^on:\n"
        + WAIT,
        f"""scf.for %i = %c0 to %tile step %c1 : i32 {{ {WAIT}
          scf.if %is_first {{ nvvm.cp.async.bulk.shared.cluster.global %buffer, %x, %barrier, %bytes
            : !llvm.ptr<3>, !llvm.ptr<1> }} }}""",
    ],
    ids=["none", "some tiles", "return", "one copy ahead"],
)
def test_a_copy_that_may_outlast_its_tile_keeps_the_kernel_plain(wait):
    assert compiled(SET_UPS["one thread"], wait=wait).strategy == "grid"
    with pytest.raises(clc.CompileError, match="may still signal its mbarrier"):
        compiled(SET_UPS["one thread"], strategy="atomic", wait=wait)


def test_a_phase_that_is_carried_is_refused():
    text = """gpu.module @m { gpu.func @k(%barrier: !llvm.ptr<3>, %c1: i32) kernel {
      %last = "clc.persistent_loop"(%c1) ({ ^bb0(%x: index, %y: index, %z: index, %phase: i32):
        nvvm.mbarrier.init %barrier, %c1 : !llvm.ptr<3>, i32
        nvvm.mbarrier.try_wait.parity %barrier, %phase, %c1 : !llvm.ptr<3>, i32, i32
        %next = arith.xori %phase, %c1 : i32
        "clc.yield"(%next) : (i32) -> () }) : (i32) -> i32
      gpu.return } }"""
    with pytest.raises(clc.CompileError, match="waits for a phase from beyond one tile"):
        clc.compile(text, "sm_90a")


def test_nvgpus_barriers():
    text = """
    !group = !nvgpu.mbarrier.group<memorySpace = #gpu.address_space<workgroup>, num_barriers = 2>
    gpu.module @m { gpu.func @k(%out: memref<?xindex>) kernel
        attributes {known_block_size = array<i32: 64, 1, 1>} {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c2 = arith.constant 2 : index
      %c64 = arith.constant 64 : index
      %even = arith.constant false
      %thread = gpu.thread_id x
      %is_first = arith.cmpi eq, %thread, %c0 : index
      %group = nvgpu.mbarrier.create -> !group
      scf.for %i = %c0 to %c2 step %c1 {
        nvgpu.mbarrier.init %group[%i], %c64, predicate = %is_first : !group
      }
      gpu.barrier
      nvgpu.mbarrier.arrive.expect_tx %group[%c1], %c0 : !group
      nvgpu.mbarrier.try_wait.parity %group[%c1], %even, %c64 : !group
      %index = gpu.global_id x
      memref.store %index, %out[%index] : memref<?xindex>
      gpu.return } }"""
    kernel, out = clc.compile(text, "sm_90a", make_persistent=True), np.zeros(TILES * 64, np.int64)
    clc.check(kernel, out, grid=TILES, schedules=2)
    assert kernel.strategy == "atomic" and kernel.ptx.count("mbarrier.inval") == 2
    np.testing.assert_array_equal(out, np.arange(TILES * 64))
