"""Cluster Launch Control: requests and their responses."""

from __future__ import annotations

from functools import partial

import numpy as np

from ...hardware.limits import RESPONSE_BYTES, Dim3
from ..engine.grid import Grid
from ..engine.rules import RuleError
from ..engine.sites import Site
from ..engine.threads import Thread
from .copies import at_rank, own_cells, send
from .mbarriers import barrier_at
from .registry import models

# A response is x, y and z, scrambled so that decoding by hand gives nonsense, and the outcome.
SCRAMBLE = 0x5A3C695A
GRANTED, FAILED = 0x01C0600D, 0x01C0FA11
_GARBAGE = (0x7FFF7FFF,) * 3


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
        tile = _decide(cluster.grid)
        words = [it ^ SCRAMBLE for it in tile or _GARBAGE] + [GRANTED if tile else FAILED]
        data = np.array(words, np.uint32).view(np.uint8)
        if tile:
            cluster.unread[tile] = site
            cluster.grid.causes.setdefault("placement", (site, "workers take their tiles here"))
        for transfer, land in deliveries:
            transfer.tile = tile
            cluster.events.later(partial(land, data))

    cluster.events.contend(answer, cluster.grid.is_exhausted)


def _check_request(thread: Thread, site: Site, is_multicast: bool) -> None:
    target = thread.cluster.grid.target
    if not (target.has_clc_multicast if is_multicast else target.has_clc):
        needs = "an 'a' or 'f' target from sm_100" if is_multicast else "sm_100 or later"
        raise RuleError("target", site, f"needs {needs}, not {target.name}")
    if thread.block.failure_seen is not None:
        reader, read = thread.block.failure_seen
        message = f"in {thread} follows a failed request"
        raise RuleError("request-after-failure", site, message, [(read, f"{reader} read it here")])


def _decide(grid: Grid) -> Dim3 | None:
    if not grid.pending:
        return None
    if grid.events.choices.happens(grid.config.early_failure_rate):
        grid.early_failures += 1
        return None
    grid.grants += 1
    return grid.take()


def check_query(thread: Thread, site: Site, outcome: int) -> None:
    """Check a query of a response that is no success. Only `is_canceled` of a failure is valid."""
    if outcome != FAILED:
        message = f"in {thread} is given a value that is no response"
        raise RuleError("opaque-response", site, message)
    if site.attributes["query_type"] != "is_canceled":
        message = f"in {thread} reads a coordinate of a failure, which is garbage"
        thread.cluster.grid.warnings.add("failed-response", site, message)
