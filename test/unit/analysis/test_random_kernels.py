"""A kernel that is right as a plain grid is right once made persistent, or else is left alone."""

import collections

from random_kernels import outcome


def test_a_right_kernel_stays_right_and_most_become_persistent():
    found = collections.Counter(map(outcome, range(28, 68)))
    assert found["persistent"] > found["plain"] >= 4, found
