"""Random Triton kernels with loops, and a check that cut tiles give what whole ones give.

A kernel is some updates, in a loop of some form, with some code around it. Each update is one that
must be cut, or a near miss that must stay whole. For a long run:

    python test/support/random_loops.py FIRST_SEED COUNT
"""

import collections
import linecache
import random
import re
import sys
import textwrap
from dataclasses import dataclass, field

import numpy as np
import triton
import triton.language as tl
from triton_evaluator import Arrays, Program, triton_text

ROUNDS, SIDE = 26, 16
SIGNATURE = {
    "x": "*fp32",
    "v": "*fp32",
    "n": "*i32",
    "flags": "*i32",
    "bounds": "*i32",
    "extra": "*fp32",
    "out": "*fp32",
    "ints": "*i32",
    "log": "*fp32",
    "counts": "*i32",
    "scale": "fp32",
    "stride": "i32",
}


@dataclass
class Update:
    """In its code, `s` and `w` are a round's blocks of floats, `k` one of integers, and `at` its
    number. Names that end in `_` are made unique."""

    start: str
    step: str
    results: list = field(default_factory=list)
    """Rows of floats. Those that start with `int:` are of integers."""
    is_cut: bool | None = True
    """None where it depends on the loop's form."""


def _row(value, type_="float32"):
    return f"tl.full([{SIDE}], {value}, tl.{type_})"


def monoid(rng):
    term = rng.choice(["tl.sum(s, 1)", "tl.max(w, 1) * scale", "tl.sum(tl.abs(w), 0)"])
    start = rng.choice([_row(0), _row(1.5), "tl.load(extra + r)"])
    step = rng.choice(
        [
            f"t_ += {term}",
            f"t_ = {term} + t_ - tl.min(w, 1)",
            f"t_ = tl.where(tl.sum(k, 1) > 0, t_ + {term}, t_)",
            f"t_ = tl.fma({term}, 0.5, t_)",
            f"t_ = tl.maximum(t_, {term})",
            f"t_ = tl.minimum({term}, t_)",
            f"t_ = tl.maximum(t_, {term}, propagate_nan=tl.PropagateNan.ALL)",
            "t_ = tl.max(tl.maximum(s, t_[:, None]), 1)",
            "t_ *= 1 + tl.sum(k, 1) / 200",
            "t_ /= 1 + tl.sum(k, 1) / 200",
            f"u_ = {term}\nt_ = tl.where(u_ > t_, u_, t_)",
            f"u_ = {term}\nt_ = tl.where(t_ >= u_, u_, t_)",
            "for j_ in range(tl.load(flags + at) + 1):\n    t_ += tl.load(v + j_ * 16 + r)",
        ]
    )
    return Update(f"t_ = {start}", step, ["t_"])


def dot(rng):
    start = rng.choice(["tl.zeros([16, 16], tl.float32)", "tl.load(v + cells)"])
    step = rng.choice(
        [
            "t_ = tl.dot(w, w.T, t_)",
            "t_ += tl.dot(w, s) * scale",
            "t_ = (t_.T + tl.dot(w, w)).T",
            "t_ = tl.dot(w.to(tl.float16), w.to(tl.float16), t_) - w",
        ]
    )
    return Update(f"t_ = {start}", step, [rng.choice(["tl.sum(t_, 1)", "tl.max(t_, 0)"])])


def bits(rng):
    step = rng.choice(
        [
            "t_ ^= tl.sum(k, 1)",
            "t_ |= 1 << (tl.max(k, 1) + at) % 30",
            "t_ &= ~(1 << at)",
            "t_ += tl.sum(k, 0) * at",
            "t_ *= 2 * tl.sum(k, 1) + 1",
            "t_ = tl.maximum(t_, tl.sum(k, 1))",
            "t_ += 3",
            "t_ = tl.sum(k, 1)",
            "t_ = tl.where(tl.sum(k, 1) > 9, at, t_)",
            "t_ = tl.where((t_ == -1) & (tl.sum(k, 1) > 9), at, t_)",
            "t_ = tl.where(tl.sum(k, 1) > 14, 1, t_)",
        ]
    )
    # A flag is worked out at the body's end, where a branch's own values cannot be seen.
    needs_flag = step.startswith("t_ = ") and "maximum" not in step and "-1" not in step
    return Update(f"t_ = {_row(-1, 'int32')}", step, ["int:t_"], None if needs_flag else True)


def argmax(rng):
    sign, start = rng.choice([(">", "-INF"), ("<", "INF"), (">", "0.0"), ("<", "1e30")])
    extreme = "max" if sign == ">" else "min"
    test, is_cut = rng.choice(
        [
            (f"u_ {sign} t_", True),
            (f"u_ {sign}= t_", None),
            (f"~(t_ {sign}= u_)", None),
            (f"(u_ {sign} t_) | ((u_ == t_) & (j_ < i_))", True),
            (f"(u_ {sign} t_) & (tl.sum(k, 1) > -3)", True),
        ]
    )
    key = (
        "tl.where(c_, u_, t_)"
        if "&" in test or "~" in test
        else rng.choice(["tl.where(c_, u_, t_)", f"tl.{extreme}imum(t_, u_)"])
    )
    step = f"u_, j_ = tl.{extreme}(s, 1), tl.sum(k, 1) + at\nc_ = {test}\n"
    step += f"i_ = tl.where(c_, j_, i_)\nt_ = {key}"
    return Update(
        f"t_, i_ = {_row(start)}, {_row(rng.choice([0, 99]), 'int32')}",
        step,
        ["t_", "int:i_"],
        is_cut,
    )


def scalar_softmax(rng):
    step = """u_ = tl.max(s)
if u_ > m_:
    l_ = l_ * tl.exp(m_ - u_) + 1
    m_ = u_
    i_ = at
else:
    l_ += tl.exp(u_ - m_)"""
    return Update("m_, l_, i_ = -INF, 0.0, 0 * lo", step, ["l_ + 0.0 * r", "int:i_ + r"], None)


def softmax(rng, slip=None):
    """As libraries spell it. `slip` makes a near miss of it."""
    exp = rng.choice(
        ["tl.exp({})", "tl.exp2({})", "tl.exp2(({}) * 1.44269504)", "tl.exp(({}) * scale)"]
    )
    guard = rng.choice(["none", "none", "safe", "reset", "floor", "both", "inside", "around"])
    m, one = rng.choice([("-INF", 0), ("-INF", 1), (-1e30, 0), (None, 1)])
    scores, top = "s", "tl.max(s, 1)"
    if rng.random() < 0.25:
        scores, top = "s * scale", rng.choice(["tl.max(s, 1) * scale", "tl.max(s * scale, 1)"])
    if guard == "floor":
        top = f"tl.where({top} == -INF, -1e20, {top})"
    lines, shift = [f"n_ = tl.maximum(m_, {top})"], "n_"
    if guard in ("safe", "reset"):
        shift = "z_" if guard == "safe" else "n_"
        lines.append(
            rng.choice(
                [
                    f"{shift} = tl.where(n_ > -INF, n_, 0.0)",
                    f"{shift} = tl.where(n_ == -INF, 0.0, n_)",
                ]
            )
        )
    fall, rise = f"m_ - {shift}", f"{scores} - {shift}[:, None]"
    if guard == "inside":
        fall, rise = (
            f"tl.where(n_ == -INF, -INF, {fall})",
            f"tl.where(n_[:, None] == -INF, -INF, {rise})",
        )
    lines += [f"a_, p_ = {exp.format(fall)}, {exp.format(rise)}"]
    if guard == "both":
        lines += ["a_, p_ = tl.where(m_ == -INF, 0.0, a_), tl.where(n_[:, None] == -INF, 0.0, p_)"]
    total = "l_ * a_ + tl.sum(p_, 1)"
    lines += [f"l_ = tl.where(n_ == -INF, l_, {total})" if guard == "around" else f"l_ = {total}"]
    results, start = ["m_", "l_"], f"m_, l_ = {_row(m) if m else 'tl.load(extra + r)'}, {_row(one)}"
    if guard != "around":
        lines += [
            rng.choice(
                [
                    "o_ = o_ * a_[:, None] + tl.dot(p_, w)",
                    "o_ = tl.dot(p_, w, a_[:, None] * o_)",
                    "o_ = o_ * a_[:, None] + tl.where(k > 0, p_, 0.0) * w / scale",
                ]
            )
        ]
        start += "\no_ = tl.zeros([16, 16], tl.float32)"
        results += ["tl.sum(o_ / l_[:, None], 1)"]
    if guard != "reset" and m and rng.random() < 0.2:
        start += f"\ni_ = {_row(0, 'int32')}"
        lines += [f"i_ = tl.where({top} > m_, at, i_)"]
        results += ["int:i_"]
    step = "\n".join([*lines, "m_ = n_"])
    if slip is not None:
        assert slip[0] in step
        return Update(start, step.replace(*slip), results, False)
    return Update(
        start, step, results, None if guard == "reset" or (one and guard != "none") else True
    )


def normalised_softmax(rng):
    step = """u_ = tl.max(s, 1)
p_, n_ = tl.exp(s - u_[:, None]), tl.maximum(m_, u_)
a_, b_ = tl.exp(m_ - n_), tl.exp(u_ - n_)
z_ = a_ * l_ + b_ * tl.sum(p_, 1)
o_ = o_ * (l_ / z_ * a_)[:, None] + tl.dot(p_ * (b_ / z_)[:, None], w)
m_, l_ = n_, z_"""
    start = f"m_, l_, o_ = {_row('-INF')}, {_row(0)}, tl.zeros([16, 16], tl.float32)"
    return Update(start, step, ["tl.sum(o_, 1)"], None)


def positions(rng):
    return rng.choice(
        [
            Update(
                f"p_, t_ = v + r, {_row(0)}",
                "t_ += tl.load(p_)\np_ += stride",
                ["t_", "tl.load(p_)"],
                None,
            ),
            Update(
                f"j_, t_ = 4000, {_row(0)}",
                "j_ -= 7\nt_ += tl.load(v + j_ + r) * j_\nj_ += 2",
                ["t_"],
            ),
            Update(
                f"j_, t_ = 0, {_row(0)}",
                "t_ += tl.load(v + j_ + r)\nj_ += tl.load(flags + at)",
                ["t_"],
                None,
            ),
            Update(
                f"b_, t_ = tl.load(extra + r), {_row(0)}",
                "u_ = tl.max(w, 1)\nt_ += tl.abs(u_ - b_)\nb_ = u_",
                ["t_"],
                None,
            ),
        ]
    )


def writes(rng):
    step = rng.choice(
        [
            "tl.store(log + at * 16 + r, tl.sum(w, 1))",
            "tl.store(log + at * stride + r, tl.sum(w, 1))",
            "tl.store(log + r * stride * 2 + at, tl.sum(w, 1), at < 20)",
            "tl.store(log + at * 16 + r, tl.load(log + at * 16 + r) + 1)",
            "tl.atomic_add(counts + (tl.sum(k, 1) & 7), at)",
            "tl.atomic_max(counts + r, tl.sum(k, 1))",
        ]
    )
    return Update("", step, [], None)


_SLIPS = [
    ("l_ * a_", "l_"),
    ("l_ * a_", "l_ * a_ * a_"),
    ("l_ * a_", "0.99 * l_ * a_"),
    ("l_ * a_", "l_ * a_ + 1"),
    ("l_ * a_", "l_ * tl.max(a_)"),
    ("l_ * a_", "l_ * a_ + n_"),
    ("l_ * a_", "l_ / a_"),
    ("l_ * a_", "l_ * a_ * tl.max(w, 1)"),
    ("tl.sum(p_, 1)", "tl.sum(p_, 0)"),
    ("tl.sum(p_, 1)", "tl.sum(p_ * p_, 1)"),
    ("tl.sum(p_, 1)", "tl.max(p_, 1)"),
    ("tl.sum(p_, 1)", "tl.sum(tl.where(p_ > 0.01, p_, 0.0), 1)"),
    ("tl.sum(p_, 1)", "tl.sum(p_ + 1e-3, 1)"),
    ("tl.sum(p_, 1)", "tl.sum(tl.exp(s - m_[:, None]), 1)"),
    ("tl.sum(p_, 1)", "tl.sum(tl.exp(w - n_[:, None]), 1)"),
    ("tl.sum(p_, 1)", "tl.sum(tl.sqrt(p_), 1)"),
    ("tl.maximum(m_,", "tl.maximum(m_ - 1,"),
    ("tl.maximum(m_,", "tl.minimum(m_,"),
    ("m_ = n_", "m_ = n_ + 0.5"),
    ("m_ = n_", "m_ = tl.where(at % 2 == 0, n_, m_)"),
]
_MISSES = [
    "t_ = 0.9 * t_ + u_",
    "t_ = u_ - t_",
    "t_ = tl.maximum(t_ + u_, 0.0)",
    "t_ = tl.minimum(tl.maximum(t_, u_), u_ + 1)",
    "t_ += u_ * t_",
    "t_ = tl.where(u_ > 2, 0.0, t_ + u_)",
    "t_ += tl.where(t_ > 0, u_, 0.0)",
    "t_ += t_ + u_",
    "t_ = tl.abs(t_) + u_",
    "t_ = tl.flip(t_, 0) + u_",
    "t_ += u_ + tl.sum(t_) / 99",
    "t_ = (t_ + u_).to(tl.bfloat16).to(tl.float32)",
    "t_ += u_\nb_ += t_",
    "t_ += u_\nb_ = tl.maximum(b_, t_)",
    "t_, b_ = b_ + u_, t_",
    "t_ += (u_ - t_) / (at + 1)",
    "b_ = tl.maximum(b_, tl.minimum(t_, u_))\nt_ = tl.maximum(t_, u_)",
    "b_ += tl.where(u_ > t_, 1.0, 0.0)\nt_ = tl.maximum(t_, u_)",
    "t_ = tl.where(u_ > t_, u_ + 1, t_)",
    "t_ = tl.where(u_ > t_ + 1, u_, t_)",
    "b_ = tl.where(u_ < t_, u_ * 2, b_)\nt_ = tl.maximum(t_, u_)",
    "b_ = tl.where(u_ > t_, t_, b_)\nt_ = tl.maximum(t_, u_)",
    "t_ = tl.where(u_ > 1, t_ + u_, t_ * u_)",
    "t_ += u_\ntl.store(log + at * 16 + r, t_)",
    "t_ += tl.load(v + (tl.abs(t_) > 3).to(tl.int32) + r)",
    "t_ += u_\ntl.store(log + r, u_)",
    "t_ += u_\ntl.store(log + at * 4 + r, u_)",
    "t_ += u_\ntl.store(log + at // 2 * 16 + r, u_)",
    "t_ += tl.load(log + at * 16 + r)\ntl.store(log + at * 16 + 16 + r, u_)",
    "t_ += tl.atomic_add(counts + r, 1)",
    "t_ += u_\ntl.atomic_xchg(counts + r, at)",
    "t_ += tl.load(counts + r)\ntl.atomic_add(counts + r, 1)",
    "t_ += u_\ntl.atomic_add(counts + r, 1)\ntl.atomic_max(counts + r, at)",
    "t_ += u_\ntl.store(log + (tl.sum(k, 1) & 15), u_)",
    "if tl.sum(t_) < 3:\n    t_ += u_",
]


def near_miss(rng):
    if rng.random() < 0.4:
        return softmax(rng, rng.choice(_SLIPS))
    step = f"u_ = tl.max(w, 1)\n{rng.choice(_MISSES)}"
    return Update(f"t_, b_ = {_row(0.5)}, {_row(0)}", step, ["t_", "b_"], False)


KINDS = [monoid, dot, bits, argmax, scalar_softmax, normalised_softmax, positions, writes]
KINDS += [softmax] * 4 + [near_miss] * 2
_LOADS = """own = at * 256 + cells
s, w, k = tl.load(x + own), tl.load(v + own), tl.load(n + own)"""
_START = """r = tl.arange(0, 16)
cells = r[:, None] * 16 + r[None, :]
lo, mid, hi = tl.load(bounds), tl.load(bounds + 1), tl.load(bounds + 2)"""
_COUNT = "tl.store(ints + 201, tl.load(ints + 201) + 1)"
_HEADS = [
    "for at in range({0}, {1}):",
    "for at in range({0}, {1}, 3):",
    "for at in range({1} - 1, {0} - 1, -1):",
    "for at in range({1} - 1, {0} - 1, -2):",
    "for at in range({0}, {1}, 1 + tl.load(flags)):",
]


def under(head, body):
    return f"{head}\n{textwrap.indent(body, '    ')}"


def generate(seed):
    """Gives a kernel's source, and whether it must be cut, must stay whole, or may be either."""
    rng = random.Random(seed)
    updates = [rng.choice(KINDS)(rng) for _ in range(rng.choice([1, 1, 2]))]

    def code(part):
        return "\n".join(map(_unique, range(len(updates)), (getattr(it, part) for it in updates)))

    body = f"{_LOADS}\n{code('step')}"
    skips = rng.random() < 0.25
    body = under("if tl.load(flags + at) != 0:", body) if skips else body
    head = rng.choice(_HEADS)
    form = rng.choice(
        ["one"] * 5 + ["row", "remainder", "guard", "guards", "either", "while", "nest"]
    )
    first, second = (under(head.format(*it), body) for it in (("lo", "mid"), ("mid", "hi")))
    one = under(head.format("lo", "hi"), body)
    loop = {
        "one": one,
        "row": f"{first}\n{second}",
        "remainder": f"{one}\nat = hi\n{body}",
        "guard": under("if hi > lo + 1:", one),
        "guards": f"{under('if mid > 3:', first)}\n{under('if hi % 3 != 0:', second)}",
        "either": f"{under('if mid % 2 == 0:', one)}\n{under('else:', second)}",
        "while": f"at = lo\n{under('while at < hi:', body + chr(10) + 'at += 2')}",
        "nest": under(
            "for base in range(lo, hi, 2):",
            under("for at in range(base, tl.minimum(base + 2, hi)):", body),
        ),
    }[form]
    stores = []
    for at, update in enumerate(updates):
        for result in update.results:
            target = "ints" if result.startswith("int:") else "out"
            value = _unique(at, result.removeprefix("int:"))
            stores.append(f"tl.store({target} + {16 * len(stores)} + r, {value})")
    tile = "\n".join([code("start"), loop, *stores])
    tile = rng.choice(
        [
            tile,
            tile,
            tile,
            f"if hi == 7:\n    tl.store(ints + 200, 7)\n    return\n{tile}",
            f"{_COUNT}\n{tile}",
            f"tl.atomic_add(ints + 202, 1)\n{under('if hi % 5 != 0:', tile)}\n{_COUNT}",
            f"if lo > 0:\n    if mid % 2 == 0:\n        {_COUNT}\n        return\n{tile}",
        ]
    )
    source = under(f"def kernel({', '.join(SIGNATURE)}):", f"{_START}\n{tile}")
    verdicts = [it.is_cut for it in updates]
    is_plain = form == "one" and not skips and len(updates) == 1
    if False in verdicts:
        # Stores may be apart after all at a step that only the run knows. Then the run decides.
        return source, None if "flags" in head and "tl.store" in body else False
    skips_a_step = skips and any("j_" in it.start for it in updates)
    must_cut = is_plain or (all(verdicts) and form != "nest" and not skips_a_step)
    return source, must_cut or None


def _unique(number, text):
    return re.sub(r"\b([a-z])_\b", rf"\g<1>{number}", text)


def kernel_of(source, name):
    file = f"<{name}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    scope = {"tl": tl, "INF": tl.constexpr(float("inf")), "__name__": name}
    exec(compile(source, file, "exec"), scope)
    return triton.jit(scope["kernel"])


def problem(rng, kind):
    """The kernel's arguments. `kind` says what is odd about the scores."""
    shape = ROUNDS + 1, SIDE, SIDE
    x, v = rng.normal(size=shape) * 3, rng.normal(size=shape)
    x = x.round() if rng.random() < 0.5 else x + rng.choice([0, -200, 200])
    for row in range(SIDE) if kind != "plain" else ():
        begin, end = sorted(rng.integers(ROUNDS + 2, size=2))
        rounds = [slice(end), slice(begin, None), slice(begin, end), slice(None), slice(0)][row % 5]
        x[rounds, row] = -np.inf
    if kind != "plain":
        x[rng.random(shape) < 0.2] = -np.inf
    if kind in ("infinities", "NaNs"):
        odd = np.inf if kind == "infinities" else np.nan
        x[rng.random(shape) < 0.001] = odd
        x[rng.integers(ROUNDS), rng.integers(SIDE)] = odd
    extra = np.where(rng.random(SIDE) < 0.3 * (kind != "plain"), -np.inf, rng.normal(size=SIDE) * 2)
    lo, hi = (
        rng.integers(3),
        rng.integers(ROUNDS // 2, ROUNDS) if rng.random() < 0.9 else rng.integers(9),
    )
    ints = [
        rng.integers(-3, 4, shape),
        rng.integers(3, size=ROUNDS + 1),
        [lo, rng.integers(lo, max(lo, hi) + 1), hi],
    ]
    floats = lambda *arrays: [np.asarray(it, np.float32) for it in arrays]  # noqa: E731
    integers = lambda *arrays: [np.asarray(it, np.int32) for it in arrays]  # noqa: E731
    return [
        *floats(x, v),
        *integers(*ints),
        *floats(extra, np.zeros(256)),
        *integers(np.zeros(256)),
        *floats(rng.normal(size=2048)),
        *integers(np.zeros(16)),
        rng.choice([0.125, 0.3, 2.5]),
        rng.choice([0, 3, 16, 20]),
    ]


def check(seed, tally=None):
    """Raises unless the kernel is cut or whole as it must be, and cuts give the whole result."""
    tally = collections.Counter() if tally is None else tally
    source, must_cut = generate(seed)
    text = triton_text(kernel_of(source, f"loop{seed}"), SIGNATURE)
    cut = Program(text, split=True)
    tally["whole" if cut.refusal else "cut"] += 1
    assert must_cut in (None, cut.refusal is None), f"seed {seed}: {cut.refusal or 'cut'}\n{source}"
    if cut.refusal:
        return
    whole, rng = Program(text, split=None), np.random.default_rng(seed)
    for kind in ("plain", "masks", "infinities", "NaNs"):
        arguments = problem(rng, kind)
        expected, found = Arrays(arguments), Arrays(arguments)
        whole.run(expected.arguments, expected)
        cuts = rng.choice([1, 2, 5, ROUNDS])
        pieces = cut.run(
            found.arguments,
            found,
            cuts=lambda steps, cuts=cuts: sorted(
                rng.permutation(np.arange(1, max(steps, 1)))[:cuts]
            ),
            rng=rng,
        )
        tally["runs in pieces"] += pieces > 1
        for at, wanted in expected.arrays.items():
            got, name = found.arrays[at], list(SIGNATURE)[at]
            if wanted.dtype == np.float32:
                is_same = np.isclose(got, wanted, rtol=2e-3, atol=2e-3, equal_nan=True)
                # A cut may lose a NaN of the whole tile's, but must never make one.
                is_lost = np.isnan(wanted) & ~np.isnan(got)
                tally[f"runs that lose a NaN, with {kind}"] += bool(is_lost.any())
                is_same |= is_lost
            else:
                is_same = got == wanted
            places = np.flatnonzero(~is_same)[:4]
            difference = f"{name}{places} is {got[places]}, not {wanted[places]}"
            assert not len(places), f"seed {seed}, {kind}: {difference}\n{source}"


def main(check):
    first, count = map(int, sys.argv[1:3])
    totals = collections.Counter()
    for each in range(first, first + count):
        try:
            check(each, totals)
        except Exception as error:
            totals["failed"] += 1
            print(
                each,
                type(error).__name__,
                str(error) if count == 1 else str(error).partition("\n")[0],
                flush=True,
            )
            if count == 1:
                raise
    print(dict(totals))


if __name__ == "__main__":
    main(check)
