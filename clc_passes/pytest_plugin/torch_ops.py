"""Lets the CUDA kernels of a library's custom ops run on simulated tensors."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch

from ..sim.triton.patching import patch
from .torch_tensors import CPU, GPU, current_call, with_simulated_tensors


def redirect_custom_ops(stack: contextlib.ExitStack) -> None:
    register = torch.library.Library.impl
    kernels: weakref.WeakKeyDictionary[Any, dict[Any, dict[str, Any]]] = weakref.WeakKeyDictionary()

    @functools.wraps(register)
    def impl(library: Any, op: Any, function: Any, dispatch_key: str = "", **options: Any) -> Any:
        key = dispatch_key or library.dispatch_key
        is_torchs = str(getattr(function, "__module__", "")).startswith(
            ("torch._meta", "torch._decomp")
        )
        if function is torch.library.fallthrough_kernel or is_torchs or key == "Meta":
            return register(library, op, function, dispatch_key, **options)
        if key not in ("CPU", "CUDA"):
            return register(library, op, with_simulated_tensors(function), dispatch_key, **options)
        by_key = kernels.setdefault(library, {}).setdefault(op, {})
        is_new, by_key[key] = not by_key, with_simulated_tensors(function)
        if is_new:
            by_key.setdefault("CPU", _own_cpu_kernel(library, op))
            register(library, op, _choosing(by_key), "CPU", **options | {"allow_override": True})
        return None

    patch(stack, torch.library.Library, impl=impl)


def _own_cpu_kernel(library: Any, op: Any) -> Callable[..., Any] | None:
    """The op's existing CPU kernel, if it has one, as torch's own ops do."""
    name = f"{library.ns}::{op.rpartition('::')[2]}" if isinstance(op, str) else op
    try:
        kernel = torch.library.get_kernel(name, "CPU")
    except (AttributeError, RuntimeError):
        return None
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
    packet, _, overload = str(name).rpartition("::")[2].partition(".")
    found = getattr(getattr(torch.ops, library.ns), packet) if isinstance(op, str) else None
    schema = (getattr(found, overload or "default") if found else op)._schema
    takes_tensor = [isinstance(it.type, torch.TensorType) for it in schema.arguments]

    def call(*arguments: Any, **keywords: Any) -> Any:
        """Call it, with tensors in place of the numbers that torch passes to Python kernels."""
        like = next((it for it in arguments if isinstance(it, torch.Tensor)), 0)
        given = (
            torch.scalar_tensor(it, dtype=torch.result_type(like, it))
            if is_tensor and isinstance(it, int | float | complex)
            else it
            for it, is_tensor in zip(arguments, takes_tensor, strict=False)
        )
        return kernel.call_boxed(keys, *given, **keywords)

    return call


def _choosing(by_key: dict[str, Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        if current_call.is_on_host:
            return (by_key.get("CPU") or by_key["CUDA"])(*arguments, **keywords)
        if keywords.get("device") == CPU and "CUDA" in by_key:
            keywords["device"] = GPU  # That is what the caller has asked for.
        return (by_key.get("CUDA") or by_key["CPU"])(*arguments, **keywords)

    return call
