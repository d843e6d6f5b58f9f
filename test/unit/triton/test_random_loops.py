"""Random loops are cut or left whole as they must be, and cut ones give the whole results."""

import collections

import pytest

pytest.importorskip("triton")

import random_branches
import random_loops

_BATCH = 25


@pytest.mark.parametrize("first", range(0, 200, _BATCH))
def test_random_loops(first):
    tally = collections.Counter()
    for seed in range(first, first + _BATCH):
        random_loops.check(seed, tally)
    assert tally["whole"] and tally["cut"] and tally["runs in pieces"] > tally["cut"]


@pytest.mark.parametrize("first", range(100, 200, _BATCH))
def test_random_branches(first):
    tally = collections.Counter()
    for seed in range(first, first + _BATCH):
        random_branches.check(seed, tally)
    assert tally["runs in pieces"] > tally["cut"] > tally["whole"]
