"""Proves that a tile may be cut: which loops, what they carry, and what memory allows it.

`loop_choice.py` picks the loops, `reduction.py` sorts their carried values, and `order.py` and
`addresses.py` deal with the tile's writes. Each raises `CannotCutError` where it has no proof.
"""
