"""A faulty kernel or call gets a located error, and never hangs or crashes the process."""

import re
from pathlib import Path

import numpy as np
import pytest

from clc_passes.errors import LaunchError
from clc_passes.sim import RuleError
from clc_passes.sim.engine.rules import ERRORS, WARNINGS

POINTER = "%p: !llvm.ptr<1>"


@pytest.mark.parametrize(
    "access",
    [
        "%v = memref.load %out[%c64] : memref<?xi32>",
        "memref.store %i1, %out[%minus] : memref<?xi32>",
        "%v = memref.atomic_rmw addi %i1, %out[%huge] : (i32, memref<?xi32>) -> i32",
        "%v = vector.load %out[%near] : memref<?xi32>, vector<4xi32>",
        "vector.store %ones, %out[%near] : memref<?xi32>, vector<4xi32>",
        "vector.maskedstore %out[%near], %yes, %ones : memref<?xi32>, vector<4xi1>, vector<4xi32>",
        "vector.scatter %out[%c64][%ones], %yes, %ones "
        ": memref<?xi32>, vector<4xi32>, vector<4xi1>, vector<4xi32>",
        "vector.transfer_write %ones, %out[%near] {in_bounds = [true]} "
        ": vector<4xi32>, memref<?xi32>",
    ],
)
def test_memref_access_out_of_bounds(kernel, access):
    padded = np.zeros(128, np.int32)
    kernel(f"""
        %minus = arith.constant -1 : index
        %huge = arith.constant 0x4000000000000000 : index
        %near = arith.constant 61 : index
        %ones = arith.constant dense<1> : vector<4xi32>
        %yes = arith.constant dense<true> : vector<4xi1>
        {access} // here
    """).breaks("out-of-bounds", padded[32:96])
    assert not padded.any()


def test_each_axis_is_checked_by_itself(kernel):
    load = kernel("%v = memref.load %m[%c0, %c4] : memref<?x4xi32> // here", "%m: memref<?x4xi32>")
    message = load.breaks("out-of-bounds", np.zeros((8, 4), np.int32))
    assert "index 4 on axis 1 of memref<?x4xi32>, whose size is 4" in message
    assert "of block (0, 0, 0)" in message and "seed 3 replays" in message


@pytest.mark.parametrize(
    ("offset", "rule", "words"),
    [
        (256, "out-of-bounds", "4 bytes at byte 256 of argument 0 (256 bytes)"),
        (-4, "out-of-bounds", "at byte -4 of argument 0"),
        (2, "misaligned", "not aligned to 4 bytes"),
    ],
)
def test_raw_global_pointer(kernel, offset, rule, words):
    body = f"""
        %q = llvm.getelementptr %p[{offset}] : (!llvm.ptr<1>) -> !llvm.ptr<1>, i8
        llvm.store %i1, %q : i32, !llvm.ptr<1> // here
    """
    assert words in kernel(body, POINTER).breaks(rule)


@pytest.mark.parametrize("space", ["", "<1>", "<3>"])
@pytest.mark.parametrize("address", [0, -4])
def test_wild_pointer(kernel, space, address):
    kernel(f"""
        %n = arith.constant {address} : i64
        %p = llvm.inttoptr %n : i64 to !llvm.ptr{space}
        llvm.store %i1, %p : i32, !llvm.ptr{space} // here
    """).breaks("out-of-bounds")


def test_raw_shared_pointer(kernel):
    message = kernel("""
        %p = llvm.getelementptr %slot[64] : (!llvm.ptr<3>) -> !llvm.ptr<3>, i32
        llvm.store %i1, %p : i32, !llvm.ptr<3> // here
    """).breaks("out-of-bounds")
    assert "at byte 256 of @smem, which has 256" in message


def test_read_only_array(kernel):
    frozen = np.zeros(4, np.int32)
    frozen.flags.writeable = False
    kernel("memref.store %i1, %out[%c0] : memref<?xi32> // here").breaks("read-only", frozen)
    assert not frozen.any()


@pytest.mark.parametrize("op", ["divui", "divsi", "remui", "remsi"])
def test_division_by_zero(kernel, op):
    kernel(f"""
        %q = arith.{op} %i1, %tid : i32 // here
        memref.store %q, %out[%t] : memref<?xi32>
    """).breaks("division-by-zero")


def test_signed_division_overflow_wraps(kernel):
    divide = kernel(
        """
        %v = vector.load %out[%c0] : memref<?xi32>, vector<2xi32>
        %w = vector.load %out[%c2] : memref<?xi32>, vector<2xi32>
        %q = arith.divsi %v, %w : vector<2xi32>
        vector.store %q, %out[%c0] : memref<?xi32>, vector<2xi32>
    """,
        block=1,
    )
    assert divide.run(np.array([-(2**31), 6, -1, -1], np.int32))[:2].tolist() == [-(2**31), -6]
    divide.breaks("division-by-zero", np.array([1, 1, 1, 0], np.int32))


def test_trap_and_assertion(kernel):
    kernel("llvm.intr.trap // here").breaks("trap")
    assert "only the first" in kernel('cf.assert %first, "only the first" // here').breaks("trap")


LOAD = "memref.load %out[%c0] : memref<?xi32>"
POLL = "memref.atomic_rmw addi %i0, %out[%c0] : (i32, memref<?xi32>) -> i32"
RAISE = "%old = memref.atomic_rmw addi %i1, %out[%c0] : (i32, memref<?xi32>) -> i32"
SPIN = """
    scf.while : () -> () {{ // here
      {step}
      %v = {read}
      %again = arith.cmpi eq, %v, %i0 : i32
      scf.condition(%again)
    }} do {{ scf.yield }}
"""


def test_endless_loop_ends_by_default(kernel):
    # An op counts as many iterations do, so these reach the limit much sooner.
    spin = SPIN.format(read=LOAD, step="nvvm.pmevent id = 1\n" * 8).replace("// here", "")
    message = kernel(spin).breaks("endless-loop", seeds=[0])
    assert "max_steps" in message


def test_endless_loop_of_plain_ops(kernel):
    kernel(SPIN.format(read=LOAD, step="").replace("// here", "")).breaks(
        "endless-loop", max_steps=1000
    )


def test_touching_new_memory_is_progress(kernel):
    sweep = kernel(
        """
        %size = memref.dim %out, %c0 : memref<?xi32>
        scf.for %i = %c0 to %size step %c16 {
          %at = arith.remui %i, %period : index
          memref.store %i1, %out[%at] : memref<?xi32>
          gpu.barrier
        }
    """,
        "%out: memref<?xi32>, %period: index",
    )
    assert sweep.run(np.zeros(16_000, np.int32), 16_000, max_steps=20).sum() == 1000
    sweep.breaks("endless-loop", np.zeros(16_000, np.int32), 64, max_steps=20)


def test_long_count_is_not_endless(kernel):
    hashes = kernel(
        """
        %r = scf.for %i = %c0 to %n step %c1 iter_args(%h = %tid) -> i32 {
          %next = arith.addi %h, %i3 : i32
          scf.yield %next : i32
        }
        gpu.barrier
        memref.store %r, %out[%t] : memref<?xi32>
    """,
        "%out: memref<?xi32>, %n: index",
    )
    assert hashes.run(np.zeros(2, np.int32), 10**6, max_steps=1000).tolist() == [
        3_000_000,
        3_000_001,
    ]
    hashes.breaks("endless-loop", np.zeros(2, np.int32), 2**60, max_steps=1000, seeds=[0])


def test_endless_loop_through_a_barrier(kernel):
    kernel(SPIN.format(read=LOAD, step="gpu.barrier // here")).breaks(
        "endless-loop", max_steps=5000
    )


def test_spin_ends_once_another_block_runs(kernel):
    waits_for_block_1 = kernel(f"""
        %b = gpu.block_id x
        %late = arith.cmpi eq, %b, %c1 : index
        scf.if %late {{ {RAISE} }}
        {SPIN.format(read=POLL, step="")}
    """)
    for seed in (0, 1, -1):
        assert waits_for_block_1.run(grid=2, seed=seed)[0] == 2


@pytest.mark.parametrize("block", [2, 64])
def test_threads_that_exit_count_as_arrived(kernel, block):
    leaves = kernel(
        f"""
        %last = arith.constant {block - 1} : i32
        %writes = arith.cmpi eq, %tid, %last : i32
        scf.if %writes {{ llvm.store %i3, %data : i32, !llvm.ptr<3> }}
        scf.if %first {{
          gpu.barrier // here
          %v = llvm.load %data : !llvm.ptr<3> -> i32
          memref.store %v, %out[%c0] : memref<?xi32>
        }}
    """,
        block=block,
    )
    assert "is passed without thread" in leaves.warns("exit-before-barrier")
    assert leaves.run()[0] == 3


ARRIVE = "nvvm.barrier.arrive id = %i{} number_of_threads = %i64"
SYNC = (
    '"nvvm.barrier"(%i{}, %i64) <{{operandSegmentSizes = array<i32: 1, 1, 0>}}> : (i32, i32) -> ()'
)


def test_second_arrive_must_follow_the_end_of_the_first(kernel):
    def two_warps(first, second):
        low = "%low = arith.cmpi ult, %tid, %i32 : i32"
        first, second = "\n".join(first), "\n".join(second)
        return kernel(f"{low}\nscf.if %low {{\n{first}\n}} else {{\n{second}\n}}", block=64)

    arrive, wait, nap = ARRIVE.format(1), SYNC.format(1), "nvvm.nanosleep %i1\n" * 20
    two_warps([arrive, nap, f"{arrive} // here"], [wait, wait]).breaks("barrier-phase")
    # Warp 1 answers too early: before its wait, and not after it.
    early = two_warps([arrive, SYNC.format(2), nap, arrive], [ARRIVE.format(2), wait, wait])
    early.breaks("barrier-phase")
    two_warps([arrive, SYNC.format(2), arrive], [wait, ARRIVE.format(2), wait]).passes()


def test_one_warp_at_two_barriers(kernel):
    store = "memref.store %i1, %out[%t] : memref<?xi32>"
    kernel(f"scf.if %first {{ gpu.barrier\n{store} }} else {{ gpu.barrier }}").breaks(
        "divergent-barrier"
    )


def test_deadlock_names_every_waiter_and_the_barrier(kernel):
    message = kernel(
        """
        scf.if %first { nvvm.mbarrier.init %full, %i1 : !llvm.ptr<3>, i32 }
        gpu.barrier
        %low = arith.cmpi ult, %tid, %i32 : i32
        scf.if %low {
          nvvm.mbarrier.try_wait.parity %full, %i0, %i64 : !llvm.ptr<3>, i32, i32 // here
        }
        gpu.barrier
    """,
        block=64,
    ).breaks("deadlock", seeds=[0])
    assert "keeps threads 0-31 of block (0, 0, 0) waiting" in message
    assert "threads 32-63 of block (0, 0, 0) at 'nvvm.barrier0'" in message
    assert "is in phase 0, and lacks 1 of 1 arrivals" in message


def test_lane_outside_its_mask(kernel):
    kernel("nvvm.bar.warp.sync %i1 : i32 // here").breaks("warp-mask")


HALF_SHUFFLES = """
    %half = arith.constant 0xffff : i32
    %clamp = arith.constant 31 : i32
    %low = arith.cmpi ult, %tid, %i16 : i32
    scf.if %low {{
      %v = nvvm.shfl.sync down %half, %tid, %i1, %clamp : i32 -> i32 // here
      %sum = arith.addi %v, %tid : i32
      {use}
    }}
"""
KEEP = "memref.store %sum, %out[%t] : memref<?xi32>"


def test_shuffle_from_outside_the_mask_is_a_fault_only_if_it_is_used(kernel):
    def shuffles(use):
        return kernel(HALF_SHUFFLES.format(use=use), block=32)

    assert "reads lane 16" in shuffles(KEEP).breaks("warp-mask")
    unused = shuffles(f"scf.if %first {{ {KEEP} }}")
    unused.warns("undefined-lane")
    assert [it.rule for it in unused.explore().warnings] == ["undefined-lane"]
    with pytest.raises(RuleError, match=r"(?s)\[15\] is .*unstable-output.*takes no part"):
        shuffles(f"%some = arith.cmpi ne, %tid, %i0 : i32\nscf.if %some {{ {KEEP} }}").explore()


@pytest.mark.parametrize(
    ("body", "declarations", "name"),
    [
        ("nvvm.tcgen05.relinquish_alloc_permit", "", "tcgen05.relinquish_alloc_permit"),
        ('llvm.inline_asm has_side_effects "pmevent 1;", "" : () -> ()', "", "pmevent 1;"),
        ('nvvm.inline_ptx "pmevent 2;"', "", "pmevent 2;"),
        ('llvm.call_intrinsic "llvm.nvvm.wgmma.fence.sync.aligned"() : () -> ()', "", "wgmma"),
        ("llvm.call @abort() : () -> ()", "llvm.func @abort()", "abort"),
        (
            "llvm.call @f() : () -> ()",
            "llvm.func @f() { llvm.call @f() : () -> ()\nllvm.return }",
            "recursive",
        ),
        (
            "%p = llvm.alloca %tid x i32 : (i32) -> !llvm.ptr\nllvm.store %i1, %p : i32, !llvm.ptr",
            "",
            "dynamic size",
        ),
    ],
)
def test_what_is_not_modelled_is_refused_by_name(kernel, body, declarations, name):
    with pytest.raises(RuleError, match=name) as caught:
        kernel(body, declarations=declarations)
    assert (caught.value.rule, caught.value.seed) == ("not-modelled", None)
    assert caught.value.location.startswith("hand.mlir:")


def test_a_shared_address_is_no_global_one(kernel):
    body = """%generic = llvm.addrspacecast %data : !llvm.ptr<3> to !llvm.ptr
        %global = llvm.addrspacecast %generic : !llvm.ptr to !llvm.ptr<1>
        llvm.store %i1, %global : i32, !llvm.ptr<1> // here"""
    assert "address in shared memory" in kernel(body, block=1).breaks("out-of-bounds")


def test_more_private_memory_than_a_gpu_gives(kernel):
    body = """%a = memref.alloca() : memref<100000000xi32>
        memref.store %tid, %a[%t] : memref<100000000xi32>"""
    with pytest.raises(LaunchError, match="allocas take 400000000 bytes in each thread"):
        kernel(body).simulator.run(np.zeros(4, np.int32), grid=1)


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        ([[1, 2]], {}, "argument 0 .* expected a NumPy array, found list"),
        ([np.zeros(4)], {}, "expected dtype int32 or uint32, found float64"),
        ([np.zeros(4, ">i4")], {}, "native byte order"),
        ([np.zeros(8, np.int32)[::2]], {}, "expected strides"),
        ([1, 2], {}, "takes 1 arguments"),
        ([], {"workers": 0}, "workers must be an integer of at least 1"),
        ([], {"seed": "a"}, "seed must be an integer"),
        ([], {"early_failure_rate": 1.5}, "from 0 to 1"),
        ([], {"dynamic_shared_memory": 2**20}, "more than the 232448 of sm_100a"),
        ([], {"pending": [1]}, "positions of array arguments"),
        ([], {"pending": 0}, r"such as \[0\], found 0"),
        ([], {"pending": [[0]]}, "must be a list of positions"),
        ([], {"grid": -1}, "grid size x"),
    ],
)
def test_bad_call(kernel, arguments, options, words):
    with pytest.raises(LaunchError, match=words):
        kernel("").run(*arguments, **options)


def test_simulator_is_usable_after_an_error(kernel):
    fill = kernel("gpu.barrier\nmemref.store %i1, %out[%t] : memref<?xi32>", block=64)
    fill.breaks("out-of-bounds", size=63)
    assert fill.run(size=64).all()


def test_the_manual_lists_every_rule():
    manual = Path(__file__).parents[4].joinpath("docs", "simulator.md").read_text("utf-8")
    table = manual.partition("| Rule | Broken when |")[2].partition("\n\n")[0]
    assert set(re.findall(r"^\| `(.*?)`", table, re.MULTILINE)) == set(ERRORS)
    table = manual.partition("| Warning | Given when |")[2].partition("\n\n")[0]
    assert set(re.findall(r"^\| `(.*?)`", table, re.MULTILINE)) == set(WARNINGS)


def test_spinning_on_a_straggler_is_not_endless(kernel):
    waits_for_warp_1 = kernel(
        """
        %late = arith.cmpi eq, %tid, %i32 : i32
        scf.if %late {
          scf.for %i = %c0 to %c16 step %c1 { nvvm.nanosleep %i1 }
          %old = memref.atomic_rmw addi %i1, %out[%c0] : (i32, memref<?xi32>) -> i32
        }
        scf.while : () -> () {
          nvvm.nanosleep %i1
          %v = memref.atomic_rmw addi %i0, %out[%c0] : (i32, memref<?xi32>) -> i32
          %again = arith.cmpi eq, %v, %i0 : i32
          scf.condition(%again)
        } do { scf.yield }
    """,
        block=33,
    )
    assert all(waits_for_warp_1.run(seed=seed, max_steps=20_000)[0] == 1 for seed in range(60))
