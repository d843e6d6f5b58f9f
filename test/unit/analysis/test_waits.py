"""Tiles that wait for each other, and loops that only look as if they did."""

import numpy as np
import pytest

import clc_passes as clc

POINTER = "!llvm.ptr<1>"
ACQUIRE = f"%v = llvm.load %p atomic acquire {{alignment = 4}} : {POINTER} -> i32 // here"
PLAIN = f"%v = llvm.load %p : {POINTER} -> i32 // here"


def swap(expected, new):
    return f"""%pair = llvm.cmpxchg %p, {expected}, {new} acquire monotonic : {POINTER}, i32 // here
        %v = llvm.extractvalue %pair[0] : !llvm.struct<(i32, i1)>"""


def exchange(value, pointer="%p"):
    return f"llvm.atomicrmw xchg {pointer}, {value} acq_rel : {POINTER}, i32"


def until(read, wanted="%b", start="%zero", step="%i", test="ne"):
    """Repeats `read` until its %v is as wanted. %i is carried."""
    return f"""%end = scf.while (%i = {start}) : (i32) -> i32 {{
          {read}
          %again = arith.cmpi {test}, %v, {wanted} : i32
          scf.condition(%again) {step} : i32
        }} do {{
        ^bb0(%j: i32):
          scf.yield %j : i32
        }}\n"""


NEXT = f"""%next = arith.addi %i, %one : i32
    %at = llvm.getelementptr %p[%i] : ({POINTER}, i32) -> {POINTER}, i32\n"""
TAKE, RELEASE = until(swap("%zero", "%one"), "%zero"), f"%old = {exchange('%zero')}\n"
_WAITS = {
    "an acquire": until(ACQUIRE),
    "a volatile load": until(f"%v = llvm.load volatile %p : {POINTER} -> i32 // here"),
    "an atomic": until(f"%v = llvm.atomicrmw add %p, %zero acquire : {POINTER}, i32 // here"),
    "a plain load of one place": until(PLAIN),
    "a plain load, with a count": until(NEXT + PLAIN, step="%next"),
    "a fenced load": until(
        NEXT + "llvm.fence acquire\n" + PLAIN.replace("%p", "%at"), step="%next"
    ),
    "assembly": until(
        '%v = llvm.inline_asm has_side_effects "ld.acquire.gpu.b32 $0, [$1];", "=r,l" %p '
        f": ({POINTER}) -> i32 // here"
    ),
    "a loop in assembly": 'llvm.inline_asm has_side_effects "{ .reg .b32 v; .reg .pred p; L: '
    'ld.volatile.global.b32 v, [$0]; setp.eq.b32 p, v, 0; @p bra L; }", "l" %p '
    f": ({POINTER}) -> () // here",
    "branches": f"""cf.br ^poll
        ^poll:
          {ACQUIRE}
          %again = arith.cmpi ne, %v, %b : i32
          cf.cond_br %again, ^poll, ^done
        ^done:""",
    "one thread for the block": until(f"""scf.if %first {{
          {ACQUIRE.replace("%v", "%seen")}
          llvm.store %seen, %s : i32, !llvm.ptr<3>
        }}
        gpu.barrier
        %v = llvm.load %s : !llvm.ptr<3> -> i32
        gpu.barrier"""),
    "a counted loop": f"""%end = scf.for %i = %zero to %n step %one
            iter_args(%seen = %zero) -> i32 : i32 {{
          %again = arith.cmpi eq, %seen, %zero : i32
          %now = scf.if %again -> i32 {{
            {ACQUIRE}
            scf.yield %v : i32
          }} else {{ scf.yield %seen : i32 }}
          scf.yield %now : i32
        }}""",
    "a swap that only looks": until(swap("%one", "%one"), "%one") + RELEASE,
    "a lock that is never released": TAKE,
    "a lock that the first tile opens": f"""%later = arith.cmpi ne, %b, %zero : i32
        scf.if %later {{ {TAKE} }}
        {RELEASE}""",
    "a swap that retries until its turn": until(swap("%i", "%i"), step="%v"),
}
WAITS = {name: {"body": body} for name, body in _WAITS.items()} | {
    "a function": {
        "body": until(f"%v = func.call @look(%p) : ({POINTER}) -> i32"),
        "functions": f"func.func @look(%p: {POINTER}) -> i32 {{\n{ACQUIRE}\nreturn %v : i32 }}",
    },
    "recursion": {
        "body": f"func.call @wait(%p, %b) : ({POINTER}, i32) -> ()",
        "functions": f"""func.func @wait(%p: {POINTER}, %b: i32) {{
          {ACQUIRE}
          %again = arith.cmpi ne, %v, %b : i32
          scf.if %again {{ func.call @wait(%p, %b) : ({POINTER}, i32) -> () }}
          return
        }}""",
    },
}


@pytest.mark.parametrize("loop", [None, ""])
@pytest.mark.parametrize("case", WAITS)
def test_a_kernel_that_waits_gets_a_plain_grid(written, case, loop):
    kernel = written(**WAITS[case], loop=loop)
    strategy, reason = kernel.choice()
    assert strategy == "grid" and reason.startswith(kernel.marked) and "may wait" in reason


NO_WAITS = {
    "a search": until(NEXT + PLAIN.replace("%p", "%at"), step="%next"),
    "a bound that is loaded again": until(NEXT + PLAIN, "%next", step="%next", test="ugt"),
    "a flag of the block's own": until("%v = llvm.load volatile %s : !llvm.ptr<3> -> i32"),
    "atomics in a loop": until(
        f"{NEXT} %old = {exchange('%b', '%at')}\n%v = arith.addi %i, %zero : i32", step="%next"
    ),
    "the last block to arrive": f"""%v = llvm.atomicrmw add %p, %one acq_rel : {POINTER}, i32
        %last = arith.cmpi eq, %v, %n : i32
        scf.if %last {{ %old = {exchange("%zero")} }}""",
    "a lock": TAKE + f"llvm.store %b, %q : i32, {POINTER}\n" + RELEASE,
    "a lock by exchange": until(f"%v = {exchange('%one')}", "%zero") + RELEASE,
    "a lock in branches": f"""cf.br ^take
        ^take:
          {swap("%zero", "%one")}
          %taken = llvm.extractvalue %pair[1] : !llvm.struct<(i32, i1)>
          cf.cond_br %taken, ^held, ^take
        ^held:
          {RELEASE}""",
    "a swap that retries": until(
        "%new = arith.muli %i, %b : i32\n" + swap("%i", "%new"), "%i", step="%v"
    ),
    "a swap that loads and retries": until(
        ACQUIRE.replace("%v", "%seen") + "\n" + swap("%seen", "%b"), "%seen"
    ),
}


@pytest.mark.parametrize("case", NO_WAITS)
def test_a_loop_that_ends_by_itself_is_no_wait(written, case):
    assert written(NO_WAITS[case]).choice() == ("clc", "")


IN_TURN = (
    until(ACQUIRE)
    + f"""%sum = llvm.load %q : {POINTER} -> i32
    %twice = arith.addi %sum, %sum : i32
    %new = arith.addi %twice, %b : i32
    llvm.store %new, %q : i32, {POINTER}
    %turn = llvm.atomicrmw add %p, %one release : {POINTER}, i32"""
)
FOR_THE_NEXT = f"""%own = llvm.getelementptr %p[%b] : ({POINTER}, i32) -> {POINTER}, i32
    %done = {exchange("%one", "%own")}
    %other = arith.ori %b, %one : i32
    %at = llvm.getelementptr %p[%other] : ({POINTER}, i32) -> {POINTER}, i32
    {until(ACQUIRE.replace("%p", "%at"), "%one")}
    %count = llvm.atomicrmw add %q, %one monotonic : {POINTER}, i32"""


@pytest.mark.parametrize(
    ("loop", "strategy", "chosen"),
    [
        (None, "auto", "grid"),
        (None, "static", "static"),
        ('claim = "early"', "atomic", "atomic"),
        ("even_tiles, max_workers = 3 : i32", "auto", "atomic"),
    ],
)
@pytest.mark.parametrize(("body", "result"), [(IN_TURN, 2**24 - 25), (FOR_THE_NEXT, 24)], ids="ab")
def test_tiles_that_wait_finish(written, body, result, loop, strategy, chosen):
    kernel = written(body, loop=loop, threads=1).compiled("sm_100", strategy)
    assert kernel.strategy == chosen
    for seed in range(4):
        flags, out = np.zeros(24, np.int32), np.zeros(1, np.int32)
        kernel.simulate(flags, out, 0, grid=24, workers=3, seed=seed, max_steps=100_000)
        assert out[0] == result


def test_clc_promises_no_order_to_an_ordinary_kernel(written):
    kernel = written(IN_TURN)
    with pytest.raises(clc.CompileError, match=f"^{kernel.marked}.*may wait.*leave out strategy"):
        kernel.lowered("clc")
