"""`clc_passes::launch_N`, the op that stands for a launch in torch's graphs.

Tensors and run-time numbers are its operands. All else is in a `TracedLaunch`, found by name.
The name is a hash of that, so a cached graph can never reach another kernel.
"""

import copy
import dataclasses
import hashlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import triton
from triton.tools.tensor_descriptor import TensorDescriptor

from ...errors import LaunchError
from ..internals.writes import written_tensors
from .launch import (
    INTEGERS,
    SCALARS,
    TENSORS,
    DeferredCall,
    Operand,
    TracedLaunch,
    Tuning,
    substitute,
)
from .views import from_bases

library = torch.library.Library("clc_passes", "DEF")
_INT64 = range(-(2**63), 2**63)
_MOCK_EXTENT = 16
"""Any stride of a mock tensor is then a multiple of 16 bytes, as a descriptor needs."""

# A graph holds only a launch's name. The kernel owns the launch, so it lives as long as that.
_launches: weakref.WeakValueDictionary[str, TracedLaunch] = weakref.WeakValueDictionary()


@dataclasses.dataclass
class DescriptorArgument:
    """An argument that was `kind.from_tensor(base, block_shape)`."""

    kind: Any
    base: torch.Tensor
    block_shape: Sequence[int]


def operands_of(
    function: Any, tuning: Tuning | None, grids: list[Any], arguments: dict[str, Any]
) -> tuple[tuple[Any, ...], list[torch.Tensor]]:
    """The op's operands for a launch with a grid for each config. The tensors written come last."""
    operands = _Operands([extent for grid in grids for extent in grid])
    at_run_time = {it.name for it in function.params if not it.is_constexpr}
    template = {
        name: operands.take(value) if name in at_run_time else _specialized(value)
        for name, value in arguments.items()
    }
    if tuning:
        tuning = dataclasses.replace(tuning, configs=list(map(_specialized_config, tuning.configs)))
    settings = [config.all_kwargs() for config in tuning.configs] if tuning else [{}]
    types = [(it.dtype, it.ndim) for it in operands.tensors]
    facts = function, template, settings, tuning and (tuning.keys, tuning.reset_to_zero), types
    name = f"{function.__name__}_{_digest(facts)}"
    if (launch := _launches.get(name)) is None:
        writes = _find_writes(function, template, settings, types)
        launch = _launches[name] = TracedLaunch(function, tuning, template, writes)
    vars(function).setdefault("_torch_launches", set()).add(launch)
    read, written = launch.split(operands.tensors)
    return (name, operands.integers, operands.scalars, [], read), written


@dataclasses.dataclass
class _Operands:
    integers: list[Any]
    tensors: list[torch.Tensor] = dataclasses.field(default_factory=list)
    scalars: list[Any] = dataclasses.field(default_factory=list)

    def take(self, value: Any) -> Any:
        """Return `value` with an `Operand` for each part that can differ from call to call."""
        if isinstance(value, tuple):
            return getattr(value, "_make", tuple)(map(self.take, value))
        if isinstance(value, DescriptorArgument):
            block_shape = [int(it) for it in value.block_shape]
            return DeferredCall(value.kind.from_tensor, (self.take(value.base), block_shape))
        if isinstance(value, TensorDescriptor):
            return self._take_descriptor(value)
        if isinstance(value, torch.Tensor):
            kind, taken = TENSORS, self.tensors
        elif isinstance(value, torch.SymInt) or (type(value) is int and value in _INT64):
            kind, taken = INTEGERS, self.integers
        elif isinstance(value, torch.SymFloat | float):
            kind, taken = SCALARS, self.scalars
        else:
            return _specialized(value)
        taken.append(value)
        return Operand(kind, len(taken) - 1)

    def _take_descriptor(self, value: Any) -> DeferredCall:
        fields = dict(vars(value), block_shape=[int(it) for it in value.block_shape])
        variable = fields.pop("base"), tuple(fields.pop("shape")), tuple(fields.pop("strides"))
        return DeferredCall(_descriptor, (*self.take(variable), fields))


def _descriptor(base: Any, shape: Any, strides: Any, fields: dict[str, Any]) -> TensorDescriptor:
    # A mock's strides are arbitrary, and Triton would refuse them.
    if isinstance(base, triton.MockTensor):
        strides = [_MOCK_EXTENT] * (len(shape) - 1) + [1]
    return TensorDescriptor(base, list(shape), list(strides), **fields)


def _specialized(value: Any) -> Any:
    """Make a symbolic value constant. Torch then guards the graph on it."""
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(_specialized, value))
    casts: dict[type, Callable[[Any], Any]]
    casts = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
    return casts[type(value)](value) if type(value) in casts else value


def _specialized_config(config: Any) -> Any:
    """Torch puts the results of heuristics in a config, and in an op they may be symbolic."""
    config = copy.copy(config)
    config.kwargs = {name: _specialized(it) for name, it in config.kwargs.items()}
    return config


def _find_writes(
    function: Any,
    template: dict[str, Any],
    settings: list[dict[str, Any]],
    types: list[tuple[torch.dtype, int]],
) -> list[bool]:
    """For each tensor, whether some config may write it, whatever the numbers."""
    tensors = [triton.MockTensor(dtype, [_MOCK_EXTENT] * rank) for dtype, rank in types]

    def stand_in(operand: Operand) -> Any:
        if operand.kind == TENSORS:
            return tensors[operand.index]
        return 2 if operand.kind == INTEGERS else 2.0

    arguments = {name: substitute(value, stand_in) for name, value in template.items()}
    written = written_tensors(function, [arguments | it for it in settings])
    # Torch drops an op that writes nothing, but the kernel may print, or store through a table.
    return [it in written or not written for it in tensors]


def _digest(facts: Any) -> str:
    return hashlib.sha256(" ".join(_words(facts)).encode()).hexdigest()[:32]


def _words(value: Any) -> Iterator[str]:
    """Spell `value` alike in every process. A Triton function is spelt by a hash of its code."""
    if isinstance(value, dict):
        yield from _words(sorted(value.items()))
    elif isinstance(value, tuple | list):
        yield f"{type(value).__name__}{getattr(value, '_fields', '')}:{len(value)}"
        for item in value:
            yield from _words(item)
    elif isinstance(value, DeferredCall):
        owner = getattr(value.function, "__self__", None)
        yield from _words((value.function.__module__, value.function.__qualname__, owner))
        yield from _words(value.arguments)
    elif isinstance(value, triton.language.constexpr):
        yield from _words(("constexpr", value.value))
    else:
        yield value.cache_key if isinstance(value, triton.JITFunction) else repr(value)


def kernel_of(name: str) -> str:
    return name.rpartition("_")[0]


def run(
    name: str,
    integers: list[int],
    scalars: list[float],
    views: list[int],
    read: list[Any],
    *written: Any,
) -> None:
    if (launch := _launches.get(name)) is None:
        raise LaunchError(
            f"this graph's launch of @persistent kernel '{kernel_of(name)}' was traced by "
            "another process; compile or export it again in this one"
        )
    tensors = [*read, *written]
    launch(integers, scalars, from_bases(views, tensors) if views else tensors)


def define(written: int) -> Any:
    """Define the op that writes so many tensors. Parts of torch cannot mutate a list of them."""
    name = f"launch_{written}"
    outputs = "".join(f", Tensor(a{it}!) written{it}" for it in range(written))
    library.define(
        f"{name}(str name, SymInt[] integers, Scalar[] scalars, SymInt[] views, "
        f"Tensor[] read{outputs}) -> ()",
        tags=[torch.Tag.needs_exact_strides],
    )
    library.impl(name, run, "CompositeExplicitAutograd")
    library.impl(name, torch.library.fallthrough_kernel, "Autograd")
    return getattr(torch.ops.clc_passes, name).default
