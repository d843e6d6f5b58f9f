"""Each synchronising op of the lowered loop is removed or altered in turn, and must be missed."""

import itertools
import re

import pytest
from loop_forms import Form, Tally

from clc_passes.ir.bindings import unwrapped
from clc_passes.ir.builder import Builder
from clc_passes.ir.traversal import descendants, replace_op
from clc_passes.sim import RuleError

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


def remove(op):
    op.erase()


def repeat(op):
    op.clone(Builder.before(op).ir.InsertionPoint(op))


def operand(index, change):
    def mutate(op):
        builder = Builder.before(op)
        op.operands[index] = builder.coerce(change(builder.wrap(op.operands)[index])).value

    return mutate


def relax(op):
    op.attributes["relaxed"] = Builder.before(op).attribute("true")


def narrow_scope(op):
    op.attributes["scope"] = Builder.before(op).attribute("#nvvm.mem_scope<cta>")


def drop_multicast(op):
    del op.attributes["multicast"]


def relax_cluster_arrive(op):
    Builder.before(op).op("nvvm.cluster.arrive.relaxed")
    op.erase()


def remove_cluster_barrier(op):
    ops = [it.operation for it in op.block.operations]
    ops[ops.index(op) + 1].erase()
    op.erase()


def remove_wait(op):
    replace_op(op, [Builder.before(op).const(1, "i1").value])


def wait_once(op):
    unwrapped(op.results)[0].replace_all_uses_with(Builder.before(op).const(1, "i1").value)


# Which ops, by a pattern in their text, and what is done to them.
MUTATIONS = [
    (
        r"nvvm\.(fence|bar|cluster\.|mbarrier\.(init|arrive))|try\.cancel|st\.async",
        "remove",
        remove,
    ),
    (r"gpu\.barrier|llvm\.store.*(atomic|ordering = 2)", "remove", remove),
    (r"mbarrier\.arrive|try\.cancel|st\.async", "repeat", repeat),
    (r"mbarrier\.init\W+%", "count + 1", operand(1, lambda count: count + 1)),
    (r"mbarrier\.init\W+%", "count - 1", operand(1, lambda count: count - 1)),
    (r"expect_tx", "no bytes", operand(1, lambda size: 0)),
    (r"expect_tx", "half the bytes", operand(1, lambda size: size // 2)),
    (r"expect_tx", "twice the bytes", operand(1, lambda size: size * 2)),
    (r"try_wait", "remove", remove_wait),
    (r"try_wait", "no loop", wait_once),
    (r"try_wait", "other parity", operand(1, lambda parity: parity ^ 1)),
    (r"try_wait", "parity 0", operand(1, lambda parity: 0)),
    (r"try_wait", "parity 1", operand(1, lambda parity: 1)),
    (r"(try_wait|mbarrier\.arrive)(?!.*relaxed = true)", "relaxed", relax),
    # A block's arming of its own barrier is left out: without multicast either scope is right.
    (r"(try_wait.*<cluster>|mbarrier\.arrive.*<cluster>.*ptr<7>)", "block scope", narrow_scope),
    (r"try\.cancel.*multicast", "unicast", drop_multicast),
    (r'cluster\.arrive"', "relaxed", relax_cluster_arrive),
    (r"cluster\.arrive", "remove with its wait", remove_cluster_barrier),
]


def mutants(form):
    original = form.lowered()
    for index, op in enumerate(descendants(original)):
        text = "" if len(op.regions) else op.get_asm(print_generic_op_form=True)
        for pattern, name, mutate in MUTATIONS:
            if re.search(pattern, text):
                module = form.lowered()
                mutate(descendants(module)[index])
                yield f"{name}: {text}", module


def is_caught(form, module, seeds=32):
    """By a rule alone: the tiles are not counted."""
    simulator = form.simulator(module)
    for seed, (tiles, workers) in itertools.product(
        range(seeds), [(9, 1), (2, 1), (3, 1), (40, 2)]
    ):
        tally = Tally(form, (tiles, 1, 1))
        try:
            simulator.run(
                *tally.arguments, grid=tally.grid, workers=workers, seed=seed, max_steps=100_000
            )
        except RuleError:
            return True
    return False


@pytest.mark.parametrize("name", FORMS)
def test_every_mutant_is_caught(name):
    form = FORMS[name]
    assert not is_caught(form, form.lowered(), seeds=2)
    outcomes = [(mutant, is_caught(form, module)) for mutant, module in mutants(form)]
    assert len(outcomes) >= 2
    assert [mutant for mutant, caught in outcomes if not caught] == []
