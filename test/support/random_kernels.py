"""Ordinary kernels made at random, of the parts that rely on a block's start or end.

Run it to try many seeds: `python test/support/random_kernels.py FIRST LAST`.
"""

import collections
import random
import sys

import numpy as np

import clc_passes as clc

THREADS, TILES = 64, 6
_SHARED = f"memref<{THREADS}xi32, #gpu.address_space<workgroup>>"
_CONTEXT = "%in, %s, %t, %b"
_CONTEXT_TYPES = ("memref<?xi32>", _SHARED, "index", "index")
_PARAMETERS = ", ".join(map(": ".join, zip(_CONTEXT.split(", "), _CONTEXT_TYPES, strict=True)))
_STEPS = {
    "mix": 2, "leave": 3, "barrier": 1, "exchange": 3, "own_cell": 1, "shuffle": 3, "slot": 1,
    "branch": 2, "jump": 1, "loop": 1, "call": 2,
}  # fmt: skip


class _Function:
    """Emits steps, each of which takes a thread's running i32 and gives the next."""

    def __init__(self, rng, functions, depth):
        self.rng, self.functions, self.depth = rng, functions, depth
        self.lines, self.count = [], 0
        self.ending = None

    def name(self):
        self.count += 1
        return f"n{self.count}"

    def op(self, text):
        self.lines.append(f"%{(name := self.name())} = {text}")
        return f"%{name}"

    def number(self, value, type_="index"):
        return self.op(f"arith.constant {value} : {type_}")

    def steps(self, value, count, is_nested=False):
        kinds = {
            kind: weight
            for kind, weight in _STEPS.items()
            if not (is_nested and kind in ("leave", "jump"))
            and not (self.depth >= 2 and kind in ("branch", "jump", "loop", "call"))
        }
        for kind in self.rng.choices(list(kinds), list(kinds.values()), k=count):
            value = getattr(self, kind)(value)
        return value

    def inner(self, value, is_nested=True):
        self.depth += 1
        value = self.steps(value, self.rng.randint(1, 2), is_nested)
        self.depth -= 1
        return value

    def condition(self, value):
        """A condition that holds for a whole block, for whole warps, or for some lanes."""
        kind = self.rng.choice(["tile", "tile", "loaded", "shared", "warp", "lane", "data", "tail"])
        if kind in ("loaded", "shared", "data"):
            if kind == "loaded":
                value = self.op("memref.load %in[%b] : memref<?xi32>")
            elif kind == "shared":
                value = self.exchange(value, self.number(self.rng.randrange(THREADS)))
            index = self.op(f"arith.index_castui {value} : i32 to index")
            index, limit = self.op(f"arith.remui {index}, {self.number(4)} : index"), 3
        elif kind == "tail":
            index, limit = self.position(), TILES * THREADS - self.rng.choice([2, 32])
        elif kind == "tile":
            index, limit = "%b", self.rng.randrange(2, TILES)
        else:
            index, limit = "%t", 32 if kind == "warp" else self.rng.choice([2, 40, 62])
        index = self.disguised(index)
        return self.op(f"arith.cmpi ult, {index}, {self.number(limit)} : index")

    def disguised(self, index):
        """The same number, passed through ops that an analysis must follow."""
        way = self.rng.choice(["none", "none", "slot", "call", "loop", "control"])
        if way == "slot":
            slot = self.op("memref.alloca() : memref<index>")
            self.lines.append(f"memref.store {index}, {slot}[] : memref<index>")
            return self.op(f"memref.load {slot}[] : memref<index>")
        if way == "call":
            name = f"@same{len(self.functions)}"
            self.functions.append(f"func.func {name}(%i: index) -> index {{ return %i : index }}")
            return self.op(f"func.call {name}({index}) : (index) -> index")
        if way == "none":
            return index
        zero, one, name = self.number(0), self.number(1), self.name()
        count, step = (one, index) if way == "loop" else (index, one)
        return self.op(
            f"""scf.for %i{name} = {zero} to {count} step {one} iter_args(%a{name} = {zero})
                -> index {{
              %s{name} = arith.addi %a{name}, {step} : index
              scf.yield %s{name} : index
            }}"""
        )

    def position(self):
        start = self.op(f"arith.muli %b, {self.number(THREADS)} : index")
        return self.op(f"arith.addi {start}, %t : index")

    def mix(self, value):
        scaled = self.op(f"arith.muli {value}, {self.number(3, 'i32')} : i32")
        return self.op(f"arith.addi {scaled}, {self.number(self.rng.randrange(99), 'i32')} : i32")

    def leave(self, value):
        stays, name = self.condition(value), self.name()
        self.lines.append(f"cf.cond_br {stays}, ^stay{name}, ^leave{name}\n^leave{name}:")
        self.ending(value)
        self.lines.append(f"^stay{name}:")
        return value

    def barrier(self, value):
        self.lines.append(self.rng.choice(["gpu.barrier", "nvvm.barrier0"]))
        return value

    def exchange(self, value, source=None):
        if any("memref.store" in it and "%s[" in it for it in self.lines) or self.depth:
            self.barrier(value)
        self.lines.append(f"memref.store {value}, %s[%t] : {_SHARED}")
        self.barrier(value)
        distance = self.number(self.rng.choice([1, 1, 32]))
        source = source or self.op(f"arith.xori %t, {distance} : index")
        return self.op(f"memref.load %s[{source}] : {_SHARED}")

    def own_cell(self, value):
        self.lines.append(f"memref.store {value}, %s[%t] : {_SHARED}")
        return self.mix(self.op(f"memref.load %s[%t] : {_SHARED}"))

    def shuffle(self, value):
        offset, width = self.number(self.rng.choice([1, 1, 16]), "i32"), self.number(32, "i32")
        name = self.name()
        self.lines.append(f"%{name}:2 = gpu.shuffle xor {value}, {offset}, {width} : i32")
        return self.op(f"arith.addi {self.mix(value)}, %{name}#0 : i32")

    def slot(self, value):
        slot = self.op("memref.alloca() : memref<2xi32>")
        for index, stored in enumerate((value, self.mix(value))):
            self.lines.append(
                f"memref.store {stored}, {slot}[{self.number(index)}] : memref<2xi32>"
            )
        which = self.op(f"arith.andi %b, {self.number(1)} : index")
        return self.op(f"memref.load {slot}[{which}] : memref<2xi32>")

    def branch(self, value):
        result = self.op(f"scf.if {self.condition(value)} -> i32 {{")
        self.lines.append(f"scf.yield {self.inner(value)} : i32 }} else {{")
        other = self.inner(value) if self.rng.random() < 0.3 else value
        self.lines.append(f"scf.yield {other} : i32 }}")
        return result

    def jump(self, value):
        taken, name = self.condition(value), self.name()
        self.lines.append(f"cf.cond_br {taken}, ^then{name}, ^join{name}({value} : i32)")
        self.lines.append(f"^then{name}:")
        self.lines.append(f"cf.br ^join{name}({self.inner(value, is_nested=False)} : i32)")
        self.lines.append(f"^join{name}(%{name}: i32):")
        return f"%{name}"

    def loop(self, value):
        zero, one, two, name = self.number(0), self.number(1), self.number(2), self.name()
        count = self.op(f"arith.select {self.condition(value)}, {two}, {one} : index")
        result = self.op(
            f"scf.for %i{name} = {zero} to {count} step {one} iter_args(%{name} = {value}) "
            "-> i32 {"
        )
        self.lines.append(f"scf.yield {self.inner(f'%{name}')} : i32 }}")
        return result

    def call(self, value):
        callee = _Function(self.rng, self.functions, self.depth + 1)
        callee.ending = lambda it: callee.lines.append(f"return {it} : i32")
        callee.ending(callee.steps("%v", self.rng.randint(1, 2)))
        name, body = f"@f{len(self.functions)}", "\n".join(callee.lines)
        self.functions.append(f"func.func {name}({_PARAMETERS}, %v: i32) -> i32 {{\n{body}\n}}")
        types = ", ".join(_CONTEXT_TYPES)
        return self.op(f"func.call {name}({_CONTEXT}, {value}) : ({types}, i32) -> i32")


def random_kernel(seed):
    rng, functions = random.Random(seed), []
    kernel = _Function(rng, functions, 0)
    position = kernel.position()
    kernel.ending = lambda it: kernel.lines.append(
        f"memref.store {it}, %out[{position}] : memref<?xi32>\ngpu.return"
    )
    start = kernel.op(f"memref.load %in[{position}] : memref<?xi32>")
    kernel.ending(kernel.steps(start, rng.randint(2, 5)))
    head = f"""gpu.func @k(%in: memref<?xi32>, %out: memref<?xi32>) workgroup(%s: {_SHARED})
        kernel attributes {{known_block_size = array<i32: {THREADS}, 1, 1>}} {{
      %t = gpu.thread_id x
      %b = gpu.block_id x"""
    return "\n".join(["gpu.module @m {", *functions, head, *kernel.lines, "} }"])


def _outputs(kernel, seeds):
    given = np.random.default_rng(0).integers(1000, size=TILES * THREADS, dtype=np.int32)
    for seed in seeds:
        out = np.zeros_like(given)
        kernel.simulate(given, out, grid=TILES, workers=2, seed=seed)
        yield out


def outcome(seed):
    """What became of a kernel: "wrong", "plain" or "persistent". It raises if that is a fault."""
    text = random_kernel(seed)
    try:
        expected, again = _outputs(clc.compile(text, "sm_90"), (0, seed + 1))
    except clc.SimulationError:
        return "wrong"
    if not np.array_equal(expected, again):
        return "wrong"
    for target, strategy in (("sm_90", "atomic"), ("sm_100", "clc")):
        kernel = clc.compile(text, target, make_persistent=True)
        if kernel.strategy == "grid":
            assert "clc.plain_reason" in kernel.mlir
            return "plain"
        assert kernel.strategy == strategy
        for out in _outputs(kernel, (0, seed + 1)):
            np.testing.assert_array_equal(out, expected, f"seed {seed} under {strategy}")
    return "persistent"


if __name__ == "__main__":
    print(collections.Counter(map(outcome, range(*map(int, sys.argv[1:])))))
