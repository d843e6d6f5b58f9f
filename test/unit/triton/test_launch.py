"""What reaches Triton's launcher, on a mock of its driver."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import pytest

pytest.importorskip("triton")

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

import clc_passes as clc
from clc_passes.contract.convention import MAY_OVERLAP_BIT
from clc_passes.hardware.targets import TARGETS
from clc_passes.triton import persistent, tiles
from clc_passes.triton.internals import binary_launch, jit, launch_compile, stages
from clc_passes.triton.version import triton_release

OUT = triton.MockTensor(tl.int32)
ATOMIC = {"strategy": "atomic"}


@triton.jit
def fill(out, BLOCK: tl.constexpr = 32):
    tl.store(out + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.num_programs(1))


@triton.jit
def counted(out):
    for _ in range(tiles()):
        tl.store(out + tl.program_id(0), 1)


@pytest.mark.parametrize(
    ("options", "grid", "launched", "added"),
    [
        ({}, (1000,), (1000, 1, 1), ()),
        (ATOMIC, (1000,), (264, 1, 1), (1000, 1, 1, 1000)),
        (ATOMIC, (5, 4, 3), (60, 1, 1), (5, 4, 3, 1000)),
        (ATOMIC, (5, 0), (0, 1, 1), (5, 0, 1, 1000)),
        ({"max_workers": 7}, (5, 4), (7, 1, 1), (5, 4, 1, 1000)),
        ({"strategy": "static"}, (50, 40), (264, 1, 1), (50, 40, 1)),
        ({"strategy": "grid"}, (50, 40), (50, 40, 1), ()),
    ],
)
def test_workers_and_added_arguments(gpu, options, grid, launched, added):
    persistent(fill, **options)[grid](OUT)
    persistent(fill)[grid](OUT, **options)
    assert [(it.grid, it.arguments) for it in gpu.launches] == [(launched, (OUT, 32, *added))] * 2


def test_blackwell_launches_the_grid_as_it_is(gpu):
    gpu.target = GPUTarget("cuda", 100, 32)
    assert persistent(fill, strategy="clc")[5000, 2](OUT).metadata.clc_strategy == "clc"
    assert (gpu.launches[0].grid, gpu.launches[0].arguments) == ((5000, 2, 1), (OUT, 32))


def test_amd_takes_a_zeroed_counter_from_torch(gpu, monkeypatch):
    gpu.target, torch = GPUTarget("hip", "gfx942", 64), mock.MagicMock()
    monkeypatch.setitem(sys.modules, "torch", torch)
    torch.cuda.is_current_stream_capturing.return_value = False
    pointer = triton.MockTensor(tl.int32)
    pointer.ptr_range = lambda: 4096
    persistent(fill, **ATOMIC)[(5000,)](pointer)
    (launch,) = gpu.launches
    assert launch.grid == (10 * 32 // 4, 1, 1)
    assert launch.arguments[2:] == (5000, 1, 1, torch.zeros.return_value)
    torch.cuda.is_current_stream_capturing.return_value = True
    persistent(fill, **ATOMIC)[(5000,)](pointer)
    assert gpu.launches[1].arguments[-1] == MAY_OVERLAP_BIT


def test_each_launch_asks_for_its_streams_counter(gpu):
    kernel = persistent(fill, **ATOMIC)
    for gpu.stream in (7, 9, 7):
        kernel[(8,)](OUT)
    assert [it.arguments[-1] for it in gpu.launches] == [1007, 1009, 1007]


def test_a_stream_that_owns_its_counter_is_asked_for_it_once(gpu):
    class Memory:
        def __init__(self, address):
            self.address, self.release = address, lambda *_: None

        def acquire(self, _):
            asked.append(self.address)
            return self.address

        def owned(self, _):
            return self.address if self.address < 900 else 0

    asked, kernel = [], persistent(fill, **ATOMIC)
    gpu.on = {it: Memory(it) for it in (700, 800, 900)}.get
    for gpu.stream in (streams := [700, 700, 800, 800, 900, 900, 700]):
        kernel[(8,)](OUT)
    assert [it.arguments[-1] for it in gpu.launches] == streams
    assert asked == [700, 800, 900, 900, 700]


def test_callable_grid_and_heuristics(gpu):
    kernel = triton.heuristics({"BLOCK": lambda _: 64})(persistent(fill, **ATOMIC))
    kernel[lambda meta: (6400 // meta["BLOCK"], 2)](OUT)
    assert gpu.launches[0].arguments[1:5] == (64, 100, 2, 1)


def test_a_warmed_up_kernel_takes_the_logical_grid(gpu):
    compiled = persistent(fill, **ATOMIC).warmup(OUT, grid=(1,))
    assert not gpu.launches
    compiled[900, 2, 1](OUT, 32)
    assert gpu.launches[0].grid == (264, 1, 1)


@pytest.mark.parametrize("chain", ["launch_enter_hook", "launch_exit_hook"])
def test_a_profilers_hook_gets_its_metadata(gpu, chain):
    kernel, hooks, heard = persistent(fill), getattr(triton.knobs.runtime, chain), []
    kernel[(1,)](OUT)
    hooks.add(heard.append)
    try:
        kernel[(1,)](OUT)
    finally:
        hooks.remove(heard.append)
    assert [it.get()["name"] for it in heard] == ["fill"]


def test_autotune_tunes_the_strategy(gpu):
    def time(launch, quantiles):
        launch()
        return [1 if gpu.launches[-1].metadata.clc_strategy == "static" else 2] * len(quantiles)

    configs = [triton.Config({"strategy": it}) for it in ("atomic", "static", "grid")]
    triton.autotune(configs, key=[], do_bench=time)(persistent(fill))[(1000,)](OUT)
    strategies = [it.metadata.clc_strategy for it in gpu.launches]
    assert strategies == ["atomic", "static", "grid", "static"]


def test_a_kernels_own_parameter_wins_over_an_option(gpu):
    @persistent(swizzle=4)
    @triton.jit
    def kernel(out, swizzle: tl.constexpr, strategy):
        tl.store(out, swizzle + strategy)

    kernel[(3,)](OUT, swizzle=-1, strategy=5)
    assert gpu.launches[0].arguments[1:3] == (-1, 5)
    assert gpu.launches[0].metadata.clc_options == {"swizzle": 4}


def test_the_disk_cache_is_hit_by_equal_options_only(gpu):
    persistent(fill, swizzle=3)[(1000,)](OUT)
    with mock.patch.object(stages, "lower", wraps=stages.lower) as lower:
        persistent(fill, swizzle=3)[(1000,)](OUT)
        assert not lower.called
        persistent(fill, swizzle=3)[(1000,)](OUT, swizzle=5)
        assert lower.call_count == 1
    assert gpu.launches[0] == gpu.launches[1]


def test_cache_keys_tell_the_options_and_the_librarys_version(monkeypatch):
    keys = {fill.cache_key, persistent(fill).cache_key, persistent(fill, swizzle=2).cache_key}
    monkeypatch.setattr(jit, "package_hash", lambda: "another")
    assert len(keys | {persistent(fill).cache_key}) == 4


def test_preload_keeps_a_launchs_options(gpu, monkeypatch):
    recorded = []

    def record(compile, **_):
        recorded.append(compile["specialization_data"])

    monkeypatch.setattr(triton.knobs.runtime, "jit_post_compile_hook", record)
    persistent(fill)[(9,)](OUT, strategy="static")
    assert json.loads(recorded[0])["options"]["clc_options"] == {"strategy": "static"}
    assert persistent(fill).preload(recorded[0]).metadata.clc_strategy == "static"


def test_other_kernels_are_left_alone_even_while_compiling(gpu):
    plain = triton.jit(fill.fn)
    kernels = [plain, persistent(plain, **ATOMIC)]
    with ThreadPoolExecutor(2) as threads, triton.AsyncCompileMode(threads):
        for kernel in kernels:
            kernel.warmup(OUT, 128, grid=(1,))
    compiled = [kernel[(1000,)](OUT, 128) for kernel in kernels]
    assert [it.grid[0] for it in gpu.launches] == [1000, 264]
    assert ["atom." in it.asm["ptx"] for it in compiled] == [False, True]
    assert triton.knobs.runtime.add_stages_inspection_hook is None


def test_the_schedulers_state_counts_against_shared_memory(gpu, monkeypatch):
    monkeypatch.setattr(triton.compiler.compiler, "max_shared_mem", lambda _: 8)
    kernel = persistent(fill, **ATOMIC)
    for _ in range(2):
        with pytest.raises(triton.OutOfResources, match="Required: 88"):
            kernel[(1,)](OUT)


@pytest.mark.parametrize("grid", [(-1,), (-2, -2), (2**16, 2**15), (1, 70_000), (1, 1, 65_536)])
def test_a_grid_that_cannot_be_counted_is_refused(gpu, grid):
    with pytest.raises(clc.LaunchError, match=r"kernel 'fill': grid .*must"):
        persistent(fill, **ATOMIC)[grid](OUT)
    assert not gpu.launches


def test_no_thread_can_find_tritons_own_compile(gpu):
    kernel = persistent(fill)
    JITFunction.create_binder(kernel)
    assert kernel.compile is launch_compile.compile_for_launch


@pytest.mark.parametrize("scratch_bytes", [0, 64])
def test_nvidias_c_launcher_gets_what_triton_would_pass_it(gpu, monkeypatch, scratch_bytes):
    from triton.backends.nvidia.driver import CudaLauncher

    run, calls = object.__new__(CudaLauncher), []
    vars(run).update(
        launch=lambda *it: calls.append(it), launch_cooperative_grid="together", launch_pdl="pdl",
        num_ctas=1, global_scratch_size=scratch_bytes, global_scratch_align=1, gsan_enabled=False,
        profile_scratch_size=0, profile_scratch_align=1,
    )  # fmt: skip
    if triton_release() > (3, 6):
        run.arg_annotations, run.kernel_signature = "annotations", "signature"
    allocator = SimpleNamespace(get=lambda: lambda size, *_: size)
    monkeypatch.setattr(triton.runtime._allocation, "_allocator", allocator)
    queue = binary_launch.binary_queue(SimpleNamespace(function=7, packed_metadata="packed"), run)
    queue((2, 3, 4), 5, ("described", "enter", "leave"), ("a", "b"))
    run(2, 3, 4, 5, 7, "packed", "described", "enter", "leave", "a", "b")
    assert calls[0] == calls[1]


def test_an_unknown_chip_gets_the_plain_kernel(gpu, monkeypatch):
    monkeypatch.delitem(TARGETS, "sm_89")
    gpu.target = GPUTarget("cuda", 89, 32)
    for kernel in (fill, counted):
        reason = persistent(kernel)[(900,)](OUT).metadata.clc_plain_reason
        assert "does not know this chip" in reason
    assert [it.grid for it in gpu.launches] == [(900, 1, 1)] * 2
    with pytest.raises(clc.CompileError, match="cannot use strategy 'static' with sm_89"):
        persistent(fill, strategy="static")[(900,)](OUT)


@pytest.mark.parametrize("strategy", ["auto", "grid", "atomic"])
def test_a_cooperative_config_does_not_end_the_search(gpu, strategy):
    def time(launch, quantiles):
        launch()
        return [1] * len(quantiles)

    configs = [triton.Config({"launch_cooperative_grid": True}), triton.Config({})]
    triton.autotune(configs, [], do_bench=time)(persistent(fill, strategy=strategy))[(9,)](OUT)
    tried = [it.metadata.launch_cooperative_grid for it in gpu.launches[:-1]]
    assert tried == ([False] if strategy == "atomic" else [True, False])
