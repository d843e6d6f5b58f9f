"""The public contract: what a front end states, what it gets back, and what it must not omit."""

import re

import numpy as np
import pytest

import clc_passes as clc
from clc_passes.compiler import source
from clc_passes.frontend import (
    Effect,
    Form,
    Frontend,
    IdRead,
    Lack,
    OpError,
    Phrase,
    Rows,
    kernels_in,
    lower,
)
from clc_passes.ir.bindings import Bindings
from clc_passes.ir.builder import Builder
from clc_passes.passes import LowerPersistentLoop, MakePersistent

COUNT = """
  %one = arith.constant 1 : i32
  %at = llvm.getelementptr %out[%tile] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i32
  %old = llvm.atomicrmw add %at, %one monotonic : !llvm.ptr<1>, i32
"""
TILE = "%tile = nvvm.read.ptx.sreg.ctaid.x : i32"


class Toy(Frontend):
    rows = Rows(
        effects={Effect.NONE: "described.lanes", Effect.EXITS: "described.quit"},
        ids={
            "described.x": IdRead("block", 0),
            "described.by_name": IdRead("block", "axis"),
            "described.by_operand": IdRead("block"),
        },
    )
    terms = {"described.quit": "quit()", Phrase.END_TILE: "use `continue`"}  # noqa: RUF012


def kernel_with(body, is_written=True, attributes=""):
    if is_written:
        body = f"""
          "clc.persistent_loop"() ({{ ^bb0(%x: index, %y: index, %z: index): {body}
            "clc.yield"() : () -> () }}) : () -> ()"""
    text = f"""gpu.module @kernels {{
      gpu.func @count(%out: !llvm.ptr<1>) kernel attributes {{{attributes}}} {{ {body}
        gpu.return }} }}"""
    ir = Bindings("mlir").ir
    module = ir.Module.parse(text, source.new_context())
    return module, kernels_in(module)[0]


def runs_of_tiles(module, lowered, target, tiles=12, cluster=1):
    """Through the steps of the launch, as a front end would."""
    ptx = clc.compile(str(module), target).ptx
    runs, steps = np.zeros(tiles, np.int32), lowered.steps([tiles], workers=4)

    class Memory:
        def acquire(self, buffer):
            return np.zeros(buffer.byte_count, np.uint8)

        def release(self, buffer, array):
            assert not (buffer.is_zeroed and array.any())

    def start(added):
        clc.check(ptx, runs, *added, grid=steps.grid, block=1, cluster=cluster, schedules=2)

    steps.run(Memory(), start)
    return runs.tolist()


@pytest.mark.parametrize("is_written", [True, False])
@pytest.mark.parametrize(
    "read",
    [
        '%tile = "described.x"() : () -> i32',
        '%tile = "described.by_name"() {axis = "X"} : () -> i32',
        '%tile = "described.by_name"() {axis = #gpu<dim x>} : () -> i32',
        '%0 = arith.constant 0 : i32\n %tile = "described.by_operand"(%0) : (i32) -> i32',
    ],
)
def test_a_described_id_means_the_tile(read, is_written):
    module, kernel = kernel_with(read + COUNT, is_written)
    lowered = lower(kernel, Toy(), Form("sm_90a", block=1))
    assert lowered.strategy == "atomic"
    assert runs_of_tiles(module, lowered, "sm_90a") == [1] * 12


@pytest.mark.parametrize("lacks", [Lack.NONE, Lack.ALL])
@pytest.mark.parametrize(
    ("target", "strategy", "cluster"),
    [("sm_100a", "clc", 1), ("sm_100a", "clc", 2), ("sm_100", "clc", 2), ("sm_90a", "atomic", 2)],
)
def test_each_spelling_runs_each_tile_once(target, strategy, cluster, lacks):
    module, kernel = kernel_with(TILE + COUNT)
    frontend = type("Own", (Frontend,), {"lacks": lacks})()
    lowered = lower(kernel, frontend, Form(target, strategy, block=1, cluster=cluster))
    needs_more = (
        r"nvvm\.(mbarrier|clusterlaunch|mapa|fence|read.ptx.sreg.(gridid|clock))|llvm\.fence"
    )
    assert bool(re.search(needs_more, str(module))) == (lacks == Lack.NONE)
    assert runs_of_tiles(module, lowered, target, cluster=cluster) == [1] * 12


@pytest.mark.parametrize(
    "read",
    [
        '%tile = "dsl.whoami"() : () -> i32',
        '%0 = arith.constant 0 : i32\n %tile = "dsl.which"(%0) : (i32) -> i32',
        '%tile, %b, %c = "dsl.place"() : () -> (i32, i32, i32)',
        '%tile = "dsl.block_idx"(%out) : (!llvm.ptr<1>) -> i32',
        '%0 = "dsl.tile_coord"() : () -> !dsl.coord\n %tile = "dsl.get"(%0) : (!dsl.coord) -> i32',
    ],
)
def test_an_op_that_may_read_the_id_must_be_described(read):
    module, kernel = kernel_with(read + COUNT)
    with pytest.raises(OpError, match="may read the block's index") as caught:
        LowerPersistentLoop(target="sm_100a").apply(module.operation)
    assert caught.value.op_name.startswith("dsl.") and "Frontend" in caught.value.fix
    assert lower(kernel, Frontend(), Form("sm_100a", "grid")).strategy == "grid"


@pytest.mark.parametrize(
    "other",
    [
        '%v = "dsl.constant"() {value = 3} : () -> i32',
        '%v = "dsl.load"(%out) : (!llvm.ptr<1>) -> i32',
        '%v = "dsl.new_accumulator"() : () -> !dsl.accumulator',
        '%v = "dsl.random"() : () -> f32',
        '%v = "described.lanes"() : () -> i32',
    ],
)
def test_a_body_may_hold_the_compilers_other_ops(other):
    use = f'"dsl.use"(%v) : ({other.rpartition(" ")[2]}) -> ()'
    _, kernel = kernel_with(f"{TILE}\n{other}\n{use}")
    assert lower(kernel, Frontend(), Form("sm_100a")).strategy == "clc"


def test_a_row_that_does_not_fit_its_op_is_an_error():
    _, kernel = kernel_with('%tile = "described.by_name"() {axis = 7} : () -> i32' + COUNT)
    with pytest.raises(OpError, match="does not fit its row"):
        lower(kernel, Toy(), Form("sm_90a"))


@pytest.mark.parametrize(
    ("target", "options"),
    [("sm_100a", {}), ("sm_100a", {"stages": 2}), ("sm_100a", {"claim": "late"}), ("sm_90a", {})],
)
def test_a_launch_in_clusters_that_nobody_stated_loses_no_tile(target, options):
    module, kernel = kernel_with(TILE + COUNT)
    lowered = lower(kernel, Frontend(), Form(target, block=1, **options))
    assert runs_of_tiles(module, lowered, target, cluster=2) == [1] * 12


def test_cluster_ops_need_a_stated_shape():
    _, kernel = kernel_with(f"{TILE}\n nvvm.cluster.arrive\n nvvm.cluster.wait")
    with pytest.raises(OpError, match="uses a cluster whose shape the kernel does not state"):
        lower(kernel, Frontend(), Form("sm_100a"))
    assert lower(kernel, Frontend(), Form("sm_100a", cluster=2)).cluster == (2, 1, 1)


def test_an_error_has_fields_in_the_front_ends_words():
    _, kernel = kernel_with('"described.quit"() : () -> () loc("toy.py":7:1)')
    with pytest.raises(OpError) as caught:
        lower(kernel, Toy(), Form("sm_90a"))
    error = caught.value
    assert (error.op.name, error.subject, error.fix) == (
        "described.quit",
        "quit()",
        "use `continue`",
    )
    assert str(error) == f"toy.py:7: error: quit() {error.cause}; use `continue`"


def test_a_kernel_that_stays_plain_says_why_and_keeps_nothing_of_ours():
    module, kernel = kernel_with('"dsl.mystery"() : () -> () loc("toy.py":3:1)', is_written=False)
    before, lowered = str(module), lower(kernel, Frontend(), Form("sm_90a", block=64))
    assert lowered.plain_reason.startswith("toy.py:3: 'dsl.mystery'") and str(module) == before
    assert lowered.steps([5, 2], workers=3) == ((5, 2, 1), (), ())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"block": (0,)}, "'block' must be one to three positive ints"),
        ({"cluster": "2"}, "'cluster' must be one to three positive ints"),
        ({"splits": True}, "did you mean 'split'"),
        ({"block": 32}, r"states the block shape \(64, 1, 1\), but its form has \(32, 1, 1\)"),
        ({"cluster": 64}, "at most 16 in all"),
    ],
)
def test_a_bad_form_is_an_error(options, message):
    _, kernel = kernel_with(TILE, attributes="known_block_size = array<i32: 64, 1, 1>")
    with pytest.raises(clc.CompileError, match=message):
        lower(kernel, Frontend(), Form("sm_90a", **options))


def test_a_module_with_no_kernel_is_not_passed_over_in_silence():
    module = source.parse("gpu.module @m { func.func @k() attributes {entry} { return } }")
    with pytest.warns(RuntimeWarning, match="found functions but no kernel"):
        MakePersistent().apply(module)
    with pytest.raises(OpError, match="is no kernel"):
        lower(module, Frontend(), Form("sm_90a"))


@pytest.mark.parametrize(
    ("name", "attributes", "lacked"),
    [
        ("nvvm.no_such_op", {}, "the op 'nvvm.no_such_op'"),
        ("nvvm.fence.proxy", {"kind": "#nvvm<no_such_kind x>"}, "the attribute #nvvm<no_such_kind"),
        (
            "nvvm.cluster.wait",
            {"renamed": "unit"},
            "the attribute 'renamed' of 'nvvm.cluster.wait'",
        ),
    ],
)
def test_what_a_package_lacks_is_never_emitted(name, attributes, lacked):
    _, kernel = kernel_with("", is_written=False)
    builder = Builder.at_start(kernel.regions[0].blocks[0], kernel.location)
    with pytest.raises(clc.CompileError, match=f"the MLIR package 'mlir' lacks {lacked}"):
        builder.op(name, **attributes)
