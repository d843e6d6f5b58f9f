"""The releases of Triton whose internals the adapter knows, and the adapter's own version."""

import functools
import hashlib
from pathlib import Path

OLDEST, NEWEST = (3, 6), (3, 9)
_FIX = "run `pip install '.[triton]'` in a clone"


def triton_release() -> tuple[int, int]:
    try:
        import triton
    except ModuleNotFoundError as error:
        if error.name != "triton":
            raise
        raise ModuleNotFoundError(f"clc_passes.triton needs Triton; {_FIX}") from None
    major, minor, *_ = triton.__version__.split(".")
    return int(major), int(minor)


def check_triton() -> None:
    if not OLDEST <= (found := triton_release()) <= NEWEST:
        raise ImportError(
            "clc_passes.triton knows Triton {}.{} to {}.{}, found {}.{}; ".format(
                *OLDEST, *NEWEST, *found
            )
            + f"{_FIX} to get one of those"
        )


@functools.cache
def package_hash() -> str:
    """A hash of our source, so that Triton's cache serves no other version's kernels."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
