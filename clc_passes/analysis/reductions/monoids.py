"""Recognises values that each iteration combines with data by one associative operator."""

from .terms import COMMUTATIVE, Term, stateful

IDENTITIES = {"add": 0, "mul": 1, "xor": 0}
"""The other operators are idempotent, so each piece may start from the kernel's own start."""
_INVERSES = {"sub": "add", "div": "mul"}


def operator_of(own: Term, updates: list[Term]) -> str | None:
    """The operator that joins two pieces, if each update is `own` combined with data, or is `own`.

    That holds if every path from `own` to an update goes only through that operator, through
    selects whose condition is data, and through casts that keep the precision of the value's own
    type.
    """
    found = set[str]()
    for term in stateful(*updates):
        carrying = [it.has_state for it in term.operands]
        if term is own or (term.operator == "select" and carrying == [False, True, True]):
            continue
        if term.operator == "widen" or (term.operator == "round" and term.type == own.type):
            continue
        if term.operator in _INVERSES and carrying == [True, False]:
            found.add(_INVERSES[term.operator])
        elif term.operator in COMMUTATIVE and sum(carrying) == 1:
            found.add(term.operator)
        elif term.operator == "reduce" and term.detail[0] not in IDENTITIES:
            found.add(term.detail[0])
        else:
            return None
    if len(found) > 1 or not all(it.has_state for it in updates):
        return None
    return found.pop() if found else "add"
