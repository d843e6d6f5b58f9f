"""Turns a copy of a kernel into its planner."""

from collections.abc import Callable

from ..analysis.persistent_kernel import PersistentKernel, analyze
from ..contract.convention import PLAN_PARAMETERS, TILES
from ..contract.plan import PLANNER_SUFFIX, PLANNER_THREADS
from ..dialect.kernel import become_one_block
from ..dialect.plan_ops import PLANNER
from ..hardware.targets import Target
from ..ir.bindings import Operation, unwrapped
from ..ir.builder import Builder
from ..ir.symbols import Callees, symbol_name
from ..ir.traversal import ops_of
from .machines import nvvm
from .machines.base import Machine
from .orders import choose_order
from .planning import planner
from .planning.costs import Costs, Evaluation
from .planning.language import Language
from .schedulers.tile_space import TileSpace, clamped_count


def add_planner(
    kernel: Operation,
    target: Target,
    make_machine: Callable[[Operation, Target], Machine],
    make_language: Callable[[Builder], Language] = Language,
) -> Operation:
    """Put the planner of a kernel, whose loops are not yet lowered, in front of it."""
    builder = Builder.before(kernel)
    copy = builder.copy(kernel, [])
    copy.attributes["sym_name"] = builder.string(symbol_name(kernel) + PLANNER_SUFFIX)
    analyzed = analyze(copy, Callees(kernel.parent), target.warp_size)
    assert analyzed is not None
    machine = make_machine(copy, target)
    lower_planner(analyzed, machine, make_language(machine.builder))
    become_one_block(copy, PLANNER_THREADS)
    copy.attributes[PLANNER] = builder.attribute("unit")
    return copy


def lower_planner(kernel: PersistentKernel, machine: Machine, language: Language) -> None:
    """Replace the kernel's body. It is then launched as one block of `PLANNER_THREADS`."""
    builder, blocks = machine.builder, list(kernel.op.regions[0].blocks)
    old_ops = ops_of(blocks[0])
    costs = Costs(kernel, language)
    added = machine.add_parameters(PLAN_PARAMETERS)
    grid = [added[it] for it in TILES]
    machine.reserve_state(planner.STATE_BYTES)

    def plan() -> None:
        if machine.target.has_clusters:
            nvvm.grid_dependency(builder, "launch_dependents")
        count = None
        if kernel.tile_count is not None:
            (stated,) = unwrapped(kernel.tile_count.operands)
            count = clamped_count(Evaluation(costs, [], grid.__getitem__).value(stated))
        space = TileSpace(machine, grid, count)
        order, splits = choose_order(kernel.options, space), any(it.split for it in kernel.pieces)
        planner.Planner(machine, costs, order, space, added, splits).emit()

    machine.effect("plan", plan)
    builder.op(f"{kernel.op.name.rpartition('.')[0]}.return")
    # Only an op's erasure takes its blocks along, whatever uses they have of each other.
    holder = builder.op("scf.execute_region", regions=1)
    with builder.at(builder.block(holder)):
        builder.move_here(old_ops)
    for block in blocks[1:]:
        block.append_to(holder.regions[0])
    language.discard([holder])
