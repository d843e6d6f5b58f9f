"""Turns Python arguments into the words that a kernel takes, each in a slot of 8 bytes."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes  # noqa: F401 (gives NumPy the narrow floats)
import numpy as np

from ..contract.signature import (
    ELEMENT_TYPES,
    MemrefParameter,
    Parameter,
    PointerParameter,
    ScalarParameter,
    Signature,
)
from ..errors import LaunchError
from .device import DEFAULT_STREAM
from .exports import EXPORTED, export
from .frameworks import HOST, IN_HOST_MEMORY, Framework, Layout, framework_of

_CACHED_LAYOUTS = 4096
_FLOAT_SLOTS = {"f32": "f4x", "f64": "d"}
_LARGEST_F32 = float(np.finfo(np.float32).max)


class _TensorEncoder:
    """Checks each layout once, since that costs more than all the rest of a launch."""

    def __init__(self, parameter: PointerParameter | MemrefParameter) -> None:
        self._parameter = parameter
        self._alignment = parameter.alignment
        self._any_length = getattr(parameter, "shape", ())[:1] in ((), (None,))
        self._checked: dict[Any, tuple[int, int | None, tuple[int, ...]]] = {}

    def words(self, framework: Framework, address: int, layout: Layout) -> tuple[int, ...]:
        dtype, shape, strides = layout
        # Ragged data has a new length at every launch. The key omits it, as the check ignores it.
        long = self._any_length and shape and shape[0] > 1
        key = framework.view, dtype, shape[1:] if long else shape, strides
        known = self._checked.get(key)
        if known is None or address % self._alignment:
            words = self._parameter.check(framework.view(address, layout))
            if len(self._checked) >= _CACHED_LAYOUTS:
                self._checked.clear()
            offset = words[2] if len(words) > 1 else None
            self._checked[key] = address - words[0], offset, words[3 + len(shape) :]
            return words
        offset_bytes, offset, element_strides = known
        base = address - offset_bytes
        if offset is None:
            return (address,)
        return (base, base, offset) + shape + element_strides  # noqa: RUF005 (faster)


def _scalar_encoder(parameter: ScalarParameter) -> Callable[[Any], int | float]:
    size, (dtype, *_) = ELEMENT_TYPES[parameter.type]
    bits = 1 if parameter.type == "i1" else 8 * size
    signed_limit = 2 ** (bits - 1)

    def integer(argument: Any) -> int:
        if type(argument) is int and 0 <= argument < signed_limit:
            return argument
        unsigned = int(parameter.check(argument)) % 2**bits
        return unsigned - 2**64 if unsigned >= 2**63 else unsigned

    def rounded(argument: Any) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.array(parameter.check(argument)).astype(dtype)

    def wide_float(argument: Any) -> float:
        if type(argument) is float and -_LARGEST_F32 <= argument <= _LARGEST_F32:
            return argument
        return float(rounded(argument))

    def narrow_float(argument: Any) -> int:
        return int.from_bytes(rounded(argument).tobytes(), "little")

    if "float" not in dtype:
        return integer
    return wide_float if parameter.type in _FLOAT_SLOTS else narrow_float


def _slots(parameter: Parameter) -> list[str]:
    if isinstance(parameter, MemrefParameter):
        return ["q"] * (3 + 2 * len(parameter.shape))
    return [_FLOAT_SLOTS.get(parameter.type, "q")]


class Encoder:
    """Encodes the author's arguments. The words of the launch convention follow them."""

    def __init__(self, signature: Signature, parameters: Sequence[Parameter]) -> None:
        self._signature = signature
        self._encoders: list[Any] = [
            _scalar_encoder(it) if isinstance(it, ScalarParameter) else _TensorEncoder(it)
            for it in parameters
        ]
        self.slots = [slot for parameter in parameters for slot in _slots(parameter)]
        self.slots += ["q"] * len(signature.convention.parameters)

    def encode(
        self, arguments: Sequence[Any], stream: int | None
    ) -> tuple[list[Any], int | None, int, list[Any]]:
        """Return the words, the tensors' GPU, the stream, and the exports to keep until the launch.

        If no stream is given, it is the current stream of the first tensor's library.
        """
        words: list[Any] = []
        exports = []
        device = None
        index = 0
        try:
            for index, encoder in enumerate(self._encoders):
                argument = arguments[index]
                if type(encoder) is not _TensorEncoder:
                    words.append(encoder(argument))
                    continue
                framework = framework_of(argument.__class__)
                if framework is None:
                    stream = stream or _current_stream(arguments)
                    framework, argument = EXPORTED, export(argument, stream)
                    exports.append(argument)
                address, ordinal, layout = framework.locate(argument)
                if ordinal != device:
                    if device is not None or ordinal == HOST:
                        raise _misplaced(ordinal, device)
                    device = ordinal
                    stream = stream or framework.current_stream(device) or DEFAULT_STREAM
                words += encoder.words(framework, address, layout)
        except LaunchError as error:
            raise self._signature.argument_error(index, error) from None
        return words, device, stream or DEFAULT_STREAM, exports


def _current_stream(arguments: Sequence[Any]) -> int:
    for argument in arguments:
        framework = framework_of(argument.__class__)
        if framework and (device := framework.locate(argument)[1]) != HOST:
            return framework.current_stream(device) or DEFAULT_STREAM
    return DEFAULT_STREAM


def _misplaced(ordinal: int, earlier: int | None) -> LaunchError:
    if ordinal == HOST:
        return LaunchError(IN_HOST_MEMORY)
    return LaunchError(
        f"is on GPU {ordinal}, but the tensors before it are on GPU {earlier}; move it there"
    )


class ParameterBuffer:
    """The `void**` that the driver copies a launch's parameters from. One thread may use it."""

    def __init__(self, slots: Sequence[str]) -> None:
        self._pack_into = struct.Struct("<" + "".join(slots)).pack_into
        self._values = (ctypes.c_int64 * len(slots))()
        first = ctypes.addressof(self._values)
        self._pointers = (ctypes.c_void_p * len(slots))(*range(first, first + 8 * len(slots), 8))
        self._address = ctypes.addressof(self._pointers)

    def fill(self, words: Sequence[Any]) -> int:
        self._pack_into(self._values, 0, *words)
        return self._address
