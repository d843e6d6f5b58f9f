"""The native functions that check a warp's access to memory.

Each reads the lanes' addresses from the warp's first word, and replaces them with CPU addresses. It
returns the mask of the lanes that a model must check.
"""

import functools

from ..engine.meter import SITES, Meter
from ..engine.shadow import SITE_SHIFT, THREAD_SHIFT, THREADS, TIME_SHIFT, WRITES
from ..native import stamps
from ..native.code import Code, Function, Value, Variable
from .dispatch import blend
from .state import LANES, PAGE_REQUEST, BlockState, WarpState

_WORD = 8


def _is_harmless(warp: Value, tag: Value, other: Value) -> Value:
    """Whether a barrier or a shuffle orders two accesses, or their race already awaits a trial."""
    block, meter = warp[WarpState.block], warp[WarpState.meter]
    number, time = other >> THREAD_SHIFT & THREADS - 1, other >> TIME_SHIFT
    is_in_block = (number - block[BlockState.number]).compare("ult", block[BlockState.size])
    is_in_warp = (number - warp[WarpState.number]).compare("ult", LANES)
    read = (tag & WRITES).is_set().select(other, tag)
    excused = warp.code.load(meter + Meter.excused.offset + (read >> SITE_SHIFT & SITES - 1), 8)
    is_excused = excused.is_set() & (read & WRITES | block[BlockState.is_watched]).compare("eq", 0)
    is_synced = is_in_warp & time.compare("ule", warp[WarpState.synced])
    return is_in_block & (is_synced | time.compare("ule", block[BlockState.synced]) | is_excused)


@functools.cache
def global_checker(size: int, reads: bool) -> Function:
    """The check of a global access. If it makes a `PAGE_REQUEST`, it must be called again."""
    code = Code()
    warp, mask, index, tag = (
        code.parameter(),
        code.parameter("i32"),
        code.parameter(),
        code.parameter(),
    )
    block, meter, words = (
        warp[WarpState.block],
        warp[WarpState.meter],
        warp + WarpState.words.offset,
    )
    regions, failed = (
        code.load(block[BlockState.regions] + index * _WORD, 64),
        Variable(mask.like(0)),
    )
    with code.when(mask.is_set()):
        stamps.note_progress(meter, code.load(words + mask.zeroes("t").resize(64) * _WORD, 64))
    with code.each_bit(mask) as lane:
        address = code.load(words + lane * _WORD, 64)
        is_harmless = functools.partial(_is_harmless, warp, tag)
        who = stamps.Accessor(meter, warp[WarpState.number] + lane, is_harmless)
        facts = address, code.word(size), code.word(size - 1), tag
        outcome, region = stamps.check_access(who, regions, *facts)
        with code.when(outcome.is_set()):
            with code.when(outcome.compare("eq", stamps.NO_PAGE)):
                for place, fact in enumerate((region[stamps.Region.shadow], *facts[:2])):
                    code.store(block + BlockState.page.offset + place * _WORD, fact)
                warp[WarpState.request] = PAGE_REQUEST
                code.leave(mask)
            failed.set(failed.get() | mask.like(1) << lane.resize(32))
        if reads:
            with code.when(outcome.compare("eq", stamps.USUAL)):
                stamps.note_unwritten(meter, region, address, size, tag)
    return code.finish(failed.get())


@functools.cache
def shared_checker() -> Function:
    """The check of a shared access. It tests only bounds and alignment.

    In a watched block it leaves every lane to a model. A block becomes watched when it reaches an
    access that no watched block has made.
    """
    code = Code()
    warp, mask, index, size = (
        code.parameter(),
        code.parameter("i32"),
        code.parameter(),
        code.parameter(),
    )
    block, words = warp[WarpState.block], warp + WarpState.words.offset
    covered = block[BlockState.covered] + index
    with code.when(mask.compare("eq", 0)):
        code.leave(mask)
    with code.when(block[BlockState.is_watched].is_set() | code.load(covered, 8).compare("eq", 0)):
        code.store(covered, code.constant(1, "i8"))
        block[BlockState.is_watched] = 1
        code.leave(mask)
    offsets = (code.load(words, 64, LANES) - block[BlockState.base]).resize(32)
    span, found = Variable(block[BlockState.spans]), Variable(mask.like(0))
    with code.loop() as go_on_if:
        start, end = (code.load(span.get() + 4 * it, 32) for it in range(2))
        go_on_if(end.is_set())
        is_within = offsets.compare("uge", start) & offsets.compare("ule", end - size.resize(32))
        found.set(found.get() | is_within.packed())
        span.set(span.get() + 8)
    usual = mask & found.get() & (offsets & size.resize(32) - 1).compare("eq", 0).packed()
    blend(words, offsets.resize(64) + block[BlockState.origin], usual)
    return code.finish(mask ^ usual)
