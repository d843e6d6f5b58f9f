"""Proves that a loop is a reduction, and works out how the results of its pieces join.

Each iteration updates a state: `state = F(state, data)`. A proof gives a start `e` for the later
pieces and a join `J`, such that `J(a, e) = a` and `J(a, F(b, x)) = F(J(a, b), x)`. By induction,
pieces that are joined in order, in any grouping, then give what the whole loop gives.

`lifting.py` turns the loop's body into terms. `folds.py` then tries three kinds of proof: one
associative operator (`monoids.py`), comparisons and selects (`selections.py`), and sums that are
rescaled as a maximum rises (`softmax.py`).
"""
