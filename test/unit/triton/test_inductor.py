"""`enable` on Inductor's own autotuner and launchers, with a mock GPU."""

import copy
import gc
import sys
import weakref

import pytest

pytest.importorskip("triton")
pytest.importorskip("torch")

import torch
import triton
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from triton_choices import TILES, causal, even, form_of

from clc_passes.triton import enable

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
OUT = torch.zeros(4, dtype=torch.int32)


def launch(gpu, tuner, count=1, tiles=TILES):
    """The forms, with `own` for the plain kernel through Inductor's own launcher."""
    before = len(gpu.launches)
    for _ in range(count):
        tuner.run(OUT, 16, tiles, 1, 1, stream=0)
    return [form_of(it) if it.metadata else "own" for it in gpu.launches[before:]]


@pytest.mark.parametrize("is_static", [True, False])
def test_it_reaches_a_kernel_that_has_run_and_ends_with_its_block(gpu, inductor_kernel, is_static):
    tuner, run = inductor_kernel(even, 128, is_static=is_static), CachingAutotuner.run
    plain = launch(gpu, tuner, 2)
    with enable("ev*", strategy="static"):
        assert launch(gpu, tuner, 2) == ["static"] * 2
        out, offset, _, *added = gpu.launches[-1].arguments
        assert (out is OUT, offset, added) == (True, 16, [TILES, 1, 1])
        with enable(strategy="atomic"):
            assert launch(gpu, tuner, 2) == ["atomic"] * 2
    with enable("another", strategy="static"):
        assert launch(gpu, tuner, 2) == plain
    assert (launch(gpu, tuner, 2), CachingAutotuner.run) == (plain, run)
    assert plain == ["own" if is_static else "grid"] * 2


@pytest.mark.parametrize(("static", "winner"), [(0.2, "static"), (0.9, "own")])
def test_launches_choose_and_a_plain_one_goes_back_to_inductor(
    clock, gpu, inductor_kernel, static, winner
):
    clock.times = {"grid": 0.6, "atomic": 1.0, "static": static}
    with enable():
        forms = launch(gpu, inductor_kernel(even, 128), 30)
    assert (len(forms), set(forms[12:])) == (30, {winner})


def test_a_kernel_with_no_choice_never_leaves_inductors_launcher(clock, gpu, inductor_kernel):
    large, small = inductor_kernel(even, 4096), inductor_kernel(even, 128)
    small._create_compile_meta = lambda _: pytest.fail("a small grid needs no analysis")
    with enable():
        assert {*launch(gpu, large, 3), *launch(gpu, small, 3, tiles=10)} == {"own"}
        called = []
        sys.setprofile(lambda frame, *_: called.append(frame.f_globals.get("__name__")))
        large.run(OUT, 16, TILES, 1, 1, stream=0)
        sys.setprofile(None)
    assert [it for it in called if it and it.startswith("clc_passes")] == []


def test_a_kernel_that_is_tuned_again_is_still_reached(gpu, inductor_kernel):
    tuner = inductor_kernel(even, 128)
    with enable(strategy="static"):
        launch(gpu, tuner)
        tuner.launchers = []
        assert launch(gpu, tuner) == ["static"]


def test_the_first_launch_after_tuning_is_ours(gpu, inductor_kernel):
    with enable(strategy="static"):
        assert launch(gpu, inductor_kernel(even, 64, 128)) == ["own", "own", "static"]


def test_a_kernel_from_a_worker_is_read_again_and_can_still_be_cached(clock, gpu, inductor_kernel):
    tuner = inductor_kernel(causal, 128)
    launchers = tuner.launchers
    tuner.prepare_for_pickle()
    tuner.restore_after_unpickle(None)
    tuner.launchers = launchers
    with enable():
        launch(gpu, tuner, tiles=1000)
        clock.is_capturing = True
        assert launch(gpu, tuner, tiles=1000) == ["longest-first"]
        tuner.prepare_for_pickle()
        assert "run" not in vars(copy.deepcopy(tuner))


def test_nothing_is_compiled_in_a_capture(clock, gpu, inductor_kernel):
    clock.is_capturing = True
    with enable(strategy="static"):
        assert launch(gpu, inductor_kernel(even, 128)) == ["own"]


def test_a_kernel_that_is_being_packaged_is_left_alone(gpu, inductor_kernel, monkeypatch):
    monkeypatch.setattr(CachingAutotuner, "save_gpu_kernel", lambda *_: None)
    with enable(strategy="static"):
        assert launch(gpu, inductor_kernel(even, 128, store_cubin=True)) == ["grid"]


def test_no_tensor_and_no_kernel_is_kept(clock, gpu, inductor_kernel):
    tuner, out = inductor_kernel(even, 128), OUT.clone()
    kept = weakref.ref(out), weakref.ref(tuner)
    with enable():
        tuner.run(out, 16, TILES, 1, 1, stream=0)
        gpu.launches.clear()
        del out
        assert kept[0]() is None
        del tuner
        triton.set_allocator(lambda *_: None)  # Inductor's refers to the kernel that ran last.
        gc.collect()
        assert kept[1]() is None


def test_changed_internals_give_plain_kernels_and_one_warning(gpu, inductor_kernel, monkeypatch):
    tuners = [inductor_kernel(it, 128) for it in (even, causal)]
    monkeypatch.delattr(CachingAutotuner, "_create_compile_options")
    with pytest.warns(RuntimeWarning, match="runs plain") as seen, enable(strategy="static"):
        assert [launch(gpu, it, 2) for it in tuners] == [["own", "own"]] * 2
    assert len(seen) == 1


def test_an_unknown_torch_gives_plain_kernels_and_one_warning(gpu, inductor_kernel, monkeypatch):
    tuner = inductor_kernel(even, 128)
    monkeypatch.setattr(torch, "__version__", "3.0.0a0+git")
    warns = pytest.warns(RuntimeWarning, match="found 3.0, so .* run plain")
    with warns as seen, enable(), enable(strategy="static"):
        assert launch(gpu, tuner) == ["own"]
    assert len(seen) == 1
