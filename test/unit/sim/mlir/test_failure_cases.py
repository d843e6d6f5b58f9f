"""Ways in which persistent schedulers have failed elsewhere.

Each test shows that the lowered loop is right in that case, and that the simulator would tell if
it were not.
"""

import itertools

import numpy as np
import pytest

from clc_passes.ir.bindings import unwrapped
from clc_passes.ir.builder import Builder
from clc_passes.ir.traversal import descendants
from clc_passes.sim import RuleError
from clc_passes.sim.arguments import configure
from clc_passes.sim.engine.choices import SeededChoices
from clc_passes.sim.engine.shared import SharedMemory
from clc_passes.sim.trials import ScheduleRunner
from tools.loop_forms import Form, Tally

PAIR = (2, 1, 1)
SLOW = 1000.0


class Staged(SeededChoices):
    """Paces are handed out in order: for each block, its own and then its warps'."""

    def __init__(self, paces=(1.0,), latency=0.0, failing=()):
        super().__init__(0)
        self._paces, self._fixed_latency = itertools.cycle(paces), latency
        self._failures = (request in failing for request in itertools.count(1))

    def pace(self):
        return next(self._paces)

    def latency(self):
        return self._fixed_latency

    def happens(self, rate):
        return next(self._failures)


def run_staged(form, clusters, choices, simulator=None, workers=1):
    """Returns the grid, which has counted its starts, grants and failures."""
    tally, simulator = Tally(form, clusters), simulator or form.simulator()
    options = {"grid": tally.grid, "workers": workers, "max_steps": 10**6}
    config = configure(simulator._signature, simulator._target, tally.arguments, **options)
    grid = ScheduleRunner(simulator._program).run(config, choices).grid
    tally.check()
    return grid


def broken(form, name, change):
    """The form, once `change` has had its ops of one name."""
    module = form.lowered()
    ops = [op for op in descendants(module) if op.name == name]
    assert ops
    for op in ops:
        change(op)
    return form.simulator(module)


def erase(op):
    op.erase()


def rule_broken(*arguments, **options):
    with pytest.raises(RuleError) as caught:
        run_staged(*arguments, **options)
    return caught.value.rule


def test_slot_freed_before_it_is_read():
    def free_first(load):
        """As a reader that frees the slot and then stalls would, read it again at the end."""
        if str(load.results[0].type) == "i128":
            end = load.block.operations[len(load.block.operations) - 1]
            again = load.clone(Builder.before(end.operation).ir.InsertionPoint(end))
            again.attributes["volatile_"] = Builder.before(load).attribute("unit")

    form = Form(roles=(0, 1, 1, 1), issuer=0, stages=2)
    right, wrong = form.simulator(), broken(form, "llvm.load", free_first)
    for stalled in (1, 2, 3):
        paces = [1.0] + [SLOW if warp == stalled else 1.0 for warp in range(4)]
        run_staged(form, (9, 1, 1), Staged(paces), right)
        assert rule_broken(form, (9, 1, 1), Staged(paces), wrong) in ("shared-race", "async-wait")


@pytest.mark.parametrize("form", [Form(), Form(stages=1)], ids=["mailbox", "ring"])
def test_no_proxy_fence(form):
    run_staged(form, (3, 1, 1), Staged())
    unfenced = broken(form, "nvvm.fence.proxy", erase)
    assert rule_broken(form, (3, 1, 1), Staged(), unfenced) == "proxy-fence"


def test_only_the_leader_is_armed(monkeypatch):
    def skip_followers(op):
        if str(op.operands[0].type) == "!llvm.ptr<7>":
            op.erase()

    def record(shared):
        barriers = dict.fromkeys(cell.barrier for cell in shared.cells.values() if cell.barrier)
        phases.extend(it.phase for it in barriers if it.expected == 1)

    form, phases = Form(cluster=PAIR, stages=1), []
    monkeypatch.setattr(SharedMemory, "break_cycles", record)
    run_staged(form, (4, 1, 1), Staged())
    assert phases == [4, 4]
    unarmed = broken(form, "nvvm.mbarrier.arrive.expect_tx", skip_followers)
    assert rule_broken(form, (4, 1, 1), Staged(), unarmed) == "deadlock"


def test_release_on_a_leader_that_has_exited():
    def release_after_failure_too(arrive):
        guard = arrive.parent.parent
        builder = Builder.before(guard)
        guard.operands[0] = builder.const(1, "i1").value
        for query in descendants(guard):
            if query.name.endswith("query.cancel"):
                unwrapped(query.results)[0].replace_all_uses_with(builder.const(0).value)
                query.erase()

    form, slow_follower = Form(cluster=PAIR), [1.0, 1.0, SLOW, 1.0]
    run_staged(form, (1, 1, 1), Staged(slow_follower))
    careless = broken(form, "nvvm.mbarrier.arrive", release_after_failure_too)
    assert rule_broken(form, (1, 1, 1), Staged(slow_follower), careless) == "absent-block"


@pytest.mark.parametrize("blocks", [2, 4])
@pytest.mark.parametrize("target", ["sm_100a", "sm_100"])
def test_slowest_consumer_is_in_the_last_block(blocks, target):
    form = Form(target=target, cluster=(blocks, 1, 1), roles=(0, 1), issuer=0)
    paces = [1.0] * (3 * blocks - 1) + [SLOW]
    assert run_staged(form, (16 // blocks, 1, 1), Staged(paces)).grants == 16 // blocks - 1


def test_decoded_copy_needs_its_own_protection():
    def keep_a_copy(load):
        """Lane 0 of each block's first warp stores a word that its other warps read."""
        if str(load.results[0].type) == "i128":
            b = Builder.before(load)
            copy = b.expr("llvm.mlir.addressof", [], "!llvm.ptr<3>", global_name="@names")
            thread = b.expr("nvvm.read.ptx.sreg.tid.x", [], "i32")
            with b.when(thread.eq(0)):
                b.op("llvm.store", [thread, copy])
            with b.when(thread >= 32):
                b.expr("llvm.load", [copy], "i32", volatile_="unit")

    form = Form(cluster=PAIR, roles=(0, 1), issuer=0)
    copying = broken(form, "llvm.load", keep_a_copy)
    assert rule_broken(form, (8, 1, 1), Staged([1.0] * 5 + [SLOW]), copying) == "shared-race"


@pytest.mark.parametrize("latency", [0.0, 1e6], ids=["instant", "late"])
def test_response_read_word_by_word(latency):
    def read_a_word_first(load):
        Builder.before(load).expr("llvm.load", unwrapped(load.operands), "i32", volatile_="unit")

    def arm_after_the_request(arm):
        if str(arm.operands[0].type) == "!llvm.ptr<7>":
            arm.move_after(next(op for op in arm.block.operations if "try.cancel" in op.name))

    form, schedule = Form(cluster=PAIR), lambda: Staged(latency=latency)
    run_staged(form, (3, 2, 2), schedule())
    run_staged(
        form,
        (3, 2, 2),
        schedule(),
        broken(form, "nvvm.mbarrier.arrive.expect_tx", arm_after_the_request),
    )
    piecemeal = broken(form, "llvm.load", read_a_word_first)
    assert rule_broken(form, (3, 2, 2), schedule(), piecemeal) == "opaque-response"


@pytest.mark.parametrize("strategy", ["clc", "atomic", "static"])
def test_bound_that_the_previous_kernel_writes(strategy):
    form = Form(strategy, roles=(1, 1), has_tile_count=True, dependent_launch=True)
    tally = Tally(form, (9, 1, 1), columns=7)
    tally.run(form.simulator(), workers=1)
    assert (tally.hits > 0).sum(axis=-1).ravel().tolist() == [7, 7]
    with pytest.raises(RuleError, match=r"reads argument 2.*\[dependent-launch\]"):
        tally.run(broken(form, "nvvm.griddepcontrol", erase))


PAIRED_STEPS = """
    "clc.persistent_loop"() ({{
    ^bb0(%x: index, %y: index, %z: index):
      %own = gpu.cluster_block_id x
      %pair = arith.subi %x, %own : index
      %early = arith.cmpi ult, {decided_by}, %c3 : index
      %steps = arith.select %early, %c3, %c2 : index
      scf.for %i = %c0 to %steps step %c1 {{
        nvvm.cluster.arrive
        nvvm.cluster.wait
      }}
      %real = arith.cmpi ult, %x, %tiles : index
      %counts = arith.andi %real, %first : i1
      scf.if %counts {{ %old = memref.atomic_rmw addi %i1, %out[%x] : (i32, memref<?xi32>) -> i32 }}
      "clc.yield"() : () -> ()
    }}) : () -> ()
"""


def test_pair_that_spans_two_groups(kernel):
    def steps(decided_by):
        return kernel(
            PAIRED_STEPS.format(decided_by=decided_by),
            "%out: memref<?xi32>, %tiles: index",
            cluster=2,
        )

    padded = steps("%pair")
    for tiles in (1, 3, 6, 121):
        assert (padded.run(np.zeros(tiles, np.int32), tiles, grid=tiles + tiles % 2) == 1).all()
    with pytest.raises(RuleError, match=r"deadlock"):
        steps("%x").run(np.zeros(6, np.int32), 6, grid=6, workers=1)


@pytest.mark.parametrize("strategy", ["atomic", "clc-standin"])
def test_counter_is_clean_for_a_replay(strategy):
    form = Form(strategy)
    simulator = form.simulator()
    for seed, tiles in enumerate([10, 7, 10, 10]):
        Tally(form, (tiles, 1, 1)).run(simulator, workers=2, seed=seed)
    never_reset = broken(form, "llvm.store", lambda op: "syncscope" in op.attributes and op.erase())
    assert rule_broken(form, (10, 1, 1), Staged(), never_reset) == "dirty-counter"


def test_failure_does_not_mean_that_no_work_is_left():
    grid = run_staged(Form(), (12, 1, 1), Staged(failing=[2]), workers=2)
    assert (grid.early_failures, grid.started, grid.grants) == (1, 3, 9)
