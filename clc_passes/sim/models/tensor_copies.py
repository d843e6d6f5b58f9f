"""Copies of a box of a tensor, which a tensor map describes."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Sequence

import numpy as np

from ..engine.atomics import Access
from ..engine.cpu_memory import cpu_bytes
from ..engine.global_races import begin_bulk_write
from ..engine.memory import access_memory, check_global
from ..engine.ordering import Scope
from ..engine.rules import RuleError
from ..engine.shared import RANK_SHIFT, Transfer
from ..engine.shared_races import MAY_BE_LEFT, MAY_REUSE_UNFENCED, MAY_SKIP_ACQUIRE, start_read
from ..engine.sites import Site, signed
from ..engine.threads import Thread
from .copies import Copy, CopyQueue, at_rank, own_cells, ranks_in, send
from .helper_ops import DTYPES, reduce_into
from .tensor_maps import CHUNK, ELEMENTS, MAP_BYTES, code_of, fields_of, swizzled, with_field
from .warps import as_warp

_SHARED_ALIGNMENT = 128
_RECENT_STORES = 64
_LOAD_EXEMPTIONS = dict.fromkeys((MAY_REUSE_UNFENCED, MAY_BE_LEFT, MAY_SKIP_ACQUIRE), True)
_decoded = functools.lru_cache(256)(fields_of)


class Box:
    """The rows of one copy, each along the innermost axis."""

    def __init__(self, thread: Thread, site: Site, address: int, place: Sequence[int]) -> None:
        self._thread, self._site = thread, site
        address = check_global(thread, site, address, MAP_BYTES, CHUNK, writes=False)
        fields = _decoded(int.from_bytes(cpu_bytes(address, MAP_BYTES), "little"))
        self._check(fields)
        rank, first, *others = site.attributes["rank"], *map(signed, place)
        sizes, box, strides = (fields[it] for it in ("global_dim", "box_dim", "global_stride"))
        element = self.element = ELEMENTS[fields["elemtype"][0]]
        if first * element.bits % (8 * CHUNK):
            message = f"in {thread} starts at element {first} of a row, which is not at 16 bytes"
            raise RuleError("misaligned", site, message)
        self.fills_nan = fields["fill_mode"][0]
        self._span = CHUNK << fields["swizzle_mode"][0]
        self._atom = (CHUNK, 32, 32, 64)[fields["swizzle_atomicity"][0]]
        self.row_bytes = box[0] * element.bits // 8
        self._pitch = max(box[0] * element.shared_bits // 8, self._span)
        if site.attributes["by_rows"]:
            indices: list[tuple[int, ...]] = [(it,) for it in others]
        else:
            steps = zip(others, box[1:rank], fields["element_stride"][1:], strict=False)
            axes = [range(at, at + size, step) for at, size, step in steps]
            indices = [it[::-1] for it in itertools.product(*axes[::-1])]
        self.count, self.size = len(indices), len(indices) * self._pitch
        low, high = max(first, 0), min(first + box[0], sizes[0])
        self.columns = slice((low - first) * element.bits // 8, (high - first) * element.bits // 8)
        self.length = self.columns.stop - self.columns.start
        start = fields["global_address"][0] + low * element.bits // 8
        self.rows = [
            (number, start + sum(map(int.__mul__, index, strides)))
            for number, index in enumerate(indices if low < high else ())
            if all(0 <= at < size for at, size in zip(index, sizes[1:], strict=False))
        ]
        """The number and the address of each row that is within the tensor."""

    def _check(self, fields: dict[str, list[int]]) -> None:
        thread, site, code = self._thread, self._site, fields["elemtype"][0]
        rank, box = fields["rank"][0] + 1, fields["box_dim"]
        if not fields["global_address"][0] or code >= len(ELEMENTS):
            raise RuleError(
                "tensor-map", site, f"in {thread} is given bytes that are no tensor map"
            )
        if rank != site.attributes["rank"]:
            raise RuleError("tensor-map", site, f"in {thread} is given a map of {rank} axes")
        if box[0] * ELEMENTS[code].shared_bits % (8 * CHUNK) or np.prod(box[:rank]) > 2**20:
            message = f"in {thread} is given a box of {box[:rank][::-1]}, which no GPU can copy"
            raise RuleError("tensor-map", site, message)
        if fields["interleave_layout"][0]:
            raise RuleError("not-modelled", site, "with an interleaved tensor is not modelled")

    def check_rows(self, writes: bool, scope: Scope | None = None) -> None:
        self.rows = [
            (number, check_global(self._thread, self._site, address, self.length, 1, writes, scope))
            for number, address in self.rows
        ]

    def places(self, address: int) -> np.ndarray:
        """For each byte of each row, its offset from `address` in shared memory."""
        if address % _SHARED_ALIGNMENT:
            message = f"in {self._thread} needs shared memory aligned to {_SHARED_ALIGNMENT} bytes"
            raise RuleError("misaligned", self._site, message)
        used = CHUNK * self.element.bits // self.element.shared_bits
        return _places(
            address % 1024, self.count, self._pitch, self.row_bytes, used, self._span, self._atom
        )


@functools.lru_cache(64)
def _places(
    start: int, rows: int, pitch: int, length: int, used: int, span: int, atom: int
) -> np.ndarray:
    """`used` bytes of each chunk hold data, and the rest is padding."""
    columns = np.arange(length)
    linear = start + pitch * np.arange(rows)[:, None] + columns // used * CHUNK + columns % used
    return swizzled(linear, span, atom) - start


def load(
    thread: Thread, site: Site, to: int, barrier: int, ranks: int, address: int, *place: int
) -> None:
    site.attributes.update(_LOAD_EXEMPTIONS)
    box, in_pairs = Box(thread, site, address, place), site.attributes["in_pairs"]
    box.check_rows(writes=False)
    rows = np.zeros((box.count, box.row_bytes), np.uint8)
    if box.fills_nan:
        rows.view(np.uint16)[:] = 0x7FF7
    for number, source in box.rows:
        rows[number, box.columns] = cpu_bytes(source, box.length)
    data = np.zeros(box.size, np.uint8)
    data[box.places(to)] = rows
    targets = [(to, barrier)]
    if site.attributes["multicast"]:
        # In a pair, the address says which of each two blocks holds the mbarrier.
        mask = int(in_pairs)
        odd = barrier >> RANK_SHIFT & mask
        targets = [(at_rank(to, it), at_rank(barrier, it & ~mask | odd)) for it in ranks_in(ranks)]
    for target, its_barrier in targets:
        _, land = send(
            thread, site, target, box.size, its_barrier, in_pairs=in_pairs, counted=rows.size
        )
        thread.cluster.events.later(functools.partial(land, data))


class RecentStores(dict[tuple[object, ...], tuple[set[Thread], Copy]]):
    """A block's recent tensor stores, by op and operands, with the threads that issued each."""


def store(thread: Thread, site: Site, *operands: int) -> None:
    """Start a tensor store or reduction, in the thread's open bulk group.

    CuTe DSL lets all lanes of a warp issue the same store, which counts as one. If another warp
    issues it too, that is a benign race.
    """
    recent, key = thread.block.parts[RecentStores], (site, *operands)
    askers, copy = recent.pop(key, (set(), None))
    if not copy or thread in askers or site.attributes["kind"] or copy[0].is_known_to(thread.view):
        askers, copy = set(), _start_store(thread, site, False, *operands)
    elif copy[0].issuer.warp is not thread.warp:
        message = f"in {thread} stores the same box as {copy[0].issuer} does"
        thread.cluster.grid.warnings.add("benign-race", site, message)
        copy = _start_store(thread, site, True, *operands)
    askers.add(thread)
    recent[key] = askers, copy
    if len(recent) > _RECENT_STORES:
        del recent[next(iter(recent))]
    CopyQueue.of(thread, site, "bulk").open.append(copy)


def _start_store(
    thread: Thread, site: Site, is_repeat: bool, source: int, address: int, *place: int
) -> Copy:
    site.attributes[MAY_BE_LEFT] = True
    box, kind = Box(thread, site, address, place), site.attributes["kind"]
    if kind and box.element.name not in DTYPES:
        raise RuleError("tensor-map", site, f"in {thread} cannot reduce {box.element.name}")
    if min(map(signed, place)) < 0 and not site.attributes["by_rows"]:
        message = f"in {thread} stores a box whose corner is at {[*map(signed, place)][::-1]}"
        raise RuleError("tensor-map", site, message, case="corner")
    if not is_repeat:
        box.check_rows(writes=True, scope=Scope.DEVICE if kind else None)
    places, cells = box.places(source), own_cells(thread, site, source, box.size, CHUNK)
    transfer = Transfer(thread, site, CopyQueue.of(thread, site, "bulk").agent)
    start_read(transfer, cells)
    if not (kind or is_repeat):
        begin_bulk_write(transfer)
    combine = functools.partial(reduce_into, kind, box.element.name) if kind else np.copyto

    def carry_out() -> None:
        rows = cpu_bytes(cells[0].cpu_address, box.size)[places]
        for number, to in box.rows:
            combine(cpu_bytes(to, box.length), rows[number, box.columns])

    return transfer, carry_out


def map_access(site: Site, is_shared: bool) -> Access:
    return Access(**vars(site), space=3 * is_shared, alignment=CHUNK, writes=True)


def _writable_map(thread: Thread, site: Access, address: int) -> np.ndarray:
    if site.space or address >> 62:
        return cpu_bytes(access_memory(thread, site, address, MAP_BYTES), MAP_BYTES)
    return cpu_bytes(check_global(thread, site, address, MAP_BYTES, CHUNK, writes=True), MAP_BYTES)


def replace_field(thread: Thread, site: Access, address: int, value: int) -> None:
    data, name = _writable_map(thread, site, address), site.attributes["field"]
    value = code_of(value) if name == "elemtype" else value
    bits = with_field(int.from_bytes(data, "little"), name, site.attributes["axis"], value)
    data[:] = np.frombuffer(bits.to_bytes(MAP_BYTES, "little"), np.uint8)


def _publish(threads: list[Thread]) -> None:
    thread, site = threads[0], threads[0].site
    assert isinstance(site, Access)
    to, source = thread.value
    reading = dataclasses.replace(site, space=3, writes=False)
    data = cpu_bytes(access_memory(thread, reading, source, MAP_BYTES), MAP_BYTES)
    _writable_map(thread, site, to)[:] = data


def publish_map(thread: Thread, site: Site, to: int, source: int) -> None:
    as_warp(thread, site, _publish, (to, source))
