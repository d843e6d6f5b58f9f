"""What `clc-run` does with a kernel's arrays afterwards: compare, print and save them."""

import argparse
import io
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import Error
from ..timeline import Timeline
from . import tool
from .arrays import is_float, make_array
from .tool import UsageError

_SUMMARY_THRESHOLD = 256


class MismatchError(Error):
    """An array is not what `--expect` said."""


class Results:
    """It is made before the kernel runs, so that a bad flag is reported at once."""

    def __init__(self, arguments: Sequence[Any], flags: argparse.Namespace) -> None:
        self._flags = flags
        self._arrays = {i: it for i, it in enumerate(arguments) if isinstance(it, np.ndarray)}
        for position in flags.print:
            self._array("--print", position)
        for position, _ in flags.save:
            self._array("--save", position)
        self._check_destinations()
        self._expected = [(i, text, self._make_expected(i, text)) for i, text in flags.expect]
        prints_changes = not (flags.print or flags.save or flags.expect or flags.check)
        self._before = {i: it.tobytes() for i, it in self._arrays.items() if prints_changes}

    def compare(self) -> None:
        for position, text, expected in self._expected:
            found = self._arrays[position]
            wrong = np.argwhere(~_agrees(found, expected, self._flags.rtol, self._flags.atol))
            if len(wrong):
                first = tuple(wrong[0].tolist())
                raise MismatchError(
                    f"argument {position} differs from '{text}' in {len(wrong)} of {found.size} "
                    f"elements; at {list(first)}, expected {expected[first]!s}, "
                    f"found {found[first]!s}"
                )

    def deliver(self, timeline: Timeline | None) -> bool:
        """Save, print and compare the arrays. Returns whether every step succeeded.

        A step that fails does not stop the others, since wrong arrays are the ones worth looking
        at.
        """
        changed = [i for i, before in self._before.items() if self._arrays[i].tobytes() != before]
        if self._before and not changed:
            print("clc-run: no array changed", file=sys.stderr)
        # Save the arrays first, in case the trace fills the disk.
        steps: list[Callable[[], None]] = [
            *(partial(self._save, position, path) for position, path in self._flags.save),
            *([partial(self._write_trace, timeline)] if timeline else []),
            *(partial(self._print, position, _SUMMARY_THRESHOLD) for position in changed),
            *(partial(self._print, position, sys.maxsize) for position in self._flags.print),
            self._judge,
        ]
        succeeded = True
        for step in steps:
            try:
                step()
            except Error as error:
                tool.report("clc-run", error)
                succeeded = False
        return succeeded

    def _save(self, position: int, path: str) -> None:
        content = io.BytesIO()
        np.save(content, self._arrays[position])
        tool.write(path, content.getvalue())

    def _write_trace(self, timeline: Timeline) -> None:
        try:
            trace, picture = timeline.write(self._flags.trace)
        except OSError as error:
            path = error.filename or self._flags.trace
            raise UsageError(f"cannot write '{path}': {error.strerror}") from None
        print(f"clc-run: {timeline}; wrote '{trace}' and '{picture}'", file=sys.stderr)

    def _judge(self) -> None:
        self.compare()
        for position, text, _ in self._expected:
            print(f"clc-run: argument {position} matches '{text}'", file=sys.stderr)

    def _print(self, position: int, threshold: int) -> None:
        array = self._arrays[position]
        layout = f"{array.dtype.name}[{', '.join(map(str, array.shape))}]"
        values = np.array2string(array, threshold=threshold, max_line_width=100)
        tool.write(tool.STANDARD_STREAM, f"argument {position}: {layout}\n{values}\n")

    def _array(self, flag: str, position: int) -> np.ndarray:
        if position not in self._arrays:
            arrays = ", ".join(map(str, self._arrays)) or "none"
            raise UsageError(f"{flag}: argument {position} is no array; the arrays are: {arrays}")
        return self._arrays[position]

    def _check_destinations(self) -> None:
        flags, taken = self._flags, set()
        inputs = [flags.input, *(text for _, text in flags.expect)]
        destinations = [("--save", path) for _, path in flags.save]
        if flags.trace:
            picture = str(Path(flags.trace).with_suffix(".svg"))
            destinations += [("--trace", flags.trace), ("--trace", picture)]
        for flag, path in destinations:
            if any(tool.is_same_file(path, it) for it in inputs):
                raise UsageError(f"{flag} would overwrite the input '{path}'; name another file")
            if not os.path.isdir(os.path.dirname(path) or "."):
                raise UsageError(f"{flag}: the folder of '{path}' does not exist; make it first")
            if os.path.isdir(path):
                raise UsageError(f"{flag}: '{path}' is a folder; name a file")
            if os.path.realpath(path) in taken:
                raise UsageError(f"{flag} names '{path}' twice; give each output its own file")
            taken.add(os.path.realpath(path))

    def _make_expected(self, position: int, text: str) -> np.ndarray:
        array = self._array("--expect", position)
        random = np.random.default_rng([self._flags.input_seed, position])
        try:
            expected = make_array(text, array.dtype, array.shape, random)
        except UsageError as error:
            raise UsageError(f"--expect {position}: {error}") from None
        if expected.shape != array.shape:
            raise UsageError(
                f"--expect {position}: '{text}' has shape {expected.shape}, "
                f"but the argument has {array.shape}"
            )
        return expected


def _agrees(
    found: np.ndarray, expected: np.ndarray, rtol: float | None, atol: float | None
) -> np.ndarray:
    if is_float(found.dtype):
        default = 1e-5 if found.itemsize >= 4 else 1e-2
        rtol, atol = (default if it is None else it for it in (rtol, atol))
        wide = found.astype(np.float64), expected.astype(np.float64)
        return np.isclose(*wide, rtol, atol, equal_nan=True)
    # Integers are signless: the expected array says which way to read them.
    kinds = {found.dtype.kind, expected.dtype.kind}
    if kinds == {"i", "u"} and found.itemsize == expected.itemsize:
        found = found.view(expected.dtype)
    return found == expected
