"""Input that would keep LLVM busy for hours is refused, and numbers of any size are safe."""

from fractions import Fraction

import numpy as np
import pytest

import clc_passes as clc
from clc_passes.errors import Error


def module(body="", variable="", parameters="%p: !llvm.ptr"):
    return f"""gpu.module @m {{ {variable}
  gpu.func @k({parameters}) kernel attributes {{known_block_size = array<i32: 1, 1, 1>}} {{
    {body}
    gpu.return
  }}
}}"""


def copying(type_):
    return module(f"%v = llvm.load %p : !llvm.ptr -> {type_}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (copying("vector<100000000xi32>"), ":3:.* 100000000 elements, but the limit is 4096"),
        (copying("!llvm.array<65 x vector<64xf32>>"), "4160 elements"),
        (copying("!llvm.struct<(i8, array<64 x struct<(ptr, array<63 x bf16>)>>)>"), "4097 el"),
        (copying("i100000"), "100000 bits, but the limit is 1024"),
        (copying("vector<2xi2048>"), "2048 bits"),
        (module("%v = arith.constant dense<1> : vector<100x100xindex>"), "10000 elements"),
        (module(parameters="%v: vector<9999xf8E4M3FN>"), ":2:.* 9999 elements"),
        (module(variable="memref.global @g : memref<9000000xf32> = dense<1.0>"), "initial value"),
        (
            module(
                variable="llvm.mlir.global @g(dense<1> : tensor<9000000xi8>) "
                ": !llvm.array<9000000 x i8>"
            ),
            "initial value of 9000000 elements",
        ),
    ],
    ids=lambda it: it[-24:],
)
def test_huge_values_are_refused(text, message):
    with pytest.raises(clc.CompileError, match=message):
        clc.compile(text, "sm_90")
    with pytest.raises(clc.CompileError, match=message):
        _ = clc.compile(text, "gfx942").simulator


@pytest.mark.parametrize(
    "text",
    [
        copying("!llvm.array<64 x vector<64xf32>>"),
        module(variable="memref.global @g : memref<9000000xf32> = dense<0.0>"),
        module(parameters="%m: memref<100000000xvector<4xf32>>"),
    ],
    ids=["at the limit", "zeroes", "memory"],
)
def test_large_memory_is_no_large_value(text):
    assert ".entry k" in clc.compile(text, "sm_90").ptx


@pytest.fixture(scope="module")
def scalars():
    return clc.compile(module(parameters="%f: f32, %h: bf16, %i: i64"), "sm_90")


HUGE = pytest.mark.parametrize(
    "huge", [10**400, -(10**400), 10**5000, -(10**5000), Fraction(10**5000, 3)], ids="abcde"
)


@HUGE
@pytest.mark.parametrize("position", range(3))
def test_a_huge_argument_is_refused(scalars, position, huge):
    arguments = [huge if it == position else 1 for it in range(3)]
    with pytest.raises(clc.LaunchError, match=f"argument {position} .*(does not fit|expected)"):
        scalars.simulate(*arguments, grid=1)


@HUGE
@pytest.mark.parametrize(
    "option", ["grid", "block", "early_failure_rate", "dynamic_shared_memory", "pending"]
)
def test_a_huge_option_is_refused(scalars, option, huge):
    with pytest.raises(Error, match=option.split("_")[0]) as caught:
        scalars.simulate(1, 1, 1, **{"grid": 1, option: huge})
    assert len(str(caught.value)) < 300


@pytest.mark.parametrize("option", ["workers", "seed", "max_steps"])
def test_an_option_with_no_upper_limit_takes_a_huge_number(option):
    store = "%one = arith.constant 1 : i32\nllvm.store %one, %p : i32, !llvm.ptr"
    out = np.zeros(1, np.int32)
    clc.compile(module(store), "sm_90").simulate(out, grid=1, **{option: 10**5000})
    assert out[0] == 1
