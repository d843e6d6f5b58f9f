"""The inline-asm builder, and helpers that users define with it."""

import numpy as np
import pytest
from mlir import ir

import clc_passes as clc
from clc_passes.helpers import define_helper
from clc_passes.ir.asm import Asm


@pytest.mark.parametrize(
    ("type_", "text", "constraints"),
    [
        ("i1", "$0", "b"),
        ("bf16", "$0", "h"),
        ("f32", "$0", "f"),
        ("f64", "$0", "d"),
        ("i128", "$0", "q"),
        ("!llvm.ptr", "$0", "l"),
        ("!llvm.ptr<3>", "$0", "r"),
        ("vector<2xf16>", "$0", "r"),
        ("vector<4xbf16>", "{$0, $1}", "r,r"),
        ("vector<2xf64>", "{$0, $1}", "d,d"),
    ],
)
def test_constraints_follow_types(type_, text, constraints):
    asm = Asm("$x", {"x": type_})
    assert (asm.text, asm.constraints) == (text, constraints + ",~{memory}")


def test_outputs_are_numbered_first_and_a_shared_name_is_tied():
    asm = Asm(
        "$$L: $b $a $sum $flag %laneid",
        {"a": "i32", "sum": "vector<2xf32>", "b": "i64"},
        {"flag": "i1", "sum": "vector<2xf32>"},
        pure=True,
    )
    assert asm.text == "$$L: $6 $3 {$1, $2} $0 %laneid"
    assert asm.constraints == "=b,=f,=f,r,1,2,l"


def test_a_digit_after_a_name_is_no_part_of_its_number():
    assert Asm("L${b}0: $a$$", {"a": "i32", "b": "i32"}).text == "L${1}0: $0$$"


def test_one_scalar_needs_no_list():
    assert Asm("$id", outputs={"id": "i32"}, vendor="amd", scalar="id").constraints[:2] == "=s"


def test_amd_outputs_share_no_register_with_inputs():
    inputs, outputs = {"a": "vector<8xf16>", "b": "i32"}, {"c": "f32"}
    asm = Asm("$c $a $b", inputs, outputs, vendor="amd", scalar=["b"], pure=True)
    assert (asm.text, asm.constraints) == ("$0 $1 $2", "=&v,v,s")


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("mov $0;",), {}, r"has a '\$' without a name"),
        (("mov $valeu;", {"value": "i32"}), {}, "did you mean 'value'"),
        (("mov;", {"value": "i32"}), {}, r"never uses '\$value'"),
        (("$x", {"x": "i32"}, {"x": "f32"}), {}, "with two types"),
        (("$x", {"x": "i8"}), {}, "fits no register"),
        (("$x", {"x": "index"}), {}, "fits no register"),
        (("$x", {"x": "vector<3xf16>"}), {}, "fits no register"),
        (("$x", {"x": "i1"}), {"vendor": "amd"}, "fits no register"),
        (("$x", {"x": "i32"}), {"pure": True}, "would be dropped"),
        (("$x", {"x": "i32"}), {"scalar": ["x"]}, "only AMD"),
        ((["nop"],), {}, "pass the assembly as one string"),
        (("$x", ["i32"]), {}, "operands by name and type"),
        (("nop",), {"vendor": "nvida"}, "did you mean 'nvidia'"),
    ],
)
def test_refusals(arguments, options, message):
    with pytest.raises(clc.CompileError, match=message):
        Asm(*arguments, **options)


def test_a_call_builds_at_the_insertion_point():
    read = Asm("mov.u32 $id, %smid;", outputs={"id": "i32"})
    count = Asm("popc.b32 $count, $bits;", {"bits": "i32"}, {"count": "i32"}, pure=True)
    with ir.Context(), ir.Location.unknown():
        module = ir.Module.create()
        with ir.InsertionPoint(module.body):
            result = count(read())
            with pytest.raises(clc.CompileError, match=r"operands \(i32\), found \(i32, i32\)"):
                count(result, result)
            with pytest.raises(clc.CompileError, match="expects MLIR values, found 3"):
                count(3)
        with pytest.raises(clc.CompileError, match="has nowhere to go"):
            read()
        module.operation.verify()
        assert ["has_side_effects" in str(op) for op in module.body] == [True, False]


KERNEL = """
gpu.func @f(%place: !llvm.ptr<1>) kernel attributes {{known_block_size = array<i32: 1, 1, 1>}} {{
  %old = llvm.load %place : !llvm.ptr<1> -> {type}
  %new = "clc.user.{name}"(%old) : ({type}) -> {type}
  llvm.store %new, %place : {type}, !llvm.ptr<1>
  gpu.return
}}
"""


def compile_user(name, type_, target):
    return clc.compile(f"gpu.module @m {{{KERNEL.format(name=name, type=type_)}}}", target)


@pytest.mark.parametrize("target", ["sm_75", "gfx942"])
def test_a_users_helper_compiles_and_simulates(target):
    types = {"bits": "i32"}, {"count": "i32"}
    define_helper(
        "clc.user.popcount",
        Asm("popc.b32 $count, $bits;", *types, pure=True),
        Asm("v_bcnt_u32_b32 $count, $bits, 0", *types, vendor="amd", pure=True),
        simulate=np.bitwise_count,
    )
    kernel, place = compile_user("popcount", "i32", target), np.array([-2], np.int32)
    kernel.simulate(place, grid=1)
    assert place[0] == 31
    assert {"sm_75": "popc.b32", "gfx942": "v_bcnt_u32_b32"}[target] in kernel.llvm


def test_vectors_go_through_several_registers():
    types = {"old": "vector<4xf16>"}, {"new": "vector<4xf16>"}
    asm = Asm("{ .reg .b64 t; mov.b64 t, $old; not.b64 t, t; mov.b64 $new, t; }", *types)
    define_helper("clc.user.flip", asm, simulate=lambda old: (~old.view("u2")).view("f2"))
    place = np.array([1, 2, 3, 4], np.uint16)
    compile_user("flip", "vector<4xf16>", "sm_90").simulate(place, grid=1)
    assert (~place).tolist() == [1, 2, 3, 4]


def test_a_users_helper_is_checked():
    define_helper("clc.user.negate", Asm("neg.s32 $x, $x;", {"x": "i32"}, {"x": "i32"}))
    with pytest.raises(clc.CompileError, match=r":4:\d+: error: .* expects operands \(i32\)"):
        compile_user("negate", "f32", "sm_90")
    with pytest.raises(clc.CompileError, match="has no form for gfx942"):
        compile_user("negate", "i32", "gfx942")
    assert simulate_user("negate", "i32", np.int32(5)) == -5


def simulate_user(name, type_, value):
    place = np.array([value])
    compile_user(name, type_, "sm_90").simulate(place, grid=1)
    return place[0]


@pytest.mark.parametrize("model", [lambda x: (x, x), lambda x: None])
def test_a_failing_model_is_reported(model):
    asm = Asm("abs.f32 $x, $x;", {"x": "f32"}, {"x": "f32"})
    define_helper("clc.user.abs", asm, simulate=model)
    with pytest.raises(clc.SimulationError, match="has a 'simulate' that failed"):
        simulate_user("abs", "f32", np.float32(0))


def test_helpers_with_one_text_keep_their_own_models():
    for type_, model in (("f32", lambda x: x + 1), ("i32", lambda x: x + 2)):
        asm = Asm("mov.b32 $x, $x;", {"x": type_}, {"x": type_})
        define_helper(f"clc.user.move_{type_}", asm, simulate=model)
    assert simulate_user("move_f32", "f32", np.float32(5)) == 6
    assert simulate_user("move_i32", "i32", np.int32(5)) == 7


def test_a_new_definition_replaces_the_model():
    asm = Asm("not.b32 $x, $x;", {"x": "i32"}, {"x": "i32"})
    define_helper("clc.user.not", asm, simulate=np.negative)
    assert simulate_user("not", "i32", np.int32(5)) == -5
    define_helper("clc.user.not", asm)
    assert simulate_user("not", "i32", np.int32(5)) == -6
    with pytest.raises(clc.CompileError, match="pass a function"):
        define_helper("clc.user.not", asm, simulate=3)


def test_a_predicated_helper_is_simulated():
    asm = Asm("@$if neg.s32 $x, $x; // né", {"x": "i32", "if": "i1"}, {"x": "i32"})
    define_helper("clc.user.negate_if", asm, simulate=lambda x, negate: -x if negate else x)
    text = KERNEL.format(name="negate_if", type="i32").replace(
        '%new = "clc.user.negate_if"(%old) : (i32)',
        '%if = arith.trunci %old : i32 to i1\n%new = "clc.user.negate_if"(%old, %if) : (i32, i1)',
    )
    kernel, places = clc.compile(f"gpu.module @m {{{text}}}", "sm_90"), np.int32([[3], [4]])
    for place in places:
        kernel.simulate(place, grid=1)
    assert places.tolist() == [[-3], [4]]


@pytest.mark.parametrize(
    ("name", "forms", "message"),
    [
        ("clc.sm_id", [Asm("nop")], "must be named as in"),
        ("clc.user.none", [], "one Asm for each vendor"),
        ("clc.user.twice", [Asm("a"), Asm("b")], "one Asm for each vendor"),
        ("clc.user.mixed", [Asm("a"), Asm("$x", {"x": "i32"}, vendor="amd")], "different types"),
    ],
)
def test_bad_definitions(name, forms, message):
    with pytest.raises(clc.CompileError, match=message):
        define_helper(name, *forms)
