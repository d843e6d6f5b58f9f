"""Hand-written kernels, given as the body of one kernel whose prelude names the usual values."""

import numpy as np
import pytest

import clc_passes as clc
from clc_passes.compiler import pipeline, source
from clc_passes.dialect.kernel import kernels_in
from clc_passes.dialect.parameters import signature_of
from clc_passes.hardware.targets import find_target
from clc_passes.sim import RuleError, Simulator

WAIT = """
  llvm.func @{name}(%barrier: !llvm.ptr<3>, %parity: i32) {{
    llvm.br ^poll
  ^poll:
    %done = nvvm.mbarrier.try_wait %barrier, %parity {{{attributes}}} : !llvm.ptr<3>, i32 -> i1
    llvm.cond_br %done, ^out, ^poll
  ^out:
    llvm.return
  }}"""

WAITS = {
    "wait": "",
    "wait_relaxed": "relaxed = true",
    "wait_cluster": "scope = #nvvm.mem_scope<cluster>",
}

CONSTANTS = "".join(
    f"%c{n} = arith.constant {n} : index\n%i{n} = arith.constant {n} : i32\n"
    for n in (0, 1, 2, 3, 4, 16, 32, 64)
)

KERNEL = """gpu.module @kernels {{
  llvm.mlir.global internal @smem() {{addr_space = 3 : i32, alignment = 16}} : !llvm.array<64 x i32>
  {declarations}
  gpu.func @kernel({parameters}) kernel attributes {{known_block_size = array<i32: {block}, 1, 1>,
      known_cluster_size = array<i32: {cluster}, 1, 1>}} {{
    {constants}
    %all = arith.constant -1 : i32
    %t = gpu.thread_id x
    %tid = arith.index_cast %t : index to i32
    %first = arith.cmpi eq, %tid, %i0 : i32
    %rank = nvvm.read.ptx.sreg.cluster.ctarank : i32
    %in_leader = arith.cmpi eq, %rank, %i0 : i32
    %leader = arith.andi %first, %in_leader : i1
    %slot = llvm.mlir.addressof @smem : !llvm.ptr<3>
    %full = llvm.getelementptr %slot[64] : (!llvm.ptr<3>) -> !llvm.ptr<3>, i8
    %empty = llvm.getelementptr %slot[72] : (!llvm.ptr<3>) -> !llvm.ptr<3>, i8
    %data = llvm.getelementptr %slot[128] : (!llvm.ptr<3>) -> !llvm.ptr<3>, i8
    {body}
    gpu.return
  }}
}}"""


class HandWritten:
    def __init__(
        self,
        body,
        parameters="%out: memref<?xi32>",
        block=2,
        cluster=1,
        declarations="",
        target="sm_100a",
        compiles=False,
    ):
        """With `compiles`, what has no model in MLIR runs as PTX."""
        waits = [WAIT.format(name=k, attributes=v) for k, v in WAITS.items() if f"@{k}(" in body]
        self.text = KERNEL.format(
            body=body,
            parameters=parameters,
            block=block,
            cluster=cluster,
            declarations=declarations + "".join(waits),
            constants=CONSTANTS,
        )
        self.cluster = cluster
        if compiles:
            self.simulator = clc.compile(self.text, target, filename="hand.mlir").simulator
            return
        module = source.parse(self.text, "hand.mlir")
        pipeline.lower(module, find_target(target))
        text = module.get_asm(enable_debug_info=True, print_generic_op_form=True)
        self.simulator = Simulator(text, signature_of(kernels_in(module)[0]), find_target(target))

    def run(self, *arguments, size=64, **options):
        """Returns the first argument, which is `size` zeroes unless it is given."""
        arguments = arguments or [np.zeros(size, np.int32)]
        self.report(*arguments, **options)
        return arguments[0]

    def report(self, *arguments, size=64, **options):
        arguments = arguments or [np.zeros(size, np.int32)]
        return self.simulator.run(*arguments, **{"grid": self.cluster, **options})

    def explore(self, *arguments, size=64, **options):
        arguments = arguments or [np.zeros(size, np.int32)]
        options = {"grid": self.cluster, "schedules": 12, **options}
        return self.simulator.explore(*arguments, **options)

    def passes(self, *arguments, seeds=range(4), **options):
        """No seed may break a rule, not even one that is only a warning."""
        for seed in seeds:
            assert self.report(*_copies(arguments), seed=seed, **options).warnings == ()

    def warns(self, rule, *arguments, seeds=range(4), **options):
        """As `breaks`, for a rule that is a warning."""
        for seed in seeds:
            warnings = self.report(*_copies(arguments), seed=seed, **options).warnings
            assert {it.rule for it in warnings} == {rule}
            self._check_place(warnings[0])
        return str(warnings[0])

    def breaks(self, rule, *arguments, seeds=range(4), **options):
        """Every seed must break `rule`, at the line that ends in `// here` if there is one."""
        for seed in seeds:
            with pytest.raises(RuleError) as caught:
                self.run(*arguments, seed=seed, **options)
            error = caught.value
            assert (error.rule, error.seed) == (rule, seed), str(error)
            self._check_place(error)
        return str(error)

    def _check_place(self, finding):
        lines = self.text.splitlines()
        marked = [str(n) for n, line in enumerate(lines, 1) if line.endswith("// here")]
        file, line, _ = finding.location.split(":")
        assert file == "hand.mlir"
        assert not marked or line in marked, str(finding)


def _copies(arguments):
    return [it.copy() if isinstance(it, np.ndarray) else it for it in arguments]


@pytest.fixture
def kernel():
    return HandWritten
