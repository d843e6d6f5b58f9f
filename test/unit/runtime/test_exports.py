"""Tensors of libraries that we know only through DLPack or the CUDA array interface."""

import ctypes

import numpy as np
import pytest
from cuda.bindings import driver as cuda

import clc_passes as clc
from clc_passes.contract.convention import LaunchConvention
from clc_passes.contract.signature import MemrefParameter, Signature
from clc_passes.hardware.targets import find_target
from clc_passes.runtime import Launcher

CUDA = 2
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Header(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        *((name, ctypes.c_int32) for name in ("device_type", "device_id", "ndim")),
        ("code", ctypes.c_uint8),
    )


class Tensor:
    """Bytes of NumPy's, exported as if they had another type and lay on a GPU."""

    def __init__(self, driver, code, gpu=0, versioned=True):
        self.array = np.zeros((4, 6), np.uint8)[1:, ::2]
        self._driver, self._code, self._gpu, self._versioned = driver, code, gpu, versioned
        self.exported_in = None

    def __dlpack_device__(self):
        return CUDA, self._gpu

    def __dlpack__(self, stream=None, **newer):
        if newer and not self._versioned:
            raise TypeError("unexpected keyword")
        self.exported_in = self._driver.contexts[-1:]
        capsule = self.array.__dlpack__(max_version=(1, 0) if self._versioned else None)
        name, offset = (b"dltensor_versioned", 32) if self._versioned else (b"dltensor", 0)
        header = Header.from_address(capsule_pointer(capsule, name) + offset)
        header.device_type, header.device_id, header.code = CUDA, self._gpu, self._code
        return capsule


def launch(element, tensor):
    parameter = MemrefParameter("memref", 1, element, (None, None), (None, None), 0)
    signature = Signature("k", (parameter,), (1, 1, 1), (1, 1, 1), 0, LaunchConvention())
    Launcher(signature, find_target("sm_90"), b"cubin")(tensor, grid=1)


@pytest.mark.parametrize("versioned", [True, False])
@pytest.mark.parametrize(("element", "code"), [("f8E4M3FN", 10), ("f8E5M2", 12), ("ui8", 1)])
def test_one_byte_types_arrive(driver, element, code, versioned):
    driver.slot_count, tensor = 7, Tensor(driver, code, versioned=versioned)
    launch(element, tensor)
    address = tensor.array.ctypes.data
    assert driver.launches[0].words == [address, address, 0, 3, 3, 6, 2]


@pytest.mark.parametrize(
    ("code", "message"),
    [(11, "expected dtype float8_e4m3fn, found float8_e4m3fnuz"), (99, "cannot share this Tensor")],
)
def test_other_types_are_refused(driver, code, message):
    with pytest.raises(clc.LaunchError, match=f"argument 0 .*{message}"):
        launch("f8E4M3FN", Tensor(driver, code))


def test_a_tensor_is_exported_with_its_own_gpu_current(driver):
    tensor = Tensor(driver, code=1, gpu=1)
    launch("ui8", tensor)
    assert tensor.exported_in == [101] == [driver.launches[0].context]
    assert driver.contexts == []


def test_the_wait_for_an_exported_tensor_invalidates_no_capture(driver):
    driver.capturing[7] = "another stream's"
    launch("ui8", Tensor(driver, code=1))
    assert driver.calls_in_capture == {("cuStreamSynchronize", False)}
    driver.capturing[driver.synchronized.pop()] = "its own stream's"
    launch("ui8", Tensor(driver, code=1))
    assert (len(driver.launches), driver.synchronized) == (2, [])


def test_an_array_interface_is_read_with_its_own_gpu_current(driver, monkeypatch):
    contexts = []

    class Array:
        @property
        def __cuda_array_interface__(self):
            contexts.append(driver.contexts[-1:])
            return {"data": (4096, False), "shape": (2, 2), "typestr": "|u1", "version": 3}

    on_second_gpu = (cuda.CUresult.CUDA_SUCCESS, 1)
    monkeypatch.setattr(cuda, "cuPointerGetAttribute", lambda *_: on_second_gpu)
    launch("ui8", Array())
    assert contexts[-1] == [101] == [driver.launches[0].context]
