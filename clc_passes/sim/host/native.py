"""The native functions through which host code calls the models.

A model is called through the Python C API, with the GIL held. If it raises, `_longjmp` drops the
kernel's frames, and ctypes raises the exception again where the thread was started.
"""

import ctypes
import functools
from collections.abc import Callable, Iterable

from ..engine.grid import Grid
from ..engine.meter import LINE_SHIFT, LINES, Meter
from ..engine.threads import Thread
from .jit import DESCRIBE, Library
from .stamps import recorder_text

_ITERATIONS_PER_TICK = 512
_COUNTED_ITERATIONS_PER_TICK = 2**16

_PYTHON = {
    "PyObject_Vectorcall": "(i64, !llvm.ptr, i64, i64) -> i64",
    "PyLong_FromUnsignedLongLong": "(i64) -> i64",
    "PyLong_AsUnsignedLongLongMask": "(i64) -> i64",
    "Py_DecRef": "(i64)",
}
_FOR_KERNELS = {"sim.iterate": "(i1) -> i1", "sim.unusual": "(i64, i64, i64, i64) -> i1"}
_FOR_CALLERS = {"sim.invoke": "(i64, !llvm.ptr, i64) -> i64"}

_Entry = ctypes.PYFUNCTYPE(None, ctypes.py_object, ctypes.c_void_p, ctypes.c_uint64)
"""Runs one thread. It takes the thread, the address of its `GridData`, and its number."""


class Region(ctypes.Structure):
    """Global memory that needs no model. A region that ends at 0 ends the list."""

    _fields_ = (
        ("start", ctypes.c_uint64),
        ("end", ctypes.c_uint64),
        ("writable", ctypes.c_uint64),
        ("shadow", ctypes.c_uint64),
    )


class GridData(ctypes.Structure):
    """What every thread of a run is given."""

    _fields_ = (
        ("meter", ctypes.POINTER(Meter)),
        ("regions", ctypes.POINTER(Region)),
        ("arguments", ctypes.c_void_p),
        ("kernel", ctypes.c_void_p),
    )

    @classmethod
    def of(cls, grid: Grid, kernel: int) -> "GridData":
        regions = [
            Region(
                start, end, buffer.array.flags.writeable, ctypes.addressof(shadow) if shadow else 0
            )
            for buffer, start, end, shadow in grid.buffers
            if not buffer.is_pending
        ]
        table = (Region * (len(regions) + 1))(*regions)
        return cls(ctypes.pointer(grid.events.meter), table, grid.config.words.ctypes.data, kernel)


# A frame holds the thread, the meter, the regions, the thread's number and a jmp_buf. It is on the
# thread's own stack, so @sim.frame is set again whenever a model returns: others may have run.
_COMMON = """
llvm.func @_setjmp(!llvm.ptr) -> i32 attributes {passthrough = ["returns_twice"]}
llvm.func @_longjmp(!llvm.ptr, i32)
llvm.mlir.global internal @sim.frame(0 : i64) : i64

llvm.func internal @sim.entry(%thread: i64, %grid: !llvm.ptr, %number: i64) {
  %zero = llvm.mlir.constant(0 : i32) : i32
  %words = llvm.mlir.constant(48 : i32) : i32
  %frame = llvm.alloca %words x i64 {alignment = 16} : (i32) -> !llvm.ptr
  llvm.store %thread, %frame : i64, !llvm.ptr
  %tables = llvm.load %grid : !llvm.ptr -> !llvm.array<2 x i64>
  %tables_at = llvm.getelementptr %frame[1] : (!llvm.ptr) -> !llvm.ptr, i64
  llvm.store %tables, %tables_at : !llvm.array<2 x i64>, !llvm.ptr
  %number_at = llvm.getelementptr %frame[3] : (!llvm.ptr) -> !llvm.ptr, i64
  llvm.store %number, %number_at : i64, !llvm.ptr
  %current = llvm.mlir.addressof @sim.frame : !llvm.ptr
  llvm.store %frame, %current : !llvm.ptr, !llvm.ptr
  %jump = llvm.getelementptr %frame[4] : (!llvm.ptr) -> !llvm.ptr, i64
  %jumped = llvm.call @_setjmp(%jump) : (!llvm.ptr) -> i32
  %first = llvm.icmp "eq" %jumped, %zero : i32
  llvm.cond_br %first, ^run, ^done
^run:
  %arguments_at = llvm.getelementptr %grid[2] : (!llvm.ptr) -> !llvm.ptr, i64
  %arguments = llvm.load %arguments_at : !llvm.ptr -> !llvm.ptr
  %kernel_at = llvm.getelementptr %grid[3] : (!llvm.ptr) -> !llvm.ptr, i64
  %kernel = llvm.load %kernel_at : !llvm.ptr -> !llvm.ptr
  llvm.call %kernel(%arguments) : !llvm.ptr, (!llvm.ptr) -> ()
  llvm.br ^done
^done:
  llvm.return
}

llvm.func internal @sim.invoke(%model: i64, %objects: !llvm.ptr, %count: i64) -> i64 {
  %zero = llvm.mlir.constant(0 : i64) : i64
  %one = llvm.mlir.constant(1 : i64) : i64
  %current = llvm.mlir.addressof @sim.frame : !llvm.ptr
  %frame = llvm.load %current : !llvm.ptr -> !llvm.ptr
  %thread = llvm.load %frame : !llvm.ptr -> i64
  llvm.store %thread, %objects : i64, !llvm.ptr
  %meter_at = llvm.getelementptr %frame[1] : (!llvm.ptr) -> !llvm.ptr, i64
  %meter = llvm.load %meter_at : !llvm.ptr -> !llvm.ptr
  %calls_at = llvm.getelementptr %meter[1] : (!llvm.ptr) -> !llvm.ptr, i64
  %calls = llvm.load %calls_at : !llvm.ptr -> i64
  %more = llvm.add %calls, %one : i64
  llvm.store %more, %calls_at : i64, !llvm.ptr
  %result = llvm.call @PyObject_Vectorcall(%model, %objects, %count, %zero)
      : (i64, !llvm.ptr, i64, i64) -> i64
  llvm.store %frame, %current : !llvm.ptr, !llvm.ptr
  %raised = llvm.icmp "eq" %result, %zero : i64
  llvm.cond_br %raised, ^unwind, ^done
^unwind:
  %jump = llvm.getelementptr %frame[4] : (!llvm.ptr) -> !llvm.ptr, i64
  %jumped = llvm.mlir.constant(1 : i32) : i32
  llvm.call @_longjmp(%jump, %jumped) : (!llvm.ptr, i32) -> ()
  llvm.unreachable
^done:
  llvm.return %result : i64
}

// Counts a loop iteration, and says whether it is time to let other threads run.
llvm.func internal @sim.iterate(%is_counted: i1) -> i1 {
  %zero = llvm.mlir.constant(0 : i64) : i64
  %one = llvm.mlir.constant(1 : i64) : i64
  %often = llvm.mlir.constant(TICK_MASK : i64) : i64
  %seldom = llvm.mlir.constant(COUNTED_MASK : i64) : i64
  %mask = llvm.select %is_counted, %seldom, %often : i1, i64
  %current = llvm.mlir.addressof @sim.frame : !llvm.ptr
  %frame = llvm.load %current : !llvm.ptr -> !llvm.ptr
  %meter_at = llvm.getelementptr %frame[1] : (!llvm.ptr) -> !llvm.ptr, i64
  %meter = llvm.load %meter_at : !llvm.ptr -> !llvm.ptr
  %iterations = llvm.load %meter : !llvm.ptr -> i64
  %more = llvm.add %iterations, %one : i64
  llvm.store %more, %meter : i64, !llvm.ptr
  llvm.cond_br %is_counted, ^done, ^round
^round:
  %rounds_at = llvm.getelementptr %meter[3] : (!llvm.ptr) -> !llvm.ptr, i64
  %rounds = llvm.load %rounds_at : !llvm.ptr -> i64
  %another = llvm.add %rounds, %one : i64
  llvm.store %another, %rounds_at : i64, !llvm.ptr
  llvm.br ^done
^done:
  %rest = llvm.and %more, %mask : i64
  %due = llvm.icmp "eq" %rest, %zero : i64
  llvm.return %due : i1
}

// As `Meter.touch`.
llvm.func internal @sim.touch(%frame: !llvm.ptr, %address: i64) {
  %one = llvm.mlir.constant(1 : i8) : i8
  %shift = llvm.mlir.constant(LINE_SHIFT : i64) : i64
  %mask = llvm.mlir.constant(LINE_MASK : i64) : i64
  %meter_at = llvm.getelementptr %frame[1] : (!llvm.ptr) -> !llvm.ptr, i64
  %meter = llvm.load %meter_at : !llvm.ptr -> !llvm.ptr
  %count_at = llvm.getelementptr %meter[2] : (!llvm.ptr) -> !llvm.ptr, i64
  %lines = llvm.getelementptr %meter[TOUCHED] : (!llvm.ptr) -> !llvm.ptr, i8
  %shifted = llvm.lshr %address, %shift : i64
  %line = llvm.and %shifted, %mask : i64
  %line_at = llvm.getelementptr %lines[%line] : (!llvm.ptr, i64) -> !llvm.ptr, i8
  %touched = llvm.load %line_at : !llvm.ptr -> i8
  llvm.store %one, %line_at : i8, !llvm.ptr
  %is_new = llvm.xor %touched, %one : i8
  %new = llvm.zext %is_new : i8 to i64
  %count = llvm.load %count_at : !llvm.ptr -> i64
  %more = llvm.add %count, %new : i64
  llvm.store %more, %count_at : i64, !llvm.ptr
  llvm.return
}

// Whether an access is misaligned, lies in none of the regions, or may race.
llvm.func internal @sim.unusual(%start: i64, %size: i64, %misfit: i64, %tag: i64) -> i1 {
  %zero = llvm.mlir.constant(0 : i64) : i64
  %one = llvm.mlir.constant(1 : i64) : i64
  %writes = llvm.and %tag, %one : i64
  %current = llvm.mlir.addressof @sim.frame : !llvm.ptr
  %frame = llvm.load %current : !llvm.ptr -> !llvm.ptr
  llvm.call @sim.touch(%frame, %start) : (!llvm.ptr, i64) -> ()
  %regions_at = llvm.getelementptr %frame[2] : (!llvm.ptr) -> !llvm.ptr, i64
  %regions = llvm.load %regions_at : !llvm.ptr -> !llvm.ptr
  %end = llvm.intr.uadd.sat(%start, %size) : (i64, i64) -> i64
  %low_bits = llvm.and %start, %misfit : i64
  %misaligned = llvm.icmp "ne" %low_bits, %zero : i64
  llvm.cond_br %misaligned, ^done(%misaligned : i1), ^try(%regions : !llvm.ptr)
^try(%region: !llvm.ptr):
  %last_at = llvm.getelementptr %region[1] : (!llvm.ptr) -> !llvm.ptr, i64
  %writable_at = llvm.getelementptr %region[2] : (!llvm.ptr) -> !llvm.ptr, i64
  %next = llvm.getelementptr %region[4] : (!llvm.ptr) -> !llvm.ptr, i64
  %first = llvm.load %region : !llvm.ptr -> i64
  %last = llvm.load %last_at : !llvm.ptr -> i64
  %writable = llvm.load %writable_at : !llvm.ptr -> i64
  %above = llvm.icmp "uge" %start, %first : i64
  %below = llvm.icmp "ule" %end, %last : i64
  %allowed = llvm.icmp "ule" %writes, %writable : i64
  %inside = llvm.and %above, %below : i1
  %found = llvm.and %inside, %allowed : i1
  %exhausted = llvm.icmp "eq" %last, %zero : i64
  %stop = llvm.or %found, %exhausted : i1
  llvm.cond_br %stop, ^stop, ^try(%next : !llvm.ptr)
^stop:
  %shadow_at = llvm.getelementptr %region[3] : (!llvm.ptr) -> !llvm.ptr, i64
  %shadow = llvm.load %shadow_at : !llvm.ptr -> !llvm.ptr
  %null = llvm.mlir.zero : !llvm.ptr
  %unwatched = llvm.icmp "eq" %shadow, %null : !llvm.ptr
  llvm.cond_br %unwatched, ^done(%exhausted : i1), ^record
^record:
  %meter_at = llvm.getelementptr %frame[1] : (!llvm.ptr) -> !llvm.ptr, i64
  %meter = llvm.load %meter_at : !llvm.ptr -> !llvm.ptr
  %number_at = llvm.getelementptr %frame[3] : (!llvm.ptr) -> !llvm.ptr, i64
  %number = llvm.load %number_at : !llvm.ptr -> i64
  %meets = llvm.call @sim.record(%shadow, %meter, %number, %start, %size, %tag)
      : (!llvm.ptr, !llvm.ptr, i64, i64, i64, i64) -> i1
  llvm.br ^done(%meets : i1)
^done(%unusual: i1):
  llvm.return %unusual : i1
}
"""

# LLVM's code for bf16 calls these, and few C libraries have them.
_MATH = """
llvm.func @__truncsfbf2(%x: f32) -> bf16 {
  %one = llvm.mlir.constant(1 : i32) : i32
  %shift = llvm.mlir.constant(16 : i32) : i32
  %half = llvm.mlir.constant(0x7fff : i32) : i32
  %bits = llvm.bitcast %x : f32 to i32
  %kept = llvm.lshr %bits, %shift : i32
  %odd = llvm.and %kept, %one : i32
  %bias = llvm.add %half, %odd : i32
  %sum = llvm.add %bits, %bias : i32
  %rounded = llvm.lshr %sum, %shift : i32
  %is_nan = llvm.fcmp "uno" %x, %x : f32
  %wide = llvm.select %is_nan, %half, %rounded : i1, i32
  %narrow = llvm.trunc %wide : i32 to i16
  %result = llvm.bitcast %narrow : i16 to bf16
  llvm.return %result : bf16
}
llvm.func @__truncdfbf2(%x: f64) -> bf16 {
  %single = llvm.fptrunc %x : f64 to f32
  %result = llvm.call @__truncsfbf2(%single) : (f32) -> bf16
  llvm.return %result : bf16
}
"""


def _caller_text(arity: int) -> str:
    """A function that calls a model with `arity` words, if `%when`."""
    words = range(arity)
    parameters = "".join(f", %word{i}: i64" for i in words)
    box = "".join(
        f"""
  %object{i} = llvm.call @PyLong_FromUnsignedLongLong(%word{i}) : (i64) -> i64
  %at{i} = llvm.getelementptr %objects[{i + 2}] : (!llvm.ptr) -> !llvm.ptr, i64
  llvm.store %object{i}, %at{i} : i64, !llvm.ptr"""
        for i in words
    )
    release = "".join(f"\n  llvm.call @Py_DecRef(%object{i}) : (i64) -> ()" for i in words)
    return f"""
llvm.func internal @sim.call{arity}(%when: i1, %model: i64, %site: i64{parameters}) -> i64 {{
  %zero = llvm.mlir.constant(0 : i64) : i64
  %none = llvm.mlir.constant({id(None)} : i64) : i64
  %count = llvm.mlir.constant({arity + 2} : i64) : i64
  %objects = llvm.alloca %count x i64 : (i64) -> !llvm.ptr
  llvm.cond_br %when, ^call, ^done(%zero : i64)
^call:
  %site_at = llvm.getelementptr %objects[1] : (!llvm.ptr) -> !llvm.ptr, i64
  llvm.store %site, %site_at : i64, !llvm.ptr{box}
  %result = llvm.call @sim.invoke(%model, %objects, %count) : (i64, !llvm.ptr, i64) -> i64{release}
  %is_none = llvm.icmp "eq" %result, %none : i64
  llvm.cond_br %is_none, ^release(%zero : i64), ^unbox
^unbox:
  %unboxed = llvm.call @PyLong_AsUnsignedLongLongMask(%result) : (i64) -> i64
  llvm.br ^release(%unboxed : i64)
^release(%word: i64):
  llvm.call @Py_DecRef(%result) : (i64) -> ()
  llvm.br ^done(%word : i64)
^done(%answer: i64):
  llvm.return %answer : i64
}}"""


def _declarations(functions: dict[str, str]) -> str:
    return "".join(f"llvm.func @{name}{type_}\n" for name, type_ in functions.items())


def _python_addresses() -> dict[str, int]:
    api = ctypes.pythonapi
    return {name: ctypes.cast(getattr(api, name), ctypes.c_void_p).value or 0 for name in _PYTHON}


@functools.cache
def _runtime() -> Library:
    common = (
        _COMMON.replace("TICK_MASK", str(_ITERATIONS_PER_TICK - 1))
        .replace("COUNTED_MASK", str(_COUNTED_ITERATIONS_PER_TICK - 1))
        .replace("TOUCHED", str(Meter.touched.offset))
        .replace("LINE_SHIFT", str(LINE_SHIFT))
        .replace("LINE_MASK", str(LINES - 1))
    )
    exports = ["sim.entry", *_FOR_KERNELS, *_FOR_CALLERS, "__truncsfbf2", "__truncdfbf2"]
    return Library(
        _declarations(_PYTHON) + common + recorder_text() + _MATH, exports, _python_addresses()
    )


@functools.cache
def _caller(arity: int) -> Library:
    text = _declarations(_PYTHON | _FOR_CALLERS) + _caller_text(arity)
    return Library(text, [f"sim.call{arity}"], _python_addresses() | _runtime().addresses)


def caller_declarations(arities: Iterable[int]) -> str:
    return _declarations({f"sim.call{n}": f"(i1, i64, i64{', i64' * n}) -> i64" for n in arities})


def declarations(arities: Iterable[int]) -> str:
    """What a kernel may call."""
    return _declarations(_FOR_KERNELS) + caller_declarations(arities)


def skeleton(arities: Iterable[int]) -> str:
    """`declarations`, with empty bodies for `sim.kernel` and `DESCRIBE`."""
    return f"""{declarations(arities)}
llvm.func internal @sim.kernel(%arguments: !llvm.ptr) {{ llvm.return }}
llvm.func @{DESCRIBE}(%words: !llvm.ptr) {{ llvm.return }}
"""


def addresses(arities: Iterable[int]) -> dict[str, int]:
    """Of the functions that `skeleton` declares."""
    libraries = _runtime(), *map(_caller, arities)
    return {name: at for library in libraries for name, at in library.addresses.items()}


def starter(grid: Grid, kernel: int) -> Callable[[Thread], None]:
    """A function that runs one thread of `grid` through the code at address `kernel`."""
    entry, data = _Entry(_runtime().addresses["sim.entry"]), ctypes.byref(GridData.of(grid, kernel))
    return lambda thread: entry(thread, data, thread.number)
