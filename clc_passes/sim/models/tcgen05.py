"""What one thread starts on Blackwell's tensor cores: products, copies, and their commits."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

import numpy as np

from ..engine.races import start_read, visit
from ..engine.rules import RuleError
from ..engine.shared import RANK_SHIFT, Transfer, host_bytes
from ..engine.sites import Site
from ..engine.threads import Block, Thread
from .copies import at_rank, deferred_arrival, ranks_in
from .descriptors import DEPTH, Matrix, cells_of, chunks_of
from .mbarriers import barrier_at
from .tensor_maps import CHUNK
from .tensor_memory import BAND, LANES, TensorMemory
from .unknowns import PATTERN

_ALL_BANDS = range(0, LANES, BAND)
_SPREADS = {
    None: np.arange(LANES),
    "warpx4": np.arange(LANES) % 32,
    "warpx2::02_13": np.arange(LANES) % 64,
    "warpx2::01_23": np.arange(LANES) // 64 * 32 + np.arange(LANES) % 32,
}
"""The row that a copy gives to each lane."""


class Pipeline:
    """What a thread has started. It is carried out, and its commits arrive, in that order."""

    def __init__(self) -> None:
        self.open: list[Transfer] = []
        self.arrivals: deque[list[Callable[[], None]]] = deque()


class Pipelines(dict[Thread, Pipeline]):
    def __missing__(self, thread: Thread) -> Pipeline:
        return self.setdefault(thread, Pipeline())


def _begin(thread: Thread, site: Site) -> tuple[Transfer, list[Block]]:
    """A new transfer, and the blocks that it works in."""
    cluster, count = thread.cluster, site.attributes["blocks"]
    first = thread.block.rank & -count
    blocks = cluster.blocks[first : first + count]
    if len(blocks) < count:
        raise RuleError("absent-block", site, f"in {thread} needs a pair of blocks")
    for block in blocks:
        if block is not thread.block:
            visit(thread, site, block)
    transfer = Transfer(thread, site, cluster.agent_for((thread, Pipeline)), issued=cluster.time)
    cluster.parts[Pipelines][thread].open.append(transfer)
    return transfer, blocks


def multiply(thread: Thread, site: Site, d: int, a: int, b: int, shape: int, *tables: int) -> None:
    """`tables` are the addresses of a sparse matrix's metadata, and of scale factors."""
    stated, (transfer, blocks) = site.attributes, _begin(thread, site)
    rows = (shape >> 24 & (0x18 if stated["is_scaled"] else 0x1F)) * 16 // len(blocks)
    columns = (shape >> 17 & 0x3F) * 8
    if (
        rows not in (32, 64, 128)
        or not 8 <= columns <= 256
        or (stated["is_scaled"] and shape >> 31)
    ):
        message = f"in {thread} has the instruction descriptor {shape:#x}, which is not modelled"
        raise RuleError("not-modelled", site, message)
    # Fewer rows either leave half of each warp's lanes free, or are folded to fill all lanes.
    is_folded = stated["is_stationary"] or len(blocks) > 1
    width = columns * rows // LANES if is_folded else columns

    def bands(address: int) -> range:
        return range(address >> 16, LANES, BAND * (1 if is_folded else LANES // rows))

    element, depth = stated["element"], DEPTH << stated["is_sparse"]
    matrices = [Matrix(b, 0, columns // len(blocks), depth, element, bool(shape >> 16 & 1))]
    if not stated["a_in_tensor_memory"]:
        matrices.append(Matrix(a, 0, rows, DEPTH, element, bool(shape >> 15 & 1)))
    for block in blocks:
        memory = TensorMemory.of(block)
        cells = [cell for it in matrices for cell in cells_of(thread, site, it, block.rank)]
        if stated["a_in_tensor_memory"]:
            cells += memory.cells(thread, site, bands(a), a & 0xFFFF, DEPTH // 4)
        for table in tables:
            cells += memory.cells(thread, site, bands(d), table & 0xFFFF, 1)
        start_read(transfer, cells)
        first = d & 0xFFFF
        memory.write(transfer, memory.cells(thread, site, bands(d) or [d >> 16], first, width))
        for lane in bands(d):
            memory.words[lane : lane + BAND, first : first + width] = PATTERN % 2**32


def copy(thread: Thread, site: Site, to: int, descriptor: int) -> None:
    stated, (transfer, blocks) = site.attributes, _begin(thread, site)
    matrix = Matrix(descriptor, 0, stated["rows"], stated["bytes"])
    first, width = to & 0xFFFF, stated["bytes"] // 4
    for block in blocks:
        memory, cells = TensorMemory.of(block), cells_of(thread, site, matrix, block.rank)
        start_read(transfer, cells)
        memory.write(transfer, memory.cells(thread, site, _ALL_BANDS, first, width))
        origin = cells[0].host - cells[0].address % (1 << RANK_SHIFT)
        chunks = [host_bytes(origin + it, CHUNK) for it in chunks_of(matrix).ravel().tolist()]
        rows = np.concatenate(chunks).view(np.uint32).reshape(-1, width)
        if stated["unpacks"]:
            rows[:] = PATTERN % 2**32  # Only a product takes such bytes.
        memory.words[:, first : first + width] = rows[_SPREADS[stated["spread"]] % len(rows)]


def commit(thread: Thread, site: Site, address: int, ranks: int | None = None) -> None:
    """Arrive at an mbarrier once all that the thread has started is over."""
    thread.pause(site)
    cluster = thread.cluster
    pipeline, now = cluster.parts[Pipelines][thread], cluster.advance()
    for transfer in pipeline.open:
        transfer.time = now
    pipeline.open, agent = [], cluster.agent_for((thread, Pipeline))
    arrivals = []
    for target in [address] if ranks is None else [at_rank(address, it) for it in ranks_in(ranks)]:
        barrier = barrier_at(thread, site, target, reaches_cluster=True)
        arrivals.append(deferred_arrival(thread, site, barrier, agent, now))
    pipeline.arrivals.append(arrivals)

    def arrive() -> None:
        for arrival in pipeline.arrivals.popleft():
            arrival()

    cluster.events.later(arrive)
