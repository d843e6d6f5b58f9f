"""Instructions that the lanes of a warp run together."""

from ...models import matrices, unknowns, warps
from ..code import joined
from ..step import Step
from ..syntax import PRED, U32
from .memory import SHARED
from .registry import translates


@translates("shfl.sync")
def shuffle(s: Step) -> None:
    kind, type_ = s.need("up", "down", "bfly", "idx"), s.take_type("b32")
    d, value, offset, clamp, mask = s.operands(5)
    operands = [s.steer(mask), s.move(value, type_), s.read(offset, U32), s.read(clamp, U32)]
    results = s.op("nvvm.shfl.sync", operands, 32, 1, kind=kind, return_value_and_is_valid=True)
    for result, bits in zip(s.pair(d), results, strict=True):
        s.write(result, bits)


@translates("vote.sync")
def vote(s: Step) -> None:
    kind, type_ = s.need("all", "any", "uni", "ballot"), s.take_type("pred", "b32")
    d, predicate, mask = s.operands(3)
    bits = s.move(predicate, PRED)
    if (is_unknown := s.is_unknown(bits, PRED)) is not None:
        [guess] = s.model(unknowns.guess_vote, s.site(), [], [8], when=is_unknown)
        bits = is_unknown.select(guess, bits)
    s.write(d, s.op("nvvm.vote.sync", [s.steer(mask), bits], type_.width, kind=kind)[0])


@translates("match.any.sync", "match.all.sync")
def match(s: Step) -> None:
    type_, (d, value, mask), kind = s.take_type("b32", "b64"), s.operands(3), s.name[6:9]
    widths = (32,) if kind == "any" else (32, 1)
    results = s.op("nvvm.match.sync", [s.steer(mask), s.read(value, type_)], *widths, kind=kind)
    for result, bits in zip(s.pair(d), results, strict=False):
        s.write(result, bits)


@translates("redux.sync")
def reduce(s: Step) -> None:
    kind = s.need("add", "min", "max", "and", "or", "xor")
    type_, (d, source, mask) = s.take_type("b32", "u32", "s32", "f32"), s.operands(3)
    value = s.read(source, type_)
    if type_.is_float:
        kind += "imumf" if s.take("NaN") else "numf"
        value = value & 0x7FFFFFFF if s.take("abs") else value
    elif kind in ("min", "max") and not type_.is_signed:
        kind = f"u{kind}"
    types = ("f32" if type_.is_float else "i32",)
    s.write(d, s.op("nvvm.redux.sync", [value, s.steer(mask)], 32, kind=kind, types=types)[0])


@translates("elect.sync")
def elect(s: Step) -> None:
    d, mask = s.operands(2)
    lane, is_elected = s.pair(d)
    [answer] = s.model(warps.elect_lane, s.site(), [s.steer(mask)], [32])
    s.write(lane, answer >> 1)
    s.write(is_elected, answer.resize(1))


@translates("activemask")
def active_mask(s: Step) -> None:
    s.need("b32")
    s.write(s.operands(1)[0], s.model(warps.active_mask, s.site(), [], [32])[0])


@translates("bar.warp.sync")
def synchronise(s: Step) -> None:
    s.op("nvvm.bar.warp.sync", [s.steer(s.operands(1)[0], what="a barrier")])


@translates("ldmatrix", "stmatrix")
def load_or_store_matrices(s: Step) -> None:
    s.ignore("sync", "aligned")
    is_store = s.name == "stmatrix"
    shape = s.need("m8n8", "m16n8" if is_store else "m16n16")
    s.need("b16" if shape == "m8n8" else "b8")
    count = int(s.need("x1", "x2", "x4")[1]) * (2 if shape == "m16n16" else 1)
    s.take(*SHARED)
    site = matrices.site_for(s.site(), is_store, shape, count, bool(s.take("trans")))
    s.unit.objects.append(site)
    first, second = s.operands(2)
    if is_store:
        data = joined([s.move(it, U32) for it in s.items(second, count)])
        s.model(matrices.store, site, [s.address(first, True), data])
    else:
        [data] = s.model(matrices.load, site, [s.address(second, True)], [32 * count])
        for result, word in zip(s.items(first, count), data.split(count), strict=True):
            s.write(result, word)


@translates("movmatrix.sync.aligned.m8n8.trans.b16")
def transpose(s: Step) -> None:
    d, source = s.operands(2)
    s.write(d, s.model(matrices.transpose, s.site(), [s.move(source, U32)], [32])[0])
