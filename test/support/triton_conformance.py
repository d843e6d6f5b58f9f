"""Triton's block language, in ordinary kernels that the tests also make persistent.

All kernels take two inputs and an output as bytes, and use them as `DTYPE`. A tile reads `SIZE`
elements of each input, and writes each result to the next slot of its own part of the output.
"""

import triton
import triton.language as tl

SIDE = tl.constexpr(32)
SIZE = tl.constexpr(256)
SLOT_BYTES = tl.constexpr(SIZE * 8)
TILE_BYTES = tl.constexpr(SLOT_BYTES * 96)
SIGNATURE = {"a": "*u8:16", "b": "*u8:16", "out": "*u8:16"}


@triton.jit
def _enter(a, b, out, DTYPE: tl.constexpr):
    row = tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)
    tile = row * tl.num_programs(0) + tl.program_id(0)
    a, b = a.to(tl.pointer_type(DTYPE)), b.to(tl.pointer_type(DTYPE))
    return a + tile * SIZE, b + tile * SIZE, out + tile * TILE_BYTES


@triton.jit
def _put(out, values):
    """Store each of a tuple of blocks in its own type, and give the next free slot."""
    for index in tl.static_range(len(values)):
        flat = tl.ravel(values[index])
        if flat.dtype == tl.int1:
            flat = flat.to(tl.int8)
        tl.store(out.to(tl.pointer_type(flat.dtype)) + tl.arange(0, flat.shape[0]), flat)
        out += SLOT_BYTES
    return out


@triton.jit
def _memory(a, b, out):
    lanes = tl.arange(0, SIZE)
    mask = lanes < SIZE - 3 * tl.program_id(0)
    hinted = tl.max_contiguous(tl.multiple_of(lanes, 16), 16)
    other = tl.load(b + hinted, volatile=True)
    cached = tl.load(a + lanes, mask, other, cache_modifier=".ca")
    uncached = tl.load(a + lanes, mask, other, cache_modifier=".cg")
    evicted = tl.load(a + lanes, mask, other, eviction_policy="evict_first")
    typed = out.to(a.dtype) + lanes
    tl.store(typed, cached, mask, cache_modifier=".wb")
    tl.store(typed + SIZE, uncached, mask, cache_modifier=".cs")
    tl.store(typed + 2 * SIZE, evicted, mask, cache_modifier=".wt")
    tl.store(typed + 3 * SIZE, other, cache_modifier=".cg")
    tl.debug_barrier()
    from_other_threads = tl.load(out.to(a.dtype) + 4 * SIZE - 1 - lanes)
    return _put(out + 4 * SLOT_BYTES, (from_other_threads,))


@triton.jit
def _shapes(a, x, y, out):
    square = tl.reshape(x, [16, 16])
    short = tl.load(a + tl.arange(0, 16))
    column, row = tl.broadcast(short[:, None], short[None, :])
    out = _put(out, (square.T, column, row, tl.broadcast_to(short[None, :], [4, 16])))
    even, odd = tl.split(tl.reshape(y, [SIZE // 2, 2]))
    # It may reorder, so the test sees the elements through a sum.
    joined = tl.cat(even, odd, can_reorder=True)
    bits: tl.constexpr = tl.core.get_int_dtype(x.dtype.primitive_bitwidth, False)
    checksum = tl.sum(joined.to(bits, bitcast=True).to(tl.uint64), keep_dims=True)
    chosen = tl.where(tl.arange(0, SIZE) % 3 == 0, x, y)
    return _put(out, (checksum, chosen, tl.zeros([SIZE], x.dtype), x.to(bits, bitcast=True)))


@triton.jit
def _casts(x, out):
    wide = x.to(tl.float32)
    out = _put(out, (wide, x.to(tl.float16), x.to(tl.bfloat16), (wide * 0.5).to(x.dtype)))
    return _put(out, (wide.to(tl.float64), wide.to(tl.int8), wide.to(tl.int64), wide.to(tl.int1)))


@triton.jit
def _numbers(x, y, out):
    out = _put(out, (x + y, x - y, x * y, x / y, x % y, -x, tl.abs(x)))
    out = _put(out, (x < y, x <= y, x == y, x != y, x > y, x >= y))
    out = _put(out, (tl.minimum(x, y), tl.maximum(x, y)))
    square = tl.reshape(x, [16, 16])
    out = _put(out, (tl.max(square, 0), tl.min(square, 1), tl.sum(square, 0)))
    return _put(out, (tl.sum(y, keep_dims=True), tl.argmax(square, 1), tl.cumsum(square, 1)))


@triton.jit
def _integers(x, y, out):
    out = _put(out, (x // y, tl.cdiv(x, y), x & y, x | y, x ^ y, ~x, x << (y & 7), x >> (y & 7)))
    if x.dtype.primitive_bitwidth >= 32:
        out = _put(out, (tl.umulhi(x * 123456789, y * 987654321),))
    return out


@triton.jit
def _functions(x, out):
    """Triton has these for 32 and 64 bits only."""
    if x.dtype.primitive_bitwidth < 32:
        x = x.to(tl.float32)
    out = _put(out, (tl.exp(x), tl.log(tl.abs(x)), tl.cos(x), tl.sin(x), tl.sqrt(tl.abs(x))))
    return _put(out, (tl.sigmoid(x), tl.softmax(x)))


@triton.jit
def block_ops(a, b, out, DTYPE: tl.constexpr):
    a, b, out = _enter(a, b, out, DTYPE)
    x, y = tl.load(a + tl.arange(0, SIZE)), tl.load(b + tl.arange(0, SIZE))
    out = _casts(x, _shapes(a, x, y, _memory(a, b, out)))
    if DTYPE.is_fp8():  # It has no arithmetic of its own.
        out = _put(out, (tl.abs(x),))
        x, y = x.to(tl.float16), y.to(tl.float16)
    out = _numbers(x, y, out)
    out = _integers(x, y, out) if DTYPE.is_int() else _functions(x, out)


@triton.jit
def atomics(a, b, out, DTYPE: tl.constexpr):
    """Each returns what the one before it left."""
    a, b, out = _enter(a, b, out, DTYPE)
    lanes = tl.arange(0, SIZE)
    x, y = tl.load(a + lanes), tl.load(b + lanes)
    cells = out.to(a.dtype) + lanes
    tl.store(cells, x)
    tl.debug_barrier()
    out = _put(out + SLOT_BYTES, (tl.atomic_add(cells, y),))
    if DTYPE.primitive_bitwidth >= 32:
        tl.debug_barrier()
        out = _put(out, (tl.atomic_max(cells, y), tl.atomic_min(cells, x)))
        tl.debug_barrier()
        out = _put(out, (tl.atomic_xchg(cells, y),))
    if DTYPE.is_int():
        tl.debug_barrier()
        out = _put(out, (tl.atomic_cas(cells, x, x + y),))
        tl.debug_barrier()
        out = _put(out, (tl.atomic_or(cells, x), tl.atomic_xor(cells, y), tl.atomic_and(cells, x)))
    # One thread makes a scalar atomic, and hands the result to the others in shared memory.
    scalar = tl.atomic_add(out.to(tl.pointer_type(tl.int32)), 1 + tl.program_id(0))
    _put(out + SLOT_BYTES, (scalar + lanes,))


@triton.jit
def dot(a, b, out, DTYPE: tl.constexpr):
    """Tiles read past their own elements, and loop for different lengths."""
    a, b, out = _enter(a, b, out, DTYPE)
    places = tl.arange(0, 2 * SIDE)[:, None] * SIDE + tl.arange(0, SIDE)[None, :]
    total = tl.zeros([2 * SIDE, 2 * SIDE], tl.int32 if DTYPE.is_int() else tl.float32)
    for step in range(1 + tl.program_id(0)):
        left, right = tl.load(a + step * SIZE + places), tl.load(b + step * SIZE + places)
        total += tl.dot(left, right.T)
    _put(out, (total,))


@triton.jit
def one_dot(a, b, out, DTYPE: tl.constexpr):
    """With no loop of its own, so that `flatten` pipelines the loop over tiles."""
    a, b, out = _enter(a, b, out, DTYPE)
    places = tl.arange(0, 2 * SIDE)[:, None] * SIDE + tl.arange(0, SIDE)[None, :]
    _put(out, (tl.dot(tl.load(a + places), tl.load(b + places).T),))


@triton.jit
def _part(count):
    if count > 3:
        return tl.program_id(0) + 10 * tl.program_id(2)
    return tl.program_id(1) * tl.num_programs(0)


@triton.jit(noinline=True)
def _store_place(out, count):
    if count > 1:
        tl.store(out, _part(count) + 100 * tl.num_programs(2))


@triton.jit
def callees(a, b, out, DTYPE: tl.constexpr):
    """Reads the grid in functions that Triton does not inline."""
    a, b, out = _enter(a, b, out, DTYPE)
    words = _put(out, (tl.load(a + tl.arange(0, SIZE)),)).to(tl.pointer_type(tl.int32))
    for count in tl.static_range(5):
        _store_place(words + count, count + tl.program_id(0) % 2)


@triton.jit
def grid_ids(a, b, out, DTYPE: tl.constexpr):
    a, b, out = _enter(a, b, out, DTYPE)
    x, y, lanes = tl.program_id(0), tl.program_id(1), tl.arange(0, SIZE)
    for axis in tl.static_range(3):
        out = _put(out, (tl.program_id(axis) + lanes, tl.num_programs(axis) + lanes))
    if x == 1:
        return
    if y > 1:
        if x == y:
            return
        lanes += tl.load(a)
    i, j = tl.swizzle2d(x, y, tl.num_programs(0), tl.num_programs(1), 3)
    _put(out, (i + lanes, j + lanes))


@triton.jit
def _pick(values, key):
    if key % 4 == 0:
        return values + 100
    if key % 4 == 1:
        return values * 3
    return values


@triton.jit(noinline=True)
def _far_sum(a, out):
    tl.store(out.to(a.dtype), tl.sum(tl.load(a + tl.arange(0, SIZE))))


@triton.jit
def early_returns(a, b, out, DTYPE: tl.constexpr):
    """Branches that part, join with values, and return at several depths."""
    a, b, out = _enter(a, b, out, DTYPE)
    x, y, z = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    values = _pick(tl.load(a + tl.arange(0, SIZE)), x + y)
    out = _put(out, (values,))
    if z == 0:
        if x > 2:
            if y == 1:
                return
            values = _pick(values, y)
        elif x == y:
            _put(out, (values - 1,))
            return
        values += tl.sum(values)
    elif y < z:
        if x == 4:
            return
        out = _put(out, (-values,))
    if tl.load(b) == -1:
        return
    _far_sum(b, _put(out, (values,)))


_FP8 = ("fp8e5", "fp8e4nv")
_FLOATS = ("fp16", "bf16", "fp32", "fp64")
_WIDE_INTEGERS = ("int32", "uint32", "int64", "uint64")

CASES = {
    f"{kernel.__name__}-{name}": (kernel, tl.dtype(name))
    for kernel, names in (
        (block_ops, ("int8", "uint8", "int16", "uint16", *_WIDE_INTEGERS, *_FLOATS, *_FP8)),
        (atomics, (*_WIDE_INTEGERS, *_FLOATS)),
        (dot, ("int8", "fp16", "bf16", "fp32", *_FP8)),
        (one_dot, ("fp16",)),
        (callees, ("int32",)),
        (grid_ids, ("int32",)),
        (early_returns, ("int32",)),
    )
    for name in names
}
