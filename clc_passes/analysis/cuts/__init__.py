"""Proves that a tile may be cut into pieces.

`loop_choice.py` picks the loops, `reduction.py` classifies their carried values, and `order.py` and
`addresses.py` check the tile's writes. `written_split.py` checks a split that stays as its author
wrote it. Each raises `CannotCutError` where it has no proof.
"""
