"""The supported releases of Triton and torch, and the differences between Triton's."""

import functools
import hashlib
import re
from pathlib import Path
from typing import NamedTuple

OLDEST, NEWEST = (3, 6), (3, 9)
OLDEST_TORCH, NEWEST_TORCH = (2, 11), (2, 16)
_FIX = "run `pip install '.[triton]'` in a clone"


def triton_release() -> tuple[int, int]:
    try:
        import triton
    except ModuleNotFoundError as error:
        if error.name != "triton":
            raise
        raise ModuleNotFoundError(f"clc_passes.triton needs Triton; {_FIX}") from None
    return _release(triton.__version__)


class TritonFeatures(NamedTuple):
    """The differences between the supported releases that change what the lowering emits."""

    has_ttg_barrier: bool
    """The block barrier is `ttg.barrier`. Earlier releases use `gpu.barrier`."""
    partitions_op_has_operands: bool
    """The workers' operands are on `warp_specialize.partitions`, and not on its parent op."""
    has_clc_option: bool
    """The compile option `clc=True` exists."""
    shares_cluster_barrier: bool
    """A `ttng.cluster_barrier` before `warp_specialize` also publishes the kernel's mbarriers."""
    specializes_unfused_loops: bool
    """`warp_specialize=True` works on a nest of loops that `flatten` has not fused."""
    carries_tensors_in_clusters: bool
    """With `num_ctas`, a tensor can pass through a loop or a branch without being miscompiled."""


def triton_features() -> TritonFeatures:
    release = triton_release()
    return TritonFeatures(
        has_ttg_barrier=release >= (3, 7),
        partitions_op_has_operands=release >= (3, 7),
        has_clc_option=release >= (3, 9),
        shares_cluster_barrier=release >= (3, 9),
        specializes_unfused_loops=release >= (3, 9),
        carries_tensors_in_clusters=release >= (3, 9),
    )


def unknown_triton() -> str | None:
    """Return why the installed Triton is unsupported, or None if it is supported."""
    if OLDEST <= (found := triton_release()) <= NEWEST:
        return None
    return f"{_knows('Triton', OLDEST, NEWEST, found)}; {_FIX} to get one of those"


def check_triton() -> None:
    if reason := unknown_triton():
        raise ImportError(reason)


def unknown_torch(version: str) -> str | None:
    """Return why `enable` cannot hook into this release's Inductor, or None if it can."""
    is_known = OLDEST_TORCH <= (found := _release(version)) <= NEWEST_TORCH
    return None if is_known else _knows("torch", OLDEST_TORCH, NEWEST_TORCH, found)


def _release(version: str) -> tuple[int, int]:
    found = re.match(r"(\d+)\.(\d+)", version)
    return (int(found[1]), int(found[2])) if found else (0, 0)


def _knows(name: str, *releases: tuple[int, int]) -> str:
    oldest, newest, found = (f"{major}.{minor}" for major, minor in releases)
    return f"clc_passes.triton knows {name} {oldest} to {newest}, found {found}"


@functools.cache
def package_hash() -> str:
    """A hash of this package's source. In cache keys, it keeps out other versions' kernels."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
