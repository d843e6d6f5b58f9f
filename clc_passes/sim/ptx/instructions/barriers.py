"""Barriers, mbarriers, fences, Cluster Launch Control, and what ends or delays a thread."""

from typing import Any

from ...models import clc, warpgroups
from ...native.code import Value
from ..operands import Operand
from ..state import BLOCK, Calling
from ..step import Step
from ..syntax import PRED, TYPES, U32, U64
from .memory import SCOPES, SHARED
from .registry import translates

_BARRIERS = 16


def _read(s: Step, operand: Operand | None) -> Value | None:
    return None if operand is None else s.read(operand)


@translates("bar", "barrier")
def named_barrier(s: Step) -> None:
    s.ignore("cta")
    kind, is_aligned = s.need("sync", "arrive", "red"), s.take("aligned") or s.name == "bar"
    stated: dict[str, Any] = {"may_diverge": not is_aligned}
    odd, number = s.kernel.odd_barriers, s.operands(1 + (kind == "red"), 4)[kind == "red"]
    if kind == "sync" and len(s.given) == 1 and number in range(_BARRIERS):
        is_whole = lambda: odd.isdisjoint((number, None))  # noqa: E731
        s.meet(BLOCK + number, s.following, lambda: s.argument(is_whole).is_set())
    else:
        odd.add(number if isinstance(number, int) else None)
    if kind == "arrive":
        s.op("nvvm.barrier.arrive", [_read(s, it) for it in s.operands(2)], **stated)
    elif kind == "sync":
        s.op("nvvm.barrier", [*(_read(s, it) for it in s.operands(1, 2)), None], **stated)
    else:
        stated["reductionOp"], type_ = s.need("popc", "and", "or"), s.take_type("u32", "pred")
        d, number, count, predicate = s.operands(3, 4)
        if predicate is None:
            count, predicate = None, count
        s.op("nvvm.barrier", [_read(s, number), _read(s, count), s.read(predicate, PRED)], **stated)
        s.write(d, s.result(0, type_.width))


@translates("barrier.cluster.arrive", "barrier.cluster.wait")
def cluster_barrier(s: Step) -> None:
    s.ignore("aligned", "release", "acquire")
    s.operands(0)
    is_relaxed = s.name.endswith("arrive") and s.take("relaxed")
    s.op(s.name.replace("barrier", "nvvm") + ".relaxed" * bool(is_relaxed))


def _mbarrier_attributes(s: Step) -> dict[str, Any]:
    s.ignore("b64", "release", "acquire")
    s.kernel.has_mbarriers = True
    space = SHARED.get(s.take(*SHARED) or "", 0)
    scope, is_relaxed = s.take("cta", "cluster"), bool(s.take("relaxed"))
    return {"types": (f"!llvm.ptr<{space}>",), "scope": scope, "relaxed": is_relaxed}


@translates("mbarrier.init", "mbarrier.inval", "mbarrier.expect_tx", "mbarrier.complete_tx")
def change_mbarrier(s: Step) -> None:
    address, *rest = s.operands(1 if s.name.endswith("inval") else 2)
    operands = [s.address(address, True), *(_read(s, it) for it in rest)]
    s.op(f"nvvm.{s.name}", operands, may_repeat=True, **_mbarrier_attributes(s))


@translates("mbarrier.arrive", "mbarrier.arrive_drop")
def arrive(s: Step) -> None:
    form = s.take("expect_tx", "noComplete")
    d, address, count = s.operands(3 if form else 2, 3)
    name = f"nvvm.{s.name}.{form.lower()}" if form else f"nvvm.{s.name}"
    operands = [s.address(address, True), _read(s, 1 if count is None else count)]
    s.op(name, operands, **_mbarrier_attributes(s))
    s.write(d, s.result(0))


@translates("mbarrier.try_wait", "mbarrier.test_wait")
def wait(s: Step) -> None:
    d, address, phase, _ = s.operands(3, 4)
    operands = [
        s.address(address, True),
        s.read(phase, U32 if s.take("parity") else U64),
    ]
    s.op("nvvm.mbarrier.try_wait", operands, **_mbarrier_attributes(s))
    s.write(d, s.result(0, 1))


@translates("fence", "membar")
def fence(s: Step) -> None:
    s.operands(0)
    order, scope = s.take("sc", "acq_rel", "acquire", "release"), s.need(*SCOPES, "gl")
    if s.take("mbarrier_init"):
        s.op("nvvm.fence.mbarrier.init")
    elif s.take("sync_restrict::shared::cta", "sync_restrict::shared::cluster"):
        is_proxy = s.take("proxy") and s.need("async::generic")
        s.op(f"nvvm.fence{'.proxy' * bool(is_proxy)}.sync_restrict", order=order)
    else:
        s.op("nvvm.memory.barrier", order=order, scope=scope)


@translates("fence.proxy.async", "fence.proxy.alias", "membar.proxy.async", "membar.proxy.alias")
def proxy_fence(s: Step) -> None:
    s.operands(0)
    s.take(*SHARED)
    kind = s.name.split(".")[2] + ".global" * bool(s.take("global"))
    s.op_if_watched("nvvm.fence.proxy", Calling.AT_ONCE, kind=kind)


@translates("fence.proxy.tensormap::generic")
def tensor_map_fence(s: Step) -> None:
    """Do nothing, since a simulated copy reads its map just as the thread itself would."""
    s.ignore("acquire", "release", *SCOPES)


@translates("clusterlaunchcontrol.try_cancel")
def try_cancel(s: Step) -> None:
    s.ignore("async", "shared::cta", "mbarrier::complete_tx::bytes", "b128")
    stated: dict[str, Any] = {"multicast": True} if s.take("multicast::cluster::all") else {}
    operands = [s.address(it, True) for it in s.operands(2)]
    s.op("nvvm.clusterlaunchcontrol.try.cancel", operands, **stated)


@translates("clusterlaunchcontrol.query_cancel")
def query_cancel(s: Step) -> None:
    query = s.need("is_canceled", "get_first_ctaid", *(f"get_first_ctaid::{it}" for it in "xyz"))
    s.ignore("pred", "v4", "b32", "b128")
    d, response = s.operands(2)
    *words, outcome = s.read(response, TYPES["b128"]).split(4)
    is_granted = outcome.compare("eq", clc.GRANTED)
    if query == "is_canceled":
        s.write(d, is_granted)
    elif query == "get_first_ctaid":
        for result, word in zip(s.items(d, 4), words, strict=False):
            s.write(result, word ^ clc.SCRAMBLE)
    else:
        s.write(d, words["xyz".index(query[-1])] ^ clc.SCRAMBLE)
    site = s.site(query_type=query)
    s.ask(clc.check_query, site, [outcome], when=~is_granted, calling=Calling.AT_ONCE)


@translates("griddepcontrol")
def grid_dependency(s: Step) -> None:
    s.op("nvvm.griddepcontrol", kind=s.need("wait", "launch_dependents"))


@translates("nanosleep.u32")
def sleep(s: Step) -> None:
    s.op("nvvm.nanosleep", [s.read(s.operands(1)[0], U32)])


@translates("trap", "brkpt")
def stop(s: Step) -> None:
    s.operands(0)
    s.op("llvm.trap")


@translates("setmaxnreg.inc", "setmaxnreg.dec")
def set_register_count(s: Step) -> None:
    s.ignore("sync", "aligned", "u32")
    stated = {name: s.kernel.directives.get(name, ()) for name in ("maxnreg", "minnctapersm")}
    site = s.site(s.name, (), count=s.integer(s.operands(1)[0]), **stated)
    s.ask(warpgroups.set_register_count, site)
