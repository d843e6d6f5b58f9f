"""The arithmetic of tensor cores, to the bit.

For each output, a tensor core forms exact products and aligns them and the accumulator to the
largest exponent. It cuts each term to a fixed number of fraction bits, and adds the terms exactly.
The rule is that of MMA-Sim (arXiv 2511.10909). An `f64` holds all of these steps exactly.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..engine.sites import Site
from ..engine.threads import Thread
from ..native.code import Code, Function, Value, Variable
from ..native.formats import FORMATS, decoded, encoded
from ..native.jit import address_of

BITS = {
    **{name: 1 + it.exponent + it.fraction for name, it in FORMATS.items()},
    **{f"{sign}{bits}": bits for sign in "su" for bits in (4, 8, 32)},
    **{"tf32": 32, "f64": 64, "ue8m0": 8, "ue4m3": 8},
}
NOT_COMPUTED = 0x7FFF7FFF
"""The result of a form that is not computed. It is a NaN in each float type."""
_WIDTH = 8
"""How many columns are computed at once."""
_MOST_ROWS, _MOST_COLUMNS = 128, 256
_EXPONENT, _TF32_DROPPED = 0x7FF << 52, 0x1FFF


def warn_not_computed(thread: Thread, site: Site) -> None:
    message = "is of a form that is not computed, so it gives NaNs and the outputs were not checked"
    thread.cluster.grid.warnings.add("not-computed", site, message)


class Operand(NamedTuple):
    """A matrix. `places` has each element's distance from the start of its memory, in bits."""

    type: str
    places: np.ndarray


class Accumulation(NamedTuple):
    """How one instruction adds. It works through K in `steps` equal parts, and rounds each."""

    fraction_bits: int = 25
    steps: int = 1
    is_emulated: bool = False
    """Whether ptxas runs fp8 as f16, on alternate pairs, and adds the accumulator last."""
    group: int = 1
    """How many products are added exactly before they are aligned."""
    saturates: bool = False


def accumulation_for(
    instruction: str, sm: int, element: str, depth: int, saturates: bool = False
) -> Accumulation:
    is_fp8 = element in ("e4m3", "e5m2")
    if element[0] in "su":
        return Accumulation(saturates=saturates)
    if element == "e2m1" and depth == 64:
        return Accumulation(35, group=16)
    if instruction == "wgmma":
        return Accumulation(13 if is_fp8 else 25)
    if instruction == "mma" and sm < 90:
        return Accumulation(13 if is_fp8 else 24, max(depth * BITS[element] // 128, 1))
    if instruction == "mma" and is_fp8 and sm < 120:
        return Accumulation(steps=depth // 16, is_emulated=True)
    return Accumulation()


class _Job(ctypes.Structure):
    _fields_ = (
        *((it, ctypes.c_uint64) for it in ("rows", "columns", "a", "b", "c", "d", "of_a", "of_b")),
        ("sign", ctypes.c_double),
        ("c_scale", ctypes.c_double),
    )


class Product:
    """Computes d = sign * a @ b.T + c_scale * c. Each scale covers an equal part of a row.

    `function` takes `job`, whether to round in the CPU's current mode, and the addresses of a, b,
    c, d and the two scales. An address of 0 leaves c out.
    """

    def __init__(
        self,
        accumulation: Accumulation,
        a: Operand,
        b: Operand,
        c: Operand,
        d: Operand,
        scales: Sequence[Operand] = (),
        sign: float = 1,
        c_scale: float = 1,
    ) -> None:
        (rows, columns), depth = d.places.shape, a.places.shape[1]
        assert rows <= _MOST_ROWS and columns <= _MOST_COLUMNS and not columns % _WIDTH
        order = np.arange(depth)
        if accumulation.is_emulated:
            order = order.reshape(-1, accumulation.steps, 2).swapaxes(0, 1).ravel()
        spread = [it.places.repeat(depth // it.places.shape[1], 1) for it in scales]
        tables = [a.places[:, order], b.places[:, order].T, c.places, d.places]
        tables += [spread[0], spread[1].T] if scales else tables[:2]
        self._tables = [np.ascontiguousarray(it, np.int32) for it in tables]
        self._job = _Job(rows, columns, *(it.ctypes.data for it in self._tables), sign, c_scale)
        self.job = ctypes.addressof(self._job)
        types = a.type, b.type, c.type, d.type, scales[0].type if scales else ""
        self.function = _multiplier(accumulation, depth, *types)

    def __call__(self, jitters: int, *addresses: int) -> None:
        _callable(self.function)(self.job, jitters, *addresses, *[0] * (6 - len(addresses)))


_callables: dict[str, Callable[..., None]] = {}


def _callable(function: Function) -> Callable[..., None]:
    if function.name not in _callables:
        type_ = ctypes.PYFUNCTYPE(None, *[ctypes.c_uint64] * 8)
        _callables[function.name] = type_(address_of(function))
    return _callables[function.name]


def _values(address: Value, table: Value, index: Value, type_: str, carry: Value) -> Value:
    """Load `_WIDTH` elements from `index`. `carry` is added to a tf32 before it is truncated."""
    code, width = address.code, BITS[type_]
    places = code.load(table + index * 4, 32, _WIDTH)
    bits = code.load(address + (places >> 3).resize(64), max(width, 32))
    if width < 32:
        bits = (bits >> (places & 7) if width < 8 else bits).resize(width)
    if type_ == "tf32":
        return ((bits + carry) & ~_TF32_DROPPED).real().cast("fpext", "f64")
    if type_ == "ue4m3":
        return decoded(bits & 0x7F, "e4m3")
    if type_[1:].isdigit() and type_[0] in "su":
        return bits.resize(32, type_[0] == "s").cast("sitofp", "f64")
    return decoded(bits, type_).cast("fpext", "f64")


def _larger(a: Value, b: Value | float) -> Value:
    return a.compare("ogt", b).select(a, b)


def _units(values: Value, type_: str) -> Value:
    """Two to the power of each value's exponent, as its type stores that. Zero has none."""
    lowest = -127 if type_ == "ue8m0" else FORMATS[type_.removeprefix("u")].lowest_exponent
    powers = (values.bits() & _EXPONENT).apply("umin", 1223 << 52).real()
    return values.compare("oeq", 0.0).select(0.0, _larger(powers, 2.0**lowest))


def _reciprocal(power: Value) -> Value:
    return (-power.bits() + (2046 << 52)).real()


@functools.cache
def _multiplier(
    accumulation: Accumulation, depth: int, a: str, b: str, c: str, d: str, scale: str
) -> Function:
    code = Code()
    job, jitters, *addresses = (code.parameter() for _ in range(8))
    rows, columns, is_exact = job[_Job.rows], job[_Job.columns], d in ("s32", "f64")
    rounds_up = (jitters.is_set().resize(32).cast("sitofp", "f64") * 0.5).apply("rint")
    carry = rounds_up.compare("one", 0.0).select(code.constant(_TF32_DROPPED, "i32"), 0)
    factors = []
    sides = (a, _Job.a, _Job.of_a, rows, _MOST_ROWS), (b, _Job.b, _Job.of_b, columns, _MOST_COLUMNS)
    for side, (type_, table, of_scales, count, most) in enumerate(sides):
        room = [code.allocate(most * depth, "f64").cast("ptrtoint", "i64") for _ in range(2)]
        with code.steps(0, count * depth, _WIDTH) as index:
            values = _values(addresses[side], job[table], index, type_, carry)
            is_counted = not is_exact and accumulation.group == 1
            units = (
                _units(values, "f16" if accumulation.is_emulated else type_)
                if is_counted
                else values.like(1)
            )
            if scale:
                factor = _values(addresses[4 + side], job[of_scales], index, scale, carry)
                values, units = values * factor, units * _units(factor, scale)
            code.store(room[0] + index * 8, values if side else values * job[_Job.sign].real())
            code.store(room[1] + index * 8, units)
        factors.append(room)

    def multiply(cut: str) -> None:
        with code.steps(0, rows) as row, code.steps(0, columns, _WIDTH) as column:

            def term(k: Value, part: int) -> tuple[Value, Value]:
                left = code.load(factors[0][part] + (row * depth + k) * 8, 64).real()
                right = code.load(factors[1][part] + (k * columns + column) * 8, 64, _WIDTH)
                return left, right.real()

            index, start = row * columns + column, Variable(code.constant(0, "f64", _WIDTH))
            with code.when(addresses[2].is_set()):
                old = _values(addresses[2], job[_Job.c], index, c, carry)
                start.set(old * job[_Job.c_scale].real())
            if is_exact:
                bits = _exact_sum(start, term, depth, d, accumulation.saturates)
            else:
                bits = _rounded_sum(accumulation, start.get(), term, depth, d, cut)
            places = code.load(job[_Job.d] + index * 4, 32, _WIDTH)
            code.store(addresses[3] + (places >> 3).resize(64), bits)

    with code.when(jitters.compare("eq", 0)):
        multiply("trunc")
    with code.when(jitters.is_set()):
        multiply("rint")
    return code.finish()


_Term = Callable[[Value, int], tuple[Value, Value]]
"""Gives the two factors at a place along K: their values for part 0, and their units for part 1."""


def _exact_sum(total: Variable, term: _Term, depth: int, type_: str, saturates: bool) -> Value:
    with total.get().code.steps(0, depth) as k:
        left, right = term(k, 0)
        total.set(left.apply("fma" if type_ == "f64" else "fmuladd", right, total.get()))
    if type_ == "f64":
        return total.get().bits()
    whole = total.get().cast("fptosi", "i64")
    return (whole.apply("smax", -(2**31)).apply("smin", 2**31 - 1) if saturates else whole).resize(
        32
    )


def _rounded_sum(
    accumulation: Accumulation, start: Value, term: _Term, depth: int, type_: str, cut: str
) -> Value:
    code, length = start.code, depth // accumulation.steps
    total = Variable(start.like(0) if accumulation.is_emulated else start)
    with code.steps(0, depth, length) as first:
        # Two chains each, so that the CPU can overlap their steps.
        largest = [Variable(_larger(_units(total.get(), type_), 2.0**-400)) for _ in range(2)]
        with code.steps(first, first + length, 2) as k:
            for offset, chain in enumerate(largest):
                chain.set(_larger(Value.__mul__(*term(k + offset, 1)), chain.get()))
        unit = _larger(largest[0].get(), largest[1].get()) * 2.0**-accumulation.fraction_bits
        inverse = _reciprocal(unit)
        sums = [Variable((total.get() * inverse).apply(cut)), Variable(unit.like(0))]
        with code.steps(first, first + length, 2 * accumulation.group) as k:
            for offset, chain in enumerate(sums):
                places = range(offset * accumulation.group, (offset + 1) * accumulation.group)
                products = [Value.__mul__(*term(k + it, 0)) for it in places]
                chain.set(chain.get() + (sum(products[1:], products[0]) * inverse).apply(cut))
        exact = (sums[0].get() + sums[1].get()) * unit
        if type_ == "f16":
            kept = decoded(encoded(exact, "f16", 16), "f16")
        else:
            unit = _larger(_units(exact, "f32"), 2.0**-126) * 2.0 ** -min(
                accumulation.fraction_bits, 23
            )
            kept = (exact * _reciprocal(unit)).apply(cut) * unit
            kept = kept.cast("fptrunc", "f32").cast("fpext", "f64")
        total.set(kept.compare("oeq", 0.0).select(0.0, kept))  # An underflow loses its sign.
    return encoded(
        total.get() + start if accumulation.is_emulated else total.get(), type_, BITS[type_]
    )
