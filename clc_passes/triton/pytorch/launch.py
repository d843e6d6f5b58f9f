"""Launches a kernel from the operands of a graph's op.

A launch must leave its tensors in no reference cycle. They would live until Python's collector
runs, and torch's CUDA graphs would record them as memory that is never freed.
"""

import contextvars
import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton

TENSORS, INTEGERS, SCALARS = "tensors", "integers", "scalars"


@dataclasses.dataclass(frozen=True)
class Operand:
    """Stands for an argument that the op gets at run time, in its list of that `kind`."""

    kind: str
    index: int


@dataclasses.dataclass(frozen=True)
class DeferredCall:
    """Stands for an argument that is built at run time, such as a tensor descriptor."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


def substitute(template: Any, value_of: Callable[[Operand], Any]) -> Any:
    """Return `template` with each `Operand` replaced by its value, and each call made."""
    if isinstance(template, Operand):
        return value_of(template)
    if isinstance(template, DeferredCall):
        return template.function(*substitute(template.arguments, value_of))
    if isinstance(template, tuple):
        return getattr(template, "_make", tuple)([substitute(it, value_of) for it in template])
    return template


def _is_constant(template: Any) -> bool:
    if isinstance(template, tuple):
        return all(map(_is_constant, template))
    return not isinstance(template, Operand | DeferredCall)


@dataclasses.dataclass(frozen=True)
class Tuning:
    """The parts of an autotuner that a launch follows."""

    configs: Sequence[Any]
    keys: Sequence[str]
    reset_to_zero: Sequence[str]
    do_bench: Any
    cache_results: bool


class TracedLaunch:
    """All of a graph's launch that is known when it is traced.

    The rest comes as operands of the op. Its first integers are the grid of each config.
    """

    def __init__(
        self, function: Any, tuning: Tuning | None, template: dict[str, Any], writes: list[bool]
    ) -> None:
        self._kernel, self._writes = function, writes
        self._configs = tuning.configs if tuning else []
        # Arguments are passed by position where possible, since a parameter may be called `grid`. A
        # config's are keywords, since Triton reads options such as `num_stages` only from those.
        positional = list(itertools.takewhile(template.__contains__, function.arg_names))
        if len(self._configs) == 1:
            template = template | self._configs[0].all_kwargs()
        elif tuning:
            self._kernel = _restoring_tuner(function, tuning)
            varied = {name for config in self._configs for name in config.kwargs}
            self._defaults = {it.name: it.default for it in function.params if it.name in varied}
        read, written = self.split(list(range(len(writes))))
        self._read_count = len(read)
        self._tensor_places = {index: place for place, index in enumerate(read + written)}

        self._keywords = [name for name in template if name not in positional]
        self._positional_count = len(positional)
        self._template = [template[name] for name in positional + self._keywords]
        self._operands = [
            (place, it.kind, self._place_of(it))
            for place, it in enumerate(self._template)
            if isinstance(it, Operand)
        ]
        self._compounds = [
            place
            for place, it in enumerate(self._template)
            if not (isinstance(it, Operand) or _is_constant(it))
        ]

    def split(self, tensors: list[Any]) -> tuple[list[Any], list[Any]]:
        """Return the tensors that are only read, and those that may be written."""
        read = itertools.compress(tensors, [not it for it in self._writes])
        return list(read), list(itertools.compress(tensors, self._writes))

    def __call__(self, integers: list[int], scalars: list[float], tensors: list[Any]) -> None:
        """`tensors` are in the order of `split`."""
        operands = {TENSORS: tensors, INTEGERS: integers, SCALARS: scalars}
        contextvars.copy_context().run(self._start, operands)

    def _start(self, operands: dict[str, Any]) -> None:
        arguments = self._template.copy()
        for place, kind, index in self._operands:
            arguments[place] = operands[kind][index]
        for place in self._compounds:
            arguments[place] = substitute(
                arguments[place], lambda it: operands[it.kind][self._place_of(it)]
            )
        keywords = {}
        if self._keywords:
            keywords = dict(zip(self._keywords, arguments[self._positional_count :], strict=True))
            del arguments[self._positional_count :]
        grid: Any = operands[INTEGERS][:3]
        if len(self._configs) > 1:
            _written.set(operands[TENSORS][self._read_count :])
            grid = lambda meta: operands[INTEGERS][3 * self._config_of(meta) :][:3]  # noqa: E731
        # Inductor gives every kernel an allocator, since a compiled function cannot set one.
        triton.set_allocator(_allocate)
        self._kernel.run(*arguments, grid=grid, warmup=False, **keywords)

    def _place_of(self, operand: Operand) -> int:
        return self._tensor_places[operand.index] if operand.kind == TENSORS else operand.index

    def _config_of(self, meta: dict[str, Any]) -> int:
        """The index of the first config with these values. Any other match has the same grid."""
        return next(
            index
            for index, config in enumerate(self._configs)
            if all(config.kwargs.get(name, it) == meta[name] for name, it in self._defaults.items())
        )


def _allocate(size: int, alignment: int, stream: int | None) -> torch.Tensor:
    return torch.empty(size, dtype=torch.int8, device="cuda")


_written: contextvars.ContextVar[Sequence[torch.Tensor]] = contextvars.ContextVar("written")
_saved: contextvars.ContextVar[list[torch.Tensor]] = contextvars.ContextVar("saved")


def _restoring_tuner(function: Any, tuning: Tuning) -> Any:
    """An autotuner that restores written tensors after each trial, as Inductor's does.

    The user's own `restore_value` cannot be used, since Dynamo drops it.
    """

    def save(arguments: dict[str, Any], reset_only: bool = False) -> None:
        for name in tuning.reset_to_zero:
            if arguments[name] is not None:
                arguments[name].data.zero_()
        if not reset_only:
            _saved.set([_elements(it).clone() for it in _written.get()])

    def restore(arguments: dict[str, Any], exception: Exception | None) -> None:
        for tensor, saved in zip(_written.get(), _saved.get(), strict=True):
            _elements(tensor).copy_(saved)
        _saved.set([])

    return triton.autotune(
        tuning.configs,
        tuning.keys,
        pre_hook=save,
        post_hook=restore,
        do_bench=tuning.do_bench,
        cache_results=tuning.cache_results,
    )(function)


def _elements(tensor: torch.Tensor) -> torch.Tensor:
    """A view that autograd does not track, and that can be copied to even if it is expanded."""
    return tensor.data[tuple(slice(None if stride else 1) for stride in tensor.stride())]
