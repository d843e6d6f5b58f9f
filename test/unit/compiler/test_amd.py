"""AMD's back end, as far as a linked hsaco."""

import re
import shutil

import numpy as np
import pytest

import clc_passes as clc
from clc_passes.hardware.targets import TARGETS
from kernels import EXAMPLES
from kernels.example import simulate
from kernels.scatter_add import specialize

needs_tools = pytest.mark.skipif(
    not (shutil.which("llc-22") and shutil.which("ld.lld-22")), reason="needs llvm-22 and lld-22"
)
PORTABLE = [name for name, example in EXAMPLES.items() if not example.needs_clusters]
ELF_SHARED_OBJECT, ELF_AMDGPU = 3, 224


def compile_body(body, target="gfx942", parameters="%out: memref<?xf32>, %x: f32", around=""):
    text = f"""gpu.module @m {{ {around}
      gpu.func @k({parameters}) kernel {{
        %c0 = arith.constant 0 : index
        {body}
        gpu.return
    }} }}"""
    return clc.compile(text, target)


def check_links(kernel):
    hsaco = kernel.hsaco
    assert np.frombuffer(hsaco[16:20], "<u2").tolist() == [ELF_SHARED_OBJECT, ELF_AMDGPU]
    assert f"{kernel.name}.kd".encode() in hsaco
    assert f"amdgcn-amd-amdhsa--{kernel.target.name}".encode() in hsaco
    assert f".wavefront_size: {kernel.target.warp_size}" in kernel.amdgcn


@needs_tools
@pytest.mark.parametrize("target", ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"])
@pytest.mark.parametrize("name", PORTABLE)
def test_examples_link(name, target):
    check_links(EXAMPLES[name].compile(target))


@needs_tools
@pytest.mark.parametrize("target", [it.name for it in TARGETS.values() if it.vendor == "amd"])
def test_every_chip_links(target):
    body = '%0 = "clc.sm_id"() : () -> i32\nmemref.store %0, %out[%c0] : memref<?xi32>'
    check_links(compile_body(body, target, "%out: memref<?xi32>"))


@needs_tools
@pytest.mark.parametrize("strategy", ["static", "grid"])
def test_other_strategies_link(strategy):
    check_links(EXAMPLES["segment_lookup"].compile("gfx1201", strategy))


@needs_tools
@pytest.mark.parametrize(("element", "pack"), [("f32", 4), ("f32", 1), ("bf16", 8), ("bf16", 1)])
def test_scatter_adds_other_types_link(element, pack):
    text, _ = specialize("vector", element, "i32", pack, "gfx90a")
    check_links(clc.compile(text, "gfx90a"))


@pytest.mark.parametrize("strategy", ["atomic", "static", "grid"])
@pytest.mark.parametrize(("name", "target"), [("spmv", "gfx942"), ("histogram", "gfx1201")])
def test_the_loop_runs_in_the_simulator(name, target, strategy):
    problem = EXAMPLES[name].problem((3, 2, 2))
    problem.check(simulate(EXAMPLES[name].compile(target, strategy), problem, (3, 2, 2), workers=3))


@needs_tools
def test_sizes_come_from_the_hidden_arguments():
    kernel = compile_body(
        """%0 = gpu.grid_dim y
        %1 = gpu.block_dim z
        %2 = arith.addi %0, %1 : index
        memref.store %x, %out[%2] : memref<?xf32>"""
    )
    offsets = dict(
        re.findall(r"\.offset: +(\d+)\s+\.size: +\d+\s+\.value_kind: +(\w+)", kernel.amdgcn)
    )
    loaded = re.findall(r"s_load_dword s\d+, \S+, (0x\w+)", kernel.amdgcn)
    read = {offsets.get(str(int(it, 16))) for it in loaded}
    assert {"hidden_block_count_y", "hidden_group_size_z"} <= read
    assert ".max_flat_workgroup_size: 1024" in kernel.amdgcn


@needs_tools
def test_math_asserts_and_the_stack_need_no_library():
    steps = ["exp", "exp2", "log", "log2", "log10", "sqrt", "rsqrt", "floor", "ceil", "absf"]
    body = "".join(f"%v{n + 1} = math.{name} %v{n} : f32\n" for n, name in enumerate(steps))
    body += f"""%slots = memref.alloca() : memref<99xf32>
        %thread = gpu.thread_id x
        memref.store %v{len(steps)}, %slots[%thread] : memref<99xf32>
        cf.assert %holds, "no"
        %first = memref.load %slots[%c0] : memref<99xf32>
        memref.store %first, %out[%c0] : memref<?xf32>"""
    kernel = compile_body(body, parameters="%out: memref<?xf32>, %v0: f32, %holds: i1")
    check_links(kernel)
    assert "s_trap" in kernel.amdgcn


def test_what_needs_the_library_is_refused_at_its_place():
    kernel = compile_body("%0 = math.sin %x : f32\nmemref.store %0, %out[%c0] : memref<?xf32>")
    assert "__ocml_sin_f32" in kernel.llvm
    with pytest.raises(clc.CompileError, match=r":4:\d+: .*'__ocml_sin_f32'.*device libraries"):
        _ = kernel.amdgcn


def test_nvidias_ops_are_refused():
    with pytest.raises(clc.CompileError, match=r":4:\d+: .*'nvvm.barrier0' op has no lowering"):
        _ = compile_body("nvvm.barrier0").llvm


@needs_tools
def test_assembly_that_the_chip_lacks_is_refused_even_as_text():
    kernel = compile_body('llvm.inline_asm has_side_effects "s_wait_kmcnt 0", "" : () -> ()')
    with pytest.raises(clc.CompileError, match=r":2:\d+: .*`s_wait_kmcnt 0`.*not supported"):
        _ = kernel.amdgcn


@needs_tools
def test_a_kernel_that_llc_drops_is_noticed():
    kernel = clc.compile(
        """gpu.module @m { llvm.func @k() attributes
        {gpu.kernel, target_features = #llvm.target_features<["+wavefrontsize32"]>} {
          llvm.return
        } }""",
        "gfx942",
    )
    with pytest.raises(clc.CompileError, match="lost a kernel"):
        _ = kernel.hsaco


@pytest.mark.parametrize("unfit_llc", [None, "LLVM version 14.0 amdgcn", "LLVM version 22.1 nvptx"])
def test_missing_tools_say_what_to_install(monkeypatch, tmp_path, unfit_llc):
    kernel = compile_body("")
    if unfit_llc:
        (tmp_path / "llc").write_text(f"#!/bin/sh\necho {unfit_llc}\n")
        (tmp_path / "llc").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    assert "amdgpu_kernel" in kernel.llvm
    with pytest.raises(clc.CompileError, match=r"found no llc.*apt install llvm-22 lld-22"):
        _ = kernel.hsaco


@needs_tools
def test_tools_are_found_in_rocm(monkeypatch, tmp_path):
    folder = tmp_path / "llvm" / "bin"
    folder.mkdir(parents=True)
    for name in ("llc", "ld.lld"):
        (folder / name).symlink_to(shutil.which(f"{name}-22"))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    check_links(compile_body(""))
