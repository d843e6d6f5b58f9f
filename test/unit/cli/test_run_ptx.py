from pathlib import Path

import pytest
from ptx_kernels import kernel, wait

ROW = kernel(
    f"""mov.u64 %rd1, map; cvta.param.u64 %rd1, %rd1; mbarrier.init.shared.b64 [smem+16], 1;
mbarrier.arrive.expect_tx.shared.b64 _, [smem+16], 16;
cp.async.bulk.tensor.2d.shared::cta.global.mbarrier::complete_tx::bytes
    [smem], [%rd1, {{0, 1}}], [smem+16];
{wait("smem+16", 0)} ld.shared.f32 %r1, [smem]; ld.param.f32 %r2, [factor];
mul.f32 %r1, %r1, %r2; st.global.f32 [out], %r1;""",
    ", .param .align 64 .b8 map[128], .param .b32 factor",
)
ARGUMENTS = ("zeros:1xf32", "arange:2x4xf32@1x4", "2.5")
LAUNCH = ("--grid", 1, "--block", 1, "--dynamic-shared-memory", 24)


@pytest.mark.parametrize("name", ["row.ptx", "row.txt"])
def test_it_runs(clc_run, name):
    Path(name).write_text(ROW)
    done = clc_run(name, *ARGUMENTS, *LAUNCH)
    assert (done.status, done.out) == (0, "argument 0: float32[1]\n[10.]\n")


def test_it_may_end_in_a_nul(clc_run):
    Path("row.ptx").write_text(ROW + "\0")
    assert clc_run("row.ptx", *ARGUMENTS, *LAUNCH).out == "argument 0: float32[1]\n[10.]\n"


def test_a_hang_is_reported_with_its_replay(clc_run):
    Path("row.ptx").write_text(ROW.replace("], 16;", "], 32;"))
    done = clc_run("row.ptx", *ARGUMENTS, *LAUNCH, "--check")
    assert done.status == 1
    for text in ("row.ptx:15:", "[deadlock]", "and 16 bytes", "clc-run --seed=0 row.ptx"):
        assert text in done.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (ARGUMENTS[:2], "takes 3 arguments (.u64, 128 bytes, .b32)"),
        (("0", "1", "1"), "argument 1 (128 bytes): expected a tensor map"),
        ((*ARGUMENTS, "--strategy", "clc"), "--strategy is for MLIR"),
    ],
)
def test_bad_commands(clc_run, arguments, message):
    Path("row.ptx").write_text(ROW)
    done = clc_run("row.ptx", *arguments, *LAUNCH)
    assert done.status == 1 and message in done.err
