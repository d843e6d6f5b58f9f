"""Puts altered copies of ops into a kernel, where a value picks the one that runs."""

from collections.abc import Callable
from typing import NamedTuple

from clc_passes.ir.bindings import unwrapped
from clc_passes.ir.builder import Builder

ORIGINAL = -1


def remove(op):
    op.erase()


def operand(index, change):
    def mutate(op):
        builder = Builder.before(op)
        op.operands[index] = builder.coerce(change(builder.wrap(op.operands)[index])).value

    return mutate


def relax_cluster_arrive(op):
    Builder.before(op).op("nvvm.cluster.arrive.relaxed")
    op.erase()


class Mutation(NamedTuple):
    pattern: str
    """Picks the ops, by their text."""
    name: str
    mutate: Callable
    rules: str
    """Some run must break one of these rules."""
    ops: int = 1
    """How many ops in a row it changes."""


def plant(op, is_chosen, mutate):
    """Run a mutated copy in the place of `op`, if `is_chosen`."""
    builder = Builder.before(op)
    branch = builder.op("scf.if", [is_chosen], [it.type for it in op.results], regions=2)
    for old, new in zip(op.results, branch.results, strict=True):
        old.replace_all_uses_with(new)
    with builder.at(builder.block(branch)):
        copy = op.clone(builder.ir.InsertionPoint(branch.regions[0].blocks[0])).operation
        builder.op("scf.yield", unwrapped(copy.results))
    with builder.at(builder.block(branch, region=1)):
        builder.move_here([op])
        builder.op("scf.yield", unwrapped(op.results))
    mutate(copy)
