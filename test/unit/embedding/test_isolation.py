"""Where another MLIR is installed, ours runs in a helper process, and behaves the same."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
START = """
import sys
from pathlib import Path
import numpy as np, pytest
import clc_passes as clc

AXPY = Path("kernels/axpy.mlir").read_text()
"""
CASES = {
    "arrays_and_callbacks": """
kernel = clc.compile(AXPY, "sm_90a")
assert isinstance(kernel, clc.Kernel) and kernel.strategy == "atomic"
assert kernel.cubin[:4] == b"\\x7fELF"
assert "define" in kernel.llvm and "clc.launch" in kernel.mlir
both, seen = np.ones((2, 3000), np.float32), []
assert kernel.simulate(2.0, both[0], both[1], grid=3).workers == 3
assert (both == [[1], [3]]).all()
note = lambda _: seen.append(both[1, 0])
clc.check(kernel, 2.0, both[1], both[1], grid=3, schedules=2, after_each=note)
assert set(seen) == {9}
with pytest.raises(ZeroDivisionError):
    clc.check(kernel, 2.0, both[0], both[1], grid=3, after_each=lambda _: 1 / 0)
kernel.simulate(0.0, both[0], both[1], grid=3)
""",
    "errors": """
from clc_passes.sim import RuleError

with pytest.raises(clc.CompileError, match="k.mlir:1:.*error"):
    clc.compile("gpu.module {{", "sm_90a", filename="k.mlir")
kernel, x = clc.compile(AXPY, "sm_90a"), np.ones(3000, np.float32)
with pytest.raises(clc.LaunchError, match="argument"):
    kernel.simulate(2.0, x, grid=3)
with pytest.raises(clc.LaunchError):
    kernel.simulate(2.0, x, lambda: 0, grid=3)
with pytest.raises(RuleError, match="race") as caught:
    clc.check(kernel, 2.0, x[:-4], x[4:], grid=3)
assert caught.value.rule == "global-race" and caught.value.seed is not None
""",
    "addresses": """
PTX = '''.version 8.0\\n.target sm_90\\n.address_size 64
.visible .entry k(.param .u64 table) { .reg .b64 %a, %b;
  ld.param.u64 %a, [table]; ld.global.u64 %b, [%a]; st.global.u32 [%b], 7; ret; }\\0'''
out = np.zeros(1, np.int32)
clc.check(PTX, np.array([out.ctypes.data]), grid=1, block=1, memory={"out": out})
assert out[0] == 7
""",
    "users_helpers": """
from clc_passes.helpers import Asm, define_helper

double = Asm("add.s32 $y, $x, $x;", {"x": "i32"}, {"y": "i32"}, pure=True)
define_helper("clc.user.double", double, simulate=lambda x: x * 2)
TEXT = '''gpu.module @m { gpu.func @k(%x: i32, %out: memref<i32>) kernel {
  %y = "clc.user.double"(%x) : (i32) -> i32
  memref.store %y, %out[] : memref<i32>
  gpu.return } }'''
out = np.zeros((), np.int32)
clc.compile(TEXT, "sm_90a").simulate(21, out, grid=1, block=1)
assert out == 42
""",
    "triton": """
import triton, triton.language as tl
from clc_passes.triton import compile, persistent

@triton.jit
def fill(out):
    tl.store(out + tl.program_id(0), tl.program_id(0))

with pytest.warns(RuntimeWarning, match="leaves the tiles whole"):
    compiled = compile(persistent(fill, split=True), {"out": "*i32"}, {}, "sm_90a")
out = np.zeros(8, np.int32)
clc.check(compiled, out, grid=8, schedules=1)
assert compiled.metadata.clc_strategy == "atomic" and out.tolist() == list(range(8))
""",
    "no_abort": """
import other._mlir_libs
from clc_passes.compiler import source

with pytest.raises(clc.CompileError, match="cannot share a process with 'other'"):
    source.parse(AXPY)
""",
}


@pytest.mark.parametrize("name", CASES)
def test_in_a_helper_process(name, tmp_path):
    if name == "triton" and importlib.util.find_spec("triton") is None:
        pytest.skip("needs triton")
    (libraries := tmp_path / "other" / "_mlir_libs").mkdir(parents=True)
    (libraries / "libOtherPythonCAPI.so").touch()
    (script := tmp_path / "case.py").write_text(
        f"{START}{CASES[name]}assert 'mlir' not in sys.modules"
    )
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    variables = os.environ | {"PYTHONPATH": paths, "TRITON_CACHE_DIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, script], cwd=ROOT, env=variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
