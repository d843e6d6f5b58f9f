"""Stores analyses and autotuning results in Triton's cache, for later processes.

It is only a cache: an entry that cannot be read or written is ignored.
"""

import contextlib
import hashlib
import json
from typing import Any

from triton import knobs
from triton.runtime.cache import get_cache_manager

from ..version import package_hash


class Store:
    """The entries for one kernel. Each is a file that is replaced whole, so no lock is needed."""

    def __init__(self, *identity: object) -> None:
        self._identity = identity

    def read(self, *name: object) -> Any:
        """None if the entry is missing, damaged or unreadable."""
        if knobs.compilation.always_compile:
            return None
        try:
            folder, file = self._place(name)
            with open(get_cache_manager(folder).get_file(file), encoding="utf-8") as stream:
                value, seal = json.load(stream)
            return value if seal == _digest(folder, file, value) else None
        except Exception:
            return None

    def write(self, value: Any, *name: object) -> None:
        if knobs.compilation.always_compile:
            return
        with contextlib.suppress(Exception):
            folder, file = self._place(name)
            text = json.dumps([value, _digest(folder, file, value)])
            get_cache_manager(folder).put(text, file, binary=False)

    def _place(self, name: tuple[object, ...]) -> tuple[str, str]:
        return _digest(package_hash(), self._identity), f"clc-{_digest(name)[:32]}.json"


def _digest(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()
