"""Which lane and register of a warp hold each element of a tensor core's operand.

A place is a distance in bits, in an array of each register's 32 lanes.
"""

import functools

import numpy as np

LANES = 32


def _place(register: np.ndarray, lane: np.ndarray, bit: np.ndarray, width: int) -> np.ndarray:
    return np.asarray((register * LANES + lane) * max(width, 32) + bit)


@functools.cache
def factor_places(rows: int, depth: int, width: int) -> np.ndarray:
    """Of A by row and K, or of B by column and K. An element takes `width` bits."""
    row, k = np.indices((rows, depth))
    word, element = np.divmod(k, max(32 // width, 1))
    register = word // 4 * (rows // 8) + row // 8
    return _place(register, row % 8 * 4 + word % 4, element * width, width)


@functools.cache
def sum_places(rows: int, columns: int, width: int) -> np.ndarray:
    """Of C or D, by row and column."""
    row, column = np.indices((rows, columns))
    number = (column // 8 * (rows // 8) + row // 8) * 2 + column % 2
    register, element = np.divmod(number, max(32 // width, 1))
    return _place(register, row % 8 * 4 + column % 8 // 2, element * width, width)


@functools.cache
def scale_places(rows: int, count: int, first_byte: int, selector: int) -> np.ndarray:
    """Of the `count` scales of each row of A, or of each column of B."""
    row, index = np.indices((rows, count))
    lane = row % 8 * 4 + (selector * (rows // 8) + row // 8) % 4
    return _place(0 * row, lane, (first_byte + index) % 4 * 8, 8)
