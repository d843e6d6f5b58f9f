"""Races on global memory are found by happens-before, with scopes, under every seed."""

import functools

import numpy as np
import pytest

POINTERS = "%out: memref<?xi32>, %flag: !llvm.ptr<1>"
STORE = "memref.store %i3, %out[%c0] : memref<?xi32>"
LOAD = "%v = memref.load %out[%c0] : memref<?xi32>\nmemref.store %v, %out[%c1] : memref<?xi32>"


def fence(order="acq_rel", scope="device"):
    return f'llvm.fence syncscope("{scope}") {order}'


def add(order="monotonic", scope="device"):
    return f'%old = llvm.atomicrmw add %flag, %i1 syncscope("{scope}") {order} : !llvm.ptr<1>, i32'


def put(value, order="monotonic"):
    return f"llvm.store %i{value}, %flag atomic {order} {{alignment = 4}} : i32, !llvm.ptr<1>"


def until(value, order="monotonic", scope="device", read=None):
    read = read or (
        f'llvm.load %flag atomic syncscope("{scope}") {order} {{alignment = 4}} '
        ": !llvm.ptr<1> -> i32"
    )
    return f"""scf.while : () -> () {{
        %seen = {read}
        %again = arith.cmpi ult, %seen, %i{value} : i32
        scf.condition(%again)
    }} do {{ scf.yield }}"""


def parts(kernel, *steps, place="grid"):
    """Each list of steps runs in a thread of its own: of one block, one cluster or the grid."""
    cases = "".join(
        f"%is{n} = arith.cmpi eq, %who, %c{n} : index\nscf.if %is{n} {{\n{chr(10).join(it)}\n}}\n"
        for n, it in enumerate(steps)
    )
    block, cluster = (len(steps) if place == it else 1 for it in ("block", "cluster"))
    made = kernel(f"%who = gpu.global_id x\n{cases}", POINTERS, block=block, cluster=cluster)
    return made, {"grid": len(steps) // block}


def expect(is_ordered, made, options):
    for seed in range(4):
        out, flag = np.zeros((2, 4), np.int32)
        if is_ordered:
            assert made.report(out, flag, seed=seed, **options).warnings == ()
            assert out[1] == 3
        else:
            made.breaks("global-race", out, flag, seeds=[seed], **options)


RESTRICTED = "nvvm.fence.sync_restrict {{order = #nvvm.mem_order<{}>}}"
ASM_RELEASE = (
    'llvm.inline_asm has_side_effects "red.release.gpu.global.add.u32 [$0], $1;", "l,r" '
    "%flag, %i1 : (!llvm.ptr<1>, i32) -> ()"
)
ASM_READ = (
    'llvm.inline_asm has_side_effects "ld.{}.gpu.global.u32 $0, [$1];", "=r,l" '
    "%flag : (!llvm.ptr<1>) -> i32"
)
HANDOFFS = {
    "release, acquire": ([add("release")], [until(1, "acquire")], "grid", True),
    "fences": ([fence("release"), add()], [until(1), fence("acquire")], "grid", True),
    "asm": ([ASM_RELEASE], [until(1, read=ASM_READ.format("acquire"))], "grid", True),
    "asm, relaxed": ([ASM_RELEASE], [until(1, read=ASM_READ.format("relaxed"))], "grid", False),
    "no release": ([add()], [until(1, "acquire")], "grid", False),
    "no acquire": ([add("release")], [until(1)], "grid", False),
    "late fence": ([add(), fence()], [until(1, "acquire")], "grid", False),
    "early fence": ([add("release")], [fence(), until(1)], "grid", False),
    "fences swapped": ([fence("acquire"), add()], [until(1), fence("release")], "grid", False),
    "narrow release": ([fence(scope="block"), add()], [until(1, "acquire")], "cluster", False),
    "narrow acquire": ([add("release")], [until(1), fence(scope="cluster")], "grid", False),
    "narrow flag": ([fence(), add(scope="block")], [until(1), fence()], "grid", False),
    "block": ([add("release", "block")], [until(1, "acquire", "block")], "block", True),
    "cluster": ([add("release", "cluster")], [until(1), fence(scope="cluster")], "cluster", True),
    "shared only": ([RESTRICTED.format("release"), add()], [until(1, "acquire")], "block", False),
    "acquires shared": ([add("release")], [until(1), RESTRICTED.format("acquire")], "block", False),
}


@pytest.mark.parametrize("name", HANDOFFS)
def test_handoff(kernel, name):
    release, acquire, place, is_ordered = HANDOFFS[name]
    kernel = functools.partial(kernel, compiles="asm" in name)
    expect(is_ordered, *parts(kernel, [STORE, *release], [*acquire, LOAD], place=place))


@pytest.mark.parametrize(("middle", "is_ordered"), [(add(), True), (put(2), False)])
def test_an_update_continues_a_release_and_a_store_ends_it(kernel, middle, is_ordered):
    # The reader waits at a second flag, so that it cannot see the first store itself.
    second = "%second = llvm.getelementptr %flag[1] : (!llvm.ptr<1>) -> !llvm.ptr<1>, i32"
    steps = (
        [STORE, put(1, "release")],
        [second, until(1), middle, put(1).replace("%flag", "%second")],
        [second, until(1).replace("%flag", "%second"), until(2, "acquire"), LOAD],
    )
    expect(is_ordered, *parts(kernel, *steps))


JOIN = """
    %own = gpu.global_id x
    %at = arith.addi %own, %c1 : index
    memref.store %i1, %out[%at] : memref<?xi32>
    {before}
    {barrier}
    scf.if %first {{
      {release}
      %old = llvm.atomicrmw add %flag, %i1 syncscope("device") monotonic : !llvm.ptr<1>, i32
      {acquire}
      llvm.store %old, %data : i32, !llvm.ptr<3>
    }}
    gpu.barrier
    %ticket = llvm.load %data : !llvm.ptr<3> -> i32
    %last = arith.cmpi eq, %ticket, %i3 : i32
    scf.if %last {{
      {after}
      scf.if %first {{ llvm.store %i0, %flag : i32, !llvm.ptr<1> }}
      %base = memref.extract_aligned_pointer_as_index %out : memref<?xi32> -> index
      %bits = arith.index_cast %base : index to i64
      %parts = llvm.inttoptr %bits : i64 to !llvm.ptr<1>
      %from = arith.addi %tid, %i1 : i32
      %nine = arith.constant 9 : i32
      scf.for %i = %from to %nine step %i2 : i32 {{
        %p = llvm.getelementptr %parts[%i] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i32
        %v = llvm.load {volatile} %p : !llvm.ptr<1> -> i32 // here
        %sum = memref.atomic_rmw addi %v, %out[%c0] : (i32, memref<?xi32>) -> i32
      }}
    }}
"""


def join(kernel, **changes):
    steps = {"barrier": "gpu.barrier", "release": fence(), "acquire": fence(), "volatile": ""}
    return kernel(JOIN.format(**{"before": "", "after": ""} | steps | changes), POINTERS)


@pytest.mark.parametrize(
    "fences",
    [{}, {"before": fence(), "release": "", "acquire": "", "after": fence()}],
    ids=["in one thread", "in every thread"],
)
def test_last_block_joins_and_resets_the_count(kernel, fences):
    right = join(kernel, **fences)
    for seed in range(8):
        out, count = np.zeros((2, 9), np.int32)
        assert right.report(out, count, grid=4, workers=1 + seed % 4, seed=seed).warnings == ()
        assert (out[0], count[0]) == (8, 0)


@pytest.mark.parametrize("step", ["barrier", "release", "acquire"])
def test_join_with_a_step_missing(kernel, step):
    wrong = join(kernel, **{step: ""})
    for seed in range(4):
        arrays = np.zeros((2, 9), np.int32)
        message = wrong.breaks("global-race", *arrays, grid=4, workers=1 + seed, seeds=[seed])
    assert "of argument 0 (36 bytes), and races with a write by thread" in message


def test_fence_before_a_barrier_covers_only_its_own_thread(kernel):
    wrong = join(kernel, before=f"scf.if %first {{ {fence()} }}", release="")
    wrong.breaks("global-race", *np.zeros((2, 9), np.int32), grid=4, seeds=[0])


def test_volatile_join_needs_its_release_but_only_should_have_its_acquire(kernel):
    arrays = np.zeros((2, 9), np.int32)
    join(kernel, acquire="", volatile="volatile").warns("benign-race", *arrays, grid=4)
    join(kernel, release="", volatile="volatile").breaks("global-race", *arrays, grid=4, seeds=[0])


def test_memref_atomic_orders_nothing(kernel):
    update = "memref.atomic_rmw addi %i{}, %out[%c2] : (i32, memref<?xi32>) -> i32"
    steps = [STORE, f"%old = {update.format(1)}"], [until(1, read=update.format(0)), LOAD]
    expect(False, *parts(kernel, *steps))


def test_shared_memory_is_handed_over_through_a_global_flag(kernel):
    store = "llvm.store %i3, %data : i32, !llvm.ptr<3>"
    load = LOAD.replace(
        "memref.load %out[%c0] : memref<?xi32>", "llvm.load %data : !llvm.ptr<3> -> i32"
    )
    expect(True, *parts(kernel, [store, fence(), add()], [until(1), fence(), load], place="block"))
    made, options = parts(kernel, [store, add()], [until(1), fence(), load], place="block")
    made.breaks("shared-race", *np.zeros((2, 4), np.int32), **options)


UPDATE = "%old = memref.atomic_rmw addi %i1, %out[%c0] : (i32, memref<?xi32>) -> i32"
OTHER_STORE = STORE.replace("%i3", "%i4")


@pytest.mark.parametrize(
    ("first", "second"),
    [(STORE, OTHER_STORE), (STORE, LOAD), (UPDATE, LOAD), (UPDATE, OTHER_STORE)],
    ids=["write-write", "write-read", "atomic-read", "atomic-write"],
)
@pytest.mark.parametrize("place", ["block", "grid"])
def test_conflict(kernel, first, second, place):
    made, options = parts(kernel, [first], [second], place=place)
    for seed in range(4):
        arrays = np.zeros((2, 4), np.int32)
        made.breaks("global-race", *arrays, seeds=[seed], workers=1 + seed % 2, **options)


def test_read_is_remembered_though_the_writer_reads_later(kernel):
    body = """
        %v = memref.load %out[%c0] : memref<?xi32>
        gpu.barrier
        %who = gpu.global_id x
        %late = arith.cmpi eq, %who, %c2 : index
        %more = arith.addi %v, %i1 : i32
        scf.if %late { memref.store %more, %out[%c0] : memref<?xi32> }
    """
    message = kernel(body).breaks("global-race", grid=2, workers=1, seeds=[-1])
    assert "races with a read by thread 1 of block (0, 0, 0)" in message


def test_storing_what_is_there_is_only_a_warning(kernel):
    copy = f"{STORE} // here\n{LOAD} // here"
    kernel(copy, block=32).warns("benign-race", grid=2)
    kernel(STORE, block=32).passes()


def test_accesses_conflict_only_where_their_bytes_overlap(kernel):
    def byte_at(offset):
        return f"""%p = llvm.getelementptr %flag[{offset}] : (!llvm.ptr<1>) -> !llvm.ptr<1>, i8
            %byte = arith.constant 9 : i8
            llvm.store %byte, %p : i8, !llvm.ptr<1>"""

    wide = """%ones = arith.constant dense<1> : vector<4xi32>
        vector.store %ones, %out[%c0] : memref<?xi32>, vector<4xi32>"""
    made, options = parts(kernel, [wide, byte_at(16)], [byte_at(17)])
    array = np.zeros(8, np.int32)
    assert made.report(array, array, **options).warnings == ()
    made, options = parts(kernel, [wide], [byte_at(11)])
    for seed in range(4):
        array = np.zeros(8, np.int32)
        made.breaks("global-race", array, array[1:], seeds=[seed], **options)


def test_lanes_may_overwrite_what_they_have_reduced(kernel):
    body = """%v = memref.load %out[%t] : memref<?xi32>
        %sum = gpu.subgroup_reduce add %v : (i32) -> i32
        scf.if %first { memref.store %sum, %out[%c3] : memref<?xi32> }"""
    kernel(body, block=32).passes(np.ones(32, np.int32))


def test_copy_races_with_a_store(kernel):
    copy = """nvvm.cp.async.shared.global %data, %flag, 4, cache = ca : !llvm.ptr<3>, !llvm.ptr<1>
        nvvm.cp.async.commit.group
        nvvm.cp.async.wait.group 0"""
    made, options = parts(kernel, [copy], [STORE])
    for seed in range(4):
        array = np.zeros(4, np.int32)
        made.breaks("global-race", array, array, seeds=[seed], **options)
