"""What is read from inline assembly."""

import pytest

from clc_passes.analysis.effects import Effect as E
from clc_passes.analysis.effects.instructions import of_assembly

_LOAD = E.READS | E.ANYWHERE
_POLL = _LOAD | E.OBSERVES | E.BY_THREAD


@pytest.mark.parametrize(
    ("text", "effects"),
    [
        ("", E.NONE),
        ("tanh.approx.f32 $0, $1; // then exit; %ctaid.x", E.NONE),
        (
            "{\n.reg .b32 a<2>, %own;\nprmt.b32 a0, 0, $2, 0x57;\nlop3.b32 $0, a0, %own, 1, 0xea;}",
            E.NONE,
        ),
        ("cvt.rn.satfinite.e2m1x2.f32 $0, $1, $2; mov.b32 $0, {a, b};", E.NONE),
        ("{ .reg .pred p; setp.eq.u32 p, $1, 0; @!p mov.u32 $0, 1; }", E.GUARDED),
        ("mov.u32 $0, %smid;", E.BY_WORKER),
        ("mov.u32 $0, %%nctaid.y;", E.SEES_LAUNCH),
        ("mov.u32 $0, %cluster_ctaid.x;", E.IN_CLUSTER),
        ("mov.u32 $0, %envreg3;", E.UNKNOWN),
        ("mov.u32 $0, %dynamic_smem_size;", E.UNKNOWN),
        ("activemask.b32 $0;", E.UNKNOWN),
        ("ld.global.nc.L1::no_allocate.b32 $0, [$1];", _LOAD),
        ("ld.acquire.gpu.b32 $0, [$1];", _POLL),
        ("st.shared::cta.b32 [$0], $1;", E.WRITES | E.SHARED),
        ("bar.sync 0;", E.BLOCK_SYNC),
        ("bar.red.popc.u32 $0, 0, p;", E.BLOCK_SYNC),
        ("barrier.sync.aligned 1, 128;", E.GROUP_SYNC),
        ("bar.warp.sync 0xffffffff;", E.WARP_SYNC),
        ("barrier.cluster.arrive.release;", E.CLUSTER_ARRIVE | E.IN_CLUSTER),
        ("cp.async.bulk.wait_group.read 0; cp.async.wait_all;", E.NONE),
        ("tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;", E.RELINQUISHES),
        ("{ L${:uid}: ld.volatile.b32 $0, [$1]; @p bra L${:uid}; }", _POLL | E.GUARDED | E.SPINS),
        (
            "{\n$$L_a:\n ld.relaxed.gpu.b32 $0, [$1];\n @p bra.uni $$L_a;\n}",
            _POLL | E.GUARDED | E.SPINS,
        ),
        ("{ @p bra skip; ld.b32 $0, [$1]; skip: }", _LOAD | E.GUARDED),
        ("bra elsewhere;", E.GUARDED | E.UNKNOWN),
        ("{ .reg .b32 kept;", E.UNKNOWN),
        ("call.uni f, (a);", E.EXTERNAL),
        ("v_add_f32 $0, $1, $2 ; s_endpgm\ns_waitcnt vmcnt(0)", E.NONE),
        ("v_mov_b32 $0, s2", E.UNKNOWN),
        ("s_endpgm", E.EXITS),
    ],
)
def test_assembly(text, effects):
    assert of_assembly(text) == effects
