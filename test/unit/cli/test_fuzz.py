"""Any input gives a result or a clean error. CLC_FUZZ_SCALE=20 tries twenty times as many."""

import contextlib
import os
import re
from pathlib import Path

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from clc_passes.cli.arrays import make_argument
from clc_passes.cli.expectations import parse_expectations
from clc_passes.cli.pipeline_text import Step, make_pass, parse_pipeline
from clc_passes.cli.run_flags import parse_flags
from clc_passes.contract.signature import (
    ELEMENT_TYPES,
    MemrefParameter,
    PointerParameter,
    ScalarParameter,
)
from clc_passes.errors import Error
from clc_passes.hardware.targets import TARGETS, find_target
from clc_passes.passes import PASSES

_SCALE = int(os.environ.get("CLC_FUZZ_SCALE", "1"))
_TOKEN = re.compile(r'[%@^#!]?[\w.]+|"[^"\n]*"|\S')


def examples(count):
    return settings(
        max_examples=count * _SCALE,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


def soup(pieces, size=10):
    """Text made mostly of a grammar's own pieces, which are separated by `|`."""
    known = st.sampled_from(pieces.split("|"))
    return st.lists(st.one_of(known, known, known, st.text(max_size=2)), max_size=size).map("".join)


def assert_clean(result):
    assert result.status in (0, 1)
    assert "Traceback" not in result.err
    if result.status:
        assert "error: " in result.err
        assert result.output == b""


_names = st.from_regex(r"[a-z][a-z.-]{0,5}", fullmatch=True)
_options = st.sampled_from(["", "a=1", "a=1,2 b", "a={b(c),d{e=1}}"])
_steps = st.builds(Step, _names, _options, st.lists(_names, max_size=3).map(tuple))


@examples(100)
@given(st.lists(_steps, max_size=5), st.sampled_from([",", " ,\n "]))
def test_printed_pipelines_parse_back(steps, comma):
    assert parse_pipeline(f" builtin.module( {comma.join(map(str, steps))} ) ") == steps


@examples(60)
@given(
    soup(
        "cse|cse,|clc-verify|clc-make-persistent|canonicalize|gpu.module(|gpu.func(|any(|x.y(|)|)|,|"
        "{|}|{swizzle=2}|{top-down=0}|clc-lower-persistent-loop{target=sm_90}| |'",
        size=5,
    )
)
def test_pipeline_strings(clc_opt, axpy, text):
    closing = ")" * (1 + text.count("(") - text.count(")"))
    assert_clean(clc_opt(axpy, "-p", f"builtin.module({text}{closing}"))


@examples(300)
@given(
    st.sampled_from(list(PASSES.values())),
    soup("strategy=|target=|swizzle=|launch-workers=|clc|sm_90|-|1|99999999999|=| |'|\"|{|}"),
)
def test_pass_options(definition, options):
    with contextlib.suppress(Error):
        assert isinstance(make_pass(definition, options), definition)


@examples(200)
@given(soup("sm_|sm|gfx|90|100|942|a|f|+|:| ", size=4))
def test_targets(name):
    try:
        assert find_target(name) in TARGETS.values()
    except Error as error:
        assert "unknown target" in str(error)


@examples(300)
@given(
    st.sampled_from(["error", "note-re", "error-re"]),
    soup("@|+|-|1|99999999999|above|below|unknown| ", size=3),
    soup("{{|}}|(|)|[|*|\\|a|{99999999999}|(?i)|\n// expected-error @above {{"),
)
def test_expectation_comments(kind, place, text):
    with contextlib.suppress(Error):
        for found in parse_expectations(f"// expected-{kind} {place}{{{{{text}}}}}", "f"):
            assert found.line is None or found.line >= 0


_elements = st.sampled_from(list(ELEMENT_TYPES))
_shapes = st.sampled_from([(), (None,), (2,), (None, 2)])
_parameters = st.one_of(
    st.builds(ScalarParameter, _elements),
    st.just(PointerParameter("!llvm.ptr", 1)),
    st.builds(lambda it, shape: MemrefParameter("", 1, it, shape, None, 0), _elements, _shapes),
)


@examples(600)
@given(
    soup(
        "zeros|random|arange|0|1|-1|255|1e308|-1e308|nan|inf|0x|..|..|,|.npy|9223372036854775807", 4
    ),
    st.sampled_from(["", ":", ":0", ":2", ":3x2", ":2xbf16", ":i1", ":x", ":" + "1x" * 70, ":-1"]),
    _parameters,
)
def test_kernel_arguments(fill, layout, parameter):
    with contextlib.suppress(Error):
        argument = make_argument(fill + layout, parameter, np.random.default_rng(0))
        if isinstance(parameter, MemrefParameter):
            assert argument.dtype.name in ELEMENT_TYPES[parameter.element][1]


@examples(200)
@given(
    st.lists(
        soup("--grid|--save|--seed|--rtol|--check|--on|--|-|=|1|,|x|nan|gpu|²", size=3), max_size=4
    )
)
def test_run_flags(arguments):
    with contextlib.suppress(Error):
        assert parse_flags(["k.mlir", "--grid=1", *arguments]).grid


def mutate(text, random):
    """One slip of the kind that an edit makes; most leave text that still parses."""
    lines = [line for line in text.splitlines() if not line.lstrip().startswith("//")]
    first, second = (random.randrange(len(lines)) for _ in range(2))
    kind = random.choice(["token"] * 4 + ["move", "move", "copy", "drop", "cut"])
    if kind == "token" and (tokens := list(_TOKEN.finditer(lines[first]))):
        old = random.choice(tokens)
        alike = [it for it in _TOKEN.findall(text) if it[0] == old[0][0]]
        new = random.choice(["0", "-1", "3", "2147483648"] if old[0].isdigit() else alike)
        lines[first] = lines[first][: old.start()] + new + lines[first][old.end() :]
    elif kind == "cut":
        del lines[first:]
    elif kind != "token":
        line = lines[first] if kind == "copy" else lines.pop(first)
        lines[second:second] = [line] * (kind != "drop")
    return "\n".join(lines)


@examples(80)
@given(st.randoms(use_true_random=True))
def test_mutated_kernels(clc_opt, kernels, random):
    original = random.choice(sorted(kernels.glob("*.mlir")))
    Path("in.mlir").write_text(mutate(original.read_text(), random))
    target = random.choice(["sm_75", "sm_90a", "sm_100", "sm_100a", "sm_120"])
    strategy = random.choice(["auto", "auto", "atomic", "static", "grid"])
    result = clc_opt("in.mlir", "--target", target, "--strategy", strategy, "--emit", "ptx")
    assert_clean(result)
    assert result.status or f".target {target}" in result.out
