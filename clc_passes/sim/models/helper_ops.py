"""What the helper ops lower to, on NVIDIA and on AMD."""

from collections.abc import Callable

import ml_dtypes
import numpy as np

from ...hardware.amd_registers import MESSAGE_NUMBERS, REGISTER_NUMBERS
from ..engine.cpu_memory import cpu_bytes
from ..engine.memory import check_global
from ..engine.ordering import Scope
from ..engine.sites import Site
from ..engine.threads import Thread
from .copies import bulk_write
from .registers import clock, sm_id
from .registry import models, models_asm

DTYPES = {
    "bf16": ml_dtypes.bfloat16,
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"s{bits}": f"int{bits}" for bits in (32, 64)},
    **{f"{sign}{bits}": f"uint{bits}" for sign in "ub" for bits in (32, 64)},
}
REDUCTIONS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "add": np.add,
    "min": np.fmin,
    "max": np.fmax,
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_ELEMENT = f"(?P<element>{'|'.join(DTYPES)})"


def reduce_into(kind: str, element: str, destination: np.ndarray, source: np.ndarray) -> None:
    old = destination.view(DTYPES[element])
    with np.errstate(all="ignore"):
        old[:] = REDUCTIONS[kind](old, source.view(old.dtype))


@models_asm(
    rf"cp\.reduce\.async\.bulk\.global\.shared::cta\.bulk_group\.(?P<kind>{'|'.join(REDUCTIONS)})"
    rf"(?:\.noftz)?\.{_ELEMENT} \[\$0\], \[\$1\], \$2;"
)
def bulk_reduce(thread: Thread, site: Site, to: int, source: int, size: int) -> None:
    kind, element = site.attributes["kind"], site.attributes["element"]
    bulk_write(
        thread, site, to, source, size, lambda old, new: reduce_into(kind, element, old, new)
    )


@models_asm(
    r"red\.global\.add(?:\.noftz)?(?:\.v[24])?\.(?P<element>f32|b?f16(?=x2))(?:x2)? "
    r"\[\$0\], \{?\$1(?:, \$[234])*\}?;"
)
def packed_add(thread: Thread, site: Site, address: int, *words: int) -> None:
    added = np.array(words, np.uint32)
    address = check_global(
        thread, site, address, added.nbytes, added.nbytes, writes=True, scope=Scope.DEVICE
    )
    reduce_into("add", site.attributes["element"], cpu_bytes(address, added.nbytes), added)


@models("llvm.readsteadycounter")
def steady_counter(thread: Thread, site: Site) -> int:
    return clock(thread, site) // thread.cluster.grid.target.tick_ns


def _placement_word(thread: Thread, site: Site, number: int, names: dict[str, int]) -> int:
    """The hardware word that holds the SM's number, spread over the fields that this chip has."""
    rest, word = sm_id(thread, site), 0
    for source, offset, width in thread.cluster.grid.target.placement:
        rest, field = divmod(rest, 1 << width)
        word |= field << offset if names.get(source) == number else 0
    return word


@models("llvm.amdgcn.s.getreg")
def read_register(thread: Thread, site: Site, encoded: int) -> int:
    number, offset, width = encoded & 63, encoded >> 6 & 31, (encoded >> 11) + 1
    return _placement_word(thread, site, number, REGISTER_NUMBERS) >> offset & (1 << width) - 1


@models("llvm.amdgcn.s.sendmsg.rtn")
def send_message(thread: Thread, site: Site, number: int) -> int:
    return _placement_word(thread, site, number, MESSAGE_NUMBERS)
