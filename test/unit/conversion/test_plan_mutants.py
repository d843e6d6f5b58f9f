"""Each fence, barrier and count of a plan is removed or altered in turn, and must be missed."""

import re

import numpy as np
import pytest
from mutants import ORIGINAL, Mutation, operand, plant, relax_cluster_arrive, remove

from clc_passes.compiler import pipeline, source
from clc_passes.dialect.kernel import kernels_in, parameters
from clc_passes.dialect.parameters import signature_of
from clc_passes.hardware.targets import find_target
from clc_passes.ir.builder import Builder
from clc_passes.ir.traversal import descendants, ops_of, users
from clc_passes.sim import RuleError, Simulator
from clc_passes.sim.models import registers
from tools.planned_kernels import problem, text

FORMS = {
    "block": {"threads": 2},
    "pair": {"threads": 2, "is_wide": True},
    "cluster": {"threads": 2, "cluster": 2},
    "histogram": {"threads": 4, "is_ragged": True},
    "tickets": {"threads": 2},
    "role": {"threads": 32, "options": "warps = array<i32: 0, 1>"},
}
TARGET = find_target("sm_90")


def narrow(op):
    op.attributes["syncscope"] = Builder.before(op).string("block")


RACE = "global-race shared-race absent-block"
COUNT = f"dirty-counter wrong-join endless-loop deadlock out-of-bounds {RACE}"
# A maximum changes only the speed, and so does the scope of an atomic that only resets a count.
ADDITION, USED = r"llvm\.atomicrmw.*bin_op = 1 ", "used.*"
MUTATIONS = [
    Mutation(r"llvm\.fence", "remove", remove, RACE),
    Mutation(r"llvm\.fence", "block scope", narrow, RACE),
    Mutation(USED + ADDITION, "block scope", narrow, RACE),
    Mutation(r"nvvm\.barrier", "remove", remove, RACE),
    Mutation(r"cluster\.arrive", "remove with its wait", remove, RACE, ops=2),
    Mutation(r'cluster\.arrive"', "relaxed", relax_cluster_arrive, RACE),
    Mutation(ADDITION, "count nothing", operand(1, lambda it: 0), COUNT),
    Mutation(ADDITION, "count twice", operand(1, lambda it: it * 2), COUNT),
    Mutation(r"llvm\.store.*ordering = 2", "remove", remove, COUNT),
]


def with_mutants(name):
    """Under `grid`, the plan alone synchronises. The last of the `starts` picks a mutant."""
    form = FORMS[name]
    module = source.parse(text(**{"is_ragged": False} | form))
    pipeline.lower(module, TARGET, "grid")
    [kernel] = kernels_in(module)
    ops, mutants = descendants(kernel), []
    # Tickets and a histogram each end at a barrier. The join follows.
    ends = [at + 1 for at, op in enumerate(ops) if op.name.startswith("nvvm.barrier")]
    parts = {"tickets": ops[: ends[0]], "cluster": ops, "role": ops} if ends else {name: ops}
    for op in ops[ends[0] : ends[1]] if name == "histogram" else parts.get(name) or ops[ends[0] :]:
        line = (
            "" if len(op.regions) else op.get_asm(print_generic_op_form=True, use_local_scope=True)
        )
        line = "used " * any(map(users, op.results)) + line
        for mutation in (it for it in MUTATIONS if re.search(it.pattern, line)):
            row = ops_of(op.block)
            mutants.append((mutation, line, row[row.index(op) :][: mutation.ops]))
    builder = Builder.at_start(kernel.regions[0].blocks[0], kernel.location)
    starts = parameters(kernel)[0]
    last = builder.expr("memref.dim", [starts, builder.const(0, "index")], "index") - 1
    chosen = builder.expr("memref.load", [starts, last], "i32")
    conditions = [chosen.eq(number) for number in range(len(mutants))]
    for is_chosen, (mutation, _, ops) in zip(conditions, mutants, strict=True):
        for op in ops:
            plant(op, is_chosen, mutation.mutate)
    lowered = module.get_asm(enable_debug_info=True, print_generic_op_form=True)
    return Simulator(lowered, signature_of(kernel), TARGET), [it[:2] for it in mutants]


@pytest.mark.parametrize("name", FORMS)
def test_every_mutant_breaks_its_rule(monkeypatch, name):
    form = FORMS[name]
    if name in ("tickets", "histogram"):
        for models in (registers.FIXED, registers.OPS):
            monkeypatch.setitem(models, "nvvm.read.ptx.sreg.nsmid", lambda *_: 1)
    simulator, mutants = with_mutants(name)
    blocks = form.get("cluster", 1)

    def broken_rule(mutant, seed):
        workers = (2, 11, 20, 2)[seed % 4]
        lengths = [3 if name == "tickets" else 2000] * blocks
        if "is_ragged" in form and seed % 8 > 5:  # Few short rows draw tickets within the plan.
            lengths, workers = [3], 11
        elif "is_ragged" in form:
            lengths = [3] * 100 + [0, 900] * (seed % 2) + [200] * (seed % 2)
        arguments, _ = problem(lengths, form["threads"])
        arguments[0] = np.append(arguments[0], np.int32(mutant))
        try:
            options = {"grid": len(lengths), "workers": workers, "seed": seed, "schedules": 1}
            report = simulator.explore(*arguments, **options, max_steps=2**18)
        except RuleError as error:
            return error.rule
        return next((it.rule for it in report.warnings), None)

    assert len(mutants) >= 5
    missed = [
        f"{number} {mutation.name}: {broken_rule(number, 0)}: {line}"
        for number, (mutation, line) in enumerate(mutants)
        if not any(broken_rule(number, seed) in mutation.rules.split() for seed in range(8))
    ]
    assert not missed, "\n".join(missed)
    assert {broken_rule(ORIGINAL, seed) for seed in range(4)} == {None}
