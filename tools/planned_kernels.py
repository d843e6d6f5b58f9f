"""A kernel that hashes ragged ranges, with a `combine` that does not commute."""

import random

import numpy as np

import clc_passes as clc

BASE, STEP = 31, 2
_SCHEDULES_OF_A_PLAN = 500

# Each piece gives the hash of its elements, and BASE to the power of their number.
_KERNEL = """
gpu.module @kernels {{
  gpu.func @hash(%starts: memref<?xi32>, %values: memref<?xi32>, %out: memref<?x?xi32>,
      %length: index) kernel attributes {{
      known_block_size = array<i32: {threads}, 1, 1>,
      known_cluster_size = array<i32: {cluster}, 1, 1>}} {{
    %c1 = arith.constant 1 : index
    %step = arith.constant {step} : index
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %base = arith.constant {base} : i32
    %thread = gpu.thread_id x
    %width = gpu.grid_dim x
    {before}
    "clc.persistent_loop"() ({{
    ^bb0(%x: index, %y: index, %z: index):
      %row = arith.muli %y, %width : index
      %tile = arith.addi %row, %x : index
      {bounds}
      %from, %to = "clc.split_range"(%lo, %hi, %step) : (index, index, index) -> (index, index)
      %part:3 = scf.for %i = %from to %to step %step iter_args(%h = %zero, %p = %one, %at = %thread)
          -> (i32, i32, index) {{
        %value = memref.load %values[%at] : memref<?xi32>
        %scaled = arith.muli %h, %base : i32
        %next = arith.addi %scaled, %value : i32
        %power = arith.muli %p, %base : i32
        %moved = arith.addi %at, %c1 : index
        scf.yield %next, %power, %moved : i32, i32, index
      }}
      %ballast = vector.broadcast %part#0 : i32 to {ballast}
      %all:3 = "clc.join_pieces"(%part#0, %part#1, %ballast) ({{
      ^bb0(%h1: i32, %p1: i32, %b1: {ballast}, %h2: i32, %p2: i32, %b2: {ballast}):
        %shifted = arith.muli %h1, %p2 : i32
        %h = arith.addi %shifted, %h2 : i32
        %p = arith.muli %p1, %p2 : i32
        "clc.yield"(%h, %p, %b2) : (i32, i32, {ballast}) -> ()
      }}) : (i32, i32, {ballast}) -> (i32, i32, {ballast})
      %old = memref.load %out[%tile, %thread] : memref<?x?xi32>
      %new = arith.addi %old, %all#0 : i32
      memref.store %new, %out[%tile, %thread] : memref<?x?xi32>
      "clc.yield"() : () -> ()
    }}) {{{options}}} : () -> ()
    gpu.return
  }}
}}
"""
_RAGGED = """%following = arith.addi %tile, %c1 : index
      %lo32 = memref.load %starts[%tile] : memref<?xi32>
      %hi32 = memref.load %starts[%following] : memref<?xi32>
      %lo = arith.index_cast %lo32 : i32 to index
      %hi = arith.index_cast %hi32 : i32 to index"""
_EVEN = """%lo = arith.constant 0 : index
      %hi = arith.addi %length, %lo : index"""


def text(is_ragged=True, threads=2, cluster=1, options="", before="", is_wide=False):
    """A wide join has so many values that two pieces join in registers."""
    bounds = _RAGGED if is_ragged else _EVEN
    fields = {"threads": threads, "cluster": cluster, "options": options, "before": before}
    fields["ballast"] = f"vector<{32 if is_wide else 1}xi32>"
    return _KERNEL.format(step=STEP, base=BASE, bounds=bounds, **fields)


def build(target="sm_90a", strategy="auto", **form):
    return clc.compile(text(**form), target, strategy)


def problem(lengths, threads=2):
    """The kernel's arguments, and the output that it should give. A length may be negative."""
    starts = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    steps = [max(-(-it // STEP), 0) for it in lengths]
    values = np.random.default_rng(0).integers(0, 1000, max(steps) + threads, np.int32)
    hashes = [np.zeros(threads, np.int32)]
    for at in range(max(steps)):
        hashes.append(hashes[-1] * np.int32(BASE) + values[at : at + threads])
    out = np.zeros((len(lengths), threads), np.int32)
    return [starts, values, out, int(lengths[0])], np.stack([hashes[it] for it in steps])


def check_plan(seed, schedules, after_each=lambda: None):
    """Run the form that `seed` picks, with a new problem and plan for every so many schedules."""
    rng = random.Random(seed)
    strategy = rng.choice(["grid", "clc", "atomic", "static"])
    form = {"is_ragged": rng.random() < 0.6, "threads": rng.choice([1, 2, 4])}
    form["is_wide"] = rng.random() < 0.4
    form |= rng.choice(
        [{}] * 6
        + [{"cluster": 2}, {"options": "swizzle = 2 : i32"}, {"options": "batch_invariant"}]
    )
    simulator = build("sm_100a", strategy, **form).simulator
    for first in range(0, schedules, _SCHEDULES_OF_A_PLAN):
        grid = rng.choice([(1, 1), (1, 1), (2, 1), (1, 2), (3, 1), (3, 2)])
        grid = grid[0] * form.get("cluster", 1), grid[1]
        lengths = [rng.randrange(60, 300)]
        others = [-3, 0, 1, 5, 40, 90] if form["is_ragged"] else lengths
        lengths = lengths + rng.choices(others, k=grid[0] * grid[1] - 1)
        arguments, expected = problem(lengths, form["threads"])
        options = {
            "grid": grid,
            "workers": rng.choice([2, 2, 3, 5, 8, 11]),
            "early_failure_rate": 0.1,
        }
        left = [min(_SCHEDULES_OF_A_PLAN, schedules - first)]

        def compare(_, found=arguments[2], expected=expected, left=left):
            np.testing.assert_array_equal(found, expected)
            after_each()
            left[0] -= 1
            if not left[0]:
                raise StopIteration  # Stop the checker before it enumerates further schedules.

        try:
            start = rng.randrange(2**31)
            simulator.explore(
                *arguments, schedules=left[0], after_each=compare, seed=start, **options
            )
        except StopIteration:
            pass
        except (clc.SimulationError, AssertionError) as error:
            error.add_note(f"plan {seed}: {strategy}, {form}, {lengths=}, {options}")
            raise
