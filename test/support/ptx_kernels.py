"""Small kernels in PTX, for tests of the checker."""

import pytest

import clc_passes as clc
from clc_passes.sim import RuleError

SHARED_BYTES = 2**15


def kernel(body, parameters="", functions="", target="sm_100a"):
    """`out` holds the first parameter. `t` is the thread, and `smem` dynamic shared memory."""
    return f""".version 8.8
.target {target}
.address_size 64
.extern .shared .align 1024 .b8 dynamic[];
{functions}
.visible .entry test(.param .u64 first{parameters})
{{
.reg .b32 t, smem, %r<40>; .reg .b64 out, own, %rd<9>; .reg .pred is_first, %p<9>; .reg .b16 %h<4>;
ld.param.u64 out, [first]; mov.u32 t, %tid.x; mov.u32 smem, dynamic; setp.eq.u32 is_first, t, 0;
mad.wide.u32 own, t, 4, out;
{body}
}}
"""


def wait(barrier, parity):
    test = f"mbarrier.try_wait.parity.shared.b64 done, [{barrier}], {parity};"
    return f"{{ .reg .pred done; again: {test} @!done bra again; }}"


def run(text, *arguments, **options):
    """Runs one schedule, and returns the rules that it warned of."""
    defaults = {"grid": 1, "block": 32, "dynamic_shared_memory": SHARED_BYTES, "schedules": 1}
    return {it.rule for it in clc.check(text, *arguments, **defaults | options).warnings}


def broken(text, *arguments, **options):
    with pytest.raises(RuleError) as caught:
        run(text, *arguments, **options)
    return caught.value
