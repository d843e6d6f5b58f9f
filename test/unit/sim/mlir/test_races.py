"""Races on shared memory are found under every seed, since they are found by happens-before."""

import numpy as np
import pytest

INIT = """
    scf.if %first { nvvm.mbarrier.init %full, %i1 : !llvm.ptr<3>, i32 }
    gpu.barrier
"""
WRITE = "llvm.store %tid, %data : i32, !llvm.ptr<3>"
READ = "%v = llvm.load %data : !llvm.ptr<3> -> i32\nmemref.store %v, %out[%t] : memref<?xi32>"
UPDATE = "%old = llvm.atomicrmw add %data, %i1 monotonic : !llvm.ptr<3>, i32"
ARRIVE = "nvvm.mbarrier.arrive %full : !llvm.ptr<3>"
RELAXED_ARRIVE = "nvvm.mbarrier.arrive %full {relaxed = true} : !llvm.ptr<3>"
WAIT = "llvm.call @wait(%full, %i0) : (!llvm.ptr<3>, i32) -> ()"
RELAXED_WAIT = WAIT.replace("@wait", "@wait_relaxed")
FENCE = "nvvm.memory.barrier #nvvm.mem_scope<cta>"
PROXY_FENCE = (
    "nvvm.fence.proxy {kind = #nvvm.proxy_kind<async.shared>, space = #nvvm.shared_space<cta>}"
)
SET_FLAG = "llvm.store %i1, %slot atomic {} {{alignment = 4}} : i32, !llvm.ptr<3>"
AWAIT_FLAG = """scf.while : () -> () {{
    %flag = llvm.load %slot atomic {} {{alignment = 4}} : !llvm.ptr<3> -> i32
    %again = arith.cmpi ne, %flag, %i1 : i32
    scf.condition(%again)
}} do {{ scf.yield }}"""


def two_threads(first, second):
    return f"{INIT}\nscf.if %first {{\n{first}\n}} else {{\n{second}\n}}"


@pytest.mark.parametrize(
    ("first", "second"),
    [(WRITE, WRITE), (WRITE, READ), (UPDATE, READ), (UPDATE, WRITE)],
    ids=["write-write", "write-read", "atomic-read", "atomic-write"],
)
def test_conflict(kernel, first, second):
    message = kernel(two_threads(first, second)).breaks("shared-race")
    assert "thread 0 of block" in message and "thread 1 of block" in message
    assert "byte 128 of @smem" in message


def test_accesses_conflict_only_where_their_bytes_overlap(kernel):
    def byte_at(offset):
        return f"""%p = llvm.getelementptr %data[{offset}] : (!llvm.ptr<3>) -> !llvm.ptr<3>, i8
            %b = arith.constant 1 : i8
            llvm.store %b, %p : i8, !llvm.ptr<3>"""

    kernel(two_threads(READ, byte_at(3))).breaks("shared-race")
    assert kernel(two_threads(WRITE + "\n" + READ, byte_at(4))).run()[0] == 0


def test_lanes_may_store_one_value_together_but_not_two(kernel):
    assert kernel(f"{WRITE.replace('%tid', '%i3')}\ngpu.barrier\n{READ}").run()[0] == 3
    kernel(WRITE).breaks("shared-race")


def test_warps_that_store_one_value_get_a_warning(kernel):
    store = WRITE.replace("%tid", "%i3")
    kernel(f"{store} // here\ngpu.barrier\n{READ}", block=64).warns("benign-race")
    kernel(f"{store}\n{READ}", block=64).breaks("shared-race")


def test_warp_sync_orders_only_its_warp(kernel):
    body = f"scf.if %first {{ {WRITE} }}\nnvvm.bar.warp.sync %all : i32\n{READ}"
    assert not kernel(body, block=32).run(np.ones(32, np.int32)).any()
    kernel(body, block=33).breaks("shared-race")


@pytest.mark.parametrize(
    ("release", "acquire", "is_ordered"),
    [
        (ARRIVE, WAIT, True),
        (RELAXED_ARRIVE, WAIT, False),
        (ARRIVE, RELAXED_WAIT, False),
        (f"{FENCE}\n{RELAXED_ARRIVE}", f"{RELAXED_WAIT}\n{FENCE}", True),
        (f"{PROXY_FENCE}\n{RELAXED_ARRIVE}", WAIT, False),
        (SET_FLAG.format("release"), AWAIT_FLAG.format("acquire"), True),
        (SET_FLAG.format("monotonic"), AWAIT_FLAG.format("acquire"), False),
        (SET_FLAG.format("release"), AWAIT_FLAG.format("monotonic"), False),
    ],
    ids=range(8),
)
def test_message_passing(kernel, release, acquire, is_ordered):
    passing = kernel(two_threads(f"{WRITE}\n{release}", f"{acquire}\n{READ}"))
    if is_ordered:
        assert all(passing.run(np.ones(2, np.int32), seed=seed)[1] == 0 for seed in range(4))
    else:
        passing.breaks("shared-race")


PEEK = """%peer = nvvm.mapa %data, %i0 : !llvm.ptr<3> -> !llvm.ptr<7>
    %v = llvm.load %peer : !llvm.ptr<7> -> i32 // here
    memref.store %v, %out[%t] : memref<?xi32>"""
CLUSTER_SYNC = "nvvm.cluster.arrive\nnvvm.cluster.wait"


def test_remote_block_must_have_started_and_must_stay(kernel):
    kernel(f"{PEEK}\n{CLUSTER_SYNC}", cluster=2).breaks("absent-block")
    kernel(f"{CLUSTER_SYNC}\n{PEEK}", cluster=2).breaks("absent-block")


def test_relaxed_cluster_barrier_publishes_no_writes(kernel):
    body = f"scf.if %first {{ {WRITE} }}\n{{}}\nnvvm.cluster.wait\n{PEEK}\n{CLUSTER_SYNC}"
    start = "nvvm.cluster.arrive"
    assert not kernel(body.replace("{}", start), cluster=2).run(np.ones(2, np.int32)).any()
    kernel(body.replace("{}", start + ".relaxed"), cluster=2).breaks("shared-race")


ROUND_TRIP = {
    "load": """nvvm.mbarrier.arrive.expect_tx %full, %i16 : !llvm.ptr<3>, i32
        nvvm.cp.async.bulk.shared.cluster.global %data, %p, %full, %i16
            : !llvm.ptr<3>, !llvm.ptr<1>""",
    "await load": WAIT,
    "change": "llvm.store %i64, %data : i32, !llvm.ptr<3>",
    "fence": PROXY_FENCE,
    "store": """%q = llvm.getelementptr %p[16] : (!llvm.ptr<1>) -> !llvm.ptr<1>, i8
        nvvm.cp.async.bulk.global.shared.cta %q, %data, %i16 : !llvm.ptr<1>, !llvm.ptr<3>""",
    "commit": "nvvm.cp.async.bulk.commit.group",
    "await store": "nvvm.cp.async.bulk.wait_group 0",
}


def round_trip(kernel, without=None, then=""):
    steps = [text for name, text in ROUND_TRIP.items() if name != without]
    return kernel(INIT + "\n".join([*steps, then]), "%p: !llvm.ptr<1>", block=1)


def test_bulk_copies(kernel):
    copy = round_trip(kernel)
    assert copy.run(np.arange(8, dtype=np.int32)).tolist() == [0, 1, 2, 3, 64, 1, 2, 3]
    copy.breaks("out-of-bounds", size=7)
    copy.breaks("misaligned", np.zeros(16, np.int32)[1:])


@pytest.mark.parametrize(
    ("without", "then", "rule"),
    [
        ("await load", "", "async-wait"),
        ("fence", "", "proxy-fence"),
        ("commit", "", "exit-in-flight"),
        ("await store", "", "exit-in-flight"),
        ("await store", WRITE, "async-wait"),
    ],
)
def test_bulk_copy_with_a_step_missing(kernel, without, then, rule):
    round_trip(kernel, without, then).breaks(rule)


def test_bulk_copy_to_another_block(kernel):
    send = kernel(
        f"""
        scf.if %first {{ nvvm.mbarrier.init %full, %i1 : !llvm.ptr<3>, i32 }}
        {CLUSTER_SYNC}
        scf.if %leader {{
          llvm.store %i3, %slot : i32, !llvm.ptr<3>
          {PROXY_FENCE}
          %to = nvvm.mapa %data, %i1 : !llvm.ptr<3> -> !llvm.ptr<7>
          %mapped = nvvm.mapa %full, %i1 : !llvm.ptr<3> -> !llvm.ptr<7>
          %theirs = llvm.addrspacecast %mapped : !llvm.ptr<7> to !llvm.ptr<3>
          nvvm.cp.async.bulk.shared.cluster.shared.cta %to, %slot, %theirs, %i16
              : !llvm.ptr<7>, !llvm.ptr<3>
        }} else {{
          nvvm.mbarrier.arrive.expect_tx %full, %i16 : !llvm.ptr<3>, i32
          {WAIT}
          {READ}
        }}
        {CLUSTER_SYNC}
    """,
        block=1,
        cluster=2,
    )
    assert send.run()[0] == 3


def test_copy_needs_no_proxy_fence_for_its_mbarrier(kernel):
    """PTX has it use that operand through the generic proxy."""
    steps = INIT + ROUND_TRIP["load"] + "\n" + WAIT
    kernel(steps, "%p: !llvm.ptr<1>", block=1).passes()


def test_cp_async_needs_its_wait(kernel):
    copy = """nvvm.cp.async.shared.global %data, %p, 4, cache = ca : !llvm.ptr<3>, !llvm.ptr<1>
        nvvm.cp.async.commit.group
        nvvm.cp.async.wait.group {}
    """
    parameters, source = "%out: memref<?xi32>, %p: !llvm.ptr<1>", np.array([7], np.int32)
    assert kernel(copy.format(0) + READ, parameters, block=1).run(source * 0, source)[0] == 7
    kernel(copy.format(1) + READ, parameters, block=1).breaks("async-wait", source * 0, source)
