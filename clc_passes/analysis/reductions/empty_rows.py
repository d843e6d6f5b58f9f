"""What an online softmax does while its key is -inf, and so how a later piece must start.

A row whose scores are masked in a whole piece has that key there, though the whole loop had left
it long before. So a later piece starts from a finite *floor*, which no real score is below. Only a
loop that is proved to pass through -inf unharmed keeps its own start.
"""

import enum
import itertools
import math
from collections.abc import Iterator

from . import terms
from .polynomials import NoProofError
from .rescaling import Update, candidates_of, is_nan_constant, mask, products, with_finite_key
from .terms import FALSE, TRUE, Term, absorb, rewrite

_MOST_CANDIDATES = 4


class Outcome(enum.Flag):
    """Of a round that starts with a key of -inf."""

    REGULAR = 0
    """It has a score, and does what it would do from a very low key."""
    KEEPS = enum.auto()
    ZEROES = enum.auto()
    """The key stays -inf, and the payload stays or becomes zero."""
    FAILS = enum.auto()
    """The payload may become a NaN, in the whole loop too."""
    RESETS = enum.auto()
    """The key becomes finite in some other way, such as `where(top == -inf, 0, top)`."""
    DROPS_NANS = enum.auto()
    """A NaN among the scores leaves no trace."""


def outcomes(update: Update, starts_at_zero: bool) -> Outcome:
    finite = with_finite_key(update)
    candidates = candidates_of(finite)
    if finite == update and candidates:
        return Outcome.FAILS | Outcome.KEEPS if _has_tests(update) else Outcome.FAILS
    if len(candidates) > _MOST_CANDIDATES:
        raise NoProofError("guards too many maxima against -inf in one round", update.new_key)
    found = Outcome.REGULAR
    for masked in _subsets(candidates):
        live = [it for it in candidates if it not in masked]
        found |= _outcome(
            *(_from_bottom(it, masked, live, starts_at_zero) for it in (update, finite))
        )
    guarded = _from_bottom(update, candidates, [], False, math.nan).new_payload
    unguarded = mask(finite.new_payload, candidates, math.nan)
    if update.payload.has_state and _may_be_nan(unguarded) and not _may_be_nan(guarded):
        found |= Outcome.DROPS_NANS
    return found


def _has_tests(update: Update) -> bool:
    return any(it.operator == "compare" for it in terms.stateful(update.new_payload))


def _subsets(items: list[Term]) -> Iterator[list[Term]]:
    for count in range(len(items) + 1):
        yield from map(list, itertools.combinations(items, count))


def _from_bottom(
    update: Update, masked: list[Term], live: list[Term], is_zero: bool, score: float = -math.inf
) -> Update:
    def is_live(term: Term) -> bool:
        return term in live or (term.operator in terms.MAXIMA and any(map(is_live, term.operands)))

    def settle(term: Term) -> Term:
        if term.operator == "compare":
            numbers = [0 if is_live(it) else it.number for it in term.operands]
            if None not in numbers and any(map(math.isinf, numbers)):
                return TRUE if terms.outcome(*numbers) in term.detail[0] else FALSE
        return absorb(term)

    known = {update.key: terms.constant(-math.inf, update.key.type)}
    if is_zero:
        known[update.payload] = terms.constant(0, update.payload.type)
    # The live data is put back as it was, so that it is still recognised.
    known |= {it: it for it in live}
    return update.changed(lambda it: rewrite(mask(it, masked, score), known, settle))


def _outcome(actual: Update, finite: Update) -> Outcome:
    if _may_be_nan(actual.new_payload):
        others = rewrite(actual.new_payload, rule=_without_nans)
        if is_nan_constant(others):
            return Outcome.FAILS
        return Outcome.FAILS | _outcome(actual._replace(new_payload=others), finite)
    if actual.new_key.number != -math.inf:
        is_regular = actual.new_key is finite.new_key and _have_one_payload(actual, finite)
        if (
            not is_regular
            and actual.new_key.number is None
            and finite.new_key is not actual.new_key
        ):
            raise NoProofError("has a guard against -inf that is not understood", actual.new_key)
        return Outcome.REGULAR if is_regular else Outcome.RESETS
    if actual.new_payload is actual.payload:
        return Outcome.KEEPS
    if actual.new_payload.number == 0:
        return Outcome.ZEROES
    raise NoProofError("gets terms from scores that are all masked")


def _have_one_payload(actual: Update, finite: Update) -> bool:
    return actual.new_payload is finite.new_payload or products(actual).is_close(products(finite))


def _may_be_nan(term: Term) -> bool:
    return any(map(is_nan_constant, terms.subterms(term)))


def _without_nans(term: Term) -> Term:
    """Where the data chooses a NaN, the whole loop has one. So only the other choice matters."""
    if term.operator == "select" and any(map(is_nan_constant, term.operands)):
        return term.operands[1 + is_nan_constant(term.operands[1])]
    return absorb(term)


def needs_floor(found: Outcome, may_skip: bool, starts_at_zero: bool) -> bool:
    """From the outcomes of all of a payload's rounds. Raises if no start is right."""
    stays = found & (Outcome.KEEPS | Outcome.ZEROES)
    if Outcome.RESETS in found and (stays or may_skip):
        raise NoProofError(
            "has a maximum that is reset from -inf in some rounds only, so a piece cannot know it"
        )
    if Outcome.ZEROES in found and (Outcome.KEEPS in found or may_skip) and not starts_at_zero:
        raise NoProofError(
            "loses its start in a masked round but not in a skipped one; start it from zero"
        )
    is_needed = bool(found & (Outcome.FAILS | Outcome.RESETS))
    if is_needed and Outcome.DROPS_NANS in found:
        raise NoProofError("is guarded against -inf in some rounds only; guard all of them alike")
    return is_needed
