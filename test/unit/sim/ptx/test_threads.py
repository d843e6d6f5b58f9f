"""Memory, control and synchronisation in PTX meet the same rules as in MLIR."""

import numpy as np
import pytest
from ptx_kernels import broken, kernel, run, wait

import clc_passes as clc

LANES = np.arange(32)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (
            """.local .align 4 .b8 frame[8]; mov.u64 %rd1, frame; cvta.local.u64 %rd1, %rd1;
            st.u32 [%rd1+4], t; ld.local.u32 %r1, [frame+4];""",
            LANES,
        ),
        (
            """cvta.shared.u64 %rd1, dynamic; mad.wide.u32 %rd2, t, 4, %rd1; st.u32 [%rd2], t;
            bar.warp.sync -1; ld.shared.u32 %r1, [dynamic+20];""",
            [5] * 32,
        ),
        (
            """and.b32 %r2, t, 1; ways: .branchtargets even, odd; brx.idx %r2, ways;
            even: mov.b32 %r1, 7; bra end; odd: mov.b32 %r1, 9; end:""",
            [7, 9] * 16,
        ),
        ("again: add.s32 %r1, %r1, 3; setp.lt.s32 %p1, %r1, t; @%p1 bra again;", None),
        ("setp.lt.u32 %p1, t, 3; vote.sync.ballot.b32 %r1, !%p1, -1;", [-8] * 32),
        ("elect.sync _|%p1, -1; selp.b32 %r1, 1, 0, %p1;", LANES == 0),
        ("setp.lt.u32 %p1, t, 3; bar.red.popc.u32 %r1, 0, %p1;", [3] * 32),
        ("setp.lt.u32 %p1, t, 2; @%p1 activemask.b32 %r1;", [3, 3] + [0] * 30),
        (
            """st.shared.u32 [smem], 0; bar.sync 0; red.shared.inc.u32 [smem], 9; bar.sync 0;
            ld.shared.u32 %r1, [smem];""",
            [2] * 32,
        ),
        (
            """shl.b32 %r2, t, 4; add.s32 %r2, %r2, smem;
            stmatrix.sync.aligned.m8n8.x1.shared.b16 [%r2], {t};
            ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {%r1}, [%r2];""",
            np.stack([LANES, 0 * LANES], 1).reshape(8, 8).T.astype("u2").copy().view("u4").ravel(),
        ),
    ],
    ids=range(10),
)
def test_results(body, expected):
    out = np.zeros(32, np.int32)
    assert not run(kernel(f"{body} st.global.u32 [own], %r1;"), out)
    expected = np.maximum(LANES + -LANES % 3, 3) if expected is None else expected
    np.testing.assert_array_equal(out, expected)


_BARRIER = "@is_first mbarrier.init.shared.b64 [smem], 33; bar.sync 0;"


@pytest.mark.parametrize(
    ("body", "rule"),
    [
        ("st.global.u32 [own+4], t;", "out-of-bounds"),
        ("ld.global.u32 t, [out+2];", "misaligned"),
        ("st.global.u32 [out], t;", "global-race"),
        ("@is_first st.shared.u32 [smem], t; ld.shared.u32 t, [smem];", "shared-race"),
        ("mov.u64 own, first; cvta.param.u64 own, own; st.u32 [own], t;", "read-only"),
        (f"{_BARRIER} mbarrier.arrive.shared.b64 _, [smem]; {wait('smem', 0)}", "deadlock"),
        ("again: bra again;", "endless-loop"),
        ("ways: .branchtargets end; brx.idx t, ways; end:", "trap"),
        ("@is_first bra other; bar.sync 0; ret; other: bar.sync 0;", "divergent-barrier"),
        ("setmaxnreg.dec.sync.aligned.u32 20;", "register-count"),
    ],
)
def test_faults(body, rule):
    assert broken(kernel(body), np.zeros(32, np.int32), max_steps=2000).rule == rule


def test_a_wait_that_only_a_new_mbarrier_lets_pass():
    body = f"""@is_first mbarrier.init.shared.b64 [smem], 1; bar.sync 0; {wait("smem", 1)}
    elect.sync _|%p1, -1; setp.eq.u32 %p1, t, 0; @%p1 nanosleep.u32 1000;
    @%p1 mbarrier.arrive.shared.b64 _, [smem];"""
    assert "only while the mbarrier is new" in str(broken(kernel(body), 0, block=64))


_READ = "ld.shared.u32 %r1, [%r2];"
_RELEASE = "@is_first mbarrier.arrive.shared.b64 _, [smem];"


@pytest.mark.parametrize("use", [_READ, wait("smem+8", 1)])
def test_one_lane_arrives_for_its_warp(use):
    def text(first_warp):
        return kernel(f"""@is_first mbarrier.init.shared.b64 [smem], 1;
        @is_first mbarrier.init.shared.b64 [smem+8], 32; bar.sync 0;
        mad.lo.u32 %r2, %laneid, 4, smem; add.u32 %r2, %r2, 16;
        setp.ge.u32 %p1, t, 32; @%p1 bra second; {first_warp} ret;
        second: {wait("smem", 0)} st.shared.u32 [%r2], t;
        mbarrier.arrive.shared.b64 _, [smem+8];""")

    options = {"block": 64, "schedules": 4}
    assert not run(text(f"{use} bar.warp.sync -1; {_RELEASE}"), 0, **options)
    assert run(text(use + _RELEASE), 0, **options) == {"unsynced-lanes"}
    assert broken(text(_RELEASE + use), 0, **options).rule in ("shared-race", "mbarrier-phase")


def test_a_first_phase_that_nobody_awaits():
    body = f"""@is_first mbarrier.init.shared.b64 [smem], 1; bar.sync 0; {_RELEASE} bar.sync 1;
    setp.eq.u32 %p1, t, 32; @%p1 mbarrier.arrive.shared.b64 _, [smem];"""
    assert run(kernel(body), 0, block=64) == {"unawaited-phase"}
    assert broken(kernel(body.replace("bar.sync 1;", "")), 0, block=64).rule == "mbarrier-phase"


def test_all_threads_initialise_one_mbarrier():
    body = "mbarrier.init.shared.b64 [smem], 64; bar.sync 0; mbarrier.arrive.shared.b64 _, [smem];"
    assert run(kernel(body), 0, block=64) == {"benign-race"}
    assert broken(kernel(body.replace("bar.sync 0;", "")), 0, block=64).rule == "mbarrier-lifetime"


def test_an_unaligned_barrier_may_be_met_in_two_places():
    body = "@is_first bra other; barrier.sync 0; ret; other: barrier.sync 0;"
    assert not run(kernel(body), 0)


def test_dividing_by_zero_only_warns():
    assert run(kernel("div.u32 t, 5, t;"), 0) == {"undefined-quotient"}


@pytest.mark.parametrize(("wanted", "fits"), [(232, True), (240, False)])
def test_a_warp_waits_for_registers(wanted, fits):
    body = f"""setp.lt.u32 %p1, t, 128; @%p1 setmaxnreg.dec.sync.aligned.u32 40;
    @!%p1 setmaxnreg.inc.sync.aligned.u32 {wanted}; bar.sync 0;"""
    if fits:
        assert not run(kernel(body), 0, block=384)
    else:
        assert "setmaxnreg.inc" in str(broken(kernel(body), 0, block=384))


def test_copies_arrive_at_an_mbarrier():
    body = f"""@is_first mbarrier.init.shared.b64 [smem], 32; bar.sync 0;
    mad.lo.u32 %r1, t, 4, smem; cp.async.ca.shared.global [%r1+16], [own], 4;
    cp.async.mbarrier.arrive.noinc.shared.b64 [smem]; {wait("smem", 0)}
    ld.shared.u32 %r1, [smem+20]; st.global.u32 [own], %r1;"""
    out = np.arange(32, dtype=np.int32)
    assert not run(kernel(body), out, schedules=3) and (out == 1).all()
    assert broken(kernel(body.replace(wait("smem", 0), "bar.sync 0;")), out).rule == "async-wait"


def test_printf(capsys):
    letters = ", ".join(map(str, b"%d %.1f\0"))
    functions = f""".extern .func (.param .b32 r) vprintf(.param .b64 a, .param .b64 b);
    .global .b8 text[] = {{{letters}}};"""
    body = """.local .align 8 .b8 values[16]; .param .b64 a; .param .b64 b; .param .b32 r;
    st.local.u32 [values], -4; st.local.f64 [values+8], 2.5; cvta.local.u64 own, values;
    st.param.b64 [a], text; st.param.b64 [b], own; call (r), vprintf, (a, b);"""
    run(kernel(body, functions=functions), 0, block=1)
    assert capsys.readouterr().out == "-4 2.5"


def test_each_kind_of_argument():
    parameters = ", .param .b32 real, .param .u8 small, .param .align 8 .b8 pair[16]"
    body = """ld.param.f32 %r1, [real]; cvt.rzi.s32.f32 %r1, %r1; ld.param.s8 %r2, [small];
    ld.param.u64 %rd1, [pair+8]; ld.u32 %r3, [%rd1]; mad.lo.s32 %r1, %r1, %r2, %r3;
    st.global.u32 [out], %r1;"""
    text, out, far = kernel(body, parameters), np.zeros(1, np.int32), np.array([100], np.int32)
    pair = np.array((0, far.ctypes.data), [("n", "i8"), ("p", "u8")])
    run(text, out, 3.0, -2, pair, block=1, memory={"far": far})
    assert out == 94
    for arguments, message in [
        ((out, 3.0, -2), "takes 4 arguments"),
        ((out, 3.0, 256, pair), r"argument 2 \(.u8\): 256 does not fit"),
        ((out, out, 1, pair), "expected a number, found ndarray"),
        ((out, 3.0, 1, b"short"), "expected 16 bytes"),
    ]:
        with pytest.raises(clc.LaunchError, match=message):
            run(text, *arguments)


def test_shared_variables_lie_in_the_order_of_their_declarations():
    def reading_16_bytes_after(size):
        variables = f".shared .align 16 .b8 state[{size}]; .shared .align 8 .b8 rows[64];"
        body = "st.shared.v2.b64 [rows], {out, out}; st.shared.b32 [state], t;"
        return kernel(body, functions=variables), np.zeros(1, np.int32)

    assert run(*reading_16_bytes_after(96), block=1) == set()
    assert broken(*reading_16_bytes_after(88), block=1).rule == "misaligned"
