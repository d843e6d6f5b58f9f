"""The native functions through which a kernel's CPU code calls the models.

A model is called through the Python C API, with the GIL held. If it raises, `_longjmp` drops the
kernel's frames, and ctypes raises the exception again where the thread was started.
"""

import ctypes
import functools
import random
from collections.abc import Callable, Iterable

from ..engine.grid import Grid
from ..engine.meter import COUNTED_ITERATIONS_PER_TICK, ITERATIONS_PER_TICK, Meter
from ..engine.threads import Thread, ThreadExit, Warp
from ..engine.turns import WarpRunner
from ..native.jit import DESCRIBE, Library, address_of
from ..native.rounding import MODES, rounding_setter
from ..native.stamps import Region, access_checker, regions_of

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
        regions, words = regions_of(grid.buffers), grid.config.words.ctypes.data
        return cls(ctypes.pointer(grid.events.meter), regions, words, kernel)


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

// Whether an access is misaligned, lies in none of the regions, or may race.
llvm.func @sim.check(i64, i64, i64, i64, i64, i64, i64) -> i1
llvm.func internal @sim.unusual(%start: i64, %size: i64, %alignment_mask: i64, %tag: i64) -> i1 {
  %current = llvm.mlir.addressof @sim.frame : !llvm.ptr
  %frame_at = llvm.load %current : !llvm.ptr -> !llvm.ptr
  %frame = llvm.load %frame_at : !llvm.ptr -> !llvm.array<4 x i64>
  %meter = llvm.extractvalue %frame[1] : !llvm.array<4 x i64>
  %regions = llvm.extractvalue %frame[2] : !llvm.array<4 x i64>
  %number = llvm.extractvalue %frame[3] : !llvm.array<4 x i64>
  %unusual = llvm.call @sim.check(%meter, %regions, %number, %start, %size, %alignment_mask, %tag)
      : (i64, i64, i64, i64, i64, i64, i64) -> i1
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
    common = _COMMON.replace("TICK_MASK", str(ITERATIONS_PER_TICK - 1)).replace(
        "COUNTED_MASK", str(COUNTED_ITERATIONS_PER_TICK - 1)
    )
    exports = ["sim.entry", *_FOR_KERNELS, *_FOR_CALLERS, "__truncsfbf2", "__truncdfbf2"]
    imports = _python_addresses() | {"sim.check": address_of(access_checker())}
    return Library(_declarations(_PYTHON) + common + _MATH, exports, imports)


@functools.cache
def _caller(arity: int) -> Library:
    text = _declarations(_PYTHON | _FOR_CALLERS) + _caller_text(arity)
    return Library(text, [f"sim.call{arity}"], _python_addresses() | _runtime().addresses)


def caller_declarations(arities: Iterable[int]) -> str:
    return _declarations({f"sim.call{n}": f"(i1, i64, i64{', i64' * n}) -> i64" for n in arities})


def declarations(arities: Iterable[int]) -> str:
    """Declare the functions that a kernel may call."""
    return _declarations(_FOR_KERNELS) + caller_declarations(arities)


def skeleton(arities: Iterable[int]) -> str:
    """`declarations`, with empty bodies for `sim.kernel` and `DESCRIBE`."""
    return f"""{declarations(arities)}
llvm.func internal @sim.kernel(%arguments: !llvm.ptr) {{ llvm.return }}
llvm.func @{DESCRIBE}(%words: !llvm.ptr) {{ llvm.return }}
"""


def addresses(arities: Iterable[int]) -> dict[str, int]:
    """The addresses of the functions that `skeleton` declares."""
    libraries = _runtime(), *map(_caller, arities)
    return {name: at for library in libraries for name, at in library.addresses.items()}


class ThreadRunner(WarpRunner):
    """Runs each thread of `grid` through the code at address `kernel`."""

    def __init__(self, grid: Grid, kernel: int, retire: Callable[[Thread], None]) -> None:
        entry = _Entry(_runtime().addresses["sim.entry"])
        data = ctypes.byref(GridData.of(grid, kernel))

        def run_thread(thread: Thread) -> None:
            try:  # noqa: SIM105 (contextlib.suppress would cost more than most threads do)
                entry(thread, data, thread.number)
            except ThreadExit:
                pass
            retire(thread)

        super().__init__(grid.events, run_thread)
        self._jitter = random.Random(grid.config.jitter) if grid.config.jitter else None

    def take_turn(self, warp: Warp) -> None:
        if self._jitter is None:
            return super().take_turn(warp)
        rounding_setter()(MODES[self._jitter.choice(("rp", "rm", "rz"))])
        try:
            super().take_turn(warp)
        finally:
            rounding_setter()(MODES["rn"])
