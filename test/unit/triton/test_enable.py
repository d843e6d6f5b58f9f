"""`enable`, and `persistent` among other decorators, on a mock GPU."""

import os
import runpy
import subprocess
import sys
import threading
import types
import warnings

import pytest

pytest.importorskip("triton")

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.runtime.jit import JITFunction
from triton_choices import OUT, TILES, causal, even, form_of, ragged

import clc_passes as clc
from clc_passes.triton import enable, persistent, tiles
from clc_passes.triton.internals import backend

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
FLOATS = triton.MockTensor(tl.float32)


def forms(gpu):
    return [form_of(it) for it in gpu.launches]


def first_config(launch, quantiles):
    launch()
    return [1] * len(quantiles)


def test_it_reaches_kernels_that_have_run_and_ends_with_its_block(clock, gpu):
    before = dict(vars(JITFunction))
    clock.launch(even, 32, 1)
    with enable(strategy="static"):
        clock.launch(even, 32, 1)
        thread = threading.Thread(target=clock.launch, args=(even, 32, 1))
        thread.start()
        thread.join()
    clock.launch(even, 32, 1)
    assert forms(gpu) == ["grid", "static", "static", "grid"]
    assert dict(vars(JITFunction)) == before
    assert not hasattr(gpu.launches[-1].metadata, "clc_strategy")


def test_the_later_of_two_matching_patterns_wins(clock, gpu):
    with enable(strategy="static"):
        with enable("ev?n*", strategy="atomic"):
            for kernel in (even, causal):
                clock.launch(kernel, 32, 1)
        clock.launch(even, 32, 1)
    with enable("even", strategy="atomic"), enable(strategy="grid"), enable("EVEN", swizzle=2):
        clock.launch(even, 32, 1)
    assert forms(gpu) == ["atomic", "static", "static", "grid"]


def test_blocks_may_end_in_any_order_and_be_entered_again(clock, gpu):
    first, second = enable(strategy="static"), enable("causal", strategy="atomic")
    first.__exit__()
    kernels = [kernel[(9,)](OUT, 16, 32) for kernel in (even, causal)]
    second.__exit__()
    with second:
        assert causal[(9,)](OUT, 16, 32) is kernels[1]
    assert forms(gpu) == ["grid", "atomic", "atomic"]


def test_launches_choose_as_under_the_decorator(clock):
    clock.times = {"grid": 0.6, "atomic": 1.0, "static": 0.2}
    with enable():
        assert clock.launch(even, 128) == clock.launch(persistent(even), 128)
        assert clock.launch(even, 128, 1) == ["static"]


def test_a_plain_kernel_is_tritons_own_and_is_not_analysed_for_a_small_grid(clock, monkeypatch):
    monkeypatch.setattr(backend, "lowered_fields", lambda *_: pytest.fail("it was analysed"))
    theirs = ragged[(10,)](OUT, 16, 64, OUT)
    with enable():
        assert ragged[(10,)](OUT, 16, 64, OUT).hash == theirs.hash
        even[(8000,)](OUT, 16, 64)


def test_a_launch_takes_options_and_a_kernel_may_use_the_builtins(gpu):
    @triton.jit
    def looping(out):
        for _ in range(tiles()):
            tl.store(out + tl.program_id(0), 1)

    with enable():
        looping[(900,)](OUT)
        looping[(900,)](OUT, strategy="static")
    assert forms(gpu) == ["atomic", "static"]
    with pytest.raises(triton.CompilationError, match="has @persistent"):
        looping[(900,)](OUT)


def test_gluon(gpu):
    @gluon.jit
    def mark(out):
        gl.store(out + gl.program_id(0), 1)

    with enable(strategy="static"):
        mark[(900,)](OUT)
    with enable():
        assert "static" in mark[(TILES,)](OUT).candidates.kernels
    assert gpu.launches[0].grid == (264, 1, 1)


def test_a_decorators_options_win_and_the_rest_are_filled_in(clock, gpu):
    kernel = persistent(even, strategy="static")
    with enable(strategy="atomic", swizzle=4):
        options = kernel[9, 9](OUT, 16, 32).metadata.clc_options
    assert options == {"strategy": "static", "swizzle": 4}
    assert kernel[9, 9](OUT, 16, 32).metadata.clc_options == {"strategy": "static"}


def test_only_an_autotuners_winner_gets_other_forms(clock, gpu):
    configs = [triton.Config({"BLOCK": it}) for it in (32, 64)]
    tuned = triton.autotune(configs, [], do_bench=first_config)(even)
    with enable():
        triton.heuristics({"offset": lambda _: 16})(tuned)[(TILES,)](OUT)
        compiled = [even.warmup(OUT, 16, grid=(1,), **it.all_kwargs()) for it in configs]
    assert [bool(it.candidates.kernels) for it in compiled] == [True, False]
    assert forms(gpu)[:2] == ["grid", "grid"]


def test_helions_trials_run_plain_too(clock, gpu):
    trial = {
        "__name__": "helion.autotuner.base_search",
        "launch": lambda: even[(TILES,)](OUT, 1, 32),
    }
    with enable():
        assert eval("launch()", trial).candidates.kernels == {}


@triton.jit
def numbered(out):
    block = tl.inline_asm_elementwise("mov.u32 $0, %ctaid.x;", "=r", [], tl.int32, True, 1)
    tl.store(out + block, 1)


def test_a_kernel_that_cannot_take_its_options_runs_plain_with_one_warning(gpu):
    numbered.device_caches.clear()
    with enable():
        assert "test_enable.py" in numbered[(TILES,)](OUT).metadata.clc_plain_reason
    with (
        enable(strategy="static"),
        pytest.warns(RuntimeWarning, match="'numbered' runs plain") as seen,
    ):
        for warps in (1, 2):
            numbered[(TILES,)](OUT, num_warps=warps)
    assert len(seen) == 1
    assert {it.grid for it in gpu.launches} == {(TILES, 1, 1)}


@pytest.mark.parametrize("options", [{}, {"split": True}])
def test_a_fault_in_the_analysis_leaves_the_plain_kernel(clock, monkeypatch, options):
    monkeypatch.setenv("TRITON_ALWAYS_COMPILE", "1")
    monkeypatch.setattr(backend, "lowered_fields", lambda *_: {}["oops"])
    with enable("ragged", **options), warnings.catch_warnings(action="ignore"):
        assert set(clock.launch(ragged, 32)) == {"grid"}
        assert "oops" in ragged[(1,)](OUT, 16, 32, OUT).metadata.clc_plain_reason


def test_no_form_is_taken_from_a_source_that_has_changed(clock, gpu):
    settings = types.ModuleType("settings")
    settings.VALUE = 1

    @triton.jit
    def constant(out):
        tl.store(out + tl.program_id(0), settings.VALUE)

    with enable():
        kernel = constant[(1,)](OUT)
        settings.VALUE = 2
        kernel[TILES, 1, 1](OUT)
    assert "source has changed" in kernel.candidates.dropped["static"]
    assert forms(gpu) == ["grid", "grid"]


_MODULE = """
import triton, triton.language as tl

@triton.jit
def one():
    return 1

@triton.jit
def kernel(out):
    tl.store(out + tl.program_id(0), one())
"""


def test_the_same_source_in_another_module_has_not_changed(clock, tmp_path):
    for name, tiles_ in (("first", 1), ("second", TILES)):
        (path := tmp_path / f"{name}.py").write_text(_MODULE)
        with enable():
            compiled = runpy.run_path(str(path), run_name=name)["kernel"][(tiles_,)](OUT)
    assert ("first" in compiled.asm["source"], compiled.candidates.dropped) == (True, {})


def test_a_grid_that_triton_refuses_is_left_to_triton(clock, gpu):
    with enable():
        even[1, 70_000](OUT, 16, 128)
    assert gpu.launches[0].grid == (1, 70_000, 1)


@triton.jit
def strided(x, count):
    for at in range(tl.program_id(0), count, tl.num_programs(0)):
        tl.store(x + at, 1)


def test_only_the_decorator_gives_advice(gpu):
    strided.device_caches.clear()
    with enable():
        strided[(TILES,)](OUT, 7)
    with pytest.warns(RuntimeWarning, match="fixed stride"):
        persistent(strided)[(9,)](OUT, 7)


@triton.jit
def total(x, lengths, out):
    found = 0.0
    for at in range(tl.load(lengths + tl.program_id(0))):
        found += tl.load(x + at)
    tl.store(out + tl.program_id(0), found)


def test_a_split_is_derived_and_only_named_kernels_each_say_why_not(clock, gpu):
    total.device_caches.clear()
    strided.device_caches.clear()
    with enable(split=True):
        assert total[(8,)](FLOATS, OUT, FLOATS).metadata.clc_plan["splits"]
        assert "no loop" in even[(8,)](OUT, 16, 32).metadata.clc_whole_reason
        with pytest.warns(RuntimeWarning, match="some kernels whole") as seen:
            for warps in (1, 2):
                assert strided[(8,)](OUT, 7, num_warps=warps).metadata.clc_whole_reason
    assert len(seen) == 1
    with enable("strided", split=True), pytest.warns(RuntimeWarning, match="fixed stride"):
        strided[(8,)](OUT, 7)


def test_amd_runs_the_plain_kernel(clock, gpu, monkeypatch):
    monkeypatch.setenv("AMDGCN_USE_BUFFER_OPS", "0")  # With those, Triton imports torch.
    gpu.target = GPUTarget("hip", "gfx942", 64)
    with enable():
        even[(TILES,)](OUT, 16, 64)
    assert gpu.launches[0].grid == (TILES, 1, 1)


def test_another_librarys_wrapper_of_run_still_sees_each_launch(clock, gpu, monkeypatch):
    theirs, seen = JITFunction.run, []
    with enable(strategy="static"):
        clock.launch(even, 32, 1)
        monkeypatch.setattr(JITFunction, "run", lambda *a, **k: seen.append(theirs(*a, **k)))
        clock.launch(even, 32, 1)
    assert [it.metadata.clc_strategy for it in seen] == ["static"]


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((even,), {}, r"call persistent\(kernel\)"),
        (("",), {}, "takes a pattern"),
        ((), {"splt": True}, "did you mean 'split'"),
    ],
)
def test_a_bad_call_switches_nothing_on(arguments, options, message):
    with pytest.raises(clc.CompileError, match=message):
        enable(*arguments, **options)
    assert "device_caches" not in vars(JITFunction)


def test_a_tuner_is_copied_and_left_as_it_was(clock, gpu):
    configs = [triton.Config({"BLOCK": it}) for it in (32, 64)]
    tuned = triton.autotune(configs, ["offset"], do_bench=first_config)(even)
    kernel = triton.heuristics({"offset": lambda it: it["out"].offset})(tuned)
    ours, out = persistent(kernel, strategy="static"), triton.MockTensor(tl.int32)
    out.offset = 16
    ours[(900,)](out)
    assert (forms(gpu), tuned.cache, tuned.fn) == (["static"] * 3, {}, even)
    out.offset = 32
    kernel[(900,)](out)
    ours[(900,)](out)
    assert forms(gpu)[3:] == ["grid"] * 3 + ["static"], "the copy takes the original's config"


def test_the_decorator_may_stand_beneath_jit(gpu):
    @triton.heuristics({"BLOCK": lambda _: 32})
    @triton.jit
    @persistent(strategy="static")
    def beneath(out, BLOCK: tl.constexpr):
        for _ in range(tiles()):
            tl.store(out + tl.program_id(0), BLOCK)

    beneath[(900,)](OUT)
    triton.jit(even.fn)[(900,)](OUT, 16, 32)
    assert forms(gpu) == ["static", "grid"]


def test_under_an_unknown_triton_enable_warns_once_and_does_nothing(clock, gpu, monkeypatch):
    monkeypatch.setattr(triton, "__version__", "4.0.0")
    warns = pytest.warns(RuntimeWarning, match="found 4.0.*run plain")
    with warns as seen, enable(strategy="static"), enable():
        clock.launch(even, 32, 1)
    assert (len(seen), forms(gpu)) == (1, ["grid"])


_UNKNOWN = """
import triton
triton.__version__ = "4.0.0"
from clc_passes.triton import enable, persistent
with enable(split=True):
    assert persistent(strategy="static")(print) is print
from clc_passes.triton import tiles
"""


def test_an_unknown_triton_can_still_be_imported():
    environment = os.environ | {"PYTHONWARNINGS": "always"}
    done = subprocess.run([sys.executable, "-c", _UNKNOWN], capture_output=True, env=environment)
    assert done.stderr.count(b"RuntimeWarning: clc_passes") == 1
    assert b"ImportError: clc_passes.triton knows Triton" in done.stderr
