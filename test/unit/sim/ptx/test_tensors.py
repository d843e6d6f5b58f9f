"""Tensor copies, tensor memory and tensor cores, each with the steps that it needs."""

import numpy as np
import pytest
from ptx_kernels import broken, kernel, run, wait

import clc_passes as clc

MAP = ", .param .align 64 .b8 map[128]"
BAR = "smem+30000"
START = f"""mov.u64 %rd1, map; cvta.param.u64 %rd1, %rd1;
@is_first mbarrier.init.shared.b64 [{BAR}], 1; barrier.cluster.arrive; barrier.cluster.wait;"""
LOAD = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"


def expect(size):
    return f"@is_first mbarrier.arrive.expect_tx.shared.b64 _, [{BAR}], {size};"


def matrix(rows=8):
    return np.arange(1, rows * 32 + 1, dtype=np.int32).reshape(rows, 32)


def test_a_load_swizzles_and_fills():
    body = f"""{START} {expect(1024)} @is_first {LOAD} [smem], [%rd1, {{4, 1}}], [{BAR}];
    {wait(BAR, 0)} mad.lo.u32 %r1, t, 4, smem; ld.shared.u32 %r1, [%r1];
    st.global.u32 [own], %r1;"""
    x, out = matrix(), np.zeros((8, 8, 4), np.int32)
    assert not run(kernel(body, MAP), out, clc.TensorMap(x, (8, 32), swizzle=128), block=256)
    box = np.pad(x[1:, 4:], ((0, 1), (0, 4))).reshape(8, 8, 4)
    assert all((out[row, chunk ^ row] == box[row, chunk]).all() for row, chunk in np.ndindex(8, 8))


def test_multicast_reaches_each_block():
    body = f"""{START} {expect(128)} mov.u32 %r2, %cluster_ctarank;
    setp.eq.and.u32 %p1, %r2, 0, is_first;
    @%p1 {LOAD}.multicast::cluster [smem], [%rd1, {{0, 2}}], [{BAR}], 3; {wait(BAR, 0)}
    mad.lo.u32 %r1, t, 4, smem; ld.shared.u32 %r1, [%r1]; mad.wide.u32 own, %r2, 128, own;
    st.global.u32 [own], %r1;"""
    x, out = matrix(), np.zeros((2, 32), np.int32)
    arguments, options = (out, clc.TensorMap(x, (1, 32))), {"grid": 2, "cluster": 2}
    run(kernel(body, MAP), *arguments, **options)
    assert (out == x[2]).all()
    assert (
        broken(kernel(body.replace("], 3;", "], 1;"), MAP), *arguments, **options).rule
        == "deadlock"
    )


STORE = f"""{START} mad.lo.u32 %r1, t, 4, smem; st.shared.u32 [%r1], t;
fence.proxy.async; bar.sync 0;
cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%rd1, {{8, 7}}], [smem];
cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;"""


@pytest.mark.parametrize(("wait", "warned"), [("read 0", set()), ("read 1", {"unawaited-copy"})])
def test_a_store_by_a_whole_warp_is_one_and_is_clipped(wait, warned):
    x = matrix()
    assert run(kernel(STORE.replace("read 0", wait), MAP), 0, clc.TensorMap(x, (1, 32))) == warned
    assert x[7].tolist() == [*matrix()[7, :8], *range(24)] and (x[:7] == matrix()[:7]).all()


@pytest.mark.parametrize(
    ("old", "new", "rule"),
    [
        ("fence.proxy.async;", "", "proxy-fence"),
        ("bar.sync 0;", "", "shared-race"),
        ("read 0;", "read 1; st.shared.u32 [%r1], 0;", "async-wait"),
        ("{8, 7}", "{1, 7}", "misaligned"),
        (
            "2d.global.shared::cta.bulk_group [%rd1, {8, ",
            "1d.global.shared::cta.bulk_group [%rd1, {",
            "tensor-map",
        ),
    ],
)
def test_faults_of_a_store(old, new, rule):
    text = kernel(STORE.replace(old, new), MAP)
    assert broken(text, 0, clc.TensorMap(matrix(), (1, 32))).rule == rule


def test_two_warps_store_one_box():
    x, text = matrix(), kernel(STORE, MAP)
    assert run(text, 0, clc.TensorMap(x, (1, 32)), block=64, schedules=3) == {"benign-race"}
    assert x[7, 8:].tolist() == [*range(24)]


def test_the_end_of_a_load_is_passed_on_by_a_relaxed_barrier():
    body = f"""{START} @!is_first bra met; {expect(128)} {LOAD} [smem], [%rd1, {{0, 0}}], [{BAR}];
    {wait(BAR, 0)} met: barrier.cluster.arrive.relaxed; barrier.cluster.wait;
    ld.shared.u32 %r1, [smem];"""
    arguments = 0, clc.TensorMap(matrix(), (1, 32))
    assert run(kernel(body, MAP), *arguments) == {"benign-race"}
    assert broken(kernel(body.replace(wait(BAR, 0), ""), MAP), *arguments).rule == "async-wait"


def test_a_warp_refills_what_it_has_read():
    body = f"""{START} @!is_first ld.shared.u32 %r1, [smem]; elect.sync _|%p1, -1; {expect(128)}
    @%p1 {LOAD} [smem], [%rd1, {{0, 0}}], [{BAR}]; {wait(BAR, 0)}"""
    text, arguments = kernel(body, MAP), (0, clc.TensorMap(matrix(), (1, 32)))
    assert run(text, *arguments) == {"unsynced-lanes"}
    text = text.replace("@%p1 cp", "@is_first cp")
    assert broken(text, *arguments, block=64).rule in ("shared-race", "async-wait")


def test_a_copy_passes_on_the_reads_that_were_fenced_for_it():
    body = f"""{START} setp.eq.u32 %p1, t, 32; @is_first ld.shared.u32 %r1, [smem+512];
    fence.proxy.async; {expect(128)} @is_first {LOAD} [smem], [%rd1, {{0, 0}}], [{BAR}];
    {wait(BAR, 0)} @%p1 st.shared.u32 [smem+512], t;"""
    body = body.replace(expect(128), expect(128).replace("_tx.", "_tx.relaxed.cta."))
    arguments = 0, clc.TensorMap(matrix(), (1, 32))
    assert not run(kernel(body, MAP), *arguments, block=64)
    unfenced = kernel(body.replace("fence.proxy.async;", ""), MAP)
    assert broken(unfenced, *arguments, block=64).rule == "shared-race"


def test_what_shipped_pipelines_do_only_warns():
    body = f"""{START} ld.shared.u32 %r1, [smem]; bar.sync 0; {expect(128)}
    @is_first {LOAD} [smem], [%rd1, {{0, 0}}], [{BAR}];"""
    warned = run(kernel(body, MAP), 0, clc.TensorMap(matrix(), (1, 32)), grid=3, schedules=4)
    assert warned == {"unfenced-reuse", "unawaited-copy"}


@pytest.mark.parametrize(
    ("array", "box", "options", "message"),
    [
        (matrix(), (8,), {}, "box must have 2 sizes"),
        (matrix(), (8, 3), {}, "multiple of 16 bytes"),
        (matrix(), (8, 32), {"swizzle": 64}, "fit in the swizzle's span"),
        (matrix().T, (4, 4), {}, "rows must be contiguous"),
        ([1], (1,), {}, "expected a NumPy array"),
    ],
)
def test_bad_maps(array, box, options, message):
    with pytest.raises(clc.LaunchError, match=message):
        clc.TensorMap(array, box, **options)


# Both matrices lie in the 128 swizzled rows of 128 bytes from `smem`.
DESCRIPTOR = "shr.u32 %r9, smem, 4; mov.b64 %rd2, {%r9, 0x40000040};"
FILL = "mad.lo.u32 %r8, t, 128, smem; mov.b32 %r7, 0x3C003C00;" + "".join(
    f"st.shared.v4.b32 [%r8+{it}], {{%r7, %r7, %r7, %r7}};" for it in range(0, 128, 16)
)
"""Every f16 is 1."""
BLACKWELL = f"""setp.lt.u32 %p1, t, 32; @is_first mbarrier.init.shared.b64 [{BAR}], 1;
@%p1 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [{BAR}+8], 32;
{FILL} fence.proxy.async; bar.sync 0; ld.shared.u32 %r1, [{BAR}+8]; {DESCRIPTOR}
and.b32 %r2, t, 96; mad.lo.u32 %r2, %r2, 65536, %r1;
tcgen05.st.sync.aligned.32x32b.x2.b32 [%r2+7], {{t, t}}; tcgen05.wait::st.sync.aligned; bar.sync 1;
@is_first tcgen05.mma.cta_group::1.kind::f16 [%r1], %rd2, %rd2, 0x8020010, 0;
@is_first tcgen05.mma.cta_group::1.kind::f16 [%r1], %rd2, %rd2, 0x8020010, 1;
@is_first tcgen05.commit.cta_group::1.mbarrier::arrive::one.b64 [{BAR}]; {wait(BAR, 0)}
tcgen05.ld.sync.aligned.32x32b.x2.b32 {{%r3, %r4}}, [%r2+7]; tcgen05.wait::ld.sync.aligned;
mad.wide.u32 own, t, 8, out; st.global.v2.b32 [own], {{%r3, %r4}}; bar.sync 2;
@%p1 tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r1, 32;"""


def test_a_product_lands_in_tensor_memory():
    out = np.zeros((128, 2), np.uint32)
    assert not run(kernel(BLACKWELL), out, block=128, schedules=3)
    assert (out[:, 0].view(np.float32) == 2 * 16).all() and (out[:, 1] == np.arange(128)).all()


@pytest.mark.parametrize(
    ("old", "new", "rule"),
    [
        ("fence.proxy.async;", "", "proxy-fence"),
        ("tcgen05.wait::st.sync.aligned;", "", "async-wait"),
        (wait(BAR, 0), "", "async-wait"),
        (wait(BAR, 0), "bar.sync 3;" + FILL + wait(BAR, 0), "async-wait"),
        ("bar.sync 2;", "", "async-wait"),
        ("%r4}, [%r2+7]", "%r4}, [%r2+0x100007]", "tensor-memory"),
        ("%r4}, [%r2+7]", "%r4}, [%r2+31]", "tensor-memory"),
        ("@%p1 tcgen05.dealloc", "ret; tcgen05.dealloc", "tensor-memory"),
        (
            "@%p1 tcgen05.alloc",
            "tcgen05.relinquish_alloc_permit.cta_group::1; @%p1 tcgen05.alloc",
            "tensor-memory",
        ),
    ],
    ids=range(9),
)
def test_faults_with_tensor_memory(old, new, rule):
    assert old in BLACKWELL
    text = kernel(BLACKWELL.replace(old, new))
    assert broken(text, np.zeros(256, np.uint32), block=128).rule == rule


@pytest.mark.parametrize(
    ("old", "new", "rule"),
    [
        ("tcgen05.wait::ld.sync.aligned;", "", "unawaited-load"),
        ("%r4}, [%r2+7]", "%r4}, [%r1+7]", "foreign-lanes"),
    ],
)
def test_warnings_with_tensor_memory(old, new, rule):
    assert run(kernel(BLACKWELL.replace(old, new)), np.zeros(256, np.uint32), block=128) == {rule}


@pytest.mark.parametrize(("form", "first"), [("", 0x3C003C00), (".b8x16.b4x16_p64", 0x0C300000)])
def test_a_copy_to_tensor_memory(form, first):
    copy = (
        f"@is_first tcgen05.cp.cta_group::1.128x128b{form} [%r1+8], %rd2; @is_first tcgen05.commit"
    )
    out = np.ones((128, 2), np.uint32)
    assert not run(kernel(BLACKWELL.replace("@is_first tcgen05.commit", copy)), out, block=128)
    assert out[0, 1] == first


HOPPER = f"""{FILL} fence.proxy.async; bar.sync 0; {DESCRIPTOR} wgmma.fence.sync.aligned;
wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {{%r1, %r2, %r3, %r4}}, %rd2, %rd2, 0, 1, 1, 0, 0;
wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
{FILL} st.global.u32 [own], %r1;"""


@pytest.mark.parametrize(
    ("old", "new", "rule"),
    [
        ("", "", None),
        ("fence.proxy.async;", "", "proxy-fence"),
        ("wgmma.fence.sync.aligned;", "", "wgmma-fence"),
        ("aligned 0;", "aligned 1;", "async-wait"),
        ("wgmma.commit_group.sync.aligned;", "", "async-wait"),
    ],
)
def test_wgmma(old, new, rule):
    text, out = kernel(HOPPER.replace(old, new), target="sm_90a"), np.zeros(128, np.float32)
    if rule:
        assert broken(text, out, block=128).rule == rule
    else:
        assert not run(text, out, block=128) and (out == 16).all()


@pytest.mark.parametrize(
    ("fence", "warned"), [("fence.proxy.async;", set()), ("", {"unfenced-copy"})]
)
def test_wgmma_after_cp_async(fence, warned):
    copy = "mad.lo.u32 %r8, t, 128, smem; cp.async.ca.shared.global [%r8], [own], 4;"
    body = HOPPER.replace(f"{FILL} fence.proxy.async;", f"{copy} cp.async.wait_all; {fence}")
    assert run(kernel(body, target="sm_90a"), np.zeros(128, np.float32), block=128) == warned
