"""Any input gives the result that it spells, or an error that says what is wrong with it.

CLC_FUZZ_SCALE=20 tries twenty times as many inputs.
"""

import dataclasses
import math
import os
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from clc_passes.cli.arrays import make_argument
from clc_passes.cli.expectations import disagreements, parse_expectations
from clc_passes.cli.pipeline_text import Step, make_pass, option_fields, parse_pipeline
from clc_passes.cli.run_flags import parse_flags, replay_command
from clc_passes.compiler import source
from clc_passes.compiler.diagnostics import Diagnostic
from clc_passes.contract.signature import (
    ELEMENT_TYPES,
    MemrefParameter,
    PointerParameter,
    ScalarParameter,
)
from clc_passes.dialect.kernel import kernels_in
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


@pytest.fixture
def outcomes():
    """Whether each input was accepted. Inputs that all end one way leave half a test idle."""
    seen = set()
    yield seen
    assert seen == {True, False}


@pytest.fixture
def attempt(outcomes):
    """Gives a function's result, or its `Error`. Any other exception fails the test."""

    def call(function, *arguments):
        try:
            result = function(*arguments)
        except Error as error:
            result = error
        outcomes.add(not isinstance(result, Error))
        return result

    return call


def assert_is_a_refusal(result):
    assert (result.status, result.output) == (1, b"")
    assert "error: " in result.err and "Traceback" not in result.err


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
def test_pipeline_strings(clc_opt, axpy, outcomes, text):
    closing = ")" * (1 + text.count("(") - text.count(")"))
    result = clc_opt(axpy, "-p", f"builtin.module({text}{closing}")
    outcomes.add(result.status == 0)
    if result.status:
        assert_is_a_refusal(result)
        return
    assert len(kernels_in(source.parse(result.out, "out.mlir"))) == 1
    assert '"clc.persistent_loop"' in result.out or "clc-lower-persistent-loop" in text


_passes = st.sampled_from(list(PASSES.values()))
_OPTION_VALUES = {
    bool: st.booleans(),
    int: st.integers(-1, 9) | st.integers(-(10**17), 10**17),
    str: st.sampled_from(["atomic", "clc", "sm_90", "gfx942", "a=b"]),
}


@examples(150)
@given(_passes, st.data())
def test_pass_options_in_text_mean_what_they_do_in_python(attempt, definition, data):
    values, spelt = {}, []
    for name, field in data.draw(st.permutations(list(option_fields(definition).items()))):
        if data.draw(st.booleans()):
            value = values[field.name] = data.draw(_OPTION_VALUES[type(field.default)])
            quoting = data.draw(st.sampled_from(["{}", "'{}'", '"{}"', "{{{}}}"]))
            spelt.append(f"{name}={quoting.format(value)}")
    expected = attempt(lambda: definition(**values))
    assert repr(attempt(make_pass, definition, " ".join(spelt))) == repr(expected)


@examples(200)
@given(
    _passes,
    soup("strategy=|target=|swizzle=|launch-workers=|clc|sm_90|-|1|99999999999|=| |'|\"|{|}"),
)
def test_malformed_pass_options(attempt, definition, options):
    made, fields = attempt(make_pass, definition, options), option_fields(definition)
    if isinstance(made, Error):
        assert any(name in str(made) for name in [definition.name, *fields])
        return
    for name, field in fields.items():
        value = getattr(made, field.name)
        assert type(value) is type(field.default)
        assert value == field.default or name in options


@examples(150)
@given(st.sampled_from(list(TARGETS)) | soup("sm_|sm|gfx|90|100|942|a|f|+|:| ", size=4))
def test_only_a_targets_exact_name_finds_it(attempt, name):
    found = attempt(find_target, name)
    if name in TARGETS:
        assert found.name == name
    else:
        cause, _, fix = str(found).rpartition("; ")
        assert cause == f"unknown target '{name}'"
        assert set(re.findall(r"\w+", fix)) & set(TARGETS)


_COMMENT_LINE = 3
_PLACES = {"": 3, "@above": 2, "@below ": 4, "@+2 ": 5, "@-2": 1, "@+0": 3}


@examples(150)
@given(
    st.sampled_from(["error", "warning", "note"]),
    st.sampled_from(list(_PLACES)),
    soup("{{|}}|(|)|[|*|\\|a|.|(?i)").filter(lambda it: "\n" not in it),
)
def test_an_expectation_is_met_only_by_its_diagnostic(severity, place, text):
    comment = "\n" * (_COMMENT_LINE - 1) + f"// expected-{severity} {place}{{{{<{text}>}}}}"
    expectations = parse_expectations(comment, "f")
    due = Diagnostic(severity, f"before <{text}> after", "f", _PLACES[place], 1)
    assert disagreements(expectations, [due], only_expected=False) == []
    for change in ({"line": due.line + 1}, {"severity": "remark"}, {"message": f"<{text}"[:-1]}):
        other = dataclasses.replace(due, **change)
        (missed,) = disagreements(expectations, [other], only_expected=True)
        assert missed.line == _COMMENT_LINE and "was not produced" in missed.message


@examples(200)
@given(
    st.just("") | soup("@|+|-|1|99999999999|above|below|unknown| ", size=3),
    soup("{{|}}|(|)|[|*|\\|a|{99999999999}|(?i)|\n// expected-error @above {{"),
)
def test_malformed_expectations(attempt, place, text):
    comment = f"// expected-error-re {place}{{{{{text}}}}}"
    found = attempt(parse_expectations, comment, "f")
    if isinstance(found, Error):
        assert re.match(r"f:\d+:\d+: error: invalid regular expression", str(found))
        assert "{{" in place + text
        return
    assert len(found) == 1 or place or "\n" in text
    assert len(disagreements(found, [], only_expected=False)) == len(found)


_elements = st.sampled_from(list(ELEMENT_TYPES))
_shapes = st.sampled_from([(), (None,), (2,), (None, 2)])
_parameters = st.one_of(
    st.builds(ScalarParameter, _elements),
    st.just(PointerParameter("!llvm.ptr", 1)),
    st.builds(lambda it, shape: MemrefParameter("", 1, it, shape, None, 0), _elements, _shapes),
)


_LAYOUTS = {"": None, ":": None, ":0": (0,), ":2": (2,), ":3x2": (3, 2), ":2xbf16": (2,)}


@examples(200)
@given(
    st.sampled_from(["i8", "i32", "i64", "f16", "bf16", "f32"]),
    st.lists(st.integers(1, 4), min_size=1, max_size=3).map(tuple),
    st.lists(st.integers(-128, 127), min_size=2, max_size=2).map(sorted),
)
def test_generated_arrays_hold_what_was_asked_for(element, shape, bounds):
    def make(fill):
        parameter = MemrefParameter("", 1, element, (None,) * len(shape), None, 0)
        text = f"{fill}:{'x'.join(map(str, shape))}"
        array = make_argument(text, parameter, np.random.default_rng(0))
        assert (array.shape, array.dtype.name) == (shape, ELEMENT_TYPES[element][1][0])
        return array.ravel().astype(float).tolist()

    (low, high), count = bounds, math.prod(shape)
    assert make(low) == [low] * count
    assert make("arange") == list(range(count))
    listed = ([low, high] * count)[:count]
    assert make("".join(f"{it}," for it in listed)) == listed
    assert all(low <= it <= high for it in make(f"{low}..{high}"))


@examples(400)
@given(
    soup(
        "zeros|random|arange|0|1|-1|255|1e308|-1e308|nan|inf|0x|..|..|,|.npy|9223372036854775807", 4
    ).filter(lambda it: ":" not in it),
    st.sampled_from([*_LAYOUTS, ":i1", ":x", ":" + "1x" * 70, ":-1"]),
    _parameters,
)
def test_malformed_kernel_arguments(attempt, fill, layout, parameter):
    argument = attempt(make_argument, fill + layout, parameter, np.random.default_rng(0))
    if isinstance(argument, Error):
        assert re.search("; |expected|needs|does not fit|takes|cannot read", str(argument))
        return
    if isinstance(parameter, ScalarParameter):
        assert not layout and type(argument) in (int, float)
    elif isinstance(parameter, MemrefParameter):
        assert argument.dtype.name in ELEMENT_TYPES[parameter.element][1]
    if shape := _LAYOUTS.get(layout):
        assert argument.shape == shape
    assert np.isfinite(np.asarray(argument, float)).all() or re.search("nan|inf", fill)


_FLAG_VALUES = {
    "seed": st.integers(-9, 9),
    "workers": st.integers(1, 9),
    "rtol": st.floats(0, 1),
    "kernel": st.sampled_from(["axpy", "a b"]),
}


@examples(60)
@given(
    st.fixed_dictionaries({"grid": st.integers(0, 99)}, optional=_FLAG_VALUES),
    st.lists(st.sampled_from(["2", "-3", "-1e-3", "-5..5:64", "-inf", "x.npy"]), max_size=3),
    st.randoms(),
)
def test_run_flags_parse_in_any_order_and_replay(values, arguments, random):
    words = [[it] for it in ["k.mlir", *arguments]]
    for name, value in values.items():
        spelling = random.choice([[f"--{name}={value}"], [f"--{name}", str(value)]])
        words.insert(random.randint(0, len(words)), spelling)
    flags = parse_flags([word for group in words for word in group])
    replayed = parse_flags(shlex.split(replay_command(flags, 77))[1:])
    expected = values | {"input": "k.mlir", "arguments": arguments, "grid": (values["grid"],)}
    assert vars(flags).items() >= expected.items()
    assert vars(replayed).items() >= (expected | {"seed": 77, "on": "simulator"}).items()


@examples(150)
@given(
    st.lists(
        soup("--grid|--save|--seed|--rtol|--check|--on|--|-|=|1|,|x|nan|gpu|²", size=3), max_size=4
    )
)
def test_malformed_run_flags(attempt, arguments):
    flags = attempt(parse_flags, ["k.mlir", "--grid=1", *arguments])
    if isinstance(flags, Error):
        assert any(it.partition("=")[0][:2] in str(flags) for it in arguments)
        return
    assert flags.input == "k.mlir"
    assert flags.grid == (1,) or any(it.startswith("--grid") for it in arguments)
    assert flags.rtol is None or 0 <= flags.rtol < math.inf
    assert flags.on == "simulator" or not flags.check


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
def test_mutated_kernels(clc_opt, kernels, outcomes, random):
    text = mutate(random.choice(sorted(kernels.glob("*.mlir"))).read_text(), random)
    Path("in.mlir").write_text(text)
    target = random.choice(["sm_75", "sm_90a", "sm_100", "sm_100a", "sm_120"])
    strategy = random.choice(["auto", "auto", "atomic", "static", "grid"])
    result = clc_opt("in.mlir", "--target", target, "--strategy", strategy, "--emit", "ptx")
    outcomes.add(result.status == 0)
    if result.status:
        assert_is_a_refusal(result)
        assert "in.mlir" in result.err
        lines = re.findall(r"^in\.mlir:(\d+):\d+: ", result.err, re.MULTILINE)
        assert all(int(it) <= text.count("\n") + 2 for it in lines)
        return
    assert f".target {target}" in result.out and ".entry" in result.out
    has_loop = "clc.persistent_loop" in text
    uses_clc = has_loop and strategy == "auto" and TARGETS[target].has_clc
    assert ("try_cancel" in result.out) == uses_clc
