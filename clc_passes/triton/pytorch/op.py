"""`clc_passes::launch_N`, the op that stands for a launch in torch's graphs.

Tensors and run-time numbers are its operands. All else is in a `Launch`, which it finds by name.
The name is a hash of that, so a cached graph can never reach another kernel.
"""

import dataclasses
import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import triton
from triton.runtime.autotuner import Autotuner
from triton.tools.tensor_descriptor import TensorDescriptor

from ...errors import LaunchError
from ..internals.writes import written_tensors
from .launch import Launch, Operand, filled
from .views import from_bases

library = torch.library.Library("clc_passes", "DEF")
_INT64 = range(-(2**63), 2**63)
_launches: dict[str, Launch] = {}


@dataclasses.dataclass
class Described:
    """An argument that was `TensorDescriptor.from_tensor(base, block_shape)`."""

    base: torch.Tensor
    block_shape: Sequence[int]


def operands_of(
    kernel: Any, grids: list[Any], arguments: dict[str, Any]
) -> tuple[tuple[Any, ...], list[torch.Tensor]]:
    """The op's operands for a launch with a grid for each config. The tensors written come last."""
    tuner = kernel if isinstance(kernel, Autotuner) else None
    function, configs = (tuner.fn, tuner.configs) if tuner else (kernel, [])
    operands = _Operands([extent for grid in grids for extent in grid])
    at_run_time = {it.name for it in function.params if not it.is_constexpr}
    template = {
        name: operands.take(value) if name in at_run_time else _specialized(value)
        for name, value in arguments.items()
    }
    settings = [config.all_kwargs() for config in configs]
    tuning = tuner and (tuner.keys, tuner.reset_to_zero)
    facts = (function, function.loop_options, template, settings, tuning, operands.dtypes())
    name = f"{function.__name__}_{_digest(facts)}"
    if name not in _launches:
        writes = _find_writes(function, template, settings or [{}], operands)
        _launches[name] = Launch(function, tuner, template, writes)
    read, written = _launches[name].split(operands.tensors)
    return (name, operands.integers, operands.scalars, [], read), written


@dataclasses.dataclass
class _Operands:
    integers: list[Any]
    tensors: list[torch.Tensor] = dataclasses.field(default_factory=list)
    scalars: list[Any] = dataclasses.field(default_factory=list)

    def take(self, value: Any) -> Any:
        """`value`, with an `Operand` in place of each part that can differ from call to call."""
        if isinstance(value, tuple):
            return getattr(value, "_make", tuple)(map(self.take, value))
        if isinstance(value, Described | TensorDescriptor):
            return self._take_descriptor(value)
        if isinstance(value, torch.Tensor):
            kind = "tensors"
        elif isinstance(value, torch.SymInt) or (type(value) is int and value in _INT64):
            kind = "integers"
        elif isinstance(value, torch.SymFloat | float):
            kind = "scalars"
        else:
            return _specialized(value)
        getattr(self, kind).append(value)
        return Operand(kind, len(getattr(self, kind)) - 1)

    def _take_descriptor(self, value: Any) -> Operand:
        fields = dict(vars(value), block_shape=[int(it) for it in value.block_shape])
        base: Any = fields.pop("base")
        shape, strides = fields.pop("shape", base.shape), fields.pop("strides", base.stride())
        layout = self.take((tuple(shape), tuple(strides)))
        return dataclasses.replace(self.take(base), descriptor=(*layout, fields))

    def dtypes(self) -> list[torch.dtype]:
        return [it.dtype for it in self.tensors]


def _specialized(value: Any) -> Any:
    """`value` as a constant. Torch then guards the graph on it."""
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(_specialized, value))
    casts: dict[type, Callable[[Any], Any]]
    casts = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
    return casts[type(value)](value) if type(value) in casts else value


def _find_writes(
    function: Any, template: dict[str, Any], settings: list[dict[str, Any]], operands: _Operands
) -> list[bool]:
    """For each tensor, whether some config may write it, whatever the numbers."""
    tensors = [triton.MockTensor(dtype) for dtype in operands.dtypes()]

    def stand_in(operand: Operand) -> Any:
        if operand.descriptor:
            shape, _, fields = operand.descriptor
            strides = [16] * (len(shape) - 1) + [1]
            return TensorDescriptor(tensors[operand.index], strides, strides, **fields)
        if operand.kind == "tensors":
            return tensors[operand.index]
        return 2 if operand.kind == "integers" else 2.0

    arguments = {name: filled(value, stand_in) for name, value in template.items()}
    written = written_tensors(function, [arguments | it for it in settings])
    # Torch drops an op that writes nothing, but the kernel may print, or store through a table.
    return [it in written or not written for it in tensors]


def _digest(facts: Any) -> str:
    return hashlib.sha256(" ".join(_words(facts)).encode()).hexdigest()[:32]


def _words(value: Any) -> Iterator[str]:
    """Spells `value` alike in every process, with a Triton function's code and not its name."""
    if isinstance(value, dict):
        yield from _words(sorted(value.items()))
    elif isinstance(value, tuple | list):
        yield f"{type(value).__name__}{getattr(value, '_fields', '')}:{len(value)}"
        for item in value:
            yield from _words(item)
    elif isinstance(value, triton.language.constexpr):
        yield from _words(("constexpr", value.value))
    else:
        yield value.cache_key if isinstance(value, triton.JITFunction) else repr(value)


def kernel_of(name: str) -> str:
    return name.rpartition("_")[0]


def _run(
    name: str,
    integers: list[int],
    scalars: list[float],
    views: list[int],
    read: list[Any],
    *written: Any,
) -> None:
    if name not in _launches:
        raise LaunchError(
            f"this graph's launch of @persistent kernel '{kernel_of(name)}' was traced by "
            "another process; compile or export it again in this one"
        )
    tensors = [*read, *written]
    _launches[name](integers, scalars, from_bases(views, tensors) if views else tensors)


def define(written: int) -> Any:
    """Define the op that writes so many tensors. Parts of torch cannot take them as a list."""
    name = f"launch_{written}"
    outputs = "".join(f", Tensor(a{it}!) written{it}" for it in range(written))
    library.define(
        f"{name}(str name, SymInt[] integers, Scalar[] scalars, SymInt[] views, "
        f"Tensor[] read{outputs}) -> ()",
        tags=[torch.Tag.needs_exact_strides],
    )
    library.impl(name, _run, "CompositeExplicitAutograd")
    library.impl(name, torch.library.fallthrough_kernel, "Autograd")
    return getattr(torch.ops.clc_passes, name).default
