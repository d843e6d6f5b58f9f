"""Writes output files whole, or not at all."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

_DRAFT = ".clc-"


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path to write. It replaces `path` only if the `with` block succeeds."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            yield Path(path)  # A device or a pipe cannot be replaced.
        else:
            yield from _drafting(path)
    except OSError as error:
        if error.filename is None or Path(error.filename).name.startswith(_DRAFT):
            error.filename = os.fspath(path)
        raise


def _drafting(path: str | os.PathLike[str]) -> Iterator[Path]:
    final = Path(os.path.realpath(path))
    draft = final.parent / f"{_DRAFT}{os.urandom(8).hex()}.tmp"
    try:
        yield draft
        if final.exists():
            shutil.copymode(final, draft)
        draft.replace(final)
    finally:
        draft.unlink(missing_ok=True)
