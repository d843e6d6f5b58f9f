"""The native side of `global_races.touch`, for the accesses at which no two threads meet."""

from ...ir.bindings import UPSTREAM
from ...ir.builder import Builder, Expr, Exprs
from ..engine.meter import Meter
from ..engine.shadow import STAMPS, STRENGTH, THREAD_SHIFT, THREADS, TIME_SHIFT, WRITES, Shadow
from .jit import ir, new_context

_WORD = 8
_PARAMETERS = ("!llvm.ptr", "!llvm.ptr", "i64", "i64", "i64", "i64")


def recorder_text() -> str:
    """`sim.record`, which stamps an access, or says that the engine must look at it."""
    with new_context(), ir.Location.unknown() as location:
        module = ir.Module.create()
        b = Builder(location, ir.InsertionPoint(module.body))
        function = b.op(
            "llvm.func",
            regions=1,
            sym_name=b.string("sim.record"),
            function_type=f"!llvm.func<i1 ({', '.join(_PARAMETERS)})>",
            linkage="#llvm.linkage<internal>",
        )
        body = b.block(function, _PARAMETERS)
        with b.at(body):
            b.op("llvm.return", [_record(b, *b.wrap(body.arguments))])
        passes = "builtin.module(convert-scf-to-cf,convert-arith-to-llvm,convert-cf-to-llvm)"
        UPSTREAM.submodule("passmanager").PassManager.parse(passes).run(module.operation)
        return str(function)


def _record(
    b: Builder, shadow: Expr, meter: Expr, number: Expr, address: Expr, size: Expr, tag: Expr
) -> Expr:
    def load(pointer: Expr, offset: int, type_: str = "i64") -> Expr:
        return b.expr("llvm.load", [b.offset(pointer, offset)], type_)

    def field(pointer: Expr, struct: type, name: str, type_: str = "i64") -> Expr:
        return load(pointer, getattr(struct, name).offset, type_)

    def number_of(stamp: Expr) -> Expr:
        return stamp >> THREAD_SHIFT & THREADS - 1

    def is_recent(stamp: Expr) -> Expr:
        return stamp >> TIME_SHIFT >= field(meter, Meter, "start")

    def is_own(stamp: Expr) -> Expr:
        return number_of(stamp).eq(number) & is_recent(stamp)

    def is_near(stamp: Expr) -> Expr:
        agent = number_of(stamp) - field(meter, Meter, "first_number")
        return (agent < field(meter, Meter, "threads")) & is_recent(stamp)

    def may_race(other: Expr) -> Expr:
        conflicts = ((own | other) & WRITES).ne(0) & (own & other & STRENGTH).ne(STRENGTH)
        return other.ne(0) & conflicts & is_own(other).eq(0)

    def visit(state: Exprs) -> tuple[Expr, Exprs]:
        granule = state[0]
        row = b.offset(field(shadow, Shadow, "address", "!llvm.ptr"), granule * STAMPS * _WORD)
        write, latest, spare = (load(row, index * _WORD) for index in range(STAMPS))
        meets = may_race(write) | may_race(latest) | may_race(spare)
        with b.when(meets.eq(0)):
            keeps_spare = is_near(latest) & spare.ne(0) & is_near(spare).eq(0)
            spare = (latest.eq(0) | is_own(latest) | keeps_spare).select(spare, latest)
            is_shared = (own & (WRITES | STRENGTH)).ne(WRITES)
            none = b.const(0, "i64")
            pairs = (write, own), (own, none), (spare, none)
            for index, pair in enumerate(pairs):
                b.op("llvm.store", [is_shared.select(*pair), b.offset(row, index * _WORD)])
        return meets.eq(0) & (granule + 1 < end), [granule + 1, meets]

    own = tag | number << THREAD_SHIFT | field(meter, Meter, "time") << TIME_SHIFT
    shift = field(shadow, Shadow, "shift")
    first = address - field(shadow, Shadow, "start") >> shift
    end, edges = first + (size >> shift), address | size
    may_release = (tag & STRENGTH).ne(0) & field(meter, Meter, "has_releases").ne(0)
    is_usual = (edges >> shift << shift).eq(edges) & size.ne(0) & may_release.eq(0)
    yes = b.const(1, "i1")
    return b.update_if(is_usual, lambda: b.repeat([first, yes], visit)[1:], [yes])[0]
