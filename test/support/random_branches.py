"""Random control flow around simple loops, and a check that cut tiles give what whole ones give.

`random_loops` varies what a loop computes. This varies what stands around it: branches, returns,
other loops and accesses to memory. All values are integers, so results must be equal. For a long
run:

    python test/support/random_branches.py FIRST_SEED COUNT
"""

import collections
import random

import numpy as np
from random_loops import kernel_of, main, under
from triton_evaluator import Arrays, Program, triton_text

SIGNATURE = dict.fromkeys(["x", "bounds", "out", "log"], "*i32")
NAMES = "abc"
_START = """r = tl.arange(0, 4)
lo, mid, hi = tl.load(bounds), tl.load(bounds + 1), tl.load(bounds + 2)
n = tl.load(bounds + 3)
a = tl.load(x + r)
b = a
c = tl.zeros([4], tl.int32)"""
_END = "\n".join(f"tl.store(out + {4 * at} + r, {it})" for at, it in enumerate(NAMES))


_CONDITIONS = ["hi > lo", "mid % 2 == 0", "hi % 3 != 0", "lo > 0", "n > 1", "tl.sum({0}) > 0"]
_SPANS = ["lo, hi", "lo, mid", "mid, hi", "hi, lo, -1", "lo, hi + n, 2"]
_REDUCTIONS = ["{0} += row", "{0} -= row * n", "{0} = tl.maximum({0}, row)"]
_UPDATES = [
    "{0} += 2",
    "{0} = row",
    "{0} += row * {1}",
    "if at % 3 == n:\n    {0} += row",
    "{0} += tl.load(log + r)",
    "tl.store(log + 16 + at * 4 + r, row)",
    "tl.atomic_add(log + 4 + r, row)",
]
_STATEMENTS = [
    "{0}, {1} = {1}, {0}",
    "{0} *= 3",
    "{0} += {1}",
    "{0} = tl.zeros([4], tl.int32)",
    "{0} = tl.load(x + hi * 4 + r)",
    "{0} = tl.where(n > 1, {0}, {1})",
    "n = (n + 1) % 4",
    "n = tl.sum({0}) & 3",
    "lo = tl.minimum(lo + 1, hi)",
    "tl.store(log + r, {0})",
    "tl.store(log + 8, tl.load(log + 8) + 1)",
    "tl.store(log + 16 + mid * 4 + r, {0})",
    "{0} += tl.load(log + r)",
    "{0} += tl.load(log + 16 + mid * 4 + r)",
    "{0} += tl.atomic_add(log + 4 + r, 1)",
]
# These are safe only under their conditions.
_GUARDED = {"hi > lo": "n = 3 // (hi - lo)", "n > 1": "tl.assume(n > 1)"}


class _Writer:
    """Each kernel draws from only a few of the choices, so that the same ones meet often."""

    def __init__(self, seed):
        self._rng = rng = random.Random(seed)
        self._names = NAMES[: rng.choice([2, 3])]
        self._conditions, self._spans = rng.sample(_CONDITIONS, 3), rng.sample(_SPANS, 2)
        self._updates = [rng.choice(_REDUCTIONS)] * 3 + rng.sample(_UPDATES, rng.randrange(3))
        self._statements = ["{0} = {1}", *rng.sample(_STATEMENTS, rng.randrange(4))]

    def _line(self, choices):
        return self._rng.choice(choices).format(*self._rng.sample(self._names, 2))

    def _loop(self):
        updates = [self._line(self._updates) for _ in range(self._rng.choice([1, 1, 2]))]
        body = "\n".join(["row = tl.load(x + at * 4 + r)", *updates])
        return under(f"for at in range({self._line(self._spans)}):", body)

    def _branch(self, depth):
        condition, draw = self._line(self._conditions), self._rng.random()
        first, second = self.block(depth), self.block(depth)
        if draw < 0.15:
            return under(f"if {condition}:", f"{first}\n{_END}\nreturn")
        if draw < 0.3:
            both = self._line(self._statements)
            first, second = f"{both}\n{first}", f"{both}\n{second}"
        elif draw < 0.6 and condition in _GUARDED:
            first = f"{under('if mid > 2:', _GUARDED[condition])}\n{first}"
        other = f"\n{under('else:', second)}" if self._rng.random() < 0.7 else ""
        return under(f"if {condition}:", first) + other

    def block(self, depth):
        def piece(draw):
            if draw < 0.25 * depth:
                return self._branch(depth - 1)
            return self._loop() if self._rng.random() < 0.55 else self._line(self._statements)

        return "\n".join(piece(self._rng.random()) for _ in range(self._rng.choice([1, 2, 2, 3])))


def generate(seed):
    writer = _Writer(seed)
    while not 1 <= (body := writer.block(2)).count("for ") <= 4:
        pass
    return under(f"def kernel({', '.join(SIGNATURE)}):", f"{_START}\n{body}\n{_END}")


def check(seed, tally=None):
    """Raises unless the kernel is refused, or its cuts give the whole result."""
    tally = collections.Counter() if tally is None else tally
    source, rng = generate(seed), np.random.default_rng(seed)
    text = triton_text(kernel_of(source, f"branches{seed}"), SIGNATURE)
    whole, cut = Program(text, split=None), Program(text, split=True)
    tally["whole" if cut.refusal else "cut"] += 1
    for _ in range(10):
        ends = sorted(rng.integers([2, 12, 16])) if rng.random() < 0.85 else [5, 5, 5]
        bounds = [*ends, rng.integers(4)]
        arrays = rng.integers(-9, 10, 96), bounds, np.zeros(12), rng.integers(9, size=128)
        expected, found = (Arrays([np.array(it, np.int32) for it in arrays]) for _ in range(2))
        whole.run(expected.arguments, expected)
        count = 0 if cut.refusal else rng.integers(4)
        pieces = cut.run(
            found.arguments,
            found,
            cuts=lambda steps, count=count: sorted(rng.permutation(np.arange(1, steps))[:count]),
            rng=rng,
        )
        tally["runs in pieces"] += pieces > 1
        for at, name in enumerate(SIGNATURE):
            is_same = np.array_equal(found.arrays[at], expected.arrays[at])
            assert is_same, f"seed {seed}: {name} differs, with bounds {bounds}\n{source}"


if __name__ == "__main__":
    main(check)
