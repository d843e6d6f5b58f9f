"""Bad PTX gets a located error, and never a crash."""

import random
import re

import numpy as np
import pytest
from ptx_kernels import broken, kernel, run, wait

import clc_passes as clc
from clc_passes.sim.ptx import parser
from clc_passes.sim.ptx.translation import Translation

GOOD = kernel(
    f""".shared .align 8 .b64 bar; .local .b8 frame[16];
.loc 1 7 3
@is_first mbarrier.init.shared.b64 [bar], 32; bar.sync 0; /* a ; comment */
mbarrier.arrive.shared.b64 _, [bar]; {wait("bar", 0)}
{{ .param .b32 x; .param .b32 y; st.param.b32 [x], t; call.uni (y), twice, (x);
ld.param.b32 %r1, [y]; }}
st.local.v2.b32 [frame+8], {{%r1, 0x10}}; ld.const.u32 %r2, [table+4];
cvt.rn.f32.s32 %r3, %r1; fma.rn.f32 %r3, %r3, 0f3F800000, 1.5;
shfl.sync.up.b32 %r4|%p1, t, 1, 0, -1;
add.s32 %r1, %r1, %r2; st.global.u32 [own], %r1; ret;""",
    functions=""".const .u32 table[2] = {1, 5};
.func (.param .b32 r) twice(.param .b32 v) { .reg .b32 a;
ld.param.b32 a, [v]; shl.b32 a, a, 1; st.param.b32 [r], a; ret; }""",
)


@pytest.mark.parametrize("text", [GOOD, "\ufeff// é\n" + GOOD.replace("\n", "\r\n")])
def test_it_runs(text):
    out = np.zeros(32, np.int32)
    run(text, out)
    assert out.tolist() == [2 * it + 5 for it in range(32)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "1:1: error: expected '.version'"),
        (GOOD[:-30], "expected an instruction that ends in ';'"),
        (GOOD[:-2], "found the end of the file, so it may be cut short"),
        (GOOD.replace("sm_100a", "sm_101x"), "2:9: error: unknown target 'sm_101x'"),
        (kernel("add.s32 %r1, %r2, %r40;"), "11:1: error: 'add.s32' uses '%r40', which is not"),
        (kernel("add.s32 %r1, %r2;"), "11:1: error: 'add.s32' takes 3 operands, found 2"),
        (kernel("mov.b32 %r1, 1\nret;"), "11:1: error: 'mov.b32' expects ',' or ';', found 'ret'"),
        (kernel("{ inner: ret; } bra inner;"), "11:17: error: 'bra' goes to 'inner', which is no"),
        (kernel("mov.b32 t, [own];"), "expects a register or a number, found '['"),
        (kernel("@t ret;"), "expects a predicate, found 't'"),
        (kernel("ld.param.u64 own, [first+4];"), "is outside the 8 bytes of 'first'"),
        (kernel("{" * 200), "11:100: error: braces are nested more than 100 deep"),
        (kernel(f"mov.b32 t, {'(' * 999}1;"), "nested too deep"),
        (kernel(f"mov.b32 t, {'9' * 9999};"), "a number of up to 64 bits"),
        (kernel("", functions=".global .b8 x[99999999999];"), "5:1: error: 'x' has more than"),
    ],
    ids=range(15),
)
def test_errors_name_the_place(text, message):
    with pytest.raises(clc.CompileError, match=re.escape(message)):
        run(text, 0)


@pytest.mark.parametrize("limit", ["MAX_CHARACTERS", "MAX_STATEMENTS"])
def test_limits(limit, monkeypatch):
    monkeypatch.setattr(parser, limit, 20)
    with pytest.raises(clc.CompileError, match=r"x.ptx:\d+:\d+: error: the PTX has more than 20"):
        parser.parse(GOOD, "x.ptx")


@pytest.mark.parametrize(
    ("instruction", "message"),
    [
        ("tex.1d.v4.s32.s32 {t, t, t, t}, [own, {t}];", "'tex.1d.v4.s32.s32' op is not modelled"),
        ("add.wild.s32 t, t, t;", "'add.wild.s32' op with '.wild' is not modelled"),
        ("call again;", "of 'again' is recursive"),
    ],
)
def test_what_has_no_model_is_refused_though_it_never_runs(instruction, message):
    error = broken(kernel(f"ret; {instruction}", functions=".func again() { call again; }"), 0)
    assert error.rule == "not-modelled" and message in str(error)


def test_reports_name_the_authors_line():
    body = """.loc 1 20 5
    .loc 2 300 1, function_name $name, inlined_at 1 20 5
    trap;"""
    files = '.file 1 "caf\\303\\251//k.cu"\n.file 2 "/usr/include/cuda/barrier"'
    error = broken(kernel(body) + files, 0)
    assert error.location == "café//k.cu:20:5"
    assert "<ptx>:13:5: note: the instruction is here" in str(error)


def damaged(text, chance):
    tokens = re.findall(r"[\w%$]+|\s+|.", text)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(tokens))
        others = chance.choices([*tokens, "-1", "9" * 30, "\0", "é", '"', "/*", "|", "!"], k=2)
        tokens[at : at + chance.randint(0, 2)] = others[: chance.randint(0, 2)]
    return "".join(tokens[: chance.choice([None] * 9 + [at])])


def test_damaged_text_is_translated_or_refused():
    chance, refused = random.Random(0), 0
    for _ in range(1000):
        try:
            module = parser.parse(damaged(GOOD, chance), "x.ptx")
            for function in module.functions.values():
                Translation(module, function)
        except clc.Error as error:
            assert re.match(r"x\.ptx:\d+:\d+: error: ", str(error))
            refused += 1
    assert 500 < refused < 1000


def test_the_code_to_compile_does_not_grow_with_the_kernel():
    def code(count):
        body = "{ again: add.s32 t, t, 1; @%p1 bra again; @is_first call f; }" * count
        module = parser.parse(kernel(body, functions=".func f() { ret; }"), "x.ptx")
        return Translation(module, module.functions["test"]).kernel.table.functions.keys()

    assert code(2) == code(100)
