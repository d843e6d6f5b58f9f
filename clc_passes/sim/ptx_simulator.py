"""Runs a kernel that is given as PTX."""

import numbers
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..contract.convention import LaunchConvention
from ..contract.signature import PointerParameter, ScalarParameter, Signature
from ..errors import CompileError, LaunchError, shown, suggestion
from ..hardware.limits import MAX_CLUSTER_BLOCKS
from ..hardware.targets import TARGETS
from .arguments import configure, words_of
from .engine.grid import RunConfig
from .engine.layout import Buffer
from .ptx.parser import parse
from .ptx.program import PtxProgram
from .ptx.storage import MAX_PARAMETER_BYTES, lay_out
from .ptx.syntax import Function, Module, Symbol
from .simulator import Simulator
from .tensor_map import TensorMap

_POINTER = PointerParameter("pointer", 1)
_ALIGNMENT = 128


class PtxSimulator(Simulator):
    """One kernel of a PTX file, compiled once for the CPU.

    `run` and `explore` take one argument for each `.param`. They also take `cluster`, and `memory`:
    further arrays, by name, that the kernel finds through addresses in its arguments. With
    `counts_clusters`, the grid is one of clusters, as in Triton. The arrays of `memory` that are
    in `names` are arguments too, whose addresses are among the others.

    With a `convention`, its parameters are left out of the arguments. They come before the last
    `trailing` ones.
    """

    _path_steps = 2**18

    def __init__(
        self,
        text: str,
        name: str | None = None,
        filename: str = "<ptx>",
        convention: LaunchConvention = LaunchConvention(),  # noqa: B008 (it is frozen)
        trailing: int = 0,
    ) -> None:
        module = parse(text, filename)
        if module.target not in TARGETS:
            message = f"unknown target {shown(module.target)}; {suggestion(module.target, TARGETS)}"
            raise module.source.error(module.target_offset, message)
        self._entry = entry = _find_kernel(module, name)
        self._offsets, self._size = lay_out(entry.parameters)
        if self._size > MAX_PARAMETER_BYTES:
            message = f"the parameters take more than {MAX_PARAMETER_BYTES} bytes; pass a pointer"
            raise module.source.error(entry.offset, message)
        end = len(entry.parameters) - trailing
        self._added = slice(end - len(convention.parameters), end)
        self.name, self.target = entry.name, module.target
        self.parameters = entry.parameters[: self._added.start] + entry.parameters[end:]
        self._target = TARGETS[module.target]
        self._signature = Signature(
            entry.name, (), entry.shape("reqntid"), (1, 1, 1), 0, convention
        )
        self._program = PtxProgram(module, entry)

    def _configure(
        self,
        arguments: Sequence[Any],
        *,
        cluster: int | Sequence[int] | None = None,
        memory: Mapping[str, np.ndarray] | None = None,
        pending: Collection[int] = (),
        counts_clusters: bool = False,
        names: Collection[str] = (),
        **options: Any,
    ) -> RunConfig:
        most, shape = self._entry.shape("maxntid"), self._cluster(cluster)
        if options.get("block") is None:
            options["block"] = self._signature.block or most
        if options["block"] is None:
            raise LaunchError(f"kernel '{self.name}' does not state its block; pass a block size")
        if counts_clusters:
            config = configure(self._signature, self._target, (), **options)
            x, y, z = (count * size for count, size in zip(config.grid, shape, strict=True))
            config = replace(config, grid=(x, y, z), cluster=shape)
        else:
            config = configure(replace(self._signature, cluster=shape), self._target, (), **options)
        if most and np.prod(config.block) > np.prod(most, dtype=object):
            raise LaunchError(f"kernel '{self.name}' allows a block of {most}, not {config.block}")
        self.check_count(arguments)
        arrays = {
            index: it.array if isinstance(it, TensorMap) else it
            for index, it in enumerate(arguments)
            if isinstance(it, TensorMap) or (isinstance(it, np.ndarray) and not _is_struct(it))
        }
        if not (isinstance(pending, Collection) and all(it in [*arrays] for it in pending)):
            message = "pending must hold positions of array arguments"
            raise LaunchError(f"{message}, found {shown(pending)}")
        values = [self._bytes_of(index, it) for index, it in enumerate(arguments)]
        values[self._added.start : self._added.start] = (it.tobytes() for it in config.words)
        words = self._packed(values)
        buffers = [Buffer(f"argument {at}", it, at in pending) for at, it in arrays.items()]
        buffers += [
            Buffer(name, array, is_argument=name in names) for name, array in (memory or {}).items()
        ]
        buffers += [*config.buffers, Buffer("the parameters", words)]
        return replace(config, words=words, buffers=buffers)

    def check_count(self, arguments: Sequence[Any]) -> None:
        if len(arguments) != len(self.parameters):
            raise LaunchError(
                f"kernel '{self.name}' takes {len(self.parameters)} arguments "
                f"({', '.join(map(_spelling, self.parameters))}), but was given {len(arguments)}"
            )

    def argument_error(self, index: int, cause: object) -> LaunchError:
        type_ = _spelling(self.parameters[index])
        return LaunchError(f"kernel '{self.name}', argument {index} ({type_}): {cause}")

    def _cluster(self, given: int | Sequence[int] | None) -> tuple[int, int, int]:
        stated = self._entry.shape("reqnctapercluster")
        shape = stated or (1, 1, 1) if given is None else self._signature.sizes("cluster", given)
        if stated not in (None, shape):
            message = f"was compiled for cluster {stated}, not {shape}; leave the cluster out"
        elif given is None and not stated and "explicitcluster" in self._entry.directives:
            message = "is launched in clusters; pass their shape"
        elif min(shape) < 1 or shape[0] * shape[1] * shape[2] > MAX_CLUSTER_BLOCKS:
            message = (
                f"must have 1 to {MAX_CLUSTER_BLOCKS} blocks in a cluster, found {shown(shape)}"
            )
        elif shape != (1, 1, 1) and not self._target.has_clusters:
            message = f"is for {self.target}, which has no clusters; compile it for sm_90 or later"
        else:
            return shape
        raise LaunchError(f"kernel '{self.name}' {message}")

    def _bytes_of(self, index: int, argument: Any) -> bytes:
        try:
            return _bytes_of(self.parameters[index], argument)
        except LaunchError as error:
            raise self.argument_error(index, error) from None

    def _packed(self, values: list[bytes]) -> np.ndarray:
        room = np.zeros(self._size + 2 * _ALIGNMENT, np.uint8)
        words = room[-room.ctypes.data % _ALIGNMENT :][: max(self._size, 1)]
        for parameter, offset, value in zip(
            self._entry.parameters, self._offsets, values, strict=True
        ):
            words[offset : offset + parameter.size] = np.frombuffer(value, np.uint8, parameter.size)
        words.flags.writeable = False
        return words


class KernelPtxSimulator(PtxSimulator):
    """The PTX of one of our own kernels. It takes the arguments of the kernel's signature."""

    def __init__(self, text: str, signature: Signature) -> None:
        super().__init__(text, signature.name, f"{signature.name}.ptx")
        self._signature = signature

    def _configure(self, arguments: Sequence[Any], **options: Any) -> RunConfig:  # type: ignore[override]
        config = configure(self._signature, self._target, arguments, **options)
        words = self._packed([it.tobytes() for it in config.words])
        return replace(
            config, words=words, buffers=[*config.buffers, Buffer("the parameters", words)]
        )


def _find_kernel(module: Module, name: str | None) -> Function:
    kernels = {
        it.name: it for it in module.functions.values() if it.is_kernel and it.body is not None
    }
    if not kernels:
        problem = "no kernel found; the PTX needs an '.entry'"
    elif name is None and len(kernels) > 1:
        problem = f"several kernels; name one of: {', '.join(kernels)}"
    elif name is None or name in kernels:
        return kernels[name or next(iter(kernels))]
    else:
        # C++ puts a name's length before it.
        mangled = [it for it in kernels if it.startswith("_Z") and f"{len(str(name))}{name}" in it]
        if len(mangled) == 1:
            return kernels[mangled[0]]
        problem = f"no kernel {shown(name)}; {suggestion(str(name), mangled or kernels)}"
    raise CompileError(f"{module.source.filename}: error: {problem}")


def _spelling(parameter: Symbol) -> str:
    return f"{parameter.size} bytes" if parameter.is_array else f".{parameter.type.element}"


def _is_struct(argument: Any) -> bool:
    return isinstance(argument, np.ndarray) and not argument.ndim and bool(argument.dtype.names)


def _bytes_of(parameter: Symbol, argument: Any) -> bytes:
    size, type_ = parameter.size, parameter.type
    is_exact = isinstance(argument, np.generic) and argument.nbytes == size and not type_.is_float
    if is_exact or _is_struct(argument) or isinstance(argument, TensorMap | bytes):
        data = argument.tobytes() if hasattr(argument, "tobytes") else bytes(argument)
        if len(data) != size:
            raise LaunchError(
                f"expected {size} bytes, found a {type(argument).__name__} of {len(data)}"
            )
        return data
    if isinstance(argument, np.ndarray) and size == 8 and not type_.is_float:
        return words_of(_POINTER, argument)[0].to_bytes(size, "little")
    if size not in (1, 2, 4, 8) or not isinstance(argument, numbers.Real):
        wanted = {8: "an array or a number", 128: "a clc.TensorMap, or bytes"}.get(size)
        wanted = wanted or ("a number" if size < 8 else "bytes, or a NumPy record")
        raise LaunchError(f"expected {wanted}, found {type(argument).__name__}")
    # Newer compilers declare a float as bits, or even as an unsigned integer.
    is_float = type_.is_float or (size > 1 and not isinstance(argument, numbers.Integral))
    [word] = words_of(ScalarParameter(f"{'if'[is_float]}{8 * size}"), argument)
    return (word % 256**size).to_bytes(size, "little")
