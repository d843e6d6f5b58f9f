"""Cluster Launch Control: requests, responses and their decoding."""

import numpy as np

from ..races import RESPONSE_BYTES
from ..rules import RuleError
from ..sites import Site, models
from ..threads import Thread
from .copies import at_rank, own_cells, send
from .mbarriers import barrier_at

# A response is scrambled, so that decoding it by hand gives nonsense. Its top word tells the outcome.
_SCRAMBLE = 0x5A5A5A5A_3C3C3C3C_69696969
_GRANTED, _FAILED = 0xC1C0600D, 0xC1C0FA11
_AXES = {f"get_first_cta_id_{letter}": 32 * axis for axis, letter in enumerate("xyz")}


@models("nvvm.clusterlaunchcontrol.try.cancel")
def try_cancel(thread: Thread, site: Site, slot: int, barrier: int) -> None:
    thread.pause(site)
    cluster, is_multicast = thread.cluster, "multicast" in site.attributes
    _check_request(thread, site, is_multicast)
    own_cells(thread, site, slot, RESPONSE_BYTES, RESPONSE_BYTES)
    barrier_at(thread, site, barrier)
    deliveries = [
        send(
            thread,
            site,
            at_rank(slot, block.rank),
            RESPONSE_BYTES,
            at_rank(barrier, block.rank),
            is_response=True,
            needs_cluster_scope=is_multicast and len(cluster.blocks) > 1,
        )
        for block in (cluster.blocks if is_multicast else [thread.block])
    ]

    def answer() -> None:
        response = _decide(thread, site)
        data = np.frombuffer(response.to_bytes(RESPONSE_BYTES, "little"), np.uint8)
        for transfer, land in deliveries:
            transfer.has_failed = response >> 96 == _FAILED
            cluster.machine.later(lambda land=land: land(data))  # type: ignore[misc]

    cluster.machine.contend(answer)


def _check_request(thread: Thread, site: Site, is_multicast: bool) -> None:
    target = thread.cluster.launch.target
    if not (target.has_clc_multicast if is_multicast else target.has_clc):
        needs = "an 'a' or 'f' target from sm_100" if is_multicast else "sm_100 or later"
        raise RuleError("target", site, f"needs {needs}, not {target.name}")
    if thread.block.failure_seen is not None:
        reader, read = thread.block.failure_seen
        message = f"in {thread} follows a failed request"
        raise RuleError("request-after-failure", site, message, [(read, f"{reader} read it here")])


def _decide(thread: Thread, site: Site) -> int:
    launch = thread.cluster.launch
    if not launch.pending or launch.machine.schedule.happens(launch.given.early_failure_rate):
        launch.early_failures += bool(launch.pending)
        return _FAILED << 96 | _SCRAMBLE
    launch.grants += 1
    x, y, z = tile = launch.take()
    response = _GRANTED << 96 | (z << 64 | y << 32 | x) ^ _SCRAMBLE
    thread.cluster.undecoded[response] = site, tile
    return response


@models("nvvm.clusterlaunchcontrol.query.cancel")
def query_cancel(thread: Thread, site: Site, response: int) -> int:
    outcome, query = response >> 96, site.attributes["query_type"]
    if outcome == _GRANTED:
        if query == "is_canceled":
            thread.cluster.undecoded.pop(response, None)
            return True
        return (response ^ _SCRAMBLE) >> _AXES[query] & 0xFFFFFFFF
    if outcome != _FAILED:
        raise RuleError(
            "opaque-response", site, f"in {thread} is given a value that is no response"
        )
    if query != "is_canceled":
        raise RuleError("failed-response", site, f"in {thread} reads a coordinate of a failure")
    return False
