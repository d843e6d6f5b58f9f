"""The ways to write and compile the loop, and a check that every tile of one runs once."""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from clc_passes.compiler import pipeline, source
from clc_passes.dialect.kernel import kernels_in
from clc_passes.dialect.parameters import signature_of
from clc_passes.errors import SimulationError
from clc_passes.hardware.limits import Dim3
from clc_passes.hardware.targets import find_target
from clc_passes.ir.bindings import Operation
from clc_passes.sim import Report, Simulator

_WARP = 32
_TABLE = "memref<?x?x?x?xi32>"

_KERNEL = """
gpu.module @kernels {{
  llvm.mlir.global internal @names() {{addr_space = 3 : i32}} : !llvm.array<{threads} x i32>
  gpu.func @count(%hits: {table}, %previous: {table}, %bound: memref<1xindex>) kernel attributes {{
      known_block_size = array<i32: {threads}, 1, 1>,
      known_cluster_size = array<i32: {cluster[0]}, {cluster[1]}, {cluster[2]}>}} {{
    %c0 = arith.constant 0 : index
    %c100 = arith.constant 100 : index
    %one = arith.constant 1 : i32
    %none = arith.constant -1 : i32
    {limit}
    {loops}
    gpu.return
  }}
}}
"""

_LIMIT = """%limit = memref.load %bound[%c0] : memref<1xindex>
    "clc.tile_count"(%limit) : (index) -> ()"""

# Each thread counts the tile, and adds the name of the cluster's tile before it: all must agree.
_LOOP = """
    %last{role} = "clc.persistent_loop"(%none) ({{
    ^bb0(%x: index, %y: index, %z: index, %before: i32):
      %role = arith.constant {role} : index
      %0 = memref.atomic_rmw addi %one, %hits[%role, %z, %y, %x] : (i32, {table}) -> i32
      %1 = memref.atomic_rmw addi %before, %previous[%role, %z, %y, %x] : (i32, {table}) -> i32
      %in_x = gpu.cluster_block_id x
      %in_y = gpu.cluster_block_id y
      %first_x = arith.subi %x, %in_x : index
      %first_y = arith.subi %y, %in_y : index
      %row = arith.muli %first_y, %c100 : index
      %place = arith.addi %row, %first_x : index
      %name = arith.index_cast %place : index to i32
      {exchange}
      "clc.yield"(%name) : (i32) -> ()
    }}) {{{attributes}}} : (i32) -> i32
"""

_IDLE_LOOP = """
    "clc.persistent_loop"() ({{
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }}) {{{attributes}}} : () -> ()
"""

# Each thread reads what another wrote for this tile, so tiles must not overlap.
_EXCHANGE = """%names = llvm.mlir.addressof @names : !llvm.ptr<3>
      %thread = nvvm.read.ptx.sreg.tid.x : i32
      %own = llvm.getelementptr %names[%thread] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i32
      {write}
      %heard = llvm.load %names : !llvm.ptr<3> -> i32
      %agree = arith.cmpi eq, %heard, %name : i32
      cf.assert %agree, "threads of one worker are on different tiles"
"""

_WRITE_IN_BLOCK = """llvm.store %name, %own : i32, !llvm.ptr<3>
      gpu.barrier"""

_WRITE_IN_CLUSTER = """%rank = nvvm.read.ptx.sreg.cluster.ctarank : i32
      %ranks = nvvm.read.ptx.sreg.cluster.nctarank : i32
      %above = arith.addi %rank, %one : i32
      %neighbour = arith.remui %above, %ranks : i32
      %theirs = nvvm.mapa %own, %neighbour : !llvm.ptr<3> -> !llvm.ptr<7>
      llvm.store %name, %theirs : i32, !llvm.ptr<7>
      nvvm.cluster.arrive
      nvvm.cluster.wait"""


@dataclass(frozen=True)
class Form:
    """One way to write and compile the loop."""

    strategy: str = "clc"
    target: str = "sm_100a"
    threads: int = 2
    """The threads of a block, if there are no roles."""
    cluster: Dim3 = (1, 1, 1)
    roles: tuple[int, ...] = ()
    """The warps of each role. A role of 0 is a warp that only schedules."""
    issuer: int | None = None
    stages: int | None = None
    swizzle: int | None = None
    claim: str | None = None
    uses_shared_memory: bool = False
    has_tile_count: bool = False
    dependent_launch: bool = False
    even_tiles: bool = False

    @property
    def working_threads(self) -> list[int]:
        return [warps * _WARP for warps in self.roles] or [self.threads]

    def text(self) -> str:
        threads = sum(max(warps, 1) * _WARP for warps in self.roles) or self.threads
        return _KERNEL.format(
            threads=threads,
            table=_TABLE,
            cluster=self.cluster,
            limit=_LIMIT * self.has_tile_count,
            loops="".join(self._loops()),
        )

    def _loops(self) -> Iterator[str]:
        write = _WRITE_IN_BLOCK if self.cluster == (1, 1, 1) else _WRITE_IN_CLUSTER
        exchange = _EXCHANGE.format(write=write) * self.uses_shared_memory
        for role, threads in enumerate(self.working_threads):
            loop = _LOOP if threads else _IDLE_LOOP
            attributes = ", ".join(self._attributes(role))
            yield loop.format(role=role, table=_TABLE, exchange=exchange, attributes=attributes)

    def _attributes(self, role: int) -> Iterator[str]:
        if self.roles:
            first = sum(max(warps, 1) for warps in self.roles[:role])
            yield f"warps = array<i32: {first}, {max(self.roles[role], 1)}>"
        if role == self.issuer:
            yield "issuer"
        if self.stages:
            yield f"stages = {self.stages} : i32"
        if self.swizzle:
            yield f"swizzle = {self.swizzle} : i32"
        if self.claim:
            yield f'claim = "{self.claim}"'
        if self.dependent_launch:
            yield "dependent_launch"
        if self.even_tiles:
            yield "even_tiles"

    def lowered(self) -> Operation:
        module = source.parse(self.text(), "count.mlir")
        pipeline.lower(module, find_target(self.target), self.strategy)
        return module

    def simulator(self, lowered: Operation | None = None) -> Simulator:
        module = self.lowered() if lowered is None else lowered
        text = module.get_asm(enable_debug_info=True, print_generic_op_form=True)
        return Simulator(text, signature_of(kernels_in(module)[0]), find_target(self.target))


class Tally:
    """The kernel's arguments for a grid of `clusters`, of which the first `columns` are wanted."""

    def __init__(self, form: Form, clusters: Dim3, columns: int | None = None) -> None:
        self.form = form
        self.grid = tuple(map(math.prod, zip(clusters, form.cluster, strict=True)))
        shape = (len(form.working_threads), *reversed(self.grid))
        self.hits, self.previous = np.zeros((2, *shape), np.int32)
        self.width = self.grid[0] if columns is None else columns * form.cluster[0]
        self.arguments = self.hits, self.previous, np.array([self.width], np.int64)

    def run(self, simulator: Simulator, **options: Any) -> Report:
        pending = range(3 * self.form.dependent_launch)
        report = simulator.run(*self.arguments, grid=self.grid, pending=pending, **options)
        assert not report.warnings, report.warnings[0]
        self.check()
        return report

    def check(self, launches: int = 1) -> None:
        threads = np.array(self.form.working_threads).reshape(-1, 1, 1, 1)
        expected = np.broadcast_to(threads * launches, self.hits.shape).copy()
        expected[..., self.width :] = 0
        assert np.array_equal(self.hits, expected), f"tiles were lost or repeated:\n{self.hits}"
        working = threads.ravel() > 0
        before = self.previous[working] / threads[working]
        x, y, z = self.form.cluster
        leaders = before[:1, ::z, ::y, ::x].repeat(z, 1).repeat(y, 2).repeat(x, 3)
        assert (before == leaders).all(), f"roles or blocks saw different orders:\n{before}"


def random_form(rng: random.Random) -> Form:
    strategy = rng.choice(["clc"] * 4 + ["atomic"] * 3 + ["clc-standin"] * 2 + ["static", "grid"])
    targets = ["sm_100a", "sm_120"] if strategy == "clc" else ["sm_90a", "sm_90"]
    roles = rng.choice([()] * 12 + [(1, 1), (0, 1), (1, 0), (1, 2)])
    clusters = (
        [(1, 1, 1)] * 2 + [(2, 1, 1)] + [(1, 2, 1), (3, 1, 1), (2, 2, 1), (1, 1, 2)] * (not roles)
    )
    return Form(
        strategy,
        rng.choice(targets),
        threads=rng.choice([1, 2, 2, 3, 3, 5, 33]),
        cluster=rng.choice(clusters),
        roles=roles,
        issuer=roles.index(0) if 0 in roles else rng.choice([None, *range(len(roles))]),
        stages=rng.choice([None, None, 1, 2, 3, 4]),
        swizzle=rng.choice([None, 2, 3]),
        claim=rng.choice([None, "early", "late"]),
        uses_shared_memory=not roles and rng.random() < 0.5,
        has_tile_count=rng.random() < 0.25,
        dependent_launch=rng.random() < 0.2,
        even_tiles=rng.random() < 0.3,
    )


def check_form(seed: int, schedules: int, after_each: Callable[[], object] = lambda: None) -> None:
    """Run the form that `seed` picks on as many grids, each under a schedule of its own."""
    rng = random.Random(seed)
    form = random_form(rng)
    simulator = form.simulator()
    for _ in range(schedules):
        clusters = rng.choice(
            [(rng.randrange(10), 1, 1)] * 8
            + [(2, 3, 1), (3, 3, 1), (1, 5, 1), (2, 2, 2), (19, 1, 1)]
        )
        columns = rng.randrange(clusters[0] + 2) if form.has_tile_count else None
        options = {
            "workers": rng.randint(1, 4),
            "seed": rng.randrange(2**32),
            "early_failure_rate": rng.choice([0, 0.1, 0.5]),
        }
        try:
            Tally(form, clusters, columns).run(simulator, **options)
        except (SimulationError, AssertionError) as error:
            error.add_note(f"form {seed}: {form}\n{clusters=}, {columns=}, {options}")
            raise
        after_each()
