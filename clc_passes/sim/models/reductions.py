"""Reductions across the lanes of a warp."""

import re

import numpy as np

from ..engine.rules import RuleError
from ..engine.sites import Site
from ..engine.threads import Thread
from .registry import models
from .warps import meet, share_in_order

# Each kind's operation, and whether it reads integers as signed.
_KINDS: dict[str, tuple[np.ufunc, bool]] = {
    "add": (np.add, False),
    "mul": (np.multiply, False),
    "and": (np.bitwise_and, False),
    "or": (np.bitwise_or, False),
    "xor": (np.bitwise_xor, False),
    **dict.fromkeys(("umin", "minui", "minimumf"), (np.minimum, False)),
    **dict.fromkeys(("umax", "maxui", "maximumf"), (np.maximum, False)),
    **dict.fromkeys(("min", "minsi"), (np.minimum, True)),
    **dict.fromkeys(("max", "maxsi"), (np.maximum, True)),
    "minnumf": (np.fmin, False),
    "maxnumf": (np.fmax, False),
}
_TYPE = re.compile(r"(?:vector<(\d+)x)?([if])(8|16|32|64)>?")


def _reduce(site: Site, kind: str, values: list[int]) -> int:
    type_ = _TYPE.fullmatch(site.types[0])
    if type_ is None or kind not in _KINDS:
        raise RuleError("not-modelled", site, f"'{kind}' of '{site.types[0]}' is not modelled")
    operation, is_signed = _KINDS[kind]
    letter = "f" if type_[2] == "f" else "i" if is_signed else "u"
    dtype = np.dtype(f"{letter}{int(type_[3]) // 8}")
    size = int(type_[1] or 1) * dtype.itemsize
    rows = [np.frombuffer(value.to_bytes(size, "little"), dtype) for value in values]
    with np.errstate(all="ignore"):
        return int.from_bytes(operation.reduce(rows, dtype=dtype).tobytes(), "little")


@models("nvvm.redux.sync")
def redux(thread: Thread, site: Site, value: int, mask: int) -> int:
    values = meet(thread, site, mask, share_in_order, value)
    return _reduce(site, site.attributes["kind"], list(values.values()))


@models("gpu.subgroup_reduce")
def subgroup_reduce(thread: Thread, site: Site, value: int) -> int:
    lanes = thread.cluster.grid.target.warp_size
    values = meet(thread, site, (1 << lanes) - 1, share_in_order, value)
    size, stride = site.attributes.get("cluster_size", lanes), site.attributes["cluster_stride"]
    varying = (size - 1) * stride
    own = [it for lane, it in sorted(values.items()) if not (lane ^ thread.lane) & ~varying]
    return _reduce(site, site.attributes["op"], own)
