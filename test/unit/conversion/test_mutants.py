"""Each synchronising op of the lowered loop is removed or altered in turn, and must break its rule.

All mutants of a form are in one kernel, and an argument chooses among them, so it is built once.
"""

import itertools
import re

import pytest
from mutants import ORIGINAL, Mutation, operand, plant, relax_cluster_arrive, remove

from clc_passes.conversion.machines import nvvm
from clc_passes.dialect.kernel import kernels_in, parameters
from clc_passes.ir.bindings import unwrapped
from clc_passes.ir.builder import Builder
from clc_passes.ir.traversal import descendants, ops_of, replace_op
from clc_passes.sim import RuleError
from tools.loop_forms import Form, Tally

PAIR = (2, 1, 1)
FORMS = {
    "block-clc": Form(),
    "block-atomic": Form("atomic", "sm_90", uses_shared_memory=True),
    "block-runs": Form("atomic", "sm_90", uses_shared_memory=True, even_tiles=True),
    "block-static": Form("static", uses_shared_memory=True),
    "cluster-multicast": Form(cluster=PAIR),
    "cluster-forwarding": Form(target="sm_120", cluster=PAIR, stages=3),
    "cluster-atomic": Form("atomic", "sm_90", cluster=PAIR),
    "cluster-runs": Form("atomic", "sm_90", cluster=PAIR, even_tiles=True),
    "cluster-static": Form("static", cluster=PAIR, uses_shared_memory=True),
    "roles-clc": Form(roles=(0, 1), issuer=0),
    "roles-atomic": Form("atomic", "sm_90", roles=(1, 1)),
    "roles-cluster": Form(roles=(1, 1), cluster=PAIR),
}
# The seed, the tiles and the workers of each run.
RUNS = [
    (seed, *shape)
    for seed, shape in itertools.product(range(32), [(9, 1), (2, 1), (4, 1), (24, 2)])
]


def repeat(op):
    op.clone(Builder.before(op).ir.InsertionPoint(op))


def relax(op):
    op.attributes["relaxed"] = Builder.before(op).attribute("true")


def narrow_scope(op):
    op.attributes["scope"] = Builder.before(op).attribute("#nvvm.mem_scope<cta>")


def drop_multicast(op):
    del op.attributes["multicast"]


def whole_proxy_fence(op):
    nvvm.fence_async_proxy(Builder.before(op))
    op.erase()


def remove_wait(op):
    replace_op(op, [Builder.before(op).const(1, "i1").value])


def wait_once(op):
    unwrapped(op.results)[0].replace_all_uses_with(Builder.before(op).const(1, "i1").value)


INIT = r"mbarrier\.init\W+%"
# A thread that does not wait goes on to use a barrier, a slot or a block too early. A slot that
# was never written names a wild tile, whose access may come before the write that it races with.
NO_BARRIER = "mbarrier-lifetime mbarrier-phase shared-race absent-block out-of-bounds"
NO_WAIT = "async-wait mbarrier-phase shared-race absent-block opaque-response out-of-bounds"

MUTATIONS = [
    Mutation(r"fence\.proxy(?!.*acquire)", "remove", remove, "proxy-fence"),
    Mutation(r"sync_restrict.*acquire", "remove", remove, "half-fence"),
    Mutation(r"sync_restrict.*release", "no release", whole_proxy_fence, "proxy-fence"),
    Mutation(rf"fence\.mbarrier|{INIT}", "remove", remove, "mbarrier-lifetime"),
    Mutation(r"nvvm\.barrier|gpu\.barrier", "remove", remove, NO_BARRIER),
    Mutation(r"bar\.warp\.sync", "remove", remove, "shared-race mbarrier-phase"),
    Mutation(r"cluster\.arrive", "remove", remove, "deadlock"),
    Mutation(r"cluster\.wait", "remove", remove, f"divergent-barrier {NO_BARRIER}"),
    Mutation(r"cluster\.arrive", "remove with its wait", remove, NO_BARRIER, ops=2),
    Mutation(r'cluster\.arrive"', "relaxed", relax_cluster_arrive, "shared-race"),
    Mutation(r"mbarrier\.arrive|try\.cancel|st\.async", "remove", remove, "deadlock"),
    Mutation(r"llvm\.store.*(atomic|ordering = 2)", "remove", remove, "dirty-counter"),
    Mutation(r"mbarrier\.arrive", "repeat", repeat, "mbarrier-count mbarrier-phase"),
    Mutation(r"try\.cancel", "repeat", repeat, "one-issuer"),
    Mutation(r"st\.async", "repeat", repeat, "async-wait"),
    Mutation(INIT, "count + 1", operand(1, lambda count: count + 1), "deadlock"),
    Mutation(INIT, "count - 1", operand(1, lambda n: n - 1), "mbarrier-count mbarrier-phase"),
    Mutation(r"expect_tx", "no bytes", operand(1, lambda size: 0), NO_WAIT),
    Mutation(r"expect_tx", "half the bytes", operand(1, lambda size: size // 2), "deadlock"),
    Mutation(r"expect_tx", "twice the bytes", operand(1, lambda size: size * 2), "deadlock"),
    Mutation(r"try_wait", "remove", remove_wait, NO_WAIT),
    Mutation(r"try_wait", "no loop", wait_once, NO_WAIT),
    Mutation(r"try_wait", "other parity", operand(1, lambda it: it ^ 1), f"deadlock {NO_WAIT}"),
    Mutation(r"try_wait", "parity 0", operand(1, lambda parity: 0), f"deadlock {NO_WAIT}"),
    Mutation(r"try_wait", "parity 1", operand(1, lambda parity: 1), f"deadlock {NO_WAIT}"),
    Mutation(
        r"try_wait(?!.*relaxed = true)", "relaxed", relax, "async-wait proxy-fence shared-race"
    ),
    Mutation(r"mbarrier\.arrive(?!.*relaxed = true)", "relaxed", relax, "shared-race proxy-fence"),
    # A block's arming of its own barrier is left out: without multicast either scope is right.
    Mutation(
        r"(try_wait.*<cluster>|mbarrier\.arrive.*<cluster>.*ptr<7>)",
        "block scope",
        narrow_scope,
        "mbarrier-scope",
    ),
    Mutation(r"try\.cancel.*multicast", "unicast", drop_multicast, "deadlock"),
]


def defuse(check):
    """The kernel's own check would speak before the rule does. What it reads must stay in use."""
    builder = Builder.before(check)
    with builder.when(builder.wrap(check.operands)[0].eq(0)):
        builder.op("nvvm.nanosleep", [builder.const(1)])
    check.erase()


def with_mutants(form):
    """The form's simulator, and each mutant's mutation and op. The last argument picks one."""
    module = form.lowered()
    [kernel] = kernels_in(module)
    mutants = []
    for op in descendants(kernel):
        if op.name == "cf.assert":
            defuse(op)
            continue
        text = "" if len(op.regions) else op.get_asm(print_generic_op_form=True)
        for mutation in MUTATIONS:
            if re.search(mutation.pattern, text):
                row = ops_of(op.block)
                mutants.append((mutation, text, row[row.index(op) :][: mutation.ops]))
    builder = Builder.at_start(kernel.regions[0].blocks[0], kernel.location)
    chosen = builder.expr(
        "memref.load", [parameters(kernel)[2], builder.const(0, "index")], "index"
    )
    conditions = [chosen.eq(number) for number in range(len(mutants))]
    for is_chosen, (mutation, _, ops) in zip(conditions, mutants, strict=True):
        for op in ops:
            plant(op, is_chosen, mutation.mutate)
    return form.simulator(module), [(mutation, text) for mutation, text, _ in mutants]


def broken_rule(form, simulator, mutant, run):
    """The tiles are not counted: a rule alone must tell."""
    seed, tiles, workers = run
    tally = Tally(form, (tiles, 1, 1))
    tally.arguments[2][0] = mutant
    try:
        report = simulator.run(
            *tally.arguments, grid=tally.grid, workers=workers, seed=seed, max_steps=100_000
        )
    except RuleError as error:
        return error.rule
    return next((it.rule for it in report.warnings), None)


@pytest.mark.parametrize("name", FORMS)
def test_every_mutant_breaks_its_rule(name):
    form = FORMS[name]
    simulator, mutants = with_mutants(form)
    assert len(mutants) >= 2
    tried, missed = set(), []
    for number, (mutation, text) in enumerate(mutants):
        for run in RUNS:
            tried.add(run)
            if broken_rule(form, simulator, number, run) in mutation.rules.split():
                break
        else:
            missed.append(f"{mutation.name}: {text}")
    assert missed == []
    assert {broken_rule(form, simulator, ORIGINAL, run) for run in tried} == {None}
