"""Replaces `torch.cuda` with one simulated GPU, whose work is done when a call returns."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
import time
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..hardware.limits import MAX_THREADS
from ..hardware.targets import Target
from ..sim.triton.devices import REGISTERS_OF_SM, card_of
from ..sim.triton.patching import patch
from .torch_ops import redirect_custom_ops
from .torch_random import Generator, random_answers
from .torch_tensors import GPU, SimulatedTensors, note_on_host, with_simulated_tensors

_MEMORY_BYTES = 16 * 2**30
"""The simulated card's memory. It is small, so that tests skip their largest cases."""
_DOING_NOTHING = (
    "synchronize", "empty_cache", "set_device", "set_stream", "init", "_lazy_init", "ipc_collect",
    "reset_peak_memory_stats", "reset_max_memory_allocated", "reset_accumulated_memory_stats",
    "_sleep", "set_sync_debug_mode", "set_per_process_memory_fraction", "seed", "seed_all",
)  # fmt: skip
_GIVING_ZERO = (
    "current_device", "memory_allocated", "max_memory_allocated", "memory_reserved",
    "max_memory_reserved", "_exchange_device", "_maybe_exchange_device",
)  # fmt: skip


def _giving(answer: Any) -> Callable[..., Any]:
    return lambda *_, **__: answer


def _distinct(answers: dict[str, Any]) -> dict[str, Any]:
    """Give each name an object of its own, since Dynamo refuses one object under two names."""

    def copy(name: str, answer: Any) -> Any:
        if isinstance(answer, type):
            return answer if answer.__name__ == name else type(name, (answer,), {})
        return (lambda *given, **named: answer(*given, **named)) if callable(answer) else answer

    return {name: copy(name, it) for name, it in answers.items()}


class _Scope(contextlib.ContextDecorator):
    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *_: object) -> None:
        pass


class Event:
    def __init__(self, *_: Any, **__: Any) -> None:
        self.record()

    def record(self, stream: Any = None) -> None:
        self._time = time.perf_counter()

    def elapsed_time(self, end: Event) -> float:
        return 1000 * (end._time - self._time)

    wait, synchronize, query = _giving(None), _giving(None), _giving(True)


class Stream(_Scope):
    cuda_stream, stream_id, priority, device, device_index = 0, 0, 0, GPU, 0
    wait_stream = wait_event = synchronize = _giving(None)
    query = _giving(True)

    def record_event(self, event: Event | None = None) -> Event:
        return event or Event()


def _no_graphs(*_: Any, **__: Any) -> None:
    sys.modules["pytest"].skip("CUDA graphs are not simulated under --clc-check")


class _Graph:
    __init__ = _no_graphs


def _properties(target: Target) -> types.SimpleNamespace:
    name, multiprocessors = card_of(target)
    return types.SimpleNamespace(
        name=name,
        major=target.sm // 10,
        minor=target.sm % 10,
        multi_processor_count=multiprocessors,
        total_memory=_MEMORY_BYTES,
        warp_size=target.warp_size,
        regs_per_multiprocessor=REGISTERS_OF_SM,
        max_threads_per_block=MAX_THREADS,
        max_threads_per_multi_processor=2048,
        shared_memory_per_block=48 * 1024,
        shared_memory_per_block_optin=target.shared_memory_bytes,
        shared_memory_per_multiprocessor=target.shared_memory_bytes + 1024,
        L2_cache_size=50 * 2**20,
        gcnArchName=name,
        is_integrated=0,
        is_multi_gpu_board=0,
        uuid="00000000-0000-0000-0000-000000000000",
    )


def _answers(target: Target) -> dict[str, Any]:
    properties, stream = _properties(target), Stream()
    return {
        **dict.fromkeys(_DOING_NOTHING, _giving(None)),
        **dict.fromkeys(_GIVING_ZERO, _giving(0)),
        **dict.fromkeys(("is_available", "is_initialized"), _giving(True)),
        **dict.fromkeys(("is_bf16_supported", "is_tf32_supported"), _giving(target.sm >= 80)),
        **dict.fromkeys(("current_stream", "default_stream"), _giving(stream)),
        **dict.fromkeys(("device", "device_of", "stream", "StreamContext"), _Scope),
        **random_answers(),
        **dict.fromkeys(("graph", "CUDAGraph"), _Graph),
        "make_graphed_callables": _no_graphs,
        "device_count": _giving(1),
        "is_current_stream_capturing": _giving(False),
        "get_device_properties": _giving(properties),
        "get_device_name": _giving(properties.name),
        "get_device_capability": _giving((properties.major, properties.minor)),
        "get_arch_list": _giving([f"sm_{target.sm}"]),
        "mem_get_info": _giving((_MEMORY_BYTES, _MEMORY_BYTES)),
        "Stream": Stream,
        "ExternalStream": Stream,
        "Event": Event,
    }


def _for_cpu_too(setter: Callable[..., None]) -> Callable[..., None]:
    """Wrap a setter of autocast, so that a setting for CUDA also applies to the CPU."""

    @functools.wraps(setter)
    def call(*arguments: Any) -> None:
        setter(*arguments)
        if arguments[0] == "cuda":
            setter("cpu", *arguments[1:])

    return call


@contextlib.contextmanager
def simulated_cuda(target: Target) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        answers = _answers(target)
        patch(stack, torch.cuda, **_distinct(answers))
        ranges = dict.fromkeys(("range_push", "range_pop", "mark"), _giving(0))
        patch(stack, torch.cuda.nvtx, range=_Scope, **_distinct(ranges))
        patch(stack, torch._C, _cuda_getCurrentRawStream=_giving(0))
        patch(stack, torch.version, cuda=torch.version.cuda or "12.8")
        patch(
            stack,
            torch.accelerator,
            **_distinct({it: answers[it] for it in answers if hasattr(torch.accelerator, it)}),
            current_accelerator=_giving(torch.device("cuda")),
            current_device_index=_giving(0),
            set_device_index=_giving(None),
            device_index=_Scope,
        )
        from_numpy = torch.from_numpy
        patch(
            stack,
            torch,
            Generator=Generator,
            from_numpy=lambda array: note_on_host(from_numpy(array)),
            set_autocast_enabled=_for_cpu_too(torch.set_autocast_enabled),
            set_autocast_dtype=_for_cpu_too(torch.set_autocast_dtype),
        )
        backward = with_simulated_tensors(torch.autograd._engine_run_backward)
        patch(stack, torch.autograd, _engine_run_backward=backward)
        # Each thread has its own modes.
        start = with_simulated_tensors(threading.Thread._bootstrap_inner)  # type: ignore[attr-defined]
        patch(stack, threading.Thread, _bootstrap_inner=start)
        redirect_custom_ops(stack)
        stack.enter_context(SimulatedTensors())
        yield
