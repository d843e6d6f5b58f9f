"""Hand-written CLC loops: each published form passes, and each broken rule is named."""

import numpy as np
import pytest

FENCE = "nvvm.fence.proxy {kind = #nvvm.proxy_kind<async.shared>, space = #nvvm.shared_space<cta>}"
HALF_FENCE = "nvvm.fence.proxy.sync_restrict {{order = #nvvm.mem_order<{}>}}"
CLUSTER = "scope = #nvvm.mem_scope<cluster>"
INIT = "nvvm.mbarrier.init %full, %i1 : !llvm.ptr<3>, i32"
ARM = "nvvm.mbarrier.arrive.expect_tx %full, %i16 : !llvm.ptr<3>, i32"
ARM_CLUSTER = f"nvvm.mbarrier.arrive.expect_tx %full, %i16 {{{CLUSTER}}} : !llvm.ptr<3>, i32"
ISSUE = '"clc.try_cancel"(%slot, %full) : (!llvm.ptr<3>, !llvm.ptr<3>) -> ()'
MULTICAST = ISSUE.replace(") :", ") {multicast} :", 1)
WAIT = "llvm.call @wait(%full, %parity) : (!llvm.ptr<3>, i32) -> ()"
LOAD = '%response = "clc.load_result"(%slot) : (!llvm.ptr<3>) -> i128'
DECODE = '"clc.first_cta_id"(%response) {dim = 0 : i32} : (i128) -> i32'
CLUSTER_SYNC = "nvvm.cluster.arrive\nnvvm.cluster.wait"

LOOP = """
    {start}
    %launched = nvvm.read.ptx.sreg.ctaid.x : i32
    %last:2 = scf.while (%tile = %launched, %parity = %i0) : (i32, i32) -> (i32, i32) {{
      {request}
      %x = arith.index_cast %tile : i32 to index
      scf.if %first {{ %old = memref.atomic_rmw addi %i1, %out[%x] : (i32, memref<?xi32>) -> i32 }}
      {wait}
      {load}
      {release}
      %won = "clc.is_canceled"(%response) : (i128) -> i1
      {decode}
      %own = arith.addi %next, %rank : i32
      %flipped = arith.xori %parity, %i1 : i32
      scf.condition(%won) %own, %flipped : i32, i32
    }} do {{
    ^bb0(%tile: i32, %parity: i32):
      scf.yield %tile, %parity : i32, i32
    }}
    {end}
"""


def only(who, *ops):
    return f"scf.if %{who} {{\n" + "\n".join(ops) + "\n}"


# As in libcu++: all load, a block barrier, and then the issuer alone fences.
BLOCK = {
    "start": f"{only('first', INIT)}\ngpu.barrier",
    "request": only("first", FENCE, ISSUE, ARM),
    "wait": WAIT,
    "load": LOAD,
    "release": "gpu.barrier",
    "decode": f"%next = scf.if %won -> i32 {{ %n = {DECODE}\n"
    "scf.yield %n : i32 } else { scf.yield %i0 : i32 }",
    "end": "",
}

PAIR_REQUEST = (
    f"nvvm.cluster.wait\nFENCE\n{only('leader', MULTICAST)}\n{only('first', ARM_CLUSTER)}"
)

# As in the PTX manual: each block arms its own barrier, and half fences surround a relaxed arrive.
PAIR = BLOCK | {
    "start": f"{only('first', INIT, 'nvvm.fence.mbarrier.init')}\nnvvm.cluster.arrive.relaxed",
    "request": PAIR_REQUEST.replace("FENCE", HALF_FENCE.format("acquire")),
    "wait": WAIT.replace("@wait", "@wait_cluster"),
    "release": f"{HALF_FENCE.format('release')}\nnvvm.cluster.arrive.relaxed",
    "end": "nvvm.cluster.wait",
}


def loop(kernel, form, **changes):
    target = changes.pop("target", "sm_100a")
    return kernel(LOOP.format(**form | changes), block=3, cluster=1 + (form is PAIR), target=target)


PUBLISHED = {
    "libcu++": (BLOCK, {}),
    "ptx-manual": (PAIR, {}),
    "triton": (
        BLOCK,
        {
            "request": f"gpu.barrier\n{only('first', ARM)}\n{FENCE}\n"
            f"gpu.barrier\n{only('first', ISSUE)}",
            "release": "",
        },
    ),
    "guide": (
        BLOCK,
        {
            "request": only("first", HALF_FENCE.format("acquire"), ISSUE, ARM),
            "release": f"{HALF_FENCE.format('release')}\ngpu.barrier",
        },
    ),
    "cutlass": (
        BLOCK,
        {
            "start": only("first", INIT, "nvvm.mbarrier.init %empty, %i3 : !llvm.ptr<3>, i32")
            + "\ngpu.barrier",
            "request": only(
                "first",
                "%before = arith.xori %parity, %i1 : i32",
                "llvm.call @wait(%empty, %before) : (!llvm.ptr<3>, i32) -> ()",
                ARM,
                ISSUE,
            ),
            "release": f"{FENCE}\nnvvm.mbarrier.arrive %empty : !llvm.ptr<3>",
        },
    ),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_fence_placement(kernel, name):
    form, changes = PUBLISHED[name]
    published = loop(kernel, form, **changes)
    for seed in range(20):
        counts = np.zeros(12, np.int32)
        report = published.report(counts, grid=12, workers=2, seed=seed, early_failure_rate=0.2)
        assert (counts == 1).all() and report.warnings == ()


def init(count):
    return f"%n = arith.constant {count} : i32\n" + INIT.replace("%i1", "%n") + " // here"


ONE_WORD = "%word = llvm.load %slot : !llvm.ptr<3> -> i32 // here\n"
ONE_WORD += "%response = arith.extui %word : i32 to i128"
AT = "%p = llvm.getelementptr %slot[{}] : (!llvm.ptr<3>) -> !llvm.ptr<3>, i8\n"
ANOTHER_REQUEST = only("first", FENCE, ARM, ISSUE + " // here")
HUGE = "%n = arith.constant 2000000 : i32\n" + ARM.replace("%i16", "%n") + " // here"

BROKEN = {
    "slot off 16": (
        "misaligned",
        BLOCK,
        {"request": only("first", AT.format(8), ISSUE.replace("%slot", "%p"))},
    ),
    "barrier off 8": ("misaligned", BLOCK, {"start": AT.format(68) + INIT.replace("%full", "%p")}),
    "no init": ("mbarrier-lifetime", BLOCK, {"start": ""}),
    "init by all": ("mbarrier-lifetime", BLOCK, {"start": INIT + " // here\ngpu.barrier"}),
    "init unpublished": ("mbarrier-lifetime", BLOCK, {"start": only("first", INIT)}),
    "init unfenced": (
        "mbarrier-lifetime",
        PAIR,
        {"start": only("first", INIT) + "\nnvvm.cluster.arrive.relaxed"},
    ),
    "barrier reused": (
        "mbarrier-lifetime",
        BLOCK,
        {"end": "llvm.store %i0, %full : i32, !llvm.ptr<3> // here"},
    ),
    "no arrivals": ("mbarrier-count", BLOCK, {"start": only("first", init(0)) + "\ngpu.barrier"}),
    "too many bytes": ("mbarrier-count", BLOCK, {"request": only("first", HUGE)}),
    "armed twice": ("mbarrier-count", BLOCK, {"request": only("first", ARM, ARM + " // here")}),
    "never armed": ("deadlock", BLOCK, {"request": only("first", FENCE, ISSUE)}),
    "no wait": ("async-wait", BLOCK, {"wait": "gpu.barrier", "load": LOAD + " // here"}),
    "relaxed wait": ("async-wait", BLOCK, {"wait": WAIT.replace("@wait", "@wait_relaxed")}),
    "whole fence, relaxed arrive": (
        "proxy-fence",
        PAIR,
        {"release": f"{FENCE}\nnvvm.cluster.arrive.relaxed"},
    ),
    "one word": ("opaque-response", BLOCK, {"load": ONE_WORD}),
    "no response": ("opaque-response", BLOCK, {"load": "%response = arith.constant 1 : i128"}),
    "all issue": (
        "one-issuer",
        BLOCK,
        {"request": ISSUE + " // here\ngpu.barrier\n" + only("first", ARM)},
    ),
    "second loop": ("request-after-failure", BLOCK, {"end": ANOTHER_REQUEST}),
    "no fence": ("proxy-fence", BLOCK, {"request": only("first", ISSUE + " // here", ARM)}),
    "fence too early": (
        "proxy-fence",
        BLOCK,
        {"request": only("first", ISSUE, ARM), "load": f"{FENCE}\n{LOAD}"},
    ),
    "unicast in a pair": (
        "deadlock",
        PAIR,
        {"request": f"nvvm.cluster.wait\n{only('leader', ISSUE)}\n{only('first', ARM_CLUSTER)}"},
    ),
}


@pytest.mark.parametrize("name", BROKEN)
def test_broken_rule(kernel, name):
    rule, form, changes = BROKEN[name]
    loop(kernel, form, **changes).breaks(rule, grid=6, workers=1)


FROWNED_UPON = {
    "mbarrier-scope": (PAIR, {"wait": WAIT}),
    "failed-response": (BLOCK, {"decode": f"%next = {DECODE} // here"}),
    "half-fence": (PAIR, {"request": PAIR_REQUEST.replace("FENCE", "")}),
}


@pytest.mark.parametrize("rule", FROWNED_UPON)
def test_what_shipped_kernels_do_is_a_warning(kernel, rule):
    form, changes = FROWNED_UPON[rule]
    lax = loop(kernel, form, **changes)
    assert ": warning: " in lax.warns(rule, grid=6, workers=1)
    assert (lax.run(size=6, grid=6, workers=1) == 1).all()


def test_coordinate_of_a_failure_is_garbage(kernel):
    use = (
        "%at = arith.index_cast %last#0 : i32 to index\nmemref.store %i1, %out[%at] : memref<?xi32>"
    )
    careless = loop(kernel, BLOCK, decode=f"%next = {DECODE}", end=use)
    assert "[failed-response]" in careless.breaks("out-of-bounds", grid=2)


def test_exit_with_a_request_in_flight(kernel):
    kernel(f"{INIT}\n{ARM}\n{ISSUE} // here", block=1).breaks("exit-in-flight", grid=2)


def test_success_that_nobody_reads(kernel):
    body = f"{INIT}\n{ARM}\n{ISSUE} // here\n{WAIT.replace('%parity', '%i0')}"
    kernel(body, block=1).breaks("lost-tile", grid=2, workers=1)


def test_waiter_that_can_be_lapped(kernel):
    arrive = "nvvm.mbarrier.arrive %full : !llvm.ptr<3>"
    wait = WAIT.replace("%parity", "%i0")
    lapping = kernel(f"{BLOCK['start']}\n{only('first', arrive)}\n{wait}\n{only('first', arrive)}")
    lapping.breaks("mbarrier-phase")


def test_phase_that_nobody_waits_for(kernel):
    arrive = "nvvm.mbarrier.arrive %full : !llvm.ptr<3>"
    kernel(f"{INIT}\n{arrive}\n{arrive} // here", block=1).breaks("mbarrier-phase")


def test_wait_on_another_blocks_barrier(kernel):
    kernel(
        f"""
        {only("first", INIT)}
        {CLUSTER_SYNC}
        %peer = nvvm.mapa %full, %i0 : !llvm.ptr<3> -> !llvm.ptr<7>
        %cast = llvm.addrspacecast %peer : !llvm.ptr<7> to !llvm.ptr<3>
        llvm.call @wait(%cast, %i1) : (!llvm.ptr<3>, i32) -> ()
        {CLUSTER_SYNC}
    """,
        cluster=2,
    ).breaks("own-block")


def test_barrier_can_be_reused_once_invalidated(kernel):
    reuse = "nvvm.mbarrier.inval %full : !llvm.ptr<3>\nllvm.store %i0, %full : i32, !llvm.ptr<3>"
    assert (loop(kernel, BLOCK, end=only("first", reuse)).run(size=5, grid=5) == 1).all()


def test_multicast_on_a_plain_target(kernel):
    raw = MULTICAST.replace("clc.try_cancel", "nvvm.clusterlaunchcontrol.try.cancel")
    kernel(f"{INIT}\n{raw} // here", block=1, target="sm_100").breaks("target")
