"""Refuses kernels that depend on the launch in a way that their front end has not described."""

import re

from ..dialect.kernel import states_cluster
from ..errors import OpError, Phrase
from ..ir.bindings import EMITTED_DIALECTS, Operation, Value, unwrapped
from ..ir.traversal import defining_op, own_name, users
from .code import KernelCode
from .effects import Effect

_NAMED_AS_ID = re.compile(
    r"(block|cta|cluster|program|work_?group|team|tile|global)s?[._]?(id|idx|index|coord)s?\b"
    r"|grid|\b(bid|pid)\b|num[._]?(blocks|ctas|programs)"
)
_NAMED_AS_CONSTANT = re.compile(r"const|undef|poison|zero")
_INTEGER_TYPES = re.compile(r"([su]?i(16|32|64)|index)|(vector|tuple)<.*\b\w*(i\d\d|index)>")


def check_ops_are_described(code: KernelCode) -> None:
    for op in filter(_may_read_block_id, code.having(Effect.UNKNOWN)):
        raise OpError(
            op,
            "may read the block's index, and would then see the worker and not the tile",
            f"{Phrase.DESCRIBE_OP}, or lower it first",
        )
    if not states_cluster(code.kernel):
        for op in code.having(Effect.IN_CLUSTER):
            cause = "uses a cluster whose shape the kernel does not state"
            raise OpError(op, cause, Phrase.STATE_CLUSTER)


def _may_read_block_id(op: Operation) -> bool:
    """Guess from an undescribed op's name and types whether it reads the block's index.

    Such a read is named like one, or makes integers from at most one constant, its axis.
    """
    dialect, _, name = own_name(op).partition(".")
    used = [it for it in unwrapped(op.results) if users(it)]
    if dialect in EMITTED_DIALECTS or not used or _is_constant(op):
        return False
    is_named_as_id = _NAMED_AS_ID.search(name) is not None
    gives_integers = any(map(_holds_integers, used))
    if len(op.regions) or not all(map(_is_constant, map(defining_op, unwrapped(op.operands)))):
        return is_named_as_id and gives_integers
    return is_named_as_id or (len(op.operands) <= 1 and gives_integers)


def _holds_integers(value: Value) -> bool:
    return _INTEGER_TYPES.fullmatch(str(value.type)) is not None


def _is_constant(op: Operation | None) -> bool:
    return op is not None and not len(op.operands) and bool(_NAMED_AS_CONSTANT.search(op.name))
