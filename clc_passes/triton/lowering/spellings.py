"""The protocol's ops as inline PTX, where the LLVM in Triton 3.6 has no intrinsic for them."""

from ...ir.asm import Asm
from ...ir.bindings import Operation, unwrapped
from ...ir.builder import Builder
from ...ir.traversal import attribute, descendants, replace_op

_REMOTE = "!llvm.ptr<7>"
_SYNC_RESTRICT = {
    "release": "fence.proxy.async::generic.release.sync_restrict::shared::cta.cluster;",
    "acquire": "fence.proxy.async::generic.acquire.sync_restrict::shared::cluster.cluster;",
}
_FENCES = {
    "nvvm.fence.proxy": "fence.proxy.async.shared::cta;",
    "nvvm.fence.mbarrier.init": "fence.mbarrier_init.release.cluster;",
}
# The text, and the ordering of an op that is not relaxed.
_MBARRIERS = {
    "nvvm.mbarrier.arrive": ("mbarrier.arrive.{} _, [$barrier];", "release"),
    "nvvm.mbarrier.arrive.expect_tx": (
        "mbarrier.arrive.expect_tx.{} _, [$barrier], $value;",
        "release",
    ),
    "nvvm.mbarrier.complete_tx": ("mbarrier.complete_tx.{} [$barrier], $value;", "relaxed"),
    "nvvm.mbarrier.try_wait": ("mbarrier.try_wait.parity.{} $done, [$barrier], $value;", "acquire"),
}


def spell_as_ptx(module: Operation) -> None:
    for op in descendants(module):
        if op.name == "gpu.shuffle":
            _spell_for_amd(op)
        elif (assembly := _assembly(op)) is not None:
            builder = Builder.before(op)
            replace_op(op, [it.value for it in assembly.emit(builder, *builder.wrap(op.operands))])


def _spell_for_amd(shuffle: Operation) -> None:
    builder = Builder.before(shuffle)
    value, lane, _ = builder.wrap(shuffle.operands)
    found = builder.expr("rocdl.ds_bpermute", [lane * 4, value], "i32")
    replace_op(shuffle, [found.value, builder.const(1, "i1").value])


def _assembly(op: Operation) -> Asm | None:
    if op.name in _FENCES:
        return Asm(_FENCES[op.name])
    if op.name == "nvvm.fence.proxy.sync_restrict":
        return Asm(_SYNC_RESTRICT[_case(op, "order")])
    if op.name not in _MBARRIERS:
        return None
    text, ordering = _MBARRIERS[op.name]
    types = [str(it.type) for it in unwrapped(op.operands)]
    if getattr(attribute(op, "relaxed"), "value", False):
        ordering = "relaxed"
    space = "cluster" if types[0] == _REMOTE else "cta"
    return Asm(
        text.format(f"{ordering}.{_case(op, 'scope')}.shared::{space}.b64"),
        dict(zip(("barrier", "value"), types, strict=False)),
        {"done": "i1"} if len(op.results) else {},
    )


def _case(op: Operation, name: str) -> str:
    """Of an attribute that prints as `#nvvm.mem_scope<cta>`."""
    return str(op.attributes[name]).partition("<")[2].removesuffix(">")
