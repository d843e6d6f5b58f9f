"""Finds a tile's split and join, and refuses what would be wrong once a tile is really cut."""

from dataclasses import dataclass

from ...dialect.plan_ops import JOIN_PIECES, PIECE_ID, PROVED, SPLIT_RANGE
from ...errors import OpError
from ...ir.bindings import Operation
from ...ir.traversal import descendants
from ..dependence import Dependence
from ..uniformity import Uniformity
from .loops import Advance, find_advances, is_fixed
from .places import check_join, check_split
from .positions import check_positions
from .sums import check_sums
from .tile import CutTile, after
from .writes import check_writes

__all__ = ["Advance", "Pieces", "after", "find_pieces", "is_fixed"]


@dataclass(frozen=True)
class Pieces:
    """Of one role."""

    split: Operation | None
    join: Operation | None
    advances: tuple[Advance, ...] = ()


def find_pieces(
    dependence: Dependence, threads: Uniformity, loops: list[Operation]
) -> list[Pieces]:
    found = [(_only(it, SPLIT_RANGE.name), _only(it, JOIN_PIECES.name)) for it in loops]
    joins = [join for _, join in found if join is not None]
    if joins and not any(split for split, _ in found):
        raise OpError(joins[0], "has no 'clc.split_range' whose pieces it could join; add one")
    for op in () if any(split for split, _ in found) else dependence.code.own:
        if op.name == PIECE_ID.name:
            raise OpError(op, "has no 'clc.split_range' whose pieces it could number; add one")
    if len(joins) > 1:
        raise OpError(joins[1], "is the kernel's second; join all of the values in one role")
    if not any(split for split, _ in found):
        return [Pieces(None, None)] * len(loops)
    return [
        _checked(CutTile(dependence, threads, loop, split, join))
        for loop, (split, join) in zip(loops, found, strict=True)
    ]


def _checked(tile: CutTile) -> Pieces:
    if tile.split and PROVED in tile.split.attributes:
        return Pieces(tile.split, tile.join)
    if tile.split:
        check_split(tile, tile.split)
    if tile.join:
        check_join(tile, tile.join)
    check_writes(tile)
    check_sums(tile)
    advances = find_advances(tile)
    check_positions(tile, advances)
    return Pieces(tile.split, tile.join, tuple(advances))


def _only(loop: Operation, name: str) -> Operation | None:
    first, second, *_ = *(op for op in descendants(loop) if op.name == name), None, None
    if second is not None:
        raise OpError(second, "is the second in a tile; a tile has one range, so merge them")
    return first
