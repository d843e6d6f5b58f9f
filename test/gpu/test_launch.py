"""Tensors, streams and options of `kernel.launch`, and its errors."""

import ml_dtypes
import numpy as np
import pytest

import clc_passes as clc
from benchmarks.harness import timing
from clc_passes.runtime import DeviceArray
from clc_passes.runtime.device import current_device
from kernels import EXAMPLES

SIZE = 5000
TILES = 5

STORE = """
gpu.module @tests {
  gpu.func @store(%value: TYPE, %out: memref<?x?xTYPE, strided<[?, ?], offset: ?>>) kernel {
    %x = gpu.thread_id x
    %y = gpu.thread_id y
    memref.store %value, %out[%y, %x] : memref<?x?xTYPE, strided<[?, ?], offset: ?>>
    gpu.return
  }
}
"""

THROUGH_SHARED = """
gpu.module @tests {
  gpu.func @through_shared(%place: index, %out: memref<i8>) kernel
      attributes {known_block_size = array<i32: 1, 1, 1>} {
    %bytes = gpu.dynamic_shared_memory : memref<?xi8, #gpu.address_space<workgroup>>
    %seven = arith.constant 7 : i8
    memref.store %seven, %bytes[%place] : memref<?xi8, #gpu.address_space<workgroup>>
    gpu.barrier
    %found = memref.load %bytes[%place] : memref<?xi8, #gpu.address_space<workgroup>>
    memref.store %found, %out[] : memref<i8>
    gpu.return
  }
}
"""


@pytest.fixture(scope="module")
def axpy(target):
    return EXAMPLES["axpy"].compile(target, "atomic")


def test_torch_uses_its_current_stream(torch, axpy):
    x, y = torch.ones(SIZE, device="cuda"), torch.zeros(SIZE, device="cuda")
    axpy.launch(0.0, x.fill_(1), y, grid=TILES)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        timing.delay(stream.cuda_stream, 20_000)
        axpy.launch(2, x.fill_(3), torch.nn.Parameter(y), grid=TILES)
        assert y.tolist() == [6] * SIZE


def test_cupy_uses_its_current_stream(cupy, axpy):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x, y = cupy.ones(SIZE, "f"), cupy.zeros(SIZE, "f")
        axpy.launch(0.0, x, y, grid=TILES)
        timing.delay(stream.ptr, 20_000)
        x.fill(3)
        axpy.launch(2, x, y, grid=TILES)
        assert y.tolist() == [6] * SIZE


def test_jax_arrays_are_ready_on_return(jax, axpy):
    x, y = jax.numpy.ones(SIZE) * 3, jax.numpy.zeros(SIZE) + 1
    timing.delay(1, 20_000)
    axpy.launch(2, x, y, grid=TILES)
    assert (y + 1).tolist() == [8] * SIZE


def test_libraries_mix_and_any_kind_of_stream_serves(torch, cupy, axpy):
    from cuda.core import Device

    class OnlyInterface:
        def __init__(self, array):
            self.__cuda_array_interface__ = array.__cuda_array_interface__

    class OnlyDlpack:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    x, y = cupy.ones(SIZE, "f"), torch.zeros(SIZE, device="cuda")
    (device := Device()).set_current()
    streams = [torch.cuda.Stream(), cupy.cuda.Stream(), device.create_stream(), 0, None]
    for stream in streams:
        for wrapped in (x, OnlyInterface(x), OnlyDlpack(x)):
            torch.cuda.synchronize()
            axpy.launch(1, wrapped, y, grid=TILES, stream=stream)
    assert y.tolist() == [15] * SIZE


@pytest.mark.parametrize(
    ("type_", "dtype", "value"),
    [
        ("i8", np.int8, -3),
        ("i16", np.uint16, 65535),
        ("i32", np.int32, -(2**31)),
        ("i64", np.uint64, 2**64 - 1),
        ("index", np.int64, 2**40),
        ("f16", np.float16, 0.1),
        ("bf16", ml_dtypes.bfloat16, -0.1),
        ("f32", np.float32, 0.1),
        ("f64", np.float64, 1e300),
    ],
)
def test_scalars_arrive_whole(target, type_, dtype, value):
    out = DeviceArray(np.zeros((2, 3), dtype))
    clc.compile(STORE.replace("TYPE", type_), target).launch(value, out, grid=1, block=(3, 2))
    assert out.numpy().tobytes() == np.full((2, 3), value, dtype).tobytes()


def test_views_are_written_in_place(torch, cupy, target):
    kernel = clc.compile(STORE.replace("TYPE", "i32"), target)
    expected = np.zeros((6, 6), np.int32)
    expected[1:4, 2::2] = 9
    tensor, array = torch.zeros(6, 6, dtype=torch.int32, device="cuda"), cupy.zeros((6, 6), "i")
    kernel.launch(9, tensor[1:4, 2::2].T, grid=1, block=(3, 2))
    kernel.launch(9, array[3:0:-1, 2::2], grid=1, block=(2, 3))
    assert tensor.tolist() == array.tolist() == expected.tolist()


def test_all_the_shared_memory_and_no_more(target):
    kernel, most = clc.compile(THROUGH_SHARED, target), current_device().shared_memory_bytes
    out = DeviceArray(np.zeros((), np.int8))
    with pytest.raises(clc.LaunchError, match=f"use at most {most} dynamic bytes"):
        kernel.launch(0, out, grid=1, dynamic_shared_memory=most + 1)
    kernel.launch(most - 1, out, grid=1, dynamic_shared_memory=most)
    assert out.numpy() == 7


def test_wrong_tensors_are_refused_and_nothing_runs(torch, axpy):
    x, y = torch.ones(SIZE, device="cuda"), torch.zeros(SIZE, device="cuda")
    axpy.launch(0, x[:-1], y[:-1], grid=TILES)
    for wrong, message in [
        (x.half(), "expected dtype float32, found float16"),
        (x[::2], r"expected strides \(1,\), found \(2,\)"),
        (x[1:], "aligned to 16 bytes"),
        (x.view(2, -1), "expected shape"),
        (x.cpu(), "in host memory"),
        (x.cpu().numpy(), "in host memory"),
        (x.to_sparse(), "expected a dense tensor"),
        ([1.0], "expected a tensor"),
    ]:
        with pytest.raises(clc.LaunchError, match=f"argument 1 .*{message}"):
            axpy.launch(1, wrong, y, grid=TILES)
    assert not y.any()


def test_a_cubin_for_another_chip_is_refused(target):
    other = "sm_80" if target.startswith("sm_100") else "sm_100a"
    x = DeviceArray(np.ones(SIZE, np.float32))
    with pytest.raises(clc.LaunchError, match=f"compiled for {other}.*target='{target}'"):
        EXAMPLES["axpy"].compile(other).launch(1, x, x, grid=TILES)


def test_fp8_arrives_through_dlpack(jax, target):
    out = jax.numpy.zeros((2, 3), ml_dtypes.float8_e4m3fn).block_until_ready()
    clc.compile(STORE.replace("TYPE", "f8E4M3FN"), target).launch(1.5, out, grid=1, block=(3, 2))
    assert (out.astype("float32") == 1.5).all()
