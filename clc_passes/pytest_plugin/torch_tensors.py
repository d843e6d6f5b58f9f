"""Makes tensors in the CPU's memory pass for tensors on a GPU.

The tensors that a test makes for the CPU are tagged, and all others report that they are on the
GPU. That covers gradients too, which torch creates where no function mode sees them.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils import _device

from ..sim.tensors import mark_unwritten, storage_of
from .torch_precision import WIDENED, call_widened

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
_NOTE, _PINNED = "_clc_is_on_host", "_clc_is_pinned"
_MOST_MARKED_BYTES = 2**31
"""Larger tensors are not marked as unwritten, since that would commit all their memory."""

_Tensor = torch.Tensor
_EMPTY = {
    torch.empty, torch.empty_like, torch.empty_strided, torch.empty_permuted, _Tensor.new_empty,
    _Tensor.new_empty_strided,
}  # fmt: skip
_UNTOUCHED = {torch.device, torch._C._nn._parse_to}
_MAY_SHARE = {_Tensor.to, torch.as_tensor, torch.asarray}


class _Call(threading.local):
    is_on_host = False
    """Whether the op that is running has been called for the CPU."""


current_call = _Call()


def is_on_host(tensor: torch.Tensor) -> bool:
    try:
        return hasattr(tensor.untyped_storage(), _NOTE)
    except (RuntimeError, NotImplementedError):  # It is sparse, or only wraps other tensors.
        return False


def note_on_host(result: Any, is_pinned: bool = False) -> Any:
    with torch._C.DisableTorchFunction():
        for tensor in _tensors_in(result):
            with contextlib.suppress(RuntimeError, NotImplementedError):
                setattr(tensor.untyped_storage(), _NOTE, True)
                if is_pinned:
                    setattr(tensor.untyped_storage(), _PINNED, True)
    return result


def is_out_of_reach(argument: Any) -> bool:
    """Whether a kernel's argument holds a CPU tensor that is not pinned, which no GPU can read."""
    return any(
        it.numel() and is_on_host(it) and not hasattr(it.untyped_storage(), _PINNED)
        for it in _tensors_in(argument)
    )


def _tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, _Tensor):
        yield value
    elif isinstance(value, tuple | list) and value and not isinstance(value[0], float):
        for item in value:
            if isinstance(item, _Tensor | tuple | list):
                yield from _tensors_in(item)


def _is_on_gpu(tensor: torch.Tensor) -> bool:
    return tensor.device.type == "cpu" and not is_on_host(tensor)


def _type_of(device: Any) -> str | None:
    if isinstance(device, _Tensor):
        return "cuda" if _is_on_gpu(device) else device.device.type
    if isinstance(device, str | torch.device):
        return torch.device(device).type
    return "cuda" if type(device) is int else None


_GPU_ANSWERS: dict[Any, Any] = {
    _Tensor.device.__get__: GPU,  # type: ignore[attr-defined]
    _Tensor.is_cuda.__get__: True,  # type: ignore[attr-defined]
    _Tensor.is_cpu.__get__: False,  # type: ignore[attr-defined]
    _Tensor.get_device: 0,
    _Tensor.record_stream: None,
}
"""What a tensor on the GPU answers."""


class SimulatedTensors(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        __tracebackhide__ = True
        kwargs = dict(kwargs or {})
        if function in _GPU_ANSWERS and _is_on_gpu(args[0]):
            return _GPU_ANSWERS[function]
        if function in _UNTOUCHED or function in _GPU_ANSWERS:
            return function(*args, **kwargs)
        if function is _Tensor.pin_memory:
            return note_on_host(args[0].clone(), is_pinned=True)
        is_pinned = bool(kwargs.get("pin_memory"))
        function, args, wanted = _on_cpu(function, args, kwargs)
        if wanted is None:
            wants_host = all(map(is_on_host, _tensors_in([*args, *kwargs.values()])))
        else:
            wants_host = wanted == "cpu"
        earlier, current_call.is_on_host = current_call.is_on_host, wants_host
        try:
            is_widened = function in WIDENED and not wants_host
            result = (
                call_widened(function, args, kwargs) if is_widened else function(*args, **kwargs)
            )
        finally:
            current_call.is_on_host = earlier
        if wanted in ("cpu", "cuda") and function in _MAY_SHARE and args:
            result = _moved(args[0], result, wants_host)
        if function in _EMPTY:
            _mark(result)
        return note_on_host(result, is_pinned) if wants_host else result


def _mark(tensor: torch.Tensor) -> None:
    is_plain = type(tensor) is _Tensor and tensor.is_cpu and tensor.layout == torch.strided
    if is_plain and (memory := storage_of(tensor)).size <= _MOST_MARKED_BYTES:
        mark_unwritten(memory)


def _on_cpu(function: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any, str | None]:
    """The same call for the CPU, and the type of device that it asks for, if it does."""
    if function in (_Tensor.cuda, _Tensor.cpu):
        kwargs.pop("non_blocking", None)
        kwargs["device"] = GPU if function is _Tensor.cuda else CPU
        function, args = _Tensor.to, args[:1]
    elif function is _Tensor.type_as and len(args) == 2:
        function = _Tensor.to
    if kwargs.get("pin_memory"):
        kwargs["pin_memory"] = False
    if kwargs.get("device") is None and function in _device._device_constructors():
        kwargs["device"] = _device.CURRENT_DEVICE
    if function is _Tensor.to and args[1:] and (wanted := _type_of(args[1])):
        is_named = wanted == "cuda" and not isinstance(args[1], _Tensor)
        return function, (args[0], CPU, *args[2:]) if is_named else args, wanted
    if (wanted := _type_of(kwargs.get("device"))) == "cuda":
        kwargs["device"] = CPU
    return function, args, wanted


def _moved(source: Any, result: torch.Tensor, wants_host: bool) -> torch.Tensor:
    """Copy a tensor that moves to or from the simulated GPU, so that the two do not alias."""
    if not isinstance(source, _Tensor):
        return result if wants_host else result.clone()
    is_same = result is source or (result._base is not None and result._base is source)
    return result.to(CPU, copy=True) if is_same and is_on_host(source) != wants_host else result


def with_simulated_tensors(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a callback so that it sees simulated tensors. Torch calls it outside the active mode."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        is_on = any(isinstance(it, SimulatedTensors) for it in _get_current_function_mode_stack())
        with contextlib.nullcontext() if is_on else SimulatedTensors():
            return function(*arguments, **keywords)

    return call
