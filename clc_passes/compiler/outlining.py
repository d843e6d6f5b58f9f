"""Gives each `gpu.launch` a kernel of its own, as upstream's pipeline does."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..dialect.kernel import DYNAMIC_SHARED_MEMORY, kernels_in
from ..dialect.loop import LOOP, expose_symbols, with_regions
from ..ir.bindings import Operation, unwrapped
from ..ir.builder import Builder
from ..ir.symbols import symbol_name
from ..ir.traversal import ancestors, constant, descendants, operand_groups
from .backend import run_pipeline

_MODULE = "@outlined_kernels"
# For each op, the index of the first block argument of `gpu.launch` that it stands for.
_TILE_IDS = {"gpu.block_id": 0, "gpu.cluster_id": 12}
_CLUSTER, _SHARED_MEMORY = slice(7, 10), 10


def outline_launches(launches: list[Operation]) -> None:
    """The kernels of one host module share one `gpu.module`, so that one binary holds them."""
    for launch in launches:
        _read_ids_in_tiles(launch)
        if "module" not in launch.attributes:
            launch.attributes["module"] = Builder.before(launch).attribute(_MODULE)
    for host in dict.fromkeys(map(_host_module, launches)):
        earlier = set(kernels_in(host))
        with loops_open_to_symbols(host):
            run_pipeline(host, "gpu-launch-sink-index-computations,gpu-kernel-outlining")
        outlined = {
            (symbol_name(it.parent), symbol_name(it)): it
            for it in kernels_in(host)
            if it not in earlier
        }
        for op in descendants(host):
            if op.name == "gpu.launch_func" and (path := _callee(op)) in outlined:
                _record_shared_memory(op, outlined[path])


@contextmanager
def loops_open_to_symbols(root: Operation) -> Iterator[None]:
    """Give each loop a second region for a while, so that upstream's passes see its symbols.

    MLIR treats an unregistered op with one region as a symbol table that it cannot read.
    """
    for loop in _loops(root):
        with_regions(loop, count=2)
    yield
    for loop in _loops(root):
        expose_symbols(with_regions(loop, count=1))


def _loops(root: Operation) -> list[Operation]:
    return [op for op in descendants(root) if op.name == LOOP.name]


def _host_module(launch: Operation) -> Operation:
    return next(it for it in ancestors(launch) if it.name == "builtin.module")


def _callee(launch: Operation) -> tuple[str, ...]:
    return tuple(launch.attributes["kernel"].value)


def _read_ids_in_tiles(launch: Operation) -> None:
    """Read the block's index inside the loop. Upstream would read it once, before any tile."""
    arguments = unwrapped(launch.regions[0].blocks[0].arguments)
    has_clusters = any(operand_groups(launch)[_CLUSTER])
    for name in _TILE_IDS if has_clusters else ["gpu.block_id"]:
        for axis, argument in zip("xyz", arguments[_TILE_IDS[name] :], strict=False):
            for user, position in [(it.owner, it.operand_number) for it in argument.uses]:
                if any(outer.name == LOOP.name for outer in ancestors(user)):
                    read = Builder.before(user.operation).expr(
                        name, [], "index", dimension=f"#gpu<dim {axis}>"
                    )
                    user.operands[position] = read.value


def _record_shared_memory(launch: Operation, kernel: Operation) -> None:
    """Copy a launch's size of dynamic shared memory to its kernel, which upstream does not do."""
    for size in map(constant, operand_groups(launch)[_SHARED_MEMORY]):
        if size is not None and size > 0:
            kernel.attributes[DYNAMIC_SHARED_MEMORY] = Builder.before(kernel).attribute(
                f"{size} : i32"
            )
