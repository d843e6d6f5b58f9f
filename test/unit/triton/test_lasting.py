"""What one process has chosen serves the next. Clearing a kernel's caches stands for a new one."""

import pytest

pytest.importorskip("triton")

import triton
from triton_choices import OUT, TILES, causal, even, ragged

from clc_passes import plugin
from clc_passes.errors import CompileError
from clc_passes.triton import enable
from clc_passes.triton.internals import backend, chooser, rules, streams

STATIC_WINS = {"grid": 0.6, "atomic": 1.0, "static": 0.2}


@pytest.fixture(autouse=True)
def process(clock, monkeypatch, tmp_path):
    """Gives a function that starts a new process, and the lists of what that compiles and loads."""
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(streams, "model_of", lambda _: "H100")
    compiled, loaded, analyse = [], [], backend.lowered_fields

    def listen(metadata, cache_hit, **_):
        (loaded if cache_hit else compiled).append(metadata.get("clc_strategy", "grid"))

    def restart():
        for kernel in (even, ragged, causal):
            kernel.device_caches.clear()
        clock.timed, compiled[:], loaded[:] = 0, [], []
        return compiled, loaded

    monkeypatch.setattr(triton.knobs.compilation, "listener", listen)
    monkeypatch.setattr(
        backend, "lowered_fields", lambda *it: compiled.append("analysis") or analyse(*it)
    )
    with enable():
        yield restart


@pytest.mark.parametrize(
    ("kernel", "tiles", "times", "winner"),
    [
        (even, TILES, STATIC_WINS, "static"),
        (even, TILES, {"grid": 0.6, "atomic": 1.0, "static": 0.9}, "grid"),
        (causal, 1000, {"grid": 100, "longest-first": 60}, "longest-first"),
    ],
)
def test_a_second_process_compiles_and_times_nothing(
    clock, process, monkeypatch, kernel, tiles, times, winner
):
    clock.times = times
    assert clock.launch(kernel, 128, tiles=tiles)[-1] == winner
    compiled, loaded = process()
    monkeypatch.setattr(chooser, "_LAUNCHES_BETWEEN_TUNINGS", 5)
    assert set(clock.launch(kernel, 128, tiles=tiles)) == {winner}
    assert (compiled, clock.timed, len(loaded)) == ([], 0, 1 + (winner != "grid"))


def test_a_stride_over_uneven_tiles_is_kept_only_for_a_while(clock, process, monkeypatch):
    clock.times = STATIC_WINS
    assert clock.launch(ragged, 128)[-1] == "static"
    process()
    monkeypatch.setattr(chooser, "_LAUNCHES_BETWEEN_TUNINGS", 15)
    clock.times = STATIC_WINS | {"static": 5}
    forms = clock.launch(ragged, 128)
    assert (set(forms[:15]), forms[-1]) == ({"static"}, "grid")


def test_another_shape_or_gpu_is_timed_anew(clock, process, monkeypatch):
    clock.times = STATIC_WINS
    clock.launch(even, 128)
    process()
    clock.launch(even, 128, tiles=4 * TILES)
    assert clock.timed
    process()
    monkeypatch.setattr(streams, "model_of", lambda _: "B200")
    clock.launch(even, 128)
    assert clock.timed


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_bytes(b"\xff\0"),
        lambda path: path.write_text("[]"),
        lambda path: path.write_text(path.read_text().replace("static", "atomic")),
        lambda path: (path.unlink(), path.mkdir()),
    ],
    ids=["bytes", "other JSON", "edited", "cannot be read or written"],
)
def test_a_damaged_cache_is_passed_over(clock, process, tmp_path, spoil):
    clock.times = STATIC_WINS
    clock.launch(even, 128)
    for path in (files := list(tmp_path.glob("*/clc-*.json"))):
        spoil(path)
    process()
    assert clock.launch(even, 128)[-1] == "static"
    assert files and clock.timed


def test_another_release_of_the_library_ignores_the_cache(clock, process, monkeypatch):
    clock.times = STATIC_WINS
    clock.launch(even, 128)
    process()
    monkeypatch.setattr("clc_passes.triton.internals.store.package_hash", lambda: "another")
    clock.launch(even, 128)
    assert clock.timed


def test_a_refused_form_is_not_compiled_again(clock, process, monkeypatch):
    def refuse(*_):
        tries.append(1)
        raise CompileError("not this one")

    tries = []
    monkeypatch.setattr(backend, "_compile_template", refuse)
    for _ in range(2):
        process()
        assert even[(TILES,)](OUT, 16, 128).candidates.dropped["static"] == "not this one"
    assert len(tries) == 2


def test_nothing_compiles_after_a_shapes_first_launch(clock, process):
    clock.times = {"grid": 0.6, "atomic": 0.3, "static": 0.9, "longest-first": 0.5}
    compiled, loaded = process()
    clock.launch(ragged, 128, 1, tiles=10_000)
    before = list(compiled), list(loaded)
    assert clock.launch(ragged, 128, 5000, tiles=10_000)[-1] == "atomic"
    assert (compiled, loaded) == before


def test_an_engine_compiles_every_form_with_the_kernel(clock, process, monkeypatch):
    compiled, loaded = process()
    monkeypatch.setenv("CLC_ENABLE", "1")
    plugin._switch_on.cache_clear()
    plugin.load()
    plugin.load()
    *_, added = rules.active
    try:
        assert len(rules.active) == 2
        ragged.warmup(OUT, 16, 128, OUT, grid=(1,))
        before = list(compiled), list(loaded)
        clock.launch(ragged, 128, 1, tiles=1)
        clock.is_capturing = True
        assert clock.launch(ragged, 128, 1, tiles=1000) == ["longest-first"]
        clock.is_capturing, clock.times = False, STATIC_WINS
        assert clock.launch(ragged, 128)[-1] == "static"
        assert (compiled, loaded) == before
    finally:
        rules.switch(added, False)
