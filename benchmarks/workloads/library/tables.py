"""Uneven lengths, as a server meets them."""

from typing import Any

import numpy as np


def ragged_lengths(count: int, median: int, longest: int) -> Any:
    """Log-normal, from 1 to `longest`, and the same at every call."""
    lengths = np.random.default_rng(0).lognormal(np.log(median), 1.0, count)
    return lengths.astype(np.int64).clip(1, longest)


def offsets(lengths: Any) -> Any:
    """Where each sequence starts when they are packed, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(lengths)])
