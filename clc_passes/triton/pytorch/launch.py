"""Launches a kernel from the operands of a graph's op."""

import contextvars
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import triton
from triton.tools.tensor_descriptor import TensorDescriptor


@dataclasses.dataclass(frozen=True)
class Operand:
    """Stands for an argument that the op gets at run time, in its list of that `kind`."""

    kind: str
    index: int
    descriptor: tuple[Any, ...] = ()
    """The shape, the strides and the other fields, if the kernel takes a tensor's descriptor."""


def filled(template: Any, value_of: Callable[[Operand], Any]) -> Any:
    if isinstance(template, Operand):
        return value_of(template)
    if isinstance(template, tuple):
        return getattr(template, "_make", tuple)(filled(it, value_of) for it in template)
    return template


def _operands(template: Any) -> Iterator[Operand]:
    if isinstance(template, Operand):
        yield template
    elif isinstance(template, tuple):
        for item in template:
            yield from _operands(item)


class Launch:
    """One launch in a graph, less its operands. The op's first integers are each config's grid."""

    def __init__(
        self, function: Any, tuner: Any, template: dict[str, Any], writes: list[bool]
    ) -> None:
        self._kernel, self._writes = function, writes
        self._variables = {name: it for name, it in template.items() if any(_operands(it))}
        self._constants = {name: it for name, it in template.items() if name not in self._variables}
        # By position where possible, since a parameter may be called `grid`.
        self._positional = list(itertools.takewhile(template.__contains__, function.arg_names))
        self._configs = tuner.configs if tuner else []
        if len(self._configs) == 1:
            self._constants |= self._configs[0].all_kwargs()
        elif tuner:
            self._kernel = _restoring(tuner)
            varied = {name for config in self._configs for name in config.kwargs}
            self._defaults = {it.name: it.default for it in function.params if it.name in varied}

    def split(self, tensors: list[Any]) -> tuple[list[Any], list[Any]]:
        """Those that are only read, and those that may be written."""
        read = itertools.compress(tensors, [not it for it in self._writes])
        return list(read), list(itertools.compress(tensors, self._writes))

    def __call__(self, integers: list[int], scalars: list[float], tensors: list[Any]) -> None:
        """`tensors` are in the order of `split`."""
        first_written = self._writes.count(False)
        written = tensors[first_written:]
        sources = iter(tensors[:first_written]), iter(written)
        tensors = [next(sources[is_written]) for is_written in self._writes]
        operands = {"tensors": tensors, "integers": integers, "scalars": scalars}

        def value_of(operand: Operand) -> Any:
            value = operands[operand.kind][operand.index]
            if not operand.descriptor:
                return value
            shape, strides, fields = filled(operand.descriptor, value_of)
            return TensorDescriptor(value, list(shape), list(strides), **fields)

        arguments = {name: filled(it, value_of) for name, it in self._variables.items()}
        contextvars.copy_context().run(self._start, arguments, written, integers)

    def _start(
        self, arguments: dict[str, Any], written: Sequence[Any], integers: list[int]
    ) -> None:
        # Inductor gives every kernel an allocator, since a compiled function cannot set one.
        triton.set_allocator(_allocate)
        grid: Any = integers[:3]
        if len(self._configs) > 1:
            _written.set(written)
            grid = lambda meta: integers[3 * self._config_of(meta) :][:3]  # noqa: E731
        arguments |= self._constants
        leading = [arguments.pop(name) for name in self._positional]
        self._kernel.run(*leading, grid=grid, warmup=False, **arguments)

    def _config_of(self, meta: dict[str, Any]) -> int:
        """The first config that gives these parameters. Any other such has the same grid."""
        return next(
            index
            for index, config in enumerate(self._configs)
            if all(config.kwargs.get(name, it) == meta[name] for name, it in self._defaults.items())
        )


def _allocate(size: int, alignment: int, stream: int | None) -> torch.Tensor:
    return torch.empty(size, dtype=torch.int8, device="cuda")


_written: contextvars.ContextVar[Sequence[torch.Tensor]] = contextvars.ContextVar("written")
_saved: contextvars.ContextVar[list[torch.Tensor]] = contextvars.ContextVar("saved")


def _restoring(tuner: Any) -> Any:
    """An autotuner whose trials leave no trace, as Inductor's do: Dynamo drops `restore_value`."""

    def save(arguments: dict[str, Any], reset_only: bool = False) -> None:
        for name in tuner.reset_to_zero:
            arguments[name].data.zero_()
        if not reset_only:
            _saved.set([_elements(it).clone() for it in _written.get()])

    def restore(arguments: dict[str, Any], exception: Exception | None) -> None:
        for tensor, saved in zip(_written.get(), _saved.get(), strict=True):
            _elements(tensor).copy_(saved)
        _saved.set([])

    return triton.autotune(
        tuner.configs,
        tuner.keys,
        pre_hook=save,
        post_hook=restore,
        do_bench=tuner.do_bench,
        cache_results=tuner.cache_results,
    )(tuner.fn)


def _elements(tensor: torch.Tensor) -> torch.Tensor:
    """A view that can be copied to, even if `tensor` is expanded, and unseen by autograd."""
    return tensor.data[tuple(slice(None if stride else 1) for stride in tensor.stride())]
