"""Makes a Triton kernel record its tiles' times, in the form that `clc-instrument` gives them."""

from ...compiler.isolation import isolated
from ...frontend import RECORD_FIELDS
from ...ir.bindings import Operation
from ...ir.builder import Builder, Expr
from ...ir.traversal import descendants, terminator, users
from . import ttir
from .raising import is_marker

_RECORD_BYTES = 8 * len(RECORD_FIELDS)
_RECORD = """{
.reg .pred %leads; .reg .b32 %word; .reg .b64 %sm, %now;
mov.u64 %now, %globaltimer; mov.u32 %word, %smid; cvt.u64.u32 %sm, %word;
mov.u32 %word, %laneid; setp.eq.u32 %leads, %word, 0;
@%leads red.global.max.s64 [$1], %sm;
@%leads red.global.min.u64 [$1+8], $2;
@%leads red.global.max.s64 [$1+16], %now;
}"""


@isolated
def with_recording(text: str, address: int) -> str:
    """From and to a module in generic form. The records lie at `address`."""
    module = ttir.parse(text)
    kernel = ttir.kernel_in(module)
    loops = [user for op in filter(is_marker, descendants(kernel)) for user in users(op.result)]
    for body in (it.regions[0].blocks for it in loops or [kernel]):
        first = Builder.at_start(body[0], kernel.location)
        start = ttir.inline_assembly(first, "mov.u64 $0, %globaltimer;", [], "i64")
        for end in map(terminator, body):
            if not len(end.successors):
                _record(end, address, start)
    return ttir.to_text(module)


def _record(end: Operation, address: int, start: Expr) -> None:
    builder = Builder.before(end)
    (x, y, z), (width, height, _) = (
        [builder.expr(name, [], "i32", axis=f"{axis} : i32") for axis in range(3)]
        for name in ttir.GRID_READS
    )
    record = (x + width * (y + height * z)).to("i64") * _RECORD_BYTES + address
    ttir.inline_assembly(builder, _RECORD, [record, start], "i64")
