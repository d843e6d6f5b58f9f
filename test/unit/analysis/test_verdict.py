"""Which ordinary kernels are made persistent, and what their tiles are then given."""

import re

import numpy as np
import pytest

import clc_passes as clc
from clc_passes.helpers import Asm, define_helper

PAIRS = ", known_cluster_size = array<i32: 2, 1, 1>"
CLUSTER_BARRIER = "nvvm.cluster.arrive // here\nnvvm.cluster.wait"
SHUFFLE = "%w:2 = gpu.shuffle xor %t, %one, %i32 : i32 // here"
BARRIER = "gpu.barrier // here"
INIT = "nvvm.mbarrier.init %bar, %one : !llvm.ptr<3>, i32"
INVAL = "nvvm.mbarrier.inval %bar : !llvm.ptr<3>"
SLOT = "%slot = llvm.alloca %one x i32 : (i32) -> !llvm.ptr\n"


def asm(text):
    return f'llvm.inline_asm has_side_effects "{text}", "" : () -> () // here'


def after_return(value, rest, limit="%n"):
    """Those whose %v is not below the limit return."""
    return f"""{value}
        %stays = arith.cmpi ult, %v, {limit} : i32
        cf.cond_br %stays, ^stay, ^leave
      ^leave:
        gpu.return
      ^stay:
        {rest}"""


def load(pointer, type_="!llvm.ptr"):
    return f"%v = llvm.load {pointer} : {type_} -> i32"


THREAD, TILE = (f"%v = arith.addi {it}, %zero : i32" for it in ("%t", "%b"))
WARP = "%v = arith.divui %t, %i32 : i32"
_PLAIN = {
    "a barrier after a return": after_return(THREAD, BARRIER),
    "a barrier in assembly": after_return(THREAD, asm("bar.sync 0;")),
    "a barrier's intrinsic": after_return(
        THREAD,
        'llvm.call_intrinsic "llvm.nvvm.barrier.cta.sync.aligned.all"(%zero) : (i32) -> () // here',
    ),
    "a barrier with a count": after_return(
        WARP, "nvvm.barrier id = %one number_of_threads = %i32 // here"
    ),
    "a predicated barrier": asm("{ .reg .pred p; setp.lt.u32 p, %tid.x, 32; @p bar.sync 0; }"),
    "half of the barrier between tiles": asm("bar.sync 0, 32;"),
    "an arrival alone": "nvvm.barrier.arrive id = %one number_of_threads = %i32 // here",
    "a shuffle after a return": after_return(THREAD, SHUFFLE),
    "a thread's index in assembly": after_return(
        '%v = llvm.inline_asm "mov.u32 $0, %laneid;", "=r" : () -> i32', BARRIER
    ),
    "a value that passes through a barrier's assembly": after_return(
        '%v = llvm.inline_asm "bar.sync 0; mov.u32 $0, $1;", "=r,r" %t : (i32) -> i32', BARRIER
    ),
    "a ticket": after_return(
        "%v = llvm.atomicrmw add %p, %one monotonic : !llvm.ptr<1>, i32", BARRIER
    ),
    "a slot that some write": after_return(
        SLOT + "llvm.store %zero, %slot : i32, !llvm.ptr\n"
        "scf.if %first { llvm.store %n, %slot : i32, !llvm.ptr }\n" + load("%slot"),
        BARRIER,
    ),
    "a slot behind a stored pointer": after_return(
        SLOT
        + """%cell = llvm.alloca %one x !llvm.ptr : (i32) -> !llvm.ptr
        llvm.store %slot, %cell : !llvm.ptr, !llvm.ptr
        %again = llvm.load %cell : !llvm.ptr -> !llvm.ptr
        llvm.store %t, %again : i32, !llvm.ptr\n"""
        + load("%slot"),
        BARRIER,
    ),
    "a choice between constants": after_return(
        """cf.cond_br %first, ^other, ^join(%zero : i32)
        ^other:
          cf.br ^join(%one : i32)
        ^join(%v: i32):""",
        BARRIER,
    ),
    "a barrier in a loop of uneven length": f"""scf.for %i = %t to %n step %i32 : i32 {{
          {BARRIER}
        }}""",
    "an exit": "scf.if %first {\nnvvm.exit // here\n}",
    "the block's index in assembly": asm("{ .reg .b32 r; mov.u32 r, %ctaid.x; }"),
    "an unknown instruction": asm("{ .reg .b32 r; activemask.b32 r; }"),
    "an unknown intrinsic": '%v = llvm.call_intrinsic "llvm.nvvm.activemask"() : () -> i32 // here',
    "a signal": "nvvm.griddepcontrol launch_dependents // here",
    "more registers": "nvvm.setmaxregister increase 232 // here",
    "tensor memory": "nvvm.tcgen05.alloc %s, %i32 : !llvm.ptr<3>, i32 // here",
    "countless inits": f"scf.for %_ = %i32 to %n step %i32 : i32 {{\n{INIT} // here\n}}",
    "an inval of another barrier": f"{INIT} // here\n{INVAL.replace('%bar', '%s')}",
    "an inval that a return skips": f"{INIT} // here\n" + after_return(TILE, INVAL),
    "a cluster of no stated shape": CLUSTER_BARRIER,
}
_PLAIN_IN_PAIRS = {
    "a block that returns": after_return(TILE, CLUSTER_BARRIER),
    "a block that reads its own flag": after_return(load("%s", "!llvm.ptr<3>"), CLUSTER_BARRIER),
    "an arrival at the end": "nvvm.cluster.arrive // here",
}
_PLAIN_CALLS = {
    "an unknown function": ("llvm.call @f() : () -> () // here", "llvm.func @f()"),
    "the block's index in a function": (
        "%v = func.call @f() : () -> index",
        "func.func @f() -> index {\n%b = gpu.block_id x // here\nreturn %b : index }",
    ),
    "a barrier in a function that some call": (
        "scf.if %first { func.call @f() : () -> () }",
        f"func.func @f() {{\n{BARRIER}\nreturn }}",
    ),
    "a slot that a function fills": (
        after_return(SLOT + "llvm.call @f(%slot) : (!llvm.ptr) -> ()\n" + load("%slot"), BARRIER),
        """llvm.func @f(%slot: !llvm.ptr) {
          %t = nvvm.read.ptx.sreg.tid.x : i32
          llvm.store %t, %slot : i32, !llvm.ptr
          llvm.return
        }""",
    ),
}
PLAIN = (
    {name: {"body": body} for name, body in _PLAIN.items()}
    | {name: {"body": body, "attributes": PAIRS} for name, body in _PLAIN_IN_PAIRS.items()}
    | {name: {"body": body, "functions": it} for name, (body, it) in _PLAIN_CALLS.items()}
)


@pytest.mark.parametrize("case", PLAIN)
def test_what_is_not_proved_safe_stays_plain_or_is_refused_at_its_line(written, case):
    kernel = written(**PLAIN[case])
    strategy, reason = kernel.choice()
    assert strategy == "grid" and reason.startswith(kernel.marked)
    assert "clc.launch" not in str(kernel.lowered("grid"))
    with pytest.raises(clc.CompileError, match=f"^{kernel.marked}.*leave out strategy 'static'"):
        kernel.lowered("static")


_PERSISTENT = {
    "a return with nothing after it to wait": f"{BARRIER}\n{SHUFFLE}\n" + after_return(THREAD, ""),
    "a whole block returns": after_return(TILE, f"{BARRIER}\n{SHUFFLE}"),
    "a whole warp returns": after_return(WARP, SHUFFLE),
    "a loaded bound": after_return(load("%p", "!llvm.ptr<1>"), BARRIER),
    "a flag in shared memory": after_return(
        "scf.if %first { llvm.store %t, %s : i32, !llvm.ptr<3> }\ngpu.barrier\n"
        + load("%s", "!llvm.ptr<3>"),
        BARRIER,
    ),
    "a sum over the block": after_return(
        "%v = gpu.all_reduce add %t uniform {} : (i32) -> i32", BARRIER
    ),
    "a vote": after_return("%v = nvvm.vote.sync ballot %all, %first -> i32", SHUFFLE),
    "a slot with the tile in it": after_return(
        SLOT + "llvm.store %b, %slot : i32, !llvm.ptr\n" + load("%slot"), BARRIER
    ),
    "a barrier after paths join": f"""cf.cond_br %first, ^some, ^join
        ^some:
          cf.br ^join
        ^join:
          {BARRIER}""",
    "a barrier after a trap": f"""cf.cond_br %first, ^fails, ^passes
        ^fails:
          llvm.intr.trap
          llvm.unreachable
        ^passes:
          {BARRIER}""",
    "a barrier that is invalidated": f"""scf.if %first {{ {INIT} }}
        gpu.barrier
        scf.if %first {{ {INVAL} }}""",
    "arithmetic in assembly": '%v = llvm.inline_asm "popc.b32 $0, $1;", "=r,r" %t : (i32) -> i32',
}
PERSISTENT = {name: {"body": body} for name, body in _PERSISTENT.items()} | {
    "a whole cluster returns": {
        "body": after_return("%v = nvvm.read.ptx.sreg.clusterid.x : i32", CLUSTER_BARRIER),
        "attributes": PAIRS,
    },
    "libdevice": {
        "body": "%v = llvm.call @__nv_abs(%t) : (i32) -> i32",
        "functions": "llvm.func @__nv_abs(i32) -> i32",
    },
}


@pytest.mark.parametrize("case", PERSISTENT)
def test_what_is_safe_is_made_persistent(written, case):
    assert written(**PERSISTENT[case]).choice() == ("clc", "")


def test_assembly_that_fills_shared_memory_stays_in_the_tile(written):
    fill = asm("{ .shared .b32 sum; st.shared.b32 [sum], 0; bar.sync 0; }")
    text = str(written(fill).lowered("static"))
    assert text.index("scf.while") < text.index("st.shared")


def test_a_user_s_helper_is_judged_by_its_assembly(written):
    define_helper("clc.user.bits", Asm("popc.b32 $ctaid, 7;", {}, {"ctaid": "i32"}, pure=True))
    define_helper("clc.user.block", Asm("mov.u32 $x, %ctaid.x;", {}, {"x": "i32"}, pure=True))
    found = [written(f'%v = "clc.user.{it}"() : () -> i32').choice()[0] for it in ("bits", "block")]
    assert found == ["clc", "grid"]


def test_clusters_that_only_the_launch_states(written):
    kernel = written("")
    kernel.text = f"""module attributes {{gpu.container_module}} {{ {kernel.text}
      func.func @host(%p: !llvm.ptr<1>, %n: i32, %i: index) {{
        gpu.launch_func @m::@k clusters in (%i, %i, %i) blocks in (%i, %i, %i)
            threads in (%i, %i, %i) args(%p : !llvm.ptr<1>, %p : !llvm.ptr<1>, %n : i32)
        return
      }} }}"""
    strategy, reason = kernel.choice()
    assert strategy == "grid" and "launches clusters" in reason


@pytest.mark.parametrize("case", ["more registers", "tensor memory", "countless inits"])
def test_a_written_loop_may_not_repeat_what_is_legal_once(written, case):
    kernel = written(**PLAIN[case], loop="")
    with pytest.raises(
        clc.CompileError, match=f"^{kernel.marked}.*once in a block.*before the loop"
    ):
        kernel.lowered()
    assert kernel.choice("grid") == ("grid", "")


def test_a_written_loop_may_do_so_in_its_first_tile(written):
    kernel = written(f"""%yes = arith.constant true
        %last = "clc.persistent_loop"(%yes) ({{
        ^bb0(%x: index, %y: index, %z: index, %is_first: i1):
          scf.if %is_first {{ {INIT} }}
          %no = arith.constant false
          "clc.yield"(%no) : (i1) -> ()
        }}) : (i1) -> i1""")
    assert kernel.choice() == ("clc", "")


def test_a_written_loop_that_calls_unseen_code_needs_a_named_strategy(written):
    kernel = written(**PLAIN["an unknown function"], loop="")
    assert (kernel.choice()[0], kernel.choice("clc")[0]) == ("grid", "clc")


BY_VALUE = """gpu.module @m {{
  llvm.func @k(%own: !llvm.ptr {{llvm.byval = !llvm.array<2 x i32>, llvm.align = 4 : i64}},
      %out: !llvm.ptr<1>) attributes {{nvvm.kernel}} {{
    %b = nvvm.read.ptx.sreg.ctaid.x : i32
    {}
    %v = llvm.load %own : !llvm.ptr -> i32
    %at = llvm.getelementptr %out[%b] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i32
    llvm.store %v, %at : i32, !llvm.ptr<1>
    llvm.return
  }}
  llvm.func internal @add(%to: !llvm.ptr, %amount: i32) {{
    %old = llvm.load %to : !llvm.ptr -> i32
    %new = llvm.add %old, %amount : i32
    llvm.store %new, %to : i32, !llvm.ptr
    llvm.return
  }}
}}"""


@pytest.mark.parametrize("target", ["sm_90", "sm_100"])
def test_each_tile_starts_from_the_struct_that_was_passed(target):
    text = BY_VALUE.format("llvm.call @add(%own, %b) : (!llvm.ptr, i32) -> ()")
    lowered = clc.compile(text, target, make_persistent=True).mlir
    # The simulator takes no struct, so it gets the lowered kernel with a pointer in its place.
    by_pointer = re.sub(r"llvm.byval = !llvm.array<2 x i32>,?", "", lowered).replace(", }", "}")
    own, out = np.array([100, 0], np.int32), np.zeros(9, np.int32)
    kernel = clc.compile(by_pointer, target)
    assert kernel.simulate(own, out, grid=9, block=1, workers=2).workers == 2
    assert list(out) == list(range(100, 109))


def test_a_struct_that_is_only_read_is_not_copied():
    assert "alloca" not in clc.compile(BY_VALUE.format(""), "sm_90", make_persistent=True).mlir


_OWN = """%start = arith.muli %b, %i32 : i32
    %at = arith.addi %start, %t : i32
    %in = llvm.getelementptr %p[%at] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i32
    %out = llvm.getelementptr %q[%at] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i32
    %cell = llvm.getelementptr %s[%t] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i32
    %bytes = arith.constant 128 : i32\n"""
_COPY_IN = "nvvm.cp.async.shared.global %cell, %in, 4, cache = ca : !llvm.ptr<3>, !llvm.ptr<1>\n"
_WRITE_OUT = load("%cell", "!llvm.ptr<3>") + "\nllvm.store %v, %out : i32, !llvm.ptr<1>\n"
COPIES = {
    "bulk": f"""scf.if %first {{ {INIT}
          nvvm.fence.mbarrier.init
          nvvm.mbarrier.arrive.expect_tx %bar, %bytes : !llvm.ptr<3>, i32
          nvvm.cp.async.bulk.shared.cluster.global %s, %in, %bar, %bytes
              : !llvm.ptr<3>, !llvm.ptr<1>
        }}
        gpu.barrier
        scf.while : () -> () {{
          %done = nvvm.mbarrier.try_wait %bar, %zero : !llvm.ptr<3>, i32 -> i1
          %no = arith.constant false
          %again = arith.cmpi eq, %done, %no : i1
          scf.condition(%again)
        }} do {{ scf.yield }}
        {_WRITE_OUT}
        gpu.barrier
        scf.if %first {{ {INVAL} }}""",
    "left in flight": f"""{_COPY_IN} nvvm.cp.async.commit.group
        nvvm.cp.async.wait.group 0
        {_WRITE_OUT} {_COPY_IN}""",
}


@pytest.mark.parametrize("target", ["sm_90a", "sm_100a"])
@pytest.mark.parametrize("case", COPIES)
def test_no_copy_meets_another_tile_s_use_of_its_buffer(written, case, target):
    kernel = written(_OWN + COPIES[case], threads=32).compiled(target)
    assert kernel.strategy != "grid"
    for seed in range(3):
        given, out = np.arange(256, dtype=np.int32), np.zeros(256, np.int32)
        kernel.simulate(given, out, 0, grid=8, workers=2, seed=seed)
        np.testing.assert_array_equal(out, given)


@pytest.mark.parametrize(
    ("body", "barriers"),
    [
        (asm("{ .shared .b32 own; st.shared.b32 [own], 1; }"), 1),
        (
            '%v = llvm.inline_asm "popc.b32 $0, $1;", "=r,r" %b : (i32) -> i32\n'
            "%w = llvm.load %s : !llvm.ptr<3> -> i32",
            0,
        ),
    ],
)
def test_a_barrier_parts_tiles_whose_assembly_writes_shared_memory(written, body, barriers):
    assert str(written(body).lowered("static")).count("nvvm.barrier0") == barriers
