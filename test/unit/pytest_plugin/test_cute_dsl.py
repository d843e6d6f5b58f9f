"""`pytest --clc-check`, on the tests of a small library that is written in CuTe DSL."""

import re

import pytest

pytest.importorskip("triton")
pytest.importorskip("torch")
pytest.importorskip("cutlass")

LIBRARY = """
import cuda.bindings.driver as cuda, cutlass, torch
from cutlass import cute
from cutlass.cute.runtime import from_dlpack, make_fake_compact_tensor, make_fake_stream, make_ptr

@cute.kernel
def scale_kernel(x: cute.Tensor, y: cute.Tensor, factor: cutlass.Float32):
    place = cute.arch.block_idx()[0], cute.arch.thread_idx()[0]
    y[place] = factor * x[place]

@cute.jit
def scale(x: cute.Tensor, y: cute.Tensor, factor: cutlass.Float32, stream: cuda.CUstream):
    assert x.memspace == cutlass.AddressSpace.gmem
    scale_kernel(x, y, factor).launch(grid=(x.shape[0], 1, 1), block=(8, 1, 1), stream=stream)

@cute.jit
def scale_twice(pair, factor: cutlass.Float32 = 3.0):
    for x, y in (pair, pair[::-1]):
        scale_kernel(x, y, factor).launch(grid=(x.shape[0], 1, 1), block=(8, 1, 1))

@cute.jit
def scale_pointers(x: cute.Pointer, y: cute.Pointer):
    x, y = (cute.make_tensor(it, cute.make_layout((3, 8))) for it in (x, y))
    scale_kernel(x, y, 2.0).launch(grid=(3, 1, 1), block=(8, 1, 1))

@cute.kernel
def last_wins_kernel(y: cute.Tensor):
    y[0, 0] = cute.arch.block_idx()[0].to(cutlass.Float32)

@cute.jit
def last_wins(y: cute.Tensor):
    last_wins_kernel(y).launch(grid=(2, 1, 1), block=(1, 1, 1))

def stream():
    return cuda.CUstream(torch.cuda.current_stream().cuda_stream)

def dynamic(tensor, **options):
    return from_dlpack(tensor, **options).mark_layout_dynamic(1)

def fake(rows):
    return make_fake_compact_tensor(cutlass.Float32, (rows, 8), stride_order=(1, 0))
"""
TESTS = """
import pytest
from library import *

@pytest.fixture
def x():
    return torch.randn(3, 8, device="cuda")

@pytest.fixture
def y():
    return torch.empty(3, 8, device="cuda")

@pytest.mark.filterwarnings("error::UserWarning")
def test_plain_direct_calls(x, y):
    for factor in (2.0, 3.0):
        scale(from_dlpack(x), from_dlpack(y), factor, stream())
        assert torch.equal(y, factor * x)

def test_plain_compiled(x, y):
    compiled = cute.compile(scale, dynamic(x), dynamic(y), 2.0, make_fake_stream())
    wide, out = torch.randn(5, 16, device="cuda"), torch.empty(5, 8, device="cuda")
    for factor, function in enumerate((compiled, compiled.to(0))):
        function(dynamic(wide[:, 8:]), dynamic(out), stream=stream(), factor=factor)
        assert torch.equal(out, factor * wide[:, 8:])

def test_plain_launches_keep_their_order(x, y):
    expected = 3 * (3 * x)
    scale_twice((from_dlpack(x), y))
    assert torch.equal(x, expected)

def pointers(*tensors):
    space = cutlass.AddressSpace.gmem
    return [make_ptr(cutlass.Float32, it.data_ptr(), space) for it in tensors]

def test_plain_pointers(x, y):
    scale_pointers(*pointers(x, y))
    assert torch.equal(y, 2 * x)

def test_plain_card():
    status, context = cuda.cuCtxGetCurrent()
    assert status == 0 and int(context) and cuda.cuCtxSetCurrent(context) == (0,)
    card = cutlass.utils.HardwareInfo()
    assert (card.get_device_multiprocessor_count(), card.get_max_active_clusters(2)) == (132, 66)

def test_plain_host_only():
    @cute.jit
    def fill(tensor: cute.Tensor):
        tensor[0] = 5.0
    fill(from_dlpack(tensor := torch.zeros(2)))
    assert tensor.tolist() == [5, 0]

def test_plain_cpu_tensor(x, y):
    scale_pointers(*pointers(host := x.cpu(), y))

def test_plain_overrun(x, y):
    scale(dynamic(x), dynamic(y[:2]), 2.0, stream())

def test_plain_unwritten(x, y):
    scale(dynamic(y), dynamic(x), 2.0, stream())

def test_plain_race(y):
    last_wins(from_dlpack(y))

def test_plain_other_chip(y):
    cute.compile(last_wins, from_dlpack(y), options="--gpu-arch sm_100a")(from_dlpack(y))

def test_plain_binary(y, tmp_path):
    path = tmp_path / "kernel.o"
    path.write_bytes(cute.compile(last_wins, from_dlpack(y)).dump_to_object("kernel"))
    cute.runtime.load_module(str(path)).kernel(from_dlpack(y))

def test_plain_unknown_call(y, monkeypatch):
    from clc_passes.sim.cute.cuda_runtime import CudaRuntime
    stand_in = CudaRuntime.stand_in
    renamed = lambda self, name: stand_in(self, name.replace("LaunchKernelEx", "Novelty"))
    monkeypatch.setattr(CudaRuntime, "stand_in", renamed)
    last_wins(from_dlpack(y))

def ffi(function, *arguments):
    return cute.compile(function, *arguments, options="--enable-tvm-ffi")

def ffi_scale():
    rows = cute.sym_int()
    return ffi(scale, fake(rows), fake(rows), 1.0, make_fake_stream(use_tvm_ffi_env_stream=True))

def test_ffi_torch_tensors(x, y):
    compiled = ffi_scale()
    compiled(x.requires_grad_(), y, 2.0)
    assert torch.equal(y, 2 * x)
    with pytest.raises(ValueError, match="shape"):
        compiled(x, y[:2], 2.0)
    with pytest.raises(ValueError, match="device_type"):
        compiled(x.detach().cpu(), y, 2.0)

def test_ffi_dlpack_and_stream(x, y):
    tensors = [dynamic(it, enable_tvm_ffi=True) for it in (x, y)]
    ffi(scale, *tensors, 1.0, stream())(*tensors, 2.0, stream())
    assert torch.equal(y, 2 * x)

def test_ffi_tuple_and_default(x, y):
    expected = 3 * (3 * x)
    ffi(scale_twice, (fake(3), fake(3)), 1.0)((x, y))
    assert torch.equal(x, expected)

def test_ffi_overrun(x, y):
    ffi(scale_twice, (fake(3), fake(2)), 1.0)((x, y[:2]))

def test_ffi_unknown_call(x, y, monkeypatch):
    from clc_passes.sim.cute.cuda_runtime import CudaRuntime
    stand_in = CudaRuntime.stand_in
    renamed = lambda self, name: stand_in(self, name.replace("LaunchKernelEx", "Novelty"))
    monkeypatch.setattr(CudaRuntime, "stand_in", renamed)
    ffi_scale()(x, y, 2.0)
"""


def failures(output):
    return dict(re.findall(r"^FAILED \S+::test_[a-z]+_(\w+) - (.*)", output, re.M))


def test_direct_and_compiled_calls(run):
    output = run("--clc-check", "-k", "plain")
    found = failures(output)
    assert found.keys() == {"cpu_tensor", "overrun", "unwritten", "race", "other_chip"}, output
    for rule in ("out-of-bounds", "unwritten-read", "global-race"):
        assert re.search(rf"^E .*library.py:\d+.*\[{rule}\]", output, re.M)
    assert "out-of-bounds" in found["cpu_tensor"] and "of shape (2, 8)" in found["overrun"]
    assert "not compiled to run on sm_90" in found["other_chip"] and "def _func(" not in output
    assert "6 passed, 2 skipped" in output and "checked 11 launches" in output
    assert re.search("SKIPPED .* loaded from a file", output)
    assert re.search("SKIPPED .* calls _cudaNovelty, which is not modelled", output)


def test_a_waiver_names_the_kernel(run):
    output = run("--clc-check", "--clc-waive=*last_wins*:global-race", "-k", "race")
    assert "1 passed" in output, output


def test_calls_through_tvm_ffi(run):
    pytest.importorskip("tvm_ffi")
    output = run("--clc-check", "-k", "ffi")
    assert failures(output).keys() == {"overrun"}, output
    assert "3 passed, 1 skipped" in output and "checked 5 launches" in output
    assert "[out-of-bounds]" in output and "_cudaNovelty, which is not modelled" in output
