"""The native functions that run the lanes of a warp together, and let them diverge and rejoin.

A *meeting* is an instruction at which threads wait for each other. These functions handle it only
if all the expected threads arrive. Otherwise the threads go to the instruction's model, which also
finds the faults.
"""

import functools
from contextlib import AbstractContextManager

from ..engine.meter import Meter
from ..native.code import Code, Function, Value, Variable
from ..native.rounding import MODES, set_rounding
from .state import ALL_LANES, BLOCK, LANES, WARP, WARPGROUP, BlockState, WarpState

FINISHED, STUCK = 0, 1
"""What `block_runner` returns, unless it returns the address of a warp that has a request."""
_NOWHERE = 2**64 - 1
_WARPS_IN_GROUP = 4


def blend(address: Value, value: Value, mask: Value) -> None:
    """Store the lanes of `value` that are in `mask`."""
    code, value = address.code, value.spread(LANES)
    code.store(address, mask.unpacked().select(value, code.load(address, value.width, LANES)))


def send(warp: Value, mask: Value, entries: Value) -> None:
    blend(warp + WarpState.places.offset, entries, mask)


def advance(meter: Value) -> Value:
    """Emit the native form of `LogicalClock.advance`."""
    now = meter[Meter.time]
    meter[Meter.time] = now + 1
    return now


def _lowest(vector: Value) -> Value:
    return vector.code.intrinsic("vector.reduce.umin", [vector], vector.type)


@functools.cache
def warp_runner() -> Function:
    """Runs a warp until no lane can go on. The lanes furthest behind go first, so they catch up."""
    code = Code()
    warp = code.parameter()
    meter, count = warp[WarpState.meter], Variable(code.word(0))
    has_jitter = meter[Meter.jitter].is_set()
    with code.loop() as go_on_if:
        runnable = warp[WarpState.runnable]
        go_on_if(runnable.is_set() & warp[WarpState.request].compare("eq", 0))
        places = code.load(warp + WarpState.places.offset, 64, LANES)
        places = runnable.unpacked().select(places, _NOWHERE)
        entry = Variable(_lowest(places))
        is_first = places.compare("eq", entry.get())
        mask, others = is_first.packed(), _lowest(is_first.select(_NOWHERE, places))
        with code.loop() as stay_if:
            with code.when(has_jitter):
                state = meter[Meter.jitter] * 6364136223846793005 + 1442695040888963406 | 1
                meter[Meter.jitter] = state
                set_rounding(state.field(63, 1).select(code.word(MODES["rp"]), MODES["rm"]))
            entry.set(code.call_at(code.load(entry.get(), 64), [warp, entry.get(), mask], "i64"))
            count.set(count.get() + 1)
            stay_if((entry.get() - 1).compare("ult", others - 1))
        with code.when(entry.get().is_set()):
            send(warp, mask, entry.get())
    with code.when(has_jitter):
        set_rounding(code.word(MODES["rn"]))
    meter[Meter.instructions] += count.get()
    return code.finish()


@functools.cache
def block_starter() -> Function:
    """Puts a block's threads at `entry`, and clears the registers from `start` to `end`."""
    code = Code()
    block, entry, start, end = (code.parameter() for _ in range(4))
    block[BlockState.synced] = block[BlockState.is_irregular] = block[BlockState.has_woken] = 0
    with _each_warp(block) as warp:
        warp[WarpState.live] = warp[WarpState.runnable] = warp[WarpState.members]
        warp[WarpState.parked] = warp[WarpState.synced] = 0
        warp[WarpState.iterations] = warp[WarpState.rounds] = 0
        code.store(warp + WarpState.places.offset, entry.spread(LANES))
        code.clear(warp + start, end - start)
    return code.finish()


@functools.cache
def block_runner() -> Function:
    """Runs all warps of a block, for as long as none needs a model."""
    code = Code()
    block = code.parameter()
    live = Variable(code.constant(0, "i32"))
    with code.loop() as go_on_if:
        block[BlockState.has_woken] = 0
        live.set(0)
        with _each_warp(block) as warp:
            code.call(warp_runner(), warp)
            with code.when(warp[WarpState.request].is_set()):
                code.leave(warp)
            live.set(live.get() | warp[WarpState.live])
        go_on_if(block[BlockState.has_woken].is_set())
    return code.finish(live.get().is_set().select(code.word(STUCK), FINISHED))


def _each_warp(block: Value) -> AbstractContextManager[Value]:
    fields = BlockState.first_warp, BlockState.end, BlockState.stride
    return block.code.steps(*(block[it] for it in fields))


@functools.cache
def unparker() -> Function:
    """Lets the parked lanes of a block run their entries again."""
    code = Code()
    block = code.parameter()
    with _each_warp(block) as warp, code.when(warp[WarpState.parked].is_set()):
        warp[WarpState.runnable] |= warp[WarpState.parked]
        warp[WarpState.parked] = 0
        block[BlockState.has_woken] = 1
    return code.finish()


@functools.cache
def meeting() -> Function:
    """Parks lanes until all threads of `scope` have arrived, and then sends them to `resume`.

    The function returns 0 if it has handled the lanes, and otherwise `model`, the entry that calls
    the model.
    """
    code = Code()
    warp, entry, mask = code.parameter(), code.parameter(), code.parameter("i32")
    scope, resume, model = code.parameter("i32"), code.parameter(), code.parameter()
    block = warp[WarpState.block]
    first, end, stride = (
        block[it] for it in (BlockState.first_warp, BlockState.end, BlockState.stride)
    )
    is_of_block, group = scope.compare("uge", BLOCK), stride * _WARPS_IN_GROUP
    start = scope.compare("eq", WARPGROUP).select(first + (warp - first) / group * group, warp)
    stop = start + scope.compare("eq", WARP).select(stride, group)
    start, stop = is_of_block.select(first, start), is_of_block.select(end, stop)
    with code.when(block[BlockState.is_irregular].is_set() | stop.compare("ugt", end)):
        code.leave(model)
    parked, has_all = warp[WarpState.parked], Variable(code.constant(1, "i1"))
    with code.when(parked.is_set() & warp[WarpState.resume].compare("ne", resume)):
        # Its lanes wait at two instructions, which only the models can judge.
        block[BlockState.is_irregular] = 1
        code.call(unparker(), block)
        send(warp, mask, model)
        code.leave(code.word(0))
    with code.steps(start, stop, stride) as other:
        members = other[WarpState.members]
        with code.when(other[WarpState.live].compare("ne", is_of_block.select(members, ALL_LANES))):
            code.leave(model)
        is_here = other[WarpState.parked].compare("eq", members)
        is_here &= other[WarpState.scope].compare("eq", scope)
        is_own = other.compare("eq", warp)
        has_all.set(has_all.get() & is_own.select((parked | mask).compare("eq", members), is_here))
    send(warp, mask, entry)
    warp[WarpState.runnable] &= ~mask
    warp[WarpState.parked], warp[WarpState.scope] = parked | mask, scope
    warp[WarpState.resume] = resume
    with code.when(has_all.get()):
        with code.steps(start, stop, stride) as other:
            code.store(other + WarpState.places.offset, other[WarpState.resume].spread(LANES))
            other[WarpState.runnable], other[WarpState.parked] = other[WarpState.members], 0
        block[BlockState.has_woken] |= scope.compare("ne", WARP).resize(64)
        with code.when(is_of_block):
            block[BlockState.synced] = advance(warp[WarpState.meter])
    return code.finish(code.word(0))
