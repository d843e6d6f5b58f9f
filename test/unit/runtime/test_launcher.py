"""What reaches the driver in a launch, and what is refused before that."""

import struct

import numpy as np
import pytest
from cuda.bindings import driver as cuda

import clc_passes as clc
from clc_passes.contract.convention import LaunchConvention
from clc_passes.contract.signature import (
    MemrefParameter,
    PointerParameter,
    ScalarParameter,
    Signature,
)
from clc_passes.hardware.targets import find_target
from clc_passes.runtime import DeviceArray, Launcher, present_target
from clc_passes.runtime.device import device_at

MATRIX = MemrefParameter("memref<?x3xf32>", 16, "f32", (None, 3), None, 0)
POINTER = PointerParameter("!llvm.ptr", 1)


def launcher(*parameters, strategy="grid", target="sm_90a", block=(64, 1, 1), cluster=1, **more):
    convention = LaunchConvention(strategy, **more)
    signature = Signature("k", parameters, block, (cluster, 1, 1), 40, convention)
    return Launcher(signature, find_target(target), b"cubin")


def matrix(rows=2, dtype=np.float32):
    return DeviceArray(np.zeros((rows, 3), dtype))


@pytest.mark.parametrize(
    ("options", "grid", "launched"),
    [
        ({"strategy": "grid"}, (100, 2), (100, 2, 1)),
        ({"strategy": "clc"}, 100, (100, 1, 1)),
        ({"strategy": "static"}, (100, 2), (30, 1, 1)),
        ({"strategy": "atomic"}, [2, 3, np.int64(2)], (12, 1, 1)),
        ({"strategy": "atomic", "cluster": 4}, 100, (28, 1, 1)),
        ({"strategy": "atomic", "max_workers": 5}, 100, (5, 1, 1)),
    ],
)
def test_grid_follows_the_convention(driver, options, grid, launched):
    launch = launcher(**options)
    launch(grid=grid)
    launch(grid=grid)
    assert [it.grid for it in driver.launches] == [launched] * 2


def test_a_grid_that_the_caller_changes_is_read_again(driver):
    launch, grid = launcher(), [4]
    launch(grid=grid)
    grid[0] = 5
    launch(grid=grid)
    assert [it.grid[0] for it in driver.launches] == [4, 5]


def test_an_empty_grid_launches_nothing(driver):
    launcher(strategy="atomic")(grid=(4, 0))
    assert not driver.launches


def test_options_do_not_stick(driver):
    launch = launcher(strategy="static", block=None)
    launch(grid=100, block=(8, 2), dynamic_shared_memory=900, max_workers=2, stream=7)
    launch(grid=100, block=32)
    assert [(it.grid[0], it.block, it.shared, it.stream) for it in driver.launches] == [
        (2, (8, 2, 1), 900, 7),
        (30, (32, 1, 1), 40, 1),
    ]


def test_clusters_and_dependent_launch_are_launch_attributes(driver):
    launcher(cluster=2, dependent_launch=True)(grid=2)
    (launch,) = driver.launches
    assert launch.attributes == ["CLUSTER_DIMENSION", "PROGRAMMATIC_STREAM_SERIALIZATION"]


def test_words_are_descriptors_then_grid_then_counter(driver):
    driver.slot_count, launch = 12, launcher(MATRIX, POINTER, strategy="atomic")
    for rows in (2, 2, 5, 1, 1, 0):  # Most reuse an earlier check, at another address.
        array = matrix(rows)
        launch(array, array, grid=(9, 2))
        *words, counter = driver.launches[-1].words
        assert words == [array._address, array._address, 0, rows, 3, 3, 1, array._address, 9, 2, 1]
        assert counter not in (0, array._address)


@pytest.mark.parametrize(
    ("type_", "value", "encoded"),
    [
        ("i1", True, b"\x01"),
        ("i8", -1, b"\xff"),
        ("i32", np.int16(-2), struct.pack("<i", -2)),
        ("i32", 2**32 - 1, b"\xff" * 4),
        ("i64", 2**64 - 1, b"\xff" * 8),
        ("f16", 1.5, struct.pack("<e", 1.5)),
        ("bf16", 1.5, struct.pack("<f", 1.5)[2:]),
        ("f32", 2, struct.pack("<f", 2)),
        ("f32", 0.1, struct.pack("<f", 0.1)),
        ("f32", -1e300, struct.pack("<f", -np.inf)),
        ("f64", 1e300, struct.pack("<d", 1e300)),
    ],
)
def test_scalars(driver, type_, value, encoded):
    driver.slot_count = 1
    launcher(ScalarParameter(type_))(value, grid=1)
    assert struct.pack("<q", *driver.launches[0].words).startswith(encoded)


def test_the_tensors_choose_the_gpu_and_the_thread_is_left_as_it_was(driver):
    on_first = matrix()
    driver.selected = 1
    on_second, launch = matrix(), launcher(MATRIX, MATRIX)
    launch(on_first, on_first, grid=1)
    launch(on_second, on_second, grid=1)
    assert [it.context for it in driver.launches] == [100, 101]
    assert driver.contexts == []
    with pytest.raises(clc.LaunchError, match=r"argument 1 .* on GPU 1, but .* on GPU 0"):
        launch(on_first, on_second, grid=1)


def test_a_fixed_length_is_checked_every_time(driver):
    launch = launcher(MemrefParameter("memref<2x3xf32>", 4, "f32", (2, 3), None, 0))
    launch(matrix(2), grid=1)
    with pytest.raises(clc.LaunchError, match=r"expected shape \(2, 3\), found \(5, 3\)"):
        launch(matrix(5), grid=1)


def test_alignment_is_checked_for_a_known_layout_too(driver):
    launch, array = launcher(MATRIX), matrix()
    launch(array, grid=1)
    array._address += 4
    with pytest.raises(clc.LaunchError, match="aligned to 16 bytes"):
        launch(array, grid=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda: [matrix()], r"takes 2 arguments \(memref<\?x3xf32>, i8\), but was given 1"),
        (lambda: [matrix(dtype=np.float64), 1], "argument 0 .*dtype float32, found float64"),
        (lambda: [np.zeros((2, 3), np.float32), 1], "argument 0 .*host memory.*kernel.simulate"),
        (lambda: [None, 1], "argument 0 .*expected a tensor .*found NoneType"),
        (lambda: [matrix(), 256], "argument 1 .*256 does not fit in 8 bits"),
        (lambda: [matrix(), 1.0], "argument 1 .*expected an integer, found float"),
    ],
)
def test_wrong_arguments(driver, arguments, message):
    launch = launcher(MATRIX, ScalarParameter("i8"))
    launch(matrix(), 1, grid=1)
    with pytest.raises(clc.LaunchError, match=message):
        launch(*arguments(), grid=1)
    assert len(driver.launches) == 1


@pytest.mark.parametrize(
    ("kernel", "options", "message"),
    [
        ({}, {"grid": -1}, "grid size x must be from 0"),
        ({}, {"grid": "big"}, "grid must be one to three integers"),
        ({}, {"block": [32]}, r"compiled for block \(64, 1, 1\)"),
        ({"block": None}, {"block": 1024}, "128 registers a thread; use at most 512 threads"),
        ({}, {"dynamic_shared_memory": 901}, "100 bytes of static .* at most 900 dynamic bytes"),
        ({}, {"dynamic_shared_memory": -1}, "dynamic_shared_memory must be an integer"),
        ({"strategy": "static"}, {"max_workers": 0}, "max_workers must be .* at least 1"),
        ({"strategy": "clc"}, {"max_workers": 4}, "cannot honour max_workers.*'atomic'"),
        ({"cluster": 32}, {"grid": 32}, "no room for a cluster"),
        ({}, {"stream": "fast"}, "stream must be a stream"),
        ({"target": "sm_100a"}, {}, r"for sm_100a, but GPU 0 \(Test GPU\) .*target='sm_90a'"),
    ],
)
def test_wrong_options(driver, kernel, options, message):
    with pytest.raises(clc.LaunchError, match=message):
        launcher(**kernel)(**{"grid": 1} | options)
    assert not driver.launches


def test_a_driver_error_names_the_kernel(driver):
    driver.launch_status = cuda.CUresult.CUDA_ERROR_ILLEGAL_ADDRESS
    with pytest.raises(clc.LaunchError, match=r"launch kernel 'k': it went wrong .*ILLEGAL_ADDR"):
        launcher()(grid=1)


def test_without_a_driver(driver, monkeypatch):
    def missing(flags):
        raise RuntimeError("libcuda.so.1 was not found")

    monkeypatch.setattr(cuda, "cuInit", missing)
    assert present_target() is None
    with pytest.raises(clc.LaunchError, match=r"no NVIDIA driver.*kernel\.simulate"):
        launcher()(grid=1)


@pytest.mark.parametrize(
    ("sm", "best", "also", "not_"),
    [
        (86, "sm_86", "sm_80", "sm_89"),
        (90, "sm_90a", "sm_90", "sm_80"),
        (103, "sm_103a", "sm_100f", "sm_100a"),
        (129, "sm_121f", "sm_120", "sm_121a"),
    ],
)
def test_which_targets_run_on_a_chip(driver, sm, best, also, not_):
    gpu = type(device_at(0))(0, 0, "", sm, 1, 1)
    assert gpu.target.name == best
    assert gpu.runs(find_target(also))
    assert not gpu.runs(find_target(not_))
