"""Puts a kernel's whole body into a `clc.persistent_loop`."""

from ..contract.options import LoopOptions
from ..dialect.loop import YIELD, create_loop
from ..ir.bindings import Operation
from ..ir.builder import Builder
from ..ir.traversal import ops_of, terminator


def wrap_in_loop(kernel: Operation, options: LoopOptions) -> Operation:
    """Each return becomes the end of a tile. Returns the new loop."""
    return_name = f"{kernel.name.rpartition('.')[0]}.return"
    entry, *others = kernel.regions[0].blocks
    body = ops_of(entry)
    builder = Builder.at_start(entry, kernel.location)
    loop = create_loop(builder, [], options)
    with builder.at(loop.regions[0].blocks[0]):
        builder.move_here(body)
    for block in others:
        block.append_to(loop.regions[0])
    for end in map(terminator, loop.regions[0].blocks):
        if end.name == return_name:
            Builder.before(end).op(YIELD.name)
            end.erase()
    with builder.at(entry):
        builder.op(return_name)
    return loop
