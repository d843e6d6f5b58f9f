"""Which Triton kernels get a loop, and that the others are compiled as they are."""

import re
import runpy

import pytest

pytest.importorskip("triton")

import triton
import triton_hazards as hazards
from triton.backends.compiler import GPUTarget

import clc_passes as clc
from clc_passes.triton import compile

SIGNATURE = {"out": "*i32", "slots": "*i32"}
_PREAMBLE = """\
import triton
import triton.language as tl
from triton.language.extra import libdevice
from clc_passes.triton import tiles

@triton.jit(noinline=True)
def far(slots):
    return tl.atomic_add(slots, 0)  # far

@triton.jit
def kernel(out, slots):
"""


@pytest.fixture
def kernel(tmp_path):
    def make(body):
        path = tmp_path / "kernel.py"
        path.write_text(_PREAMBLE + "".join(f"    {it}\n" for it in body.split("\n")))
        return runpy.run_path(str(path))["kernel"]

    return make


def asm(text, constraints="=r", arguments="", pure=False):
    return (
        f"tl.inline_asm_elementwise('{text}', '{constraints}', [{arguments}], tl.int32, {pure}, 1)"
    )


def instructions(ptx):
    return [it for it in re.findall(r"^\s+[a-z@].*;", ptx, re.M) if "param" not in it]


_TICKET = "atom.add.u32 $0, [$1], 1;"
_POLL = asm("ld.acquire.gpu.b32 $0, [$1];", "=r,l", "slots")
PLAIN = {
    "volatile": "while tl.load(slots, volatile=True) == 0: pass  # here",
    "uncached": "at = 0\nwhile at < 9: at += tl.load(slots + at, cache_modifier='.cv')  # here\n"
    "tl.store(out, at)",
    "look-back": "at = 9\nwhile at > 0: at -= tl.load(slots + at, volatile=True)  # here\n"
    "tl.store(out, at)",
    "another's lock": "while tl.atomic_cas(slots + 1, 0, 1) == 1: pass  # here\n"
    "tl.atomic_xchg(slots + 2, 0)",
    "swap": "while tl.atomic_cas(slots, 1, 1) != 1: pass  # here",
    "assembly": f"while {_POLL} == 0: pass  # here",
    "masked": "v = 0\nfor _ in range(999): v |= tl.atomic_add(slots, 0, v == 0)  # here\n"
    "tl.store(out, v)",
    "signal": "tl.extra.cuda.gdc_launch_dependents()  # here",
    "index": f"tl.store(out, {asm('mov.u32 $0, %ctaid.x;')})  # here",
    "a write marked pure": f"tl.store(out, {asm(_TICKET, '=r,l', 'slots', True)})  # here",
    "exit": asm("exit; // $0") + "  # here",
    "some threads return": f"if {asm('mov.u32 $0, %tid.x;')} > 31: return\n"
    "tl.debug_barrier()  # here",
    "specialized": "for i in tl.range(tl.load(slots), warp_specialize=True):  # here\n"
    "    tl.store(out + i, 1)",
}


@pytest.mark.parametrize("case", PLAIN)
def test_what_is_not_proved_safe_is_triton_s_own_kernel(kernel, case):
    function = kernel(PLAIN[case])
    compiled = compile(function, SIGNATURE, target="sm_90")
    plain = triton.compile(
        triton.compiler.ASTSource(function, SIGNATURE), GPUTarget("cuda", 90, 32)
    )
    assert compiled.metadata.clc_strategy == "grid"
    assert instructions(compiled.asm["ptx"]) == instructions(plain.asm["ptx"])
    line = (_PREAMBLE + PLAIN[case]).partition("# here")[0].count("\n") + 1
    assert f"kernel.py:{line}: " in compiled.metadata.clc_plain_reason


PERSISTENT = {
    "math": "v = tl.load(slots)\ntl.store(out, libdevice.erf(v.to(tl.float32)).to(tl.int32))",
    "assembly": f"tl.store(out, {asm('lop3.b32 $0, $1, 1, 2, 0xea;', '=r,r', '7', True)})",
    "checks": "v = tl.atomic_max(slots, 1)\ntl.device_assert(v > 0)\ntl.device_print('v', v)",
    "search": """low, high = 0, 999
while low < high:
    middle = (low + high) // 2
    below = tl.load(slots + middle) < tl.program_id(0)
    low, high = tl.where(below, middle + 1, low), tl.where(below, high, middle)
tl.store(out, low)""",
    "chase": "at = tl.program_id(0)\nwhile at >= 0:\n    at = tl.load(slots + at)\n"
    "    tl.atomic_add(out, at)",
    "retry": """old = tl.load(out)
seen = tl.atomic_cas(out, old, old * 3)
while seen != old:
    old = seen
    seen = tl.atomic_cas(out, old, old * 3)""",
    "lock": """while tl.atomic_cas(slots, 0, 1) == 1: pass
count = slots + 8
if tl.load(count) == 0: tl.atomic_xchg(count, 1)
tl.store(out, tl.load(out) + 1)
tl.atomic_xchg(slots, 0)""",
}


@pytest.mark.parametrize("case", PERSISTENT)
def test_what_is_safe_gets_a_loop(kernel, case):
    metadata = compile(kernel(PERSISTENT[case]), SIGNATURE, target="sm_90", debug=True).metadata
    assert (metadata.clc_strategy, metadata.clc_plain_reason) == ("atomic", None)


@pytest.mark.parametrize("function", [hazards.sum_pair, hazards.sum_pair_in_loop])
def test_tiles_that_wait_get_a_plain_grid(function):
    metadata = compile(function, SIGNATURE, target="sm_100").metadata
    assert metadata.clc_strategy == "grid" and "may wait" in metadata.clc_plain_reason


def test_a_wait_in_a_function(kernel):
    compiled = compile(kernel("while far(slots) == 0: pass"), SIGNATURE, target="sm_90")
    assert "kernel.py:8: 'tt.atomic_rmw' may wait" in compiled.metadata.clc_plain_reason


def test_a_library_of_the_user_s(tmp_path):
    (path := tmp_path / "own.ll").write_text(hazards.LIBRARY)
    options = {"target": "sm_90", "extern_libs": {"own": str(path)}}
    reason = compile(hazards.ask_library, SIGNATURE, **options).metadata.clc_plain_reason
    assert "'block_plus' calls code that cannot be seen" in reason
    for asked, words in (
        ({"strategy": "static"}, "strategy 'static'"),
        ({"max_workers": 2}, "'max_"),
    ):
        with pytest.raises(clc.CompileError, match=rf"hazards.py:\d+.*leave out {words}"):
            compile(hazards.ask_library, SIGNATURE, **options, **asked)


def test_a_barrier_follows_shared_memory_in_assembly():
    ptx = compile(hazards.reverse_in_assembly, SIGNATURE, target="sm_90", strategy="static").asm[
        "ptx"
    ]
    assert re.search(r"(?s)ld\.shared.*bar\.sync", ptx)


_WAITING = "v = tl.load(slots)\ntl.extra.cuda.gdc_wait()\ntl.store(out + tl.program_id(0), v)"


@pytest.mark.parametrize("strategy", ["grid", "static", "atomic", "clc"])
def test_the_author_s_wait_is_the_only_one(kernel, strategy):
    ptx = compile(kernel(_WAITING), SIGNATURE, strategy=strategy, launch_pdl=True).asm["ptx"]
    assert re.findall(r"griddepcontrol\.\w+", ptx) == ["griddepcontrol.wait"]


def test_a_claim_before_the_author_s_wait_gets_its_own(kernel):
    options = {"strategy": "atomic", "claim": "early", "launch_pdl": True}
    ptx = compile(kernel(_WAITING), SIGNATURE, **options).asm["ptx"]
    assert ptx.index("griddepcontrol.wait") < ptx.index("atom.") < ptx.rindex("griddepcontrol.wait")


def test_a_written_loop_may_signal_only_after_it(kernel):
    loop = "for _ in range(tiles()):\n    tl.atomic_add(out, 1)\n"
    signal = "tl.extra.cuda.gdc_launch_dependents()"
    assert compile(kernel(loop + signal), SIGNATURE).metadata.clc_strategy == "clc"
    with pytest.raises(clc.CompileError, match=r"signal dependents.*move it after the loop\n"):
        compile(kernel(f"{loop}    {signal}"), SIGNATURE)


def test_returns_nest_deeper_than_python_s_stack(kernel, monkeypatch):
    from clc_passes.triton.internals import stages

    class Lowered(Exception):
        pass

    def stop_after(*arguments, lower=stages.lower):
        raise Lowered(lower(*arguments).strategy)

    monkeypatch.setattr(stages, "lower", stop_after)
    body = "".join(f"if tl.load(out) == {n}: return\ntl.store(out, {n})\n" for n in range(400))
    with pytest.raises(Lowered, match="clc"):
        compile(kernel(body), SIGNATURE)
