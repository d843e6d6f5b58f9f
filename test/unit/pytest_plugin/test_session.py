"""`pytest --clc-check`, on the tests of a small library that knows nothing of it."""

import importlib.metadata
import os
import re
import subprocess
import sys

import pytest

pytest.importorskip("triton")
pytest.importorskip("torch")

LIBRARY = """
import subprocess, torch, triton, triton.language as tl

assert torch.cuda.is_available()
subprocess.run(["nvidia-smi"], check=True)

@triton.autotune([triton.Config({"BLOCK": it}) for it in (64, 32)], ["count"])
@triton.heuristics({"IS_EVEN": lambda it: it["count"] % 2 == 0})
@triton.jit
def double(x, y, count, BLOCK: tl.constexpr, IS_EVEN: tl.constexpr, FAILS_AT: tl.constexpr = 0):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + places, places < count).to(tl.float32)
    tl.store(y + places, values * (3 if BLOCK == FAILS_AT else 2), places < count)

def doubled(x, count=None, **keywords):
    assert x.is_cuda and x.device.type == "cuda"
    y, count = torch.empty_like(x), count or x.numel()
    with torch.cuda.device(x.device):
        double[lambda meta: (triton.cdiv(count, meta["BLOCK"]),)](x, y, count=count, **keywords)
    return y

class Double(torch.autograd.Function):
    forward = backward = staticmethod(lambda context, x: doubled(x.contiguous()))

@torch.library.custom_op("library::double", mutates_args=(), device_types="cuda")
def double_op(x: torch.Tensor) -> torch.Tensor:
    return doubled(x)

@triton.jit
def last_wins(out):
    tl.store(out, tl.program_id(0))
"""
TESTS = """
import pytest, torch, triton, triton.language as tl
from clc_passes.triton import enable, join_pieces, persistent, split_range
from library import *

@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e5m2], ids=str)
def test_types(dtype):
    x = torch.randn(100, device="cuda").to(dtype)
    assert torch.equal(doubled(x).float().cpu(), 2 * x.float().cpu())

def test_devices():
    host = torch.ones(4)
    there = host.cuda()
    there += 1
    assert not host.is_cuda and there.is_cuda and not there.cpu().is_cuda and host.sum() == 4
    assert torch.nn.Linear(2, 2).to("cuda:0").weight.is_cuda
    assert torch.cuda.get_device_capability() == (8, 9)

def test_a_kernel_reaches_only_pinned_tensors_of_the_cpu():
    y = torch.empty(8, device="cuda")
    with pytest.raises(ValueError, match="argument 0: a CPU tensor"):
        double[(1,)](torch.ones(8), y, 8)
    for x in (torch.ones(9).pin_memory()[1:], torch.ones(8, pin_memory=True)):
        double[(1,)](x, y.zero_(), 8)
        assert (y == 2).all()

def test_gradients():
    x = torch.randn(10, device="cuda", requires_grad=True)
    Double.apply(x).sum().backward()
    assert x.grad.is_cuda and (x.grad == 2).all()

def test_custom_op():
    assert (double_op(torch.ones(8, device="cuda")) == 2).all()

def test_an_override_of_torchs_own_op():
    def ones(size, device=None, **_):
        return doubled(torch.full(size, 0.5, device=device))

    library = torch.library.Library("aten", "IMPL")
    library.impl("ones", ones, "CUDA")
    assert torch.ones(4, device="cuda").is_cuda and not torch.ones(4).is_cuda
    library.impl("mul.Tensor", lambda x, _: doubled(x), "CUDA")
    assert torch.ones(1, device="cuda") * 5 == 2 and torch.ones(1) * 5 == 5
    library._destroy()

def test_a_generator_has_a_seed_and_an_offset():
    torch.manual_seed(7)
    torch.rand(3, device="cuda")
    state = torch.cuda.get_rng_state()
    first = torch.rand(3, device="cuda")
    assert state.view(torch.int64)[0] == 7 and not state.equal(torch.cuda.get_rng_state())
    torch.cuda.set_rng_state(state)
    assert torch.equal(torch.rand(3, device="cuda"), first)
    own = torch.Generator("cuda").manual_seed(3)
    assert isinstance(own, torch.Generator) and own.set_offset(8).get_offset() == 8
    assert torch.rand(3, device="cuda", generator=own).is_cuda and own.get_offset() > 8

def test_autocast():
    with torch.autocast("cuda", torch.bfloat16):
        x = torch.ones(4, 4, device="cuda")
        assert (x @ x).dtype == torch.bfloat16

def test_a_reference_rounds_once():
    x = torch.randn(8, 4000, device="cuda").bfloat16()
    assert torch.equal(x.log_softmax(1), x.float().log_softmax(1).bfloat16())

def test_enable():
    with enable("double", strategy="atomic"):
        assert (doubled(torch.ones(500, device="cuda")) == 2).all()

@triton.jit
def add(a, b):
    return a + b

@triton.jit
def first(a, b):
    return a

@persistent
@triton.jit
def total(x, out, count, COMBINE: tl.constexpr):
    start, stop = split_range(0, count, 1)
    sums = tl.zeros([32], tl.float32)
    for row in range(start, stop):
        sums += tl.load(x + row * 32 + tl.arange(0, 32))
    tl.store(out + tl.arange(0, 32), join_pieces(sums, COMBINE))

def test_split():
    out = torch.empty(32, device="cuda")
    total[(1,)](torch.ones(20, 32, device="cuda"), out, 20, add)
    assert (out == 20).all()

@triton.jit
def meet(count):
    tl.atomic_add(count, 1)
    while tl.atomic_add(count, 0) < tl.num_programs(0):
        pass

def test_programs_that_wait_for_each_other():
    meet[(5,)](count := torch.zeros(1, dtype=torch.int32, device="cuda"))
    assert count == 5

def test_wrong_join():
    total[(1,)](torch.ones(20, 32, device="cuda"), torch.empty(32, device="cuda"), 20, first)

def test_overrun():
    doubled(torch.ones(40, device="cuda"), 41)

def test_unwritten():
    doubled(torch.empty(40, device="cuda"))

def test_race():
    last_wins[(2,)](torch.full((1,), 5, device="cuda"))

def test_second_config():
    assert (doubled(torch.ones(70, device="cuda"), FAILS_AT=32) == 2).all()

def test_graph():
    torch.cuda.CUDAGraph()

def test_op_of_cuda_alone():
    torch.ops.aten._cslt_compress(torch.ones(16, 16, device="cuda"))
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    files = {"library.py": LIBRARY, "conftest.py": "import library", "test_library.py": TESTS}
    for name, text in files.items():
        (folder / name).write_text(text)
    (folder / "pytest.ini").write_text("[pytest]\npythonpath = .\n")
    installed = [it.value for it in importlib.metadata.entry_points(group="pytest11")]
    plugin = [] if "clc_passes.pytest_plugin" in installed else ["-p", "clc_passes.pytest_plugin"]
    settings = {
        "TRITON_CACHE_DIR": str(folder / "cache"),
        "COLUMNS": "500",
        "CUDA_VISIBLE_DEVICES": "",
    }

    def run(*flags):
        command = [sys.executable, "-m", "pytest", "-rA", *plugin, *flags]
        done = subprocess.run(
            command, cwd=folder, env=os.environ | settings, capture_output=True, text=True
        )
        return done.stdout + done.stderr

    return run


def failures(output):
    return dict(re.findall(r"^FAILED \S+::test_(\w+) - (.*)", output, re.M))


def test_a_librarys_tests_run_as_they_are(run):
    output = run("--clc-check", "--clc-target=sm_89")
    assert failures(output).keys() == {"wrong_join", "overrun", "unwritten", "race"}, output
    for rule in ("wrong-join", "out-of-bounds", "unwritten-read", "global-race"):
        assert re.search(rf"^E .*library.py:\d+.*\[{rule}\]", output, re.M)
    assert "pass --clc-waive=last_wins:global-race" in output and "def run(" not in output
    assert "15 passed, 2 skipped" in output and "launches of 4 kernels on sm_89" in output


@pytest.mark.parametrize("workers", [[], ["-n", "1"]], ids=["alone", "xdist"])
def test_every_config_and_a_waiver(run, workers):
    if workers:
        pytest.importorskip("xdist")
    flags = "--clc-all-configs", "--clc-waive=last_*:global-race", "-k", "race or config or gradi"
    output = run("--clc-check", *flags, *workers)
    assert failures(output).keys() == {"second_config"} and "double: BLOCK: 32" in output, output
    assert "2 passed" in output and "checked 7 launches of 2 kernels on sm_90" in output


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--clc-target=sm_91", "sm_91"),
        ("--clc-waive=global-race", "KERNEL:RULE"),
        ("--clc-waive=double:global-rase", "did you mean 'global-race'"),
        ("--clc-schedules=0", "at least 1"),
    ],
)
def test_a_bad_flag(run, flag, message):
    output = run("--clc-check", flag)
    assert message in output and "Traceback" not in output


def test_without_the_flag_it_does_nothing(run):
    assert "assert torch.cuda.is_available()" in run()
    code = (
        "import sys, clc_passes.pytest_plugin; print({'triton', 'torch', 'numpy'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
