"""The named barriers and the tensor memory that a kernel takes."""

import pytest

import clc_passes as clc
from clc_passes.analysis.code import KernelCode
from clc_passes.analysis.named_barriers import free_barrier
from clc_passes.analysis.tensor_memory import tensor_memory_blocks
from clc_passes.compiler import source
from clc_passes.dialect.kernel import kernels_in
from clc_passes.hardware.targets import find_target
from clc_passes.ir.symbols import Callees

RELINQUISH = "nvvm.tcgen05.relinquish_alloc_permit\n"
STORE = "llvm.store %t, %p : i32, !llvm.ptr<1>\n"
JOIN = """%c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %end = arith.index_cast %n : i32 to index
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %from, %to = "clc.split_range"(%c0, %end, %c1) : (index, index, index) -> (index, index)
      %part = scf.for %i = %from to %to step %c1 iter_args(%sum = %zero) -> i32 {
        %next = arith.addi %sum, %one : i32
        scf.yield %next : i32
      }
      %total = "clc.join_pieces"(%part) ({}) : (i32) -> i32
      llvm.store %total, %p : i32, !llvm.ptr<1>
      "clc.yield"() : () -> ()
    }) {warps = array<i32: 0, 1>} : () -> ()
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      OTHER
      %unused = arith.constant 0 : i32
      "clc.yield"() : () -> ()
    }) {warps = array<i32: 1, 1>, issuer} : () -> ()"""


def asm(text):
    return f'llvm.inline_asm has_side_effects "{text}", "" : () -> ()\n'


def barrier(number):
    return f"""%id{number} = arith.constant {number} : i32
        nvvm.barrier id = %id{number} number_of_threads = %i32\n"""


def alloc(columns, name=""):
    return f"""%n{columns}{name} = arith.constant {columns} : i32
        nvvm.tcgen05.alloc %s, %n{columns}{name} : !llvm.ptr<3>, i32\n"""


def dealloc(columns):
    return f"""%at{columns} = llvm.load %s : !llvm.ptr<3> -> !llvm.ptr<6>
        nvvm.tcgen05.dealloc %at{columns}, %n{columns} : !llvm.ptr<6>, i32\n"""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("gpu.barrier", 1),
        (barrier(1) + barrier(3), 2),
        (asm("bar.sync 1, 32; barrier.cta.arrive.aligned 2, 64; bar.warp.sync 3;"), 3),
        (asm("{ .reg .pred p; .reg .b32 r; bar.red.popc.u32 r, 1, 32, p; }"), 2),
        ("func.call @waits() : () -> ()", 2),
        ("".join(map(barrier, range(16))), None),
        ("nvvm.barrier id = %n number_of_threads = %i32", None),
        (asm("{ .reg .b32 r; bar.sync r, 32; }"), None),
        ("func.call @unseen() : () -> ()", None),
    ],
    ids=range(9),
)
def test_the_lowest_barrier_that_is_proved_free(written, body, expected):
    waits = f"func.func @waits() {{ {asm('bar.sync 1, 32;')} return }}"
    module = source.parse(written(body, f"{waits}\nfunc.func private @unseen()").text, "k.mlir")
    (kernel,) = kernels_in(module)
    assert free_barrier(KernelCode(kernel, Callees(kernel.parent))) == expected


@pytest.mark.parametrize(
    ("other_role", "taken"),
    [
        ("", 1),
        (barrier(1) + barrier(15), 2),
        ("nvvm.barrier id = %n number_of_threads = %i32", 15),
    ],
    ids=["none", "constant", "computed"],
)
def test_the_barrier_of_a_roles_join(written, other_role, taken):
    text = written(JOIN.replace("OTHER", other_role)).text
    ptx = clc.compile(text.replace("%b = ", "// "), "sm_120a").ptx
    assert ptx.count(f".sync \t{taken}, 32;") >= 2


@pytest.mark.parametrize(
    ("body", "target", "expected"),
    [
        (STORE, "sm_100a", 1),
        (alloc(128) + RELINQUISH + STORE, "sm_100a", 4),
        (alloc(128) + alloc(32) + "gpu.barrier\n" + RELINQUISH + STORE, "sm_100a", 3),
        (alloc(64) + RELINQUISH, "sm_107a", 9),
        (alloc(32) + RELINQUISH + barrier(7), "sm_103a", 4),
        (asm("tcgen05.alloc.cta_group::1.sync.aligned.b32 [0], 256;") + RELINQUISH, "sm_100a", 2),
        (alloc(128) + STORE, "sm_100a", 1),
        (alloc(128) + STORE + RELINQUISH, "sm_100a", 1),
        ("nvvm.tcgen05.alloc %s, %n : !llvm.ptr<3>, i32\n" + RELINQUISH, "sm_100a", 1),
    ],
    ids=range(9),
)
def test_the_blocks_that_share_tensor_memory(written, body, target, expected):
    module = source.parse(written(body).text, "k.mlir")
    (kernel,) = kernels_in(module)
    assert tensor_memory_blocks(kernel, find_target(target)) == expected


def test_a_tile_may_not_repeat_allocations_of_two_sizes(written):
    equal = written(alloc(128) + alloc(128, "b") + dealloc(128), loop="")
    assert equal.choice() == ("clc", "")
    shrinking = written(alloc(256) + dealloc(256) + alloc(128) + dealloc(128), loop="")
    with pytest.raises(clc.CompileError, match="256 columns of tensor memory after the last"):
        shrinking.lowered()
    assert shrinking.choice("grid") == ("grid", "")
