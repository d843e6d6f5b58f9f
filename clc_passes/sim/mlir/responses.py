"""Decodes CLC responses in native code, since every thread does so up to four times a tile."""

from ...ir.bindings import Operation
from ...ir.traversal import replace_op
from ..models import clc
from .builder import builder_before
from .calls import Calls, site_of

_WORD = 32


def query_cancel(op: Operation, calls: Calls) -> None:
    b, site = builder_before(op), site_of(op)
    [response] = b.wrap(op.operands)
    outcome = b.field(response, 3 * _WORD, _WORD)
    query = site.attributes["query_type"]
    is_not_granted = b.compare("ne", outcome, clc.GRANTED)
    calls.emit(b, clc.check_query, site, [outcome], when=is_not_granted)
    if query == "is_canceled":
        result = b.binary("xor", is_not_granted, 1)
    else:
        scrambled = b.field(response, "xyz".index(query[-1]) * _WORD, _WORD)
        result = b.binary("xor", scrambled, clc.SCRAMBLE)
    replace_op(op, [result.value])
