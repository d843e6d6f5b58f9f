"""Decides how a later piece of an online softmax starts, given what it does at a key of -inf.

If a row's scores are masked in a whole piece, its key stays -inf there, although in the whole loop
it would already be finite. So a later piece starts from a finite *floor*, which is below every real
score. A loop keeps its own start only if it is proved to handle a key of -inf.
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
    """What an iteration may do when it starts with a key of -inf."""

    REGULAR = 0
    """It has an unmasked score, and does what it would do from a very low key."""
    KEEPS = enum.auto()
    """The key stays -inf, and the payload is unchanged."""
    ZEROES = enum.auto()
    """The key stays -inf, and the payload becomes zero."""
    FAILS = enum.auto()
    """The payload may become a NaN, in the whole loop too."""
    RESETS = enum.auto()
    """The key becomes finite in some other way, such as `where(top == -inf, 0, top)`."""
    DROPS_NANS = enum.auto()
    """A NaN among the scores leaves no trace."""


def outcomes(update: Update, starts_at_zero: bool) -> Outcome:
    """All that the update may do from a key of -inf, over each choice of masked scores."""
    finite = with_finite_key(update)
    candidates = candidates_of(finite)
    if finite == update and candidates:
        return Outcome.FAILS | Outcome.KEEPS if _has_tests(update) else Outcome.FAILS
    if len(candidates) > _MOST_CANDIDATES:
        raise NoProofError("guards too many maxima against -inf in one iteration", update.new_key)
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
    """The update from a key of -inf, with `masked` scores set to `score` and `live` ones finite."""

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
    # Keep the live terms from being rewritten, so that `is_live` still recognises them.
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
    """Drop the NaN arm of a select. If the data chooses that arm, the whole loop gives NaN too."""
    if term.operator == "select" and any(map(is_nan_constant, term.operands)):
        _, if_true, if_false = term.operands
        return if_false if is_nan_constant(if_true) else if_true
    return absorb(term)


def needs_floor(found: Outcome, may_skip: bool, starts_at_zero: bool) -> bool:
    """Whether a payload with these outcomes needs a floor. Raises if no start is right."""
    stays = found & (Outcome.KEEPS | Outcome.ZEROES)
    if Outcome.RESETS in found and (stays or may_skip):
        raise NoProofError(
            "has a maximum that is reset from -inf in some iterations only, "
            "so a piece cannot know it"
        )
    if Outcome.ZEROES in found and (Outcome.KEEPS in found or may_skip) and not starts_at_zero:
        raise NoProofError(
            "loses its start in a masked iteration but not in a skipped one; start it from zero"
        )
    is_needed = bool(found & (Outcome.FAILS | Outcome.RESETS))
    if is_needed and Outcome.DROPS_NANS in found:
        raise NoProofError(
            "is guarded against -inf in some iterations only; guard all of them alike"
        )
    return is_needed
