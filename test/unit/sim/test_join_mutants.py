"""Each fence, barrier and count of a join is removed or altered in turn, and must be missed."""

import re

import pytest
from mutants import ORIGINAL, Mutation, operand, plant, relax_cluster_arrive, remove
from planned_kernels import problem, text

from clc_passes.compiler import pipeline, source
from clc_passes.dialect.kernel import kernels_in, parameters
from clc_passes.dialect.parameters import signature_of
from clc_passes.hardware.targets import find_target
from clc_passes.ir.builder import Builder
from clc_passes.ir.traversal import descendants, ops_of
from clc_passes.sim import RuleError, Simulator

FORMS = {
    "block": {"threads": 2},
    "pair": {"threads": 2, "is_wide": True},
    "cluster": {"threads": 2, "cluster": 2},
    "role": {"threads": 32, "options": "warps = array<i32: 0, 1>"},
}
TARGET = find_target("sm_90")


def narrow(op):
    op.attributes["syncscope"] = Builder.before(op).string("block")


RACE, COUNT = "global-race", "dirty-counter global-race"
MUTATIONS = [
    Mutation(r"llvm\.fence", "remove", remove, RACE),
    Mutation(r"llvm\.fence|llvm\.atomicrmw", "block scope", narrow, RACE),
    Mutation(r"nvvm\.barrier", "remove", remove, RACE),
    Mutation(r"cluster\.arrive", "remove with its wait", remove, RACE, ops=2),
    Mutation(r'cluster\.arrive"', "relaxed", relax_cluster_arrive, RACE),
    Mutation(r"llvm\.atomicrmw", "count nothing", operand(1, lambda it: 0), "wrong-join"),
    Mutation(r"llvm\.atomicrmw", "count twice", operand(1, lambda it: 2), COUNT),
    Mutation(r"llvm\.store.*ordering = 2", "remove", remove, COUNT),
]


def with_mutants(form):
    """Under `grid`, the join alone synchronises. The first of the `starts` picks a mutant."""
    module = source.parse(text(is_ragged=False, **form))
    pipeline.lower(module, TARGET, "grid")
    [kernel] = kernels_in(module)
    mutants = []
    for op in descendants(kernel):
        line = (
            "" if len(op.regions) else op.get_asm(print_generic_op_form=True, use_local_scope=True)
        )
        for mutation in (it for it in MUTATIONS if re.search(it.pattern, line)):
            row = ops_of(op.block)
            mutants.append((mutation, line, row[row.index(op) :][: mutation.ops]))
    builder = Builder.at_start(kernel.regions[0].blocks[0], kernel.location)
    chosen = builder.expr("memref.load", [parameters(kernel)[0], builder.const(0, "index")], "i32")
    conditions = [chosen.eq(number) for number in range(len(mutants))]
    for is_chosen, (mutation, _, ops) in zip(conditions, mutants, strict=True):
        for op in ops:
            plant(op, is_chosen, mutation.mutate)
    lowered = module.get_asm(enable_debug_info=True, print_generic_op_form=True)
    return Simulator(lowered, signature_of(kernel), TARGET), [it[:2] for it in mutants]


@pytest.mark.parametrize("name", FORMS)
def test_every_mutant_breaks_its_rule(name):
    form = FORMS[name]
    simulator, mutants = with_mutants(form)
    blocks = form.get("cluster", 1)

    def broken_rule(mutant, seed):
        workers = 2 if "is_wide" in form and seed % 4 else 11
        arguments, _ = problem([900] * blocks, form["threads"])
        arguments[0][0] = mutant
        try:
            options = {"grid": blocks, "workers": workers, "seed": seed, "schedules": 1}
            report = simulator.explore(*arguments, **options)
        except RuleError as error:
            return error.rule
        return next((it.rule for it in report.warnings), None)

    assert len(mutants) >= 10
    missed = [
        f"{number} {mutation.name}: {line} {broken_rule(number, 0)}"
        for number, (mutation, line) in enumerate(mutants)
        if not any(broken_rule(number, seed) in mutation.rules.split() for seed in range(8))
    ]
    assert missed == []
    assert {broken_rule(ORIGINAL, seed) for seed in range(4)} == {None}
