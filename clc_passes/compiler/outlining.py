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
# The first of a launch's block arguments for each of these.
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
    """MLIR takes an unregistered op with just one region for a symbol table that it cannot read."""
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
    """Upstream reads them once at the kernel's start, where a worker has no tile yet."""
    arguments = unwrapped(launch.regions[0].blocks[0].arguments)
    has_clusters = any(operand_groups(launch)[_CLUSTER])
    for name, first in list(_TILE_IDS.items())[: 1 + has_clusters]:
        for axis, argument in zip("xyz", arguments[first:], strict=False):
            for user, position in [(it.owner, it.operand_number) for it in argument.uses]:
                if any(outer.name == LOOP.name for outer in ancestors(user)):
                    read = Builder.before(user.operation).expr(
                        name, [], "index", dimension=f"#gpu<dim {axis}>"
                    )
                    user.operands[position] = read.value


def _record_shared_memory(launch: Operation, kernel: Operation) -> None:
    """Upstream records the block size on the kernel, but not this."""
    for size in map(constant, operand_groups(launch)[_SHARED_MEMORY]):
        if size is not None and size > 0:
            kernel.attributes[DYNAMIC_SHARED_MEMORY] = Builder.before(kernel).attribute(
                f"{size} : i32"
            )
