"""What one thread starts on Blackwell's tensor cores: products, copies, and their commits."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

import numpy as np

from ..engine.races import start_read, visit
from ..engine.rules import RuleError
from ..engine.shared import SharedMemory, Transfer, host_bytes
from ..engine.sites import Site
from ..engine.threads import Block, Thread
from . import products
from .copies import at_rank, deferred_arrival, ranks_in
from .descriptors import DEPTH, Matrix, cells_of, chunks_of, elements_of
from .mbarriers import barrier_at
from .products import Elements, rule_for
from .tensor_maps import CHUNK
from .tensor_memory import BAND, COLUMNS, LANES, TensorMemory
from .unknowns import PATTERN

_SMALL_FLOATS = {0: "e4m3", 1: "e5m2", 3: "e2m3", 4: "e3m2", 5: "e2m1"}
KINDS = {
    "f16": (16, {0: "f16", 1: "bf16"}),
    "tf32": (32, {2: "tf32"}),
    "i8": (8, {0: "u8", 1: "s8"}),
    **dict.fromkeys(("f8f6f4", "mxf8f6f4"), (8, _SMALL_FLOATS)),
    **dict.fromkeys(("mxf4", "mxf4nvf4"), (4, {1: "e2m1"})),
}
"""The bits that an element takes, and the types by their codes in an instruction descriptor."""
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


class _Product:
    """A `tcgen05.mma`, as its instruction descriptor and its opcode describe it."""

    def __init__(self, thread: Thread, site: Site, shape: int) -> None:
        stated = site.attributes
        blocks, is_scaled = stated["blocks"], stated["is_scaled"]
        self.width, elements = KINDS[stated["kind"]]
        self.rows = (shape >> 24 & (0x18 if is_scaled else 0x1F)) * 16 // blocks
        self.columns = (shape >> 17 & 0x3F) * 8
        self.a, self.b = (elements.get(shape >> it & 7, "") for it in (7, 10))
        self.d = "f32" if is_scaled else ("f16", "f32", "s32", "")[shape >> 4 & 3]
        if (
            self.rows not in (32, 64, 128)
            or not 8 <= self.columns <= 256
            or not (self.a and self.b and self.d)
            or (self.d == "s32") != (stated["kind"] == "i8")
            or (is_scaled and shape >> 31)
        ):
            message = (
                f"in {thread} has the instruction descriptor {shape:#x}, which is not modelled"
            )
            raise RuleError("not-modelled", site, message)
        self.depth = 8 * DEPTH // self.width
        self.rule = rule_for("tcgen05", 100, self.a, self.depth, bool(shape >> 3 & 1))
        self.sign = -1 if (shape >> 13 ^ shape >> 14) & 1 else 1
        self.transposes_a, self.transposes_b = (bool(shape >> it & 1) for it in (15, 16))
        self.scale = ("ue4m3", "ue8m0")[shape >> 23 & 1]
        self.first_scales = shape >> 29 & 3, shape >> 4 & 3
        # Fewer rows either leave half of each warp's lanes free, or are folded to fill all lanes.
        self.is_folded = stated["is_stationary"] or blocks > 1
        self.folds = LANES // self.rows if self.is_folded else 1

    def bands(self, address: int) -> range:
        step = BAND * (1 if self.is_folded else LANES // self.rows)
        return range(address >> 16, LANES, step)

    def lanes(self, address: int) -> np.ndarray:
        """Of each row, in each fold."""
        starts = np.array(self.bands(address))
        return np.resize(starts[:, None] + np.arange(BAND), (self.folds, self.rows))


def _bit_places(lanes: np.ndarray, columns: np.ndarray | int) -> np.ndarray:
    return np.asarray((lanes[:, None] * COLUMNS + columns) * 32)


def multiply(
    thread: Thread, site: Site, d: int, a: int, b: int, shape: int, accumulates: int,
    idle_lanes: int, *tables: int,
) -> None:  # fmt: skip
    """`tables` are the addresses of a sparse matrix's metadata, and of scale factors."""
    stated, (transfer, blocks) = site.attributes, _begin(thread, site)
    product = _Product(thread, site, shape)
    width, first = product.columns // product.folds, d & 0xFFFF
    depth, own_columns = DEPTH << stated["is_sparse"], product.columns // len(blocks)
    matrices = [Matrix(b, 0, own_columns, depth, product.width, product.transposes_b)]
    if not stated["a_in_tensor_memory"]:
        matrices.append(Matrix(a, 0, product.rows, DEPTH, product.width, product.transposes_a))
    for block in blocks:
        memory, bands = TensorMemory.of(block), product.bands(d)
        cells = [cell for it in matrices for cell in cells_of(thread, site, it, block.rank)]
        if stated["a_in_tensor_memory"]:
            cells += memory.cells(
                thread, site, product.bands(a) or [a >> 16], a & 0xFFFF, DEPTH // 4
            )
        for table in tables:
            cells += memory.cells(thread, site, bands, table & 0xFFFF, 1)
        start_read(transfer, cells)
        memory.write(transfer, memory.cells(thread, site, bands or [d >> 16], first, width))
    halves = [elements_of(thread, matrices[0], it.rank, product.b) for it in blocks]
    origin = min(it.address for it in halves)
    right = np.concatenate([it.places + 8 * (it.address - origin) for it in halves])
    for index, block in enumerate(blocks):
        words = TensorMemory.of(block).words
        idle = [it for it in range(LANES) if idle_lanes >> index * LANES + it & 1]
        kept, address = words[idle], words.ctypes.data
        for fold, lanes in enumerate(product.lanes(d)):
            if stated["is_sparse"]:
                words[lanes, first : first + width] = PATTERN % 2**32
                continue
            if stated["a_in_tensor_memory"]:
                places = _bit_places(product.lanes(a)[fold], a & 0xFFFF)
                places = places + np.arange(product.depth) * product.width
                is_padded = product.a == "e2m1" and product.width == 8
                left = Elements(product.a, address, places + 2 * is_padded)
            else:
                left = elements_of(thread, matrices[1], block.rank, product.a)
            scales = None
            if stated["is_scaled"]:
                scales = _scales(product, stated["scales"], address, lanes, width, *tables)
            sums = Elements(product.d, address, _bit_places(lanes, first + np.arange(width)))
            products.multiply(
                product.rule,
                left,
                Elements(product.b, origin, right[fold * width :][:width]),
                sums if accumulates else None,
                sums,
                sign=product.sign,
                c_scale=stated["c_scale"],
                scales=scales,
            )
        words[idle] = kept


def _scales(
    product: _Product, count: int, address: int, lanes: np.ndarray, width: int, *tables: int
) -> tuple[Elements, Elements]:
    """Each warp's lanes have a copy of them all, with a column for each 32 rows of A or B."""
    rows = np.arange(len(lanes)), np.arange(width)
    holders = lanes, lanes[0] + rows[1] % 32
    of_a, of_b = (
        Elements(
            product.scale,
            address,
            _bit_places(holder, ((table & 0xFFFF) + row[:, None] // 32) % COLUMNS)
            + (first + np.arange(count)) % 4 * 8,
        )
        for row, holder, table, first in zip(
            rows, holders, tables, product.first_scales, strict=True
        )
    )
    return of_a, of_b


def copy(thread: Thread, site: Site, to: int, descriptor: int) -> None:
    stated, (transfer, blocks) = site.attributes, _begin(thread, site)
    matrix = Matrix(descriptor, 0, stated["rows"], stated["bytes"])
    first, width = to & 0xFFFF, stated["bytes"] // 4
    for block in blocks:
        memory, cells = TensorMemory.of(block), cells_of(thread, site, matrix, block.rank)
        start_read(transfer, cells)
        memory.write(transfer, memory.cells(thread, site, _ALL_BANDS, first, width))
        origin = thread.cluster.parts[SharedMemory].origin(block.rank)
        places = chunks_of(matrix).reshape(-1, 1) + np.arange(CHUNK)
        chunks = _unpacked(host_bytes(origin, int(places.max()) + 1)[places], stated["width"])
        rows = chunks.view(np.uint32).reshape(-1, width)
        memory.words[:, first : first + width] = rows[_SPREADS[stated["spread"]] % len(rows)]


def _unpacked(chunks: np.ndarray, width: int) -> np.ndarray:
    """With a byte for each value of `width` bits. One of 4 bits lies in the middle."""
    bits = np.unpackbits(chunks, 1, CHUNK * width, "little").reshape(-1, CHUNK, width)
    return np.packbits(bits, 2, "little")[..., 0] << 2 * (width == 4)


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
