"""Bundles the analyses that are needed to prove that one role's tile may be cut."""

import itertools
from collections.abc import Callable, Iterable

from ...dialect.kernel import cluster_size
from ...ir.bindings import Block, Operation, Value, unwrapped
from ...ir.symbols import Callees
from ...ir.traversal import ops_of, own_name
from ..code import KernelCode
from ..control_flow import blocks_before
from ..dependence import Dependence, Walk
from ..effects import Effect
from ..flow import is_carried
from ..footprints import Footprints
from ..grid_ids import grid_id
from ..placement import enclosing
from ..reductions import terms
from ..reductions.lifting import Lifter, Vocabulary
from ..reductions.terms import Term
from ..slices import Slices
from ..uniformity import Uniformity

_MOST_CONDITIONS = 10


class TileAnalysis:
    """Caches its answers, so build a new one after any change to the kernel."""

    def __init__(
        self,
        kernel: Operation,
        loop: Operation,
        warp_size: int,
        can_copy: Callable[[Operation], bool],
    ) -> None:
        self.loop, self.code = loop, KernelCode(kernel, Callees(kernel.parent))
        self.dependence = Dependence(self.code)
        self.memory, self.footprints = self.dependence.memory, Footprints(self.dependence)
        self.threads = Uniformity(self.dependence, warp_size)
        self.slices = Slices(self.dependence, can_copy)
        self.vocabulary = Vocabulary(self.footprints)
        self.lifter = Lifter(self.vocabulary)
        """Lifts values that depend on no carried value."""

    def freeze(self) -> None:
        """Record the answers of `is_pure`, so that it still works while the kernel is rewritten."""
        ops = (op for op in self.code.own if not len(op.regions) and len(op.results) == 1)
        self._pure = {unwrapped(op.results)[0] for op in ops if self.footprints.only_computes(op)}

    def is_pure(self, value: Value) -> bool:
        return value in self._pure

    def within(self, op: Operation) -> list[Operation]:
        """`op` and the ops around it, up to the tile's top level."""
        return enclosing(op, self.loop)

    def before(self, op: Operation) -> list[Operation]:
        """The ops that precede `op` in its own block and in the enclosing ones, in order."""
        found = []
        for place in reversed(self.within(op)):
            ops = ops_of(place.block)
            found += ops[: ops.index(place)]
        return found

    def in_earlier_blocks(self, op: Operation) -> list[Operation]:
        blocks = blocks_before([self.within(op)[-1].block])
        return [it for block in blocks for it in ops_of(block)]

    def conditions_of(self, block: Block) -> list[Value]:
        """The conditions within the tile that decide whether `block` runs."""
        found: list[Value] = []
        pending, seen = [block], {block}
        while pending:
            for control in self.dependence.flow.controls(pending.pop()):
                if control.op != self.loop:
                    found += control.conditions
                    pending += {control.within} - seen
                    seen.add(control.within)
        return found

    def exclude(self, one: Operation, other: Operation) -> bool:
        """Whether the branches around two ops let no tile run both."""
        both = terms.make("and", self._guard(one), self._guard(other))

        def is_logic(term: Term) -> bool:
            return term.operator in ("and", "or", "xor", "select")

        found = terms.subterms(both, within=is_logic)
        atoms = [it for it in found if not is_logic(it) and it.number is None]
        settings = itertools.product((terms.TRUE, terms.FALSE), repeat=len(atoms))
        return len(atoms) <= _MOST_CONDITIONS and all(
            terms.rewrite(both, dict(zip(atoms, it, strict=True))) is terms.FALSE for it in settings
        )

    def _guard(self, op: Operation) -> Term:
        guard = terms.TRUE
        for inner, branch in itertools.pairwise(self.within(op)):
            if own_name(branch) == "scf.if":
                test = self.lifter.term(unwrapped(branch.operands)[0])
                is_first = inner.block == branch.regions[0].blocks[0]
                guard = terms.make("and", guard, test if is_first else terms.negation(test))
        return guard

    def beside(self, op: Operation, loop: Operation, effects: Effect) -> list[Operation]:
        """The parts of `op` that have `effects`, and that may run in the same tile as `loop`."""
        inside = set(self.code.called)
        found = self.footprints.accesses(op, effects)
        return [it for it in found if not self.exclude(op if it in inside else it, loop)]

    def follows_worker(self, values: Iterable[Value], blocks: Iterable[Block] = ()) -> bool:
        """Whether the values, or whether `blocks` run, may depend on the worker or on timing."""
        walk = Walk(with_shared=True, stops_at=is_carried)
        effects = map(self.footprints.own_effects, self.dependence.sources(walk, values, blocks))
        changing = Effect.OBSERVES | Effect.BY_WORKER
        return any(it & changing for it in effects) or any(map(is_carried, walk.values))

    def differs_in_cluster(self, values: list[Value]) -> bool:
        """Whether the values may differ between a cluster's blocks, which all get the same cuts."""
        axes = [axis for axis, size in enumerate(cluster_size(self.code.kernel)) if size > 1]
        if not axes:
            return False
        walk, tile = Walk(with_control=False), unwrapped(self.loop.regions[0].blocks[0].arguments)
        for op in self.dependence.sources(walk, values):
            if found := grid_id(op):
                if found.meaning == "block" and found.axis in axes:
                    return True
            elif Effect.IN_CLUSTER in self.code.effects[op]:
                return True
        return any(tile[axis] in walk.values for axis in axes)
