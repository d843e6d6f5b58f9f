"""Blackwell's `tcgen05.mma`, `tcgen05.cp` and `tcgen05.commit`, which one thread issues."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..engine.cpu_memory import cpu_bytes
from ..engine.rules import RuleError
from ..engine.shared import SharedMemory, Transfer
from ..engine.shared_races import start_read, visit
from ..engine.sites import Site
from ..engine.threads import Block, Thread
from ..models.copies import at_rank, deferred_arrival, ranks_in
from ..models.mbarriers import barrier_at
from ..models.tensor_maps import CHUNK
from ..models.tensor_memory import BAND, COLUMNS, LANES, TensorMemory
from .arithmetic import BITS, NOT_COMPUTED, Operand, Product, accumulation_for, warn_not_computed
from .descriptors import DEPTH, Matrix, cells_of, chunks_of, places_of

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
    """The ops that one thread has issued. They run, and their commits arrive, in that order."""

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


class _Shape:
    """A `tcgen05.mma`, as its instruction descriptor and its opcode describe it."""

    def __init__(self, thread: Thread, site: Site, shape: int) -> None:
        stated = self.stated = site.attributes
        blocks, is_scaled = stated["blocks"], stated["is_scaled"]
        self.width, elements = KINDS[stated["kind"]]
        self.rows = (shape >> 24 & (0x18 if is_scaled else 0x1F)) * 16 // blocks
        self.columns = (shape >> 17 & 0x3F) * 8
        self.a, self.b = (elements.get(shape >> it & 7, "") for it in (7, 10))
        self.d = "f32" if is_scaled else ("f16", "f32", "s32", "")[shape >> 4 & 3]
        if (
            self.rows not in (32, 64, 128)
            or not 8 <= self.columns <= 256
            or self.columns
            % (8 * max(blocks, LANES // max(self.rows, 1) * stated["is_stationary"]))
            or (self.width == 4 and shape >> 15 & 3)
            or not (self.a and self.b and self.d)
            or (self.d == "s32") != (stated["kind"] == "i8")
            or (is_scaled and shape >> 31)
        ):
            message = (
                f"in {thread} has the instruction descriptor {shape:#x}, which is not modelled"
            )
            raise RuleError("not-modelled", site, message)
        self.depth = 8 * DEPTH // self.width
        self.accumulation = accumulation_for(
            "tcgen05", 100, self.a, self.depth, bool(shape >> 3 & 1)
        )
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
        """The tensor memory lane of each row, in each fold."""
        starts = np.array(self.bands(address))
        return np.resize(starts[:, None] + np.arange(BAND), (self.folds, self.rows))


def _bit_places(lanes: np.ndarray, columns: np.ndarray | int) -> np.ndarray:
    return np.asarray((lanes[:, None] * COLUMNS + columns) * 32)


def multiply(
    thread: Thread, site: Site, d: int, a: int, b: int, descriptor: int, accumulates: int,
    *rest: int,
) -> None:  # fmt: skip
    """Model `tcgen05.mma`. `rest` has the addresses of metadata and scales, then lane masks."""
    stated, (transfer, blocks) = site.attributes, _begin(thread, site)
    tables, idle_lanes = rest[: stated["tables"]], rest[stated["tables"] :]
    shapes = stated.setdefault("shapes", {})
    shape = shapes.get(descriptor) or shapes.setdefault(
        descriptor, _Shape(thread, site, descriptor)
    )
    width, first = shape.columns // shape.folds, d & 0xFFFF
    depth, own_columns = DEPTH << stated["is_sparse"], shape.columns // len(blocks)
    matrices = [Matrix(b, 0, own_columns, depth, shape.width, shape.transposes_b)]
    if not stated["a_in_tensor_memory"]:
        matrices.append(Matrix(a, 0, shape.rows, DEPTH, shape.width, shape.transposes_a))
    for block in blocks:
        memory, bands = TensorMemory.of(block), shape.bands(d)
        cells = [cell for it in matrices for cell in cells_of(thread, site, it, block.rank)]
        if stated["a_in_tensor_memory"]:
            cells += memory.cells(thread, site, shape.bands(a) or [a >> 16], a & 0xFFFF, DEPTH // 4)
        for table in tables:
            cells += memory.cells(thread, site, bands, table & 0xFFFF, 1)
        start_read(transfer, cells)
        memory.write(transfer, memory.cells(thread, site, bands or [d >> 16], first, width))
    origins = thread.cluster.parts[SharedMemory].origins
    left = matrices[1] if matrices[1:] else a
    for index, block in enumerate(blocks):
        words = TensorMemory.of(block).words
        if stated["is_sparse"]:
            warn_not_computed(thread, site)
            words[shape.lanes(d).ravel(), first : first + width] = NOT_COMPUTED
            continue
        masks = idle_lanes[index * 4 :][:4]
        idle = [it for it in range(LANES * any(masks)) if masks[it // 32] >> it % 32 & 1]
        kept, sums = words[idle], words.ctypes.data
        source = origins[block.rank] if matrices[1:] else sums
        for holder, product in _parts(shape, d, left, matrices[0], tuple(tables)):
            right = origins[blocks[holder].rank]
            product(
                thread.cluster.grid.config.jitter,
                source,
                right,
                sums * bool(accumulates),
                sums,
                sums,
                sums,
            )
        words[idle] = kept


class _Part(NamedTuple):
    holder: int
    """The block of the pair whose shared memory has these columns of B."""
    product: Product


@functools.lru_cache(512)
def _parts(
    shape: _Shape, d: int, a: Matrix | int, b: Matrix, tables: tuple[int, ...]
) -> list[_Part]:
    """Split a product into runs of columns that lie in one fold and come from one block."""
    width, own, parts = shape.columns // shape.folds, b.end, []
    count = min(width, own)
    for start in range(0, shape.columns, count):
        fold, columns = start // width, start % width + np.arange(count)
        lanes = shape.lanes(d)[fold]
        if isinstance(a, Matrix):
            left = places_of(a, BITS[shape.a])
        else:
            left = (
                _bit_places(shape.lanes(a)[fold], a & 0xFFFF) + np.arange(shape.depth) * shape.width
            )
            left += 2 * (shape.a == "e2m1" and shape.width == 8)
        right = places_of(b, BITS[shape.b])[start % own :][:count]
        sums = Operand(shape.d, _bit_places(lanes, (d & 0xFFFF) + columns))
        factors = Operand(shape.a, left), Operand(shape.b, right)
        scales = _scales(shape, lanes, columns, tables)
        product = Product(
            shape.accumulation, *factors, sums, sums, scales, shape.sign, shape.stated["c_scale"]
        )
        parts.append(_Part(start // own, product))
    return parts


def _scales(
    shape: _Shape, lanes: np.ndarray, columns: np.ndarray, tables: tuple[int, ...]
) -> list[Operand]:
    """The scales of A and B. Each warp's lanes hold all of them, 32 rows to a column."""
    rows, holders = (np.arange(len(lanes)), columns), (lanes, lanes[0] + columns % 32)
    return [
        Operand(
            shape.scale,
            _bit_places(holder % LANES, ((table & 0xFFFF) + row[:, None] // 32) % COLUMNS)
            + (first + np.arange(shape.stated["scales"])) % 4 * 8,
        )
        for row, holder, table, first in zip(
            rows, holders, tables, shape.first_scales, strict=False
        )
    ]


def copy(thread: Thread, site: Site, to: int, descriptor: int) -> None:
    stated, (transfer, blocks) = site.attributes, _begin(thread, site)
    matrix = Matrix(descriptor, 0, stated["rows"], stated["bytes"])
    first, width = to & 0xFFFF, stated["bytes"] // 4
    for block in blocks:
        memory, cells = TensorMemory.of(block), cells_of(thread, site, matrix, block.rank)
        start_read(transfer, cells)
        memory.write(transfer, memory.cells(thread, site, _ALL_BANDS, first, width))
        origin = thread.cluster.parts[SharedMemory].origins[block.rank]
        places = chunks_of(matrix).reshape(-1, 1) + np.arange(CHUNK)
        chunks = _unpacked(cpu_bytes(origin, int(places.max()) + 1)[places], stated["width"])
        rows = chunks.view(np.uint32).reshape(-1, width)
        memory.words[:, first : first + width] = rows[_SPREADS[stated["spread"]] % len(rows)]


def _unpacked(chunks: np.ndarray, width: int) -> np.ndarray:
    """Unpack values of `width` bits to a byte each. A 4-bit value lies in the byte's middle."""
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
