"""`clc-profile` and `compare`, on CPU tensors and a mock GPU that does each kernel's work."""

import ctypes
import json
import sys
from types import SimpleNamespace

import pytest

pytest.importorskip("triton")
pytest.importorskip("torch")

import torch
import triton
import triton.language as tl
from triton_choices import TILES, even, form_of

from clc_passes.cli import profile
from clc_passes.triton import compare, enable
from clc_passes.triton.comparing import timing
from clc_passes.triton.internals import stages, streams
from clc_passes.triton.profiling import snapshots
from clc_passes.triton.profiling.gpu_time import own_microseconds


@triton.jit
def bump(x):
    tl.store(x + tl.program_id(0), tl.load(x + tl.program_id(0)) + 1)


@triton.jit
def total(out, lengths, x):
    found = 0.0
    for at in range(tl.load(lengths + tl.program_id(0))):
        found += tl.load(x + at)
    tl.store(out + tl.program_id(0), found)


@triton.jit
def scatter(table):
    tl.store(tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.int32)), 1)


def _form(metadata):
    plan = getattr(metadata, "clc_plan", None)
    return "split" if plan and plan["splits"] else form_of(SimpleNamespace(metadata=metadata))


@pytest.fixture
def machine(gpu, monkeypatch):
    """Each kernel adds 1 to its first tensor, plus its form's `errors`, in its form's `times`.
    Unless `total` is split, it takes 10 us for each unit of its longest length."""
    state = SimpleNamespace(now=0, events=[], times={}, errors={}, capture=None)

    def run(metadata, arguments):
        form, us = _form(metadata), state.times.get(_form(metadata), 10)
        if metadata.name == "total" and form != "split":
            us = 10 * int(arguments[1].max())
        state.events.append((state.now, int(1000 * us), metadata.name))
        state.now += int(1000 * us)
        if arguments:
            arguments[0].add_(1 + state.errors.get(form, 0))

    def queue(work):
        state.capture.append(work) if state.capture is not None else work()

    class Event:
        def __init__(self, enable_timing):
            pass

        def record(self):
            self.at = state.now

        def elapsed_time(self, end):
            return (end.at - self.at) / 1e6

    class Graph:
        def capture_begin(self):
            state.capture = self.work = []

        def capture_end(self):
            state.capture = None

        def replay(self):
            for work in self.work:
                work()

    class Profile:
        def __init__(self, **_):
            pass

        def __enter__(self):
            self._prepare_trace()

        def _prepare_trace(self):
            state.events.clear()

        def __exit__(self, *_):
            events = [
                SimpleNamespace(
                    start_ns=it[0].__int__, duration_ns=it[1].__int__, name=it[2].__str__,
                    device_type=lambda: torch.autograd.DeviceType.CUDA,
                )
                for it in state.events
            ]  # fmt: skip
            self.kineto_results = SimpleNamespace(events=lambda: events)

    kept = []
    memory = SimpleNamespace(
        allocate=lambda size: kept.append(torch.empty(size)) or kept[-1].data_ptr()
    )
    copier = SimpleNamespace(
        cuMemcpyAsync=lambda *it: (queue(lambda: ctypes.memmove(*it[:3]) and None),)
    )
    gpu.launcher_cls = lambda _, metadata: lambda *it: queue(lambda: run(metadata, it[9:]))
    cuda = {
        "Event": Event, "CUDAGraph": Graph, "synchronize": lambda: None, "current_device": int,
        "mem_get_info": lambda: (2**30, 2**30), "memory_reserved": int, "memory_allocated": int,
    }  # fmt: skip
    for name, value in cuda.items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(torch.autograd.profiler, "profile", Profile)
    monkeypatch.setattr(
        timing.ColdCache, "__init__", lambda it: setattr(it, "_sweep", torch.ones(1))
    )
    monkeypatch.setattr(streams, "is_capturing", lambda _: state.capture is not None)
    monkeypatch.setattr(snapshots, "device_at", int)
    monkeypatch.setattr(snapshots, "DriverAllocator", lambda _: memory)
    monkeypatch.setattr(snapshots, "cuda", copier)
    for kernel in (bump, total, scatter, even):
        kernel.device_caches.clear()
    return state


@pytest.fixture
def profiled(machine, monkeypatch, tmp_path, capfd):
    """Runs a function as the program. Gives the JSON, its rows by name, and the output."""
    script, path = tmp_path / "program.py", tmp_path / "found.json"
    script.write_text("import sys\nif __name__ == '__main__': sys.program(*sys.argv[1:])")
    monkeypatch.setattr(sys, "argv", sys.argv)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(program, *arguments):
        monkeypatch.setattr(sys, "program", program, raising=False)
        assert profile.main(["--json", str(path), str(script), *arguments]) == 0
        found = json.loads(path.read_text())
        rows = {it["name"]: it for it in found["kernels"]}
        return SimpleNamespace(**found, rows=rows, printed=capfd.readouterr())

    return run


def test_it_finds_a_gain_and_the_program_keeps_its_results(machine, profiled):
    x, other = torch.zeros(8), torch.zeros(8, dtype=torch.int32)
    machine.times = {"static": 5, "atomic": 20}

    def program(flag):
        assert flag == "--json"
        for _ in range(6):
            bump[(TILES,)](x)
        for _ in range(2):
            even[(TILES,)](other, 16, 4096)

    found = profiled(program, "--json")
    assert (x.tolist(), other.tolist()) == ([6] * 8, [2] * 8)
    row = found.rows["bump"]
    assert (row["share"], row["launches"], row["enable"]) == (0.75, 6, {})
    assert row["forms"]["static"] == {"speed": 2, "bits": "same"}
    assert row["forms"]["atomic"]["speed"] == 0.5
    assert "too large" in found.rows["even"]["plain_reason"]
    assert (found.expected_speed, found.CLC_ENABLE) == (1.6, "bump")
    assert '    enable("bump")\n' in found.printed.out and "1.60 times" in found.printed.out
    assert "measuring bump" in found.printed.err


@pytest.mark.parametrize(
    ("times", "errors"), [({"static": 9.9}, {}), ({"static": 1}, {"static": 1})]
)
def test_a_small_gain_or_a_wrong_result_is_not_advised(machine, profiled, times, errors):
    machine.times, machine.errors = times, errors
    found = profiled(lambda: bump[(TILES,)](torch.zeros(8)))
    assert (found.rows["bump"]["enable"], found.expected_speed) == (None, 1)
    assert "No kernel would gain" in found.printed.out
    assert ("DIFFERS" in found.printed.out) == bool(errors)


def test_a_graph_is_measured_on_the_data_of_its_replays(machine, profiled):
    out, lengths, x = torch.zeros(8), torch.ones(8, dtype=torch.int32), torch.zeros(8)
    machine.errors = {"split": 1e-6}

    def program():
        total[(8,)](out, lengths, x)
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        total[(8,)](out, lengths, x)
        machine.capture.append(lengths.zero_)  # The rest of the graph reuses the memory.
        graph.capture_end()
        for _ in range(3):
            lengths.fill_(13)
            graph.replay()

    found = profiled(program)
    row = found.rows["total"]
    assert (out.tolist(), row["launches"], row["enable"]) == ([4] * 8, 4, {"split": True})
    assert row["forms"]["split"] == {"speed": 10, "bits": "close"}
    assert 'enable("total", split=True)' in found.printed.out


def test_a_kernel_that_writes_through_a_table_is_never_run_again(machine, profiled):
    found = profiled(lambda: scatter[(TILES,)](torch.zeros(8, dtype=torch.int64)))
    assert [it[2] for it in machine.events].count("scatter") == 1
    assert "computes addresses" in found.rows["scatter"]["plain_reason"]


def test_outputs_that_do_not_fit_are_not_copied(profiled, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (64, 64))
    assert "no room" in profiled(lambda: bump[(TILES,)](torch.zeros(8))).printed.out


def test_an_autotuners_trials_do_not_count(profiled):
    def time(launch, quantiles):
        return [launch() or 1] * len(quantiles)

    tuned = triton.autotune([triton.Config({"BLOCK": it}) for it in (32, 64)], [], do_bench=time)
    out = torch.zeros(8, dtype=torch.int32)
    found = profiled(lambda: [tuned(even)[(9,)](out, 16) for _ in range(2)])
    assert (found.rows["even"]["launches"], found.gpu_microseconds) == (2, 20)


@pytest.mark.parametrize("options", [{}, {"strategy": "static"}])
def test_what_is_enabled_already_is_not_promised_again(machine, profiled, options):
    machine.times, x = {"static": 5}, torch.zeros(8)

    def program():
        with enable(**options):
            bump[(TILES,)](x)

    row = profiled(program).rows["bump"]
    assert (row["enable"], x.tolist()) == (None, [1] * 8)
    assert "already" in row["plain_reason"]


@pytest.mark.parametrize("is_static", [True, False])
def test_inductors_kernels(machine, profiled, inductor_kernel, is_static):
    machine.times, out = {"static": 5}, torch.zeros(8, dtype=torch.int32)

    def program():
        tuner = inductor_kernel(even, 128, is_static=is_static)
        for _ in range(3):
            tuner.run(out, 16, TILES, 1, 1, stream=0)

    row = profiled(program).rows["even"]
    assert (row["launches"], row["enable"], row["forms"]["static"]["speed"]) == (3, {}, 2)
    assert out.tolist() == [0 if is_static else 3] * 8


@pytest.mark.parametrize("error", [SystemExit(3), KeyboardInterrupt(), ValueError("oops")])
def test_the_report_comes_however_the_program_ends(profiled, capfd, error):
    def program():
        bump[(9,)](torch.zeros(8))
        raise error

    with pytest.raises(type(error)) as raised:
        profiled(program)
    assert raised.value is error and "bump" in capfd.readouterr().out


def test_compare_says_why_auto_dropped_a_form(machine, monkeypatch):
    monkeypatch.setenv("TRITON_ALWAYS_COMPILE", "1")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "H100")
    monkeypatch.setattr(stages, "rounds_alike", lambda *_: False)
    found = compare(bump, torch.zeros(8), grid=(TILES,))
    assert (found.choice, found.rows["static"].output) == ("grid", "same")
    assert "static under auto refused: ptxas fuses other products" in str(found)


def test_a_program_with_no_kernel(profiled):
    assert "No Triton kernel ran in this process" in profiled(lambda: None).printed.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name the program"),
        (["missing.py"], "no such file"),
        (["-m", "no_such_module"], "no module"),
        (["--json", "/missing/found.json", __file__], "cannot write"),
        (["--json", __file__, "python", __file__], "would overwrite"),
    ],
)
def test_bad_usage(arguments, message, capfd, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert profile.main(arguments) == 1
    assert message in capfd.readouterr().err


def test_only_the_programs_own_kernels_count():
    names = "a", "clc_pause", "a", "b", "clc_resume", "Memcpy DtoD", "a"
    events = [(start, 2000, name) for start, name in enumerate(names)]
    assert own_microseconds(reversed(events)) == {"a": 4}
