"""What upstream's pipeline compiles, we compile; and what it cannot gets more than its error."""

import re

import numpy as np
import pytest

import clc_passes as clc
from clc_passes.cli import opt

MAP = (
    "!nvgpu.tensormap.descriptor<tensor = memref<8x32xf32, 3>, swizzle = none, l2promo = none, "
    "oob = zero, interleave = none>"
)
BARRIERS = "!nvgpu.mbarrier.group<memorySpace = #gpu.address_space<workgroup>>"
SUM = """%lane = arith.index_cast %tx : index to i32
    %sum = gpu.all_reduce add %lane {} : (i32) -> i32
    %tile = arith.index_cast %bx : index to i32
    %value = func.call @add(%sum, %tile) : (i32, i32) -> i32
    %is_first = arith.cmpi eq, %tx, %c0 : index
    scf.if %is_first {
      memref.store %value, %out[%bx] : memref<?xi32>
    }"""


def in_loop(body):
    return f""""clc.persistent_loop"() ({{
    ^bb0(%x: index, %y: index, %z: index):
      {body}
      "clc.yield"() : () -> ()
    }}) : () -> ()"""


def host(*bodies, parameters="%out: memref<?xi32>", clusters="", shared=""):
    launches = "\n".join(
        f"""gpu.launch {clusters}
      blocks(%bx, %by, %bz) in (%gx = %c6, %gy = %c1, %gz = %c1)
      threads(%tx, %ty, %tz) in (%sx = %c64, %sy = %c1, %sz = %c1) {shared} {{
    {body}
    gpu.terminator
  }}"""
        for body in bodies
    )
    constants = "\n".join(f"%c{it} = arith.constant {it} : index" for it in (0, 1, 2, 6, 64))
    return f"""memref.global "private" @staging : memref<8x32xf32, 3>
func.func private @add(%a: i32, %b: i32) -> i32 {{
  %sum = arith.addi %a, %b : i32
  return %sum : i32
}}
func.func @main({parameters}) {{
  {constants}
  %bytes = arith.constant 512 : i32
  {launches}
  return
}}"""


def kernel(body, parameters):
    return f"gpu.module @m {{\ngpu.func @k({parameters}) kernel {{\n{body}\ngpu.return\n}}\n}}"


@pytest.mark.parametrize(
    ("body", "make_persistent", "strategy"),
    [(SUM, False, "grid"), (SUM, True, "atomic"), (in_loop(SUM), False, "atomic")],
    ids=["plain", "made persistent", "with a loop"],
)
def test_a_launch_is_outlined(body, make_persistent, strategy):
    compiled = clc.compile(host(body), "sm_90", make_persistent=make_persistent)
    out = np.zeros(6, np.int32)
    compiled.simulate(out, grid=6, workers=2)
    assert (compiled.name, compiled.strategy) == ("main_kernel", strategy)
    assert out.tolist() == [sum(range(64)) + tile for tile in range(6)]


def test_a_launchs_constant_shape_goes_to_its_kernel():
    clusters = "clusters(%cx, %cy, %cz) in (%nx = %c2, %ny = %c1, %nz = %c1)"
    text = host(in_loop(SUM), clusters=clusters, shared="dynamic_shared_memory_size %bytes")
    found = clc.compile(text, "sm_100a").signature
    assert (found.block, found.cluster, found.dynamic_shared_memory) == ((64, 1, 1), (2, 1, 1), 512)


def test_several_launches_share_one_binary(tmp_path):
    given, ptx = tmp_path / "in.mlir", tmp_path / "out.ptx"
    given.write_text(host(SUM, SUM))
    flags = ["--clc-make-persistent", "--target=sm_100a", "--emit=ptx", "-o", str(ptx)]
    assert opt.main([str(given), *flags]) == 0
    _, *entries = ptx.read_text().split(".entry ")
    assert ["try_cancel" in it for it in entries] == [True, True]


def test_a_tensor_map_is_passed_as_a_pointer():
    body = f"""%to = memref.get_global @staging : memref<8x32xf32, 3>
    %full = nvgpu.mbarrier.create -> {BARRIERS}
    nvgpu.mbarrier.init %full[%c0], %c1 : {BARRIERS}
    nvgpu.tma.prefetch.descriptor %map : {MAP}
    nvgpu.tma.async.load %map[%c0, %c0], %full[%c0] to %to
        : {MAP}, {BARRIERS} -> memref<8x32xf32, 3>"""
    ptx = clc.compile(host(body, parameters=f"%map: {MAP}"), "sm_90a").ptx
    assert "cp.async.bulk.tensor.2d" in ptx and ptx.count(".param .u64") == 1


@pytest.mark.parametrize("target", ["sm_90", "gfx942"])
@pytest.mark.parametrize(
    ("body", "parameters", "line", "message"),
    [
        (
            "scf.if %c {\n%r = gpu.all_reduce add %v {} : (f32) -> f32\n}",
            "%c: i1, %v: f32",
            4,
            "'gpu.all_reduce' op .* mark it 'uniform'",
        ),
        ("", "%t: tensor<4xf32>", 2, "'gpu.func' op has a parameter .*; use numbers"),
        ("", '%m: memref<4xf32, "far">', 2, "'gpu.func' op has a parameter .*; use numbers"),
        (
            "%r, %ok = gpu.rotate %v, 1, 2 : f32\nmemref.store %r, %out[] : memref<f32>",
            "%v: f32, %out: memref<f32>",
            3,
            "'gpu.rotate' op has no lowering .*; .*rewrite it",
        ),
    ],
)
def test_an_op_without_a_lowering_gets_a_fix(target, body, parameters, line, message):
    with pytest.raises(clc.CompileError, match=rf"<string>:{line}:\d+: error: {message}"):
        _ = clc.compile(kernel(body, parameters), target).llvm


@pytest.mark.parametrize(
    ("ordering", "expected"),
    [
        ("monotonic", "atom"),
        ("release", "fence.release.gpu atom"),
        ("acquire", "atom fence.acquire.gpu"),
        ("acq_rel", "fence.release.gpu atom fence.acquire.gpu"),
        ("seq_cst", "fence.sc.gpu atom fence.acquire.gpu"),
    ],
)
def test_atomic_update_keeps_its_ordering(ordering, expected):
    text = f"""gpu.func @count(%p: !llvm.ptr<1>, %n: i32) kernel {{
      %old = llvm.atomicrmw add %p, %n syncscope("device") {ordering} : !llvm.ptr<1>, i32
      gpu.return
    }}"""
    ptx = clc.compile(f"gpu.module @kernels {{ {text} }}", "sm_90").ptx
    assert re.findall(r"fence[\w.]+|atom", ptx) == expected.split()
