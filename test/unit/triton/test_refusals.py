"""What the adapter cannot do, it refuses with the place and the reason."""

import runpy
import sys

import pytest

pytest.importorskip("triton")

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

import clc_passes as clc
from clc_passes.triton import compile, persistent, tiles, version

SIGNATURE = {"out": "*i32", "n": "i32"}

_PREAMBLE = """\
import triton
import triton.language as tl
from clc_passes.triton import tiles

@triton.jit(noinline=True)
def far(out):
    tl.store(out, tl.program_id(0))

@triton.jit(noinline=True)
def far_loop(out):
    for _ in range(tiles()):  # in far_loop
        tl.atomic_add(out, 1)

@tl.core.extern
def call(name, _semantic=None):
    forms = {(tl.int32,): (name.value, tl.int32)}
    return tl.core.extern_elementwise("", "", [0], forms, True, _semantic=_semantic)

@triton.jit
def kernel(out, n):
"""
_LOOP = "for _ in range(tiles()):\n    tl.atomic_add(out, 1)"
_ASM = "tl.store(out, tl.inline_asm_elementwise('{}', '=r', [], tl.int32, False, 1))  # here"


@pytest.mark.parametrize(
    ("body", "line", "message"),
    [
        (f"tl.store(out, tl.program_id(0))  # here\n{_LOOP}", "here", "outside the loop"),
        (f"{_LOOP}\ntl.store(out, tl.program_id(1))  # here", "here", "outside the loop"),
        (f"{_LOOP}\n{_LOOP}", "for _", "second loop"),
        (f"if n == 0:\n    return\n{_LOOP}", "for _", "after a `return`"),
        ("if n > 0:\n for _ in range(tiles()):\n  tl.store(out, n)", "for _", "exactly once"),
        ("for i in range(n):\n for _ in range(tiles()):\n  tl.store(out, i)", "for _", "once"),
        ("tl.store(out, tiles())  # here", "here", "not a number"),
        ("for _ in range(1, tiles()):\n    tl.store(out, n)", "for _", "not a number"),
        ("for _ in range(0, tiles(), 2):\n    tl.store(out, n)", "for _", "not a number"),
        ("for _ in tl.range(tiles(), num_stages=2):\n tl.store(out, n)", "for _", "no options"),
        ("for _ in tl.range(tiles(), flatten=True):\n tl.store(out, n)", "for _", "to @persistent"),
        (f"far(out)  # here\n{_LOOP}", "here", "outside the loop"),
        ("far_loop(out)", "in far_loop", "does not inline"),
        ("tl.store(out, call('__ockl_get_group_id'))  # here", "here", "would see the worker"),
        ("tl.store(out, call('llvm.nvvm.read.ptx.sreg.ctaid.x'))  # here", "here", "the worker"),
        (_ASM.format("{mov.u32 $0, 0;ret;}"), "here", "ends the worker"),
        (_ASM.format("{exit;}"), "here", "ends the worker"),
        (_ASM.format("mov.u32 $0, %ctaid.x;"), "here", "reads '%ctaid'"),
        (_ASM.format("mov.u32 $0, 0; exit;"), "here", "ends the worker"),
    ],
)
@pytest.mark.parametrize("target", ["sm_90", "gfx942"])
def test_kernel(tmp_path, body, line, message, target):
    path = tmp_path / "noyau é.py"
    path.write_text(_PREAMBLE + "".join(f"    {it}\n" for it in body.split("\n")), "utf-8")
    with pytest.raises(clc.CompileError, match=message) as raised:
        compile(runpy.run_path(str(path))["kernel"], SIGNATURE, target=target, strategy="atomic")
    heading, quoted, _ = str(raised.value).split("\n")
    assert heading.startswith(f"{path}:") and line in quoted


@triton.jit
def store(out, n, BLOCK: tl.constexpr = 1):
    tl.store(out + tl.program_id(0) * BLOCK, n)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"strategy": "atomc"}, "did you mean 'atomic'"),
        ({"strategy": "clc", "target": "sm_90"}, "needs sm_100 or later"),
        ({"strategy": "clc", "max_workers": 4}, "'max_workers' cannot hold"),
        ({"swizzle": 0}, "'swizzle' must be an int from 1"),
        ({"max_workers": True}, "'max_workers' must be"),
        ({"max_batch": 129}, "'max_batch' must be an int from 1 to 128"),
        ({"claim": "soon"}, 'one of "early", "late"'),
        ({"flatten": "yes"}, "'flatten' must be True or False"),
        ({"flatten": True, "max_batch": 2}, "has 'max_batch', but 'flatten' claims"),
        ({"num_ctas": 2, "strategy": "atomic", "target": "gfx942"}, "num_ctas"),
        ({"launch_cooperative_grid": True, "max_workers": 2}, "do not all run at once"),
        ({"num_warps": 3}, "num_warps must be a power of 2"),
        ({"signature": ["*i32", "i32"]}, "signature must be a dict"),
        ({"constexprs": [2]}, "constexprs must be a dict"),
        ({"num_warp": 4}, "did you mean 'num_warps'"),
        ({"target": "sm_91"}, "unknown target"),
        ({"signature": {"out": "*i32"}}, "'n' of kernel 'store' is not given"),
        ({"signature": {"out": "*i32", "n": "int"}}, "unknown type 'int'"),
        ({"constexprs": {"BLOK": 2}}, "did you mean 'BLOCK'"),
    ],
)
def test_argument(arguments, message):
    with pytest.raises(clc.CompileError, match=message):
        compile(store, **{"signature": SIGNATURE} | arguments)


@pytest.mark.parametrize("wrong", [store.fn, lambda: None, "static"])
def test_decorating_something_else(wrong):
    with pytest.raises(clc.CompileError, match=r"directly over @triton\.jit"):
        persistent(wrong)


def test_warp_specialization_on_hopper():
    @triton.jit
    def kernel(out, n):
        for index in tl.range(n, warp_specialize=True):
            tl.store(out + index, n)

    with pytest.raises(clc.CompileError, match="remove warp_specialize=True"):
        compile(kernel, SIGNATURE, target="sm_90", strategy="atomic")
    assert compile(kernel, SIGNATURE, target="sm_100").metadata.clc_strategy == "clc"


def test_tiles_without_the_decorator():
    @triton.jit
    def kernel(out, n):
        for _ in range(tiles()):
            tl.store(out, n)

    with pytest.raises(triton.CompilationError, match="has @persistent"):
        triton.compile(triton.compiler.ASTSource(kernel, SIGNATURE), GPUTarget("cuda", 90, 32))
    with pytest.raises(clc.CompileError, match="has @persistent"):
        tiles()


def test_options_of_tiles_belong_on_the_decorator():
    @triton.jit
    def kernel(out, n):
        for _ in range(tiles(swizzle=4)):
            tl.store(out, n)

    with pytest.raises(triton.CompilationError, match="give options to @persistent"):
        compile(kernel, SIGNATURE)


def test_a_comment_in_assembly_is_no_instruction():
    @triton.jit
    def kernel(out, n):
        text: tl.constexpr = "mov.u32 $0, 7; // no exit; and no %ctaid\n/* ret; */"
        tl.store(out, tl.inline_asm_elementwise(text, "=r", [], tl.int32, False, 1))

    assert "no exit" in compile(kernel, SIGNATURE).asm["ptx"]


@pytest.mark.parametrize("release", ["3.5.1", "3.10.0+git1234", "4.0.0"])
def test_unknown_triton(monkeypatch, release):
    monkeypatch.setattr(triton, "__version__", release)
    with pytest.raises(ImportError, match=r"knows Triton 3\.6 to 3\.9, found"):
        version.check_triton()


def test_missing_triton(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(ImportError, match=r"pip install '\.\[triton\]'` in a clone"):
        version.check_triton()


def test_compiling_a_tuner():
    with pytest.raises(clc.CompileError, match=r"Autotuner.*pass its `\.fn`"):
        compile(triton.autotune([], [])(persistent(store)), SIGNATURE)
