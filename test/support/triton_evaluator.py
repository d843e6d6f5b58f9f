"""Evaluates a Triton kernel's raised IR with NumPy, with its tile cut wherever a test says.

It takes a few milliseconds where the simulator takes seconds, since it skips the whole lowering.
"""

import functools
import re

import ml_dtypes
import numpy as np
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend

from clc_passes.contract.options import LoopOptions
from clc_passes.ir.builder import Builder
from clc_passes.ir.traversal import attribute, descendants, ops_of, own_name
from clc_passes.transforms.derive_split import derive_split
from clc_passes.triton.internals.ir_text import inlined_text
from clc_passes.triton.lowering import ttir
from clc_passes.triton.lowering.plan_language import TritonLanguage
from clc_passes.triton.lowering.plan_markers import raise_plan_markers
from clc_passes.triton.lowering.raising import raise_kernel

OBJECT_BITS = 40
"""A pointer is its parameter's position, and then this many bits of an element's index."""
_TYPES = {
    "i1": np.bool_, "i8": np.int8, "i16": np.int16, "i32": np.int32, "i64": np.int64,
    "f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn, "f8E5M2": ml_dtypes.float8_e5m2,
}  # fmt: skip


def triton_text(kernel, signature, constexprs=None):
    target = GPUTarget("cuda", 90, 32)
    backend = make_backend(target)
    options, context = backend.parse_options({}), ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    types = {name: signature.get(name, "constexpr") for name in kernel.arg_names}
    module = ASTSource(kernel, types, constexprs or {}).make_ir(
        target,
        options,
        backend.get_codegen_implementation(options),
        backend.get_module_map(),
        context,
    )
    return inlined_text(module)


class Program:
    """`refusal` says why it stays whole, if it does."""

    def __init__(self, text, split):
        self._module = ttir.parse(text)
        self.kernel = kernel = ttir.kernel_in(self._module)
        raise_plan_markers(self._module.operation, kernel)
        raise_kernel(kernel, [], LoopOptions(split=split), [])
        self.refusal = derive_split(kernel, 32, TritonLanguage(Builder.before(kernel)))
        self._loop = next(op for op in descendants(kernel) if op.name == "clc.persistent_loop")

    def run(self, arguments, memory, tile=(0, 0, 0), cuts=lambda steps: [], rng=None):
        """Gives the number of pieces. `cuts` takes the range's steps, and gives their starts.

        `rng` picks the order in which the pieces run, and the grouping in which they join.
        """
        rng = rng or np.random.default_rng(0)
        with np.errstate(all="ignore"):
            probe = _Run(self, arguments, _Recorder(memory), tile)
            if (bounds := probe.until("clc.split_range")) is None:
                _Run(self, arguments, memory, tile).until(None)
                return 1
            lo, hi, step = bounds
            starts = [lo, *(lo + step * type(lo)(it) for it in cuts(len(range(lo, hi, step))))]
            ranges = list(zip(starts, [*starts[1:], hi], strict=True))
            pieces = [None] * len(ranges)
            for at in rng.permutation(len(ranges)):
                run = _Run(self, arguments, memory, tile, at if len(ranges) > 1 else -1)
                run.until("clc.split_range")
                pieces[at] = run.until("clc.join_pieces", ranges[at])
            while pieces[0] is not None and len(pieces) > 1:
                at = rng.integers(len(pieces) - 1)
                pieces[at : at + 2] = [run.combine(*pieces[at : at + 2])]
            if pieces[0] is not None:
                run.until(None, pieces[0])
        return len(ranges)


class Arrays:
    """Memory. An access that is out of bounds raises."""

    def __init__(self, arguments):
        self.arrays = {at: it.reshape(-1).copy() for at, it in enumerate(arguments) if np.ndim(it)}
        self.arguments = [
            (at << OBJECT_BITS) + 2**32 if np.ndim(it) else it for at, it in enumerate(arguments)
        ]

    def _find(self, pointers):
        places = (pointers & 2**OBJECT_BITS - 1) - 2**32
        assert places.min() >= 0, "out of bounds"
        return self.arrays[int(pointers[0]) >> OBJECT_BITS], places

    def load(self, pointers, dtype):
        array, places = self._find(pointers)
        return array[places]

    def store(self, pointers, values):
        array, places = self._find(pointers)
        array[places] = values


class _Recorder:
    """For a first run that only finds the range."""

    def __init__(self, memory):
        self.load = memory.load

    def store(self, pointers, values):
        pass


@functools.cache
def _layout(type_):
    shape, element = re.fullmatch(r"(?:tensor<((?:\d+x)*))?(!tt.ptr<.*?>|\w+)>?", type_).groups()
    return tuple(map(int, (shape or "").split("x")[:-1])), _TYPES.get(element, np.int64)


def _unsigned(value):
    return value.view(f"u{value.dtype.itemsize}")


def _quotient(a, b):
    assert np.all(b), "a division by zero"
    return abs(a) // abs(b) * np.sign(a) * np.sign(b)


def _on_unsigned(function):
    return lambda a, b: function(_unsigned(a), _unsigned(b))


_ELEMENTWISE = {
    name: function
    for names, function in {
        "addf addi addptr": np.add, "subf subi": np.subtract, "mulf muli": np.multiply,
        "divf precise_divf": np.divide, "negf": np.negative, "divsi": _quotient, "remsi": np.fmod,
        "divui": _on_unsigned(np.floor_divide), "remui": _on_unsigned(np.remainder),
        "andi": np.bitwise_and, "ori": np.bitwise_or, "xori": np.bitwise_xor,
        "shli": np.left_shift, "shrsi": np.right_shift, "shrui": _on_unsigned(np.right_shift),
        "maxnumf maxsi": np.fmax, "minnumf minsi": np.fmin, "maximumf": np.maximum,
        "minimumf": np.minimum, "maxui": _on_unsigned(np.maximum),
        "minui": _on_unsigned(np.minimum),
        "select": np.where, "exp expf fast_expf": np.exp, "exp2 exp2f": np.exp2,
        "log logf fast_logf": np.log, "log2 log2f": np.log2, "log1pf": np.log1p, "tanhf": np.tanh,
        "sqrt precise_sqrt": np.sqrt, "rsqrt rsqrtf": lambda a: 1 / np.sqrt(a), "absf absi": np.abs,
        "floor": np.floor, "ceil": np.ceil, "fma": lambda a, b, c: a * b + c, "clampf": np.clip,
        "extf truncf extsi sitofp fptosi fp_to_fp splat broadcast unsplat": lambda a: a,
        "extui uitofp": _unsigned,
    }.items()
    for name in names.split()
}  # fmt: skip
_TESTS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
_FLOAT_TESTS = (None, np.equal, np.greater, np.greater_equal, np.less, np.less_equal, np.not_equal)
_ATOMICS = ("andi", "ori", "xori", "addi", "addf", "maxsi", "minsi", "maxui", "minui")
_IGNORED = ("barrier", "local_barrier", "assert", "print")


class _Run:
    """One piece. It pauses at the split and at the join."""

    def __init__(self, program, arguments, memory, tile, piece=-1):
        self._memory, self._tile, self._piece, self._values = memory, tile, piece, {}
        entry = program.kernel.regions[0].blocks[0]
        given = (
            _layout(str(it.type))[1](value)
            for it, value in zip(entry.arguments, arguments, strict=True)
        )
        self._steps = self._block(entry, list(given))

    def until(self, name, results=None):
        """Gives the operands of the next op of that name, or None at the tile's end."""
        try:
            self._paused, operands = self._steps.send(results)
        except StopIteration:
            return None
        assert self._paused.name == name
        return operands

    def combine(self, a, b):
        if not len(self._paused.regions[0].blocks):
            return [x + y for x, y in zip(a, b, strict=True)]
        return self._region(self._paused, [*a, *b])

    def _region(self, op, arguments):
        try:
            next(self._block(op.regions[0].blocks[0], arguments))
        except StopIteration as end:
            return end.value

    def _block(self, block, arguments):
        values = self._values
        values.update(zip(block.arguments, arguments, strict=True))
        *ops, end = ops_of(block)
        for op in ops:
            name, operands = own_name(op), [values[it] for it in op.operands]
            if name in ("clc.split_range", "clc.join_pieces"):
                results = yield op, operands
            elif name.startswith(("scf.", "clc.")):
                results = yield from self._control(name, op, operands)
            else:
                results = self._compute(name.rpartition(".")[2], op, operands)
            for result, value in zip(op.results, results, strict=True):
                shape, dtype = _layout(str(result.type))
                value = np.asarray(value).astype(dtype)
                values[result] = np.broadcast_to(value, shape) if shape else value[()]
        return [values[it] for it in end.operands]

    def _control(self, name, op, operands):
        blocks = [region.blocks[0] if len(region.blocks) else None for region in op.regions]
        if name == "clc.persistent_loop":
            return (yield from self._block(blocks[0], self._tile))
        if name == "clc.piece_id":
            return [self._piece]
        if name == "scf.if":
            block = blocks[not operands[0]]
            return [] if block is None else (yield from self._block(block, []))
        if name == "scf.for":
            start, end, step, *carried = operands
            for index in range(start, end, step or 1):
                carried = yield from self._block(blocks[0], [type(start)(index), *carried])
            return carried
        while True:
            goes_on, *passed = yield from self._block(blocks[0], operands)
            if not goes_on:
                return passed
            operands = yield from self._block(blocks[1], passed)

    def _compute(self, name, op, operands):
        if name in _IGNORED:
            return []
        if name == "extern_elementwise":
            name = op.attributes["symbol"].value.removeprefix("__nv_")
        if name in _ELEMENTWISE:
            return [_ELEMENTWISE[name](*operands)]
        if name in ("x", "y", "z"):
            return [1024 if "nctaid" in op.name else self._tile["xyz".index(name)]]
        shape, dtype = _layout(str(op.results[0].type)) if len(op.results) else ((), None)
        found = getattr(self, f"_{name}")(op, shape, dtype, *operands)
        return found if isinstance(found, list) else [found]

    def _constant(self, op, shape, dtype):
        value = op.attributes["value"]
        return (value.get_splat_value() if shape else value).value

    def _assume(self, op, shape, dtype, holds):
        assert holds, "a false assumption"
        return []

    def _poison(self, op, shape, dtype):
        return 0

    def _trunci(self, op, shape, dtype, value):
        return value & 1 if dtype == np.bool_ else value

    def _bitcast(self, op, shape, dtype, value):
        return value.view(dtype)

    def _make_range(self, op, shape, dtype):
        return op.attributes["start"].value + np.arange(shape[0])

    def _reshape(self, op, shape, dtype, value):
        return value.reshape(shape)

    _expand_dims = _reshape

    def _trans(self, op, shape, dtype, value):
        return value.transpose(list(op.attributes["order"]))

    def _join(self, op, shape, dtype, a, b):
        return np.stack([a, b], -1)

    def _cmpi(self, op, shape, dtype, a, b):
        code = op.attributes["predicate"].value
        return _TESTS[code](a, b) if code < 6 else _TESTS[code - 4](_unsigned(a), _unsigned(b))

    def _cmpf(self, op, shape, dtype, a, b):
        code, is_unordered = op.attributes["predicate"].value, np.isnan(a) | np.isnan(b)
        if code in (7, 14):
            return is_unordered == (code == 14)
        return np.where(is_unordered, code > 7, _FLOAT_TESTS[code % 7](a, b))

    def _dot(self, op, shape, dtype, a, b, c):
        wide = np.int64 if dtype == np.int32 else np.float32
        return np.einsum("...ik,...kj", a.astype(wide), b.astype(wide)) + c

    def _reduce(self, op, shape, dtype, *values):
        values = [np.moveaxis(it, op.attributes["axis"].value, 0) for it in values]
        while half := len(values[0]) // 2:
            values = self._region(
                op, [*(it[:half] for it in values), *(it[half:] for it in values)]
            )
        return [it[0] for it in values]

    def _load(self, op, shape, dtype, pointers, mask=True, other=0):
        found, mask = np.array(np.broadcast_to(other, shape), dtype), np.broadcast_to(mask, shape)
        if mask.any():
            found[mask] = self._memory.load(np.asarray(pointers)[mask], dtype)
        return found

    def _store(self, op, shape, dtype, pointers, values, mask=True):
        mask = np.broadcast_to(mask, np.shape(pointers))
        if mask.any():
            self._memory.store(np.asarray(pointers)[mask], np.asarray(values)[mask])
        return []

    def _atomic_rmw(self, op, shape, dtype, pointers, values, mask=True):
        code, before = attribute(op, "atomic_rmw_op").value, np.zeros(shape, dtype)
        for at in (it for it in np.ndindex(shape) if np.broadcast_to(mask, shape)[it]):
            place, value = np.asarray(pointers)[at].reshape(1), np.asarray(values)[at].reshape(1)
            before[at] = (old := self._memory.load(place, dtype))[0]
            self._memory.store(
                place, value if code == 10 else _ELEMENTWISE[_ATOMICS[code - 1]](old, value)
            )
        return before
