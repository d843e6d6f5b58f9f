"""The models compute what the hardware does."""

import math

import ml_dtypes
import numpy as np
import pytest

LANES = np.arange(32)
STORE = "memref.store %r, %out[%t] : memref<?xi32>"
FLAG = f"%r = arith.extui %p : i1 to i32\n{STORE}"


@pytest.mark.parametrize(
    ("type_", "dtype", "tolerance"),
    [
        ("f64", np.float64, 1e-12),
        ("f32", np.float32, 1e-6),
        ("f16", np.float16, 2e-3),
        ("bf16", ml_dtypes.bfloat16, 2e-2),
    ],
)
def test_math(kernel, type_, dtype, tolerance):
    functions = {
        "math.exp %x": math.exp(0.75),
        "math.log %x": math.log(0.75),
        "math.tanh %x": math.tanh(0.75),
        "math.erf %x": math.erf(0.75),
        "math.rsqrt %x": 0.75**-0.5,
        "math.powf %x, %x": 0.75**0.75,
        "math.fma %x, %x, %x": 1.3125,
        "math.floor %x": 0,
        "arith.maxnumf %x, %x": 0.75,
        "arith.maximumf %x, %x": 0.75,
        "arith.divf %x, %x": 1,
    }
    body = "".join(
        f"%k{n} = arith.constant {n} : index\n%y{n} = {op} : {type_}\n"
        f"memref.store %y{n}, %ys[%k{n}] : memref<?x{type_}>\n"
        for n, op in enumerate(functions)
    )
    found = kernel(body, f"%ys: memref<?x{type_}>, %x: {type_}").run(
        np.zeros(len(functions), dtype), 0.75
    )
    np.testing.assert_allclose(found.astype(np.float64), list(functions.values()), tolerance)


@pytest.mark.parametrize(
    ("op", "expected"),
    [("isnan", [0, 1, 0]), ("isinf", [0, 0, 1]), ("isfinite", [1, 0, 0])],
)
def test_float_classes(kernel, op, expected):
    body = f"%x = memref.load %xs[%t] : memref<3xf32>\n%p = math.{op} %x : f32\n{FLAG}"
    classify = kernel(body, "%out: memref<?xi32>, %xs: memref<3xf32>", block=3)
    assert (
        classify.run(np.zeros(3, np.int32), np.array([1, np.nan, -np.inf], np.float32)).tolist()
        == expected
    )


@pytest.mark.parametrize(
    ("ops", "expected"),
    [
        ("%r, %ok = gpu.shuffle xor %tid, %i3, %i32 : i32", LANES ^ 3),
        ("%r, %ok = gpu.shuffle idx %tid, %i3, %i32 : i32", LANES * 0 + 3),
        ("%r, %ok = gpu.shuffle up %tid, %i2, %i32 : i32", np.where(LANES < 2, LANES, LANES - 2)),
        (
            "%v, %p = gpu.shuffle down %tid, %i2, %i32 : i32\n%r = arith.extui %p : i1 to i32",
            LANES < 30,
        ),
        (
            "%k = arith.constant 0x181f : i32\n"
            "%r = nvvm.shfl.sync down %all, %tid, %i2, %k : i32 -> i32",
            np.where(LANES % 8 < 6, LANES + 2, LANES),
        ),
        (
            "%k = arith.constant 0x181f : i32\n"
            "%r = nvvm.shfl.sync idx %all, %tid, %i1, %k : i32 -> i32",
            LANES // 8 * 8 + 1,
        ),
        ("%r = nvvm.shfl.sync up %all, %tid, %i1, %i0 : i32 -> i32", np.maximum(LANES - 1, 0)),
        ("%r = gpu.all_reduce add %tid uniform {} : (i32) -> i32", LANES * 0 + 496),
        ("%r = gpu.subgroup_reduce add %tid : (i32) -> i32", LANES * 0 + 496),
        ("%r = gpu.subgroup_reduce maxui %tid cluster(size = 4) : (i32) -> i32", LANES | 3),
        ("%r = gpu.subgroup_broadcast %tid, specific_lane %i3 : i32", LANES * 0 + 3),
        ("%r = nvvm.redux.sync umax %tid, %all : i32 -> i32", LANES * 0 + 31),
        ("%r = nvvm.vote.sync ballot %all, %first -> i32", LANES * 0 + 1),
        ("%p = nvvm.vote.sync any %all, %first -> i1\n%r = arith.extui %p : i1 to i32", LANES >= 0),
        ("%p = nvvm.vote.sync all %all, %first -> i1\n%r = arith.extui %p : i1 to i32", LANES < 0),
        ("%p = nvvm.elect.sync -> i1\n%r = arith.extui %p : i1 to i32", LANES == 0),
        (
            "%h = arith.divui %tid, %i2 : i32\n%r = nvvm.match.sync any %all, %h : i32 -> i32",
            3 << LANES // 2 * 2,
        ),
        (
            "%p = arith.andi %tid, %i1 : i32\n%r = nvvm.barrier #nvvm.reduction<popc> %p -> i32",
            LANES * 0 + 16,
        ),
        ("%l = gpu.lane_id\n%r = arith.index_cast %l : index to i32", LANES),
        ("%r = nvvm.read.ptx.sreg.lanemask.lt : i32", (1 << LANES) - 1),
    ],
)
def test_warp_ops(kernel, ops, expected):
    found = kernel(f"{ops}\n{STORE}", block=32).run(size=32)
    assert found.view(np.uint32).tolist() == expected.astype(int).tolist()


def test_ids_in_three_dimensions(kernel):
    ids = kernel(
        """
        %x = gpu.global_id x
        %y = gpu.block_id y
        %z = gpu.block_id z
        %cluster = gpu.cluster_id x
        %name = arith.index_cast %cluster : index to i32
        %old = memref.atomic_rmw addi %name, %m[%z, %y, %x] : (i32, memref<2x3x8xi32>) -> i32
    """,
        "%m: memref<2x3x8xi32>",
        cluster=2,
    )
    assert (ids.run(np.zeros((2, 3, 8), np.int32), grid=(4, 3, 2)) == np.arange(8) // 4).all()


def test_named_barrier_hands_a_value_from_warp_to_warp(kernel):
    found = kernel(
        f"""
        %low = arith.cmpi ult, %tid, %i32 : i32
        scf.if %low {{
          scf.if %first {{ llvm.store %i3, %data : i32, !llvm.ptr<3> }}
          nvvm.barrier.arrive id = %i1 number_of_threads = %i64
        }} else {{
          "nvvm.barrier"(%i1, %i64) <{{operandSegmentSizes = array<i32: 1, 1, 0>}}>
              : (i32, i32) -> ()
          %r = llvm.load %data : !llvm.ptr<3> -> i32
          {STORE}
        }}
    """,
        block=64,
    ).run()
    assert found.tolist() == [0] * 32 + [3] * 32


def test_dynamic_shared_memory(kernel):
    reverse = kernel(
        f"""
        %bytes = gpu.dynamic_shared_memory : memref<?xi8, #gpu.address_space<workgroup>>
        %m = memref.view %bytes[%c0][] : memref<?xi8, #gpu.address_space<workgroup>>
            to memref<4xi32, #gpu.address_space<workgroup>>
        memref.store %tid, %m[%t] : memref<4xi32, #gpu.address_space<workgroup>> // here
        gpu.barrier
        %other = arith.subi %c3, %t : index
        %r = memref.load %m[%other] : memref<4xi32, #gpu.address_space<workgroup>>
        {STORE}
    """,
        block=4,
    )
    assert reverse.run(size=4, dynamic_shared_memory=16).tolist() == [3, 2, 1, 0]
    reverse.breaks("out-of-bounds", dynamic_shared_memory=12)


def test_private_and_global_variables(kernel):
    lookup = kernel(
        f"""
        %own = memref.alloca() : memref<4xi32>
        %table = memref.get_global @table : memref<2xi32>
        %calls = memref.get_global @calls : memref<1xi32>
        %v = memref.load %table[%t] : memref<2xi32>
        memref.store %v, %own[%c3] : memref<4xi32>
        %old = memref.atomic_rmw addi %i1, %calls[%c0] : (i32, memref<1xi32>) -> i32
        gpu.barrier
        %w = memref.load %own[%c3] : memref<4xi32>
        %n = memref.load %calls[%c0] : memref<1xi32>
        %r = arith.addi %w, %n : i32
        {STORE}
    """,
        declarations="""
        memref.global "private" constant @table : memref<2xi32> = dense<[10, 20]>
        memref.global "private" @calls : memref<1xi32> = dense<100>
    """,
    )
    assert lookup.run(size=2).tolist() == lookup.run(size=2).tolist() == [112, 122]


def test_masked_access_touches_only_its_active_elements(kernel):
    found = kernel(
        """
        %v = vector.transfer_read %out[%c1], %i4 : memref<?xi32>, vector<4xi32>
        vector.store %v, %slots[%c0] : memref<4xi32>, vector<4xi32>
    """,
        "%slots: memref<4xi32>, %out: memref<?xi32>",
    ).run(np.zeros(4, np.int32), np.arange(3, dtype=np.int32))
    assert found.tolist() == [1, 2, 4, 4]


def test_vector_transfers_on_shared_memory(kernel):
    shared = "memref<2x3xi32, #gpu.address_space<workgroup>>"
    body = f"""
        %m = memref.get_global @tile : {shared}
        %v = arith.constant dense<[[1, 2, 3], [4, 5, 6]]> : vector<2x3xi32>
        vector.transfer_write %v, %m[%c0, %c0] : vector<2x3xi32>, {shared}
        %w = vector.transfer_read %m[%c0, %c1], %i64 : {shared}, vector<2x4xi32>
        %zeros = arith.constant dense<0> : vector<4xi32>
        %sums = vector.multi_reduction <add>, %w, %zeros [0] : vector<2x4xi32> to vector<4xi32>
        vector.store %sums, %out[%c0] : memref<?xi32>, vector<4xi32>
    """
    declarations = f'memref.global "private" @tile : {shared}'
    assert kernel(body, block=1, declarations=declarations).run(size=4).tolist() == [7, 9, 128, 128]
    kernel(body, declarations=declarations).breaks("shared-race")


def test_remote_atomics_and_generic_pointers(kernel):
    found = kernel(
        """
        scf.if %first { llvm.store %i0, %data : i32, !llvm.ptr<3> }
        nvvm.cluster.arrive
        nvvm.cluster.wait
        %generic = llvm.addrspacecast %data : !llvm.ptr<3> to !llvm.ptr
        %total = nvvm.mapa %generic, %i1 : !llvm.ptr -> !llvm.ptr
        %old = llvm.atomicrmw add %total, %i1 monotonic : !llvm.ptr, i32
        nvvm.cluster.arrive
        nvvm.cluster.wait
        %r = llvm.load %generic : !llvm.ptr -> i32
        %b = gpu.block_id x
        memref.store %r, %out[%b] : memref<?xi32>
    """,
        cluster=3,
    ).run(size=3)
    assert found.tolist() == [0, 6, 0]


def test_printf(kernel, capsys):
    kernel("""
        %half = arith.constant 0.5 : f32
        scf.if %first { gpu.printf "%d%% %5.2f %x %s\\n", %all, %half, %all : i32, f32, i32 }
    """).run()
    assert capsys.readouterr().out == "-1%  0.50 ffffffff %s\n"


def test_clock_grows_with_the_work_done(kernel):
    timed = kernel(
        """
        %start = nvvm.read.ptx.sreg.clock : i32
        scf.for %i = %c0 to %n step %c1 { memref.store %i1, %out[%c1] : memref<?xi32> }
        %end = nvvm.read.ptx.sreg.clock : i32
        %r = arith.subi %end, %start : i32
        memref.store %r, %out[%c0] : memref<?xi32>
    """,
        "%out: memref<?xi32>, %n: index",
        block=1,
    )
    light, heavy = (timed.run(np.zeros(2, np.int32), n)[0] for n in (10, 1_000_000))
    assert 0 < light < heavy / 10


def test_exit_from_a_callee(kernel):
    leaves = "llvm.func @leave() { nvvm.exit\nllvm.return }"
    body = "scf.if %first { llvm.call @leave() : () -> () }\n%r = arith.addi %tid, %i1 : i32\n"
    assert kernel(body + STORE, declarations=leaves).run(size=2).tolist() == [0, 2]


@pytest.mark.parametrize(
    ("type_", "dtype"),
    [("f16", np.float16), ("bf16", ml_dtypes.bfloat16), ("vector<4xf32>", np.float32)],
)
def test_float_atomics(kernel, type_, dtype):
    one = f"dense<1.0> : {type_}" if "vector" in type_ else f"1.0 : {type_}"
    add = f"%x = arith.constant {one}\n%y = llvm.atomicrmw fadd %p, %x monotonic : !llvm.ptr<1>, "
    assert kernel(add + type_, "%p: !llvm.ptr<1>").run(np.zeros(8, dtype), grid=3)[0] == 6


@pytest.mark.parametrize(
    "reduce",
    [
        "%r = gpu.all_reduce add %tid uniform {} : (i32) -> i32",
        "%r = gpu.subgroup_reduce add %tid : (i32) -> i32",
        "%h, %ok = gpu.shuffle idx %tid, %i32, %i64 : i32\n%k = arith.constant 63 : i32\n"
        "%r = arith.muli %h, %k : i32",
    ],
)
def test_waves_of_64(kernel, reduce):
    assert (kernel(f"{reduce}\n{STORE}", block=64, target="gfx942").run() == 2016).all()
