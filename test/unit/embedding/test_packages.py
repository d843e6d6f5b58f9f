"""The manual's examples in each vendored MLIR that is installed, and beside our own MLIR."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import manual
import pytest

ROOT = Path(__file__).parents[3]
PACKAGES = ["jaxlib.mlir", "numba_cuda_mlir._mlir", "flydsl._mlir", "cutlass._mlir"]
JAX_CONTEXT = """
import jax.experimental.mosaic.gpu
from jax._src.interpreters.mlir import make_ir_context
from jax._src.lib import mosaic_gpu_dialect

def new_context():
    mosaic_gpu_dialect.register_dialect(context := make_ir_context())
    return context
"""
STRATEGIES = """
import clc_passes as clc

SUM = '''
gpu.module @kernels {
  gpu.func @sum(%x: !llvm.ptr<1>, %lengths: !llvm.ptr<1>, %out: !llvm.ptr<1>) kernel {
    %id = gpu.block_id x
    %tile = arith.index_cast %id : index to i32
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %zero = arith.constant 0.0 : f32
    %length = llvm.getelementptr %lengths[%tile] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i32
    %n = llvm.load %length : !llvm.ptr<1> -> i32
    %sum = scf.for %i = %c0 to %n step %c1 iter_args(%total = %zero) -> f32 : i32 {
      %at = llvm.getelementptr %x[%i] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, f32
      %value = llvm.load %at : !llvm.ptr<1> -> f32
      %more = arith.addf %total, %value : f32
      scf.yield %more : f32
    }
    %place = llvm.getelementptr %out[%tile] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, f32
    llvm.store %sum, %place : f32, !llvm.ptr<1>
    gpu.return
  }
}'''
forms = [
    Form(target, strategy, block=64, cluster=cluster, **options)
    for target, strategy in zip(("sm_100a", "sm_120", "sm_90a"), ("clc", "clc", "atomic"))
    for cluster in (1, 2)
    for options in ({"swizzle": 2, "dependent_launch": True}, {"split": True})
]
if "flydsl" in ir.__name__:
    forms += [Form("gfx942", it, split=True) for it in ("atomic", "static")]
for form in forms:
    for lacks in (Lack.NONE, Lack.ALL):
        with ir.Context() as context, ir.Location.unknown():
            module = ir.Module.parse(SUM)
            frontend = type("Own", (Frontend,), {"lacks": lacks})()
            lowered = lower(kernels_in(module)[0], frontend, form)
            assert lowered.convention.splits == bool(form.options.split), lowered
            context.allow_unregistered_dialects = False
            ir.Module.parse(str(module))  # It holds no op that the package lacks.

with ir.Context() as context, ir.Location.unknown():
    module = ir.Module.parse("gpu.module @m { gpu.func @k() kernel { gpu.return } }")
    with ir.InsertionPoint.at_block_begin(kernels_in(module)[0].regions[0].blocks[0]):
        with clc.PersistentLoop():
            pass
    assert "clc.persistent_loop" in str(module)
"""
NO_DEPENDENCIES = """
import sys

class Refuse:
    def find_spec(self, name, path, target=None):
        frame = sys._getframe()
        while "importlib" in frame.f_code.co_filename or frame.f_code.co_name == "find_spec":
            frame = frame.f_back
        is_ours = frame.f_globals["__name__"].startswith("clc_passes")
        dependencies = "cuda", "greenlet", "ml_dtypes", "mlir", "numpy", "tqdm"
        assert not (is_ours and name.partition(".")[0] in dependencies), name

sys.meta_path.insert(0, Refuse())
"""
PRODUCT = """
import numpy as np
import clc_passes as clc
from pathlib import Path

kernel, y = clc.compile(Path("kernels/axpy.mlir").read_text(), "sm_100a"), np.ones(3000, np.float32)
clc.check(kernel, 2.0, y.copy(), y, grid=3, schedules=1)
assert "try_cancel" in kernel.ptx and (y == 3).all()
"""


def run(code, tmp_path):
    (script := tmp_path / "example.py").write_text(code, encoding="utf-8")
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    command, variables = [sys.executable, script], os.environ | {"PYTHONPATH": paths}
    done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.fixture(params=PACKAGES)
def package(request):
    if importlib.util.find_spec(name := request.param.partition(".")[0]) is None:
        pytest.skip(f"needs {name}")
    return request.param


def test_the_manuals_example_and_each_form_need_only_the_package(package, tmp_path):
    code = manual.code_of("embedding.md") + "from clc_passes.frontend import Lack\n" + STRATEGIES
    code = re.sub(r"(?m)^from mlir\b", f"from {package}", code)
    if package == "jaxlib.mlir":
        code = JAX_CONTEXT + code.replace("ir.Context()", "new_context()")
    run(NO_DEPENDENCIES + code + "assert 'mlir' not in sys.modules", tmp_path)


@pytest.mark.parametrize("is_first", [True, False])
def test_it_shares_a_process_with_compile_and_check(package, is_first, tmp_path):
    other = f"import {package}.ir\n{package}.ir.Context()\n"
    run(other + PRODUCT if is_first else PRODUCT + other, tmp_path)


def test_flydsls_own_ops_can_be_described(tmp_path):
    if importlib.util.find_spec("flydsl") is None:
        pytest.skip("needs flydsl")
    code = '''
from flydsl._mlir import ir
from flydsl._mlir.passmanager import PassManager
from clc_passes.frontend import Effect, Form, Frontend, Rows, kernels_in, lower

class Fly(Frontend):
    rows = Rows(effects={Effect.NONE: "fly.make_int_tuple", Effect.WRITES: "fly.memref.store"})

with ir.Context(), ir.Location.unknown():
    module = ir.Module.parse("""
      !array = !fly.memref<i32, global, ?:1>
      gpu.module @m { gpu.func @k(%out: !array) kernel {
      %id = gpu.block_id x
      %tile = arith.index_cast %id : index to i32
      %at = fly.make_int_tuple(%tile) : (i32) -> !fly.int_tuple<?>
      fly.memref.store(%tile, %out, %at) : (i32, !array, !fly.int_tuple<?>) -> ()
      gpu.return } }""")
    assert lower(kernels_in(module)[0], Fly(), Form("gfx942")).strategy == "atomic"
    assert "atomicrmw" in str(module) and "gpu.block_id" not in str(module)
'''
    run(code, tmp_path)


def test_bindings_that_are_too_old_get_a_clear_error(tmp_path):
    (libraries := tmp_path / "old" / "_mlir_libs").mkdir(parents=True)
    (libraries / "__init__.py").write_text(
        "class Context: pass\nclass Operation: context = Context()"
    )
    (tmp_path / "old" / "ir.py").write_text("from ._mlir_libs import Operation")
    code = """
import pytest, old.ir
from clc_passes import CompileError
from clc_passes.passes import LowerPersistentLoop, MakePersistent, Verify

for it in (Verify(), MakePersistent(), LowerPersistentLoop()):
    with pytest.raises(CompileError, match="'old' lacks .* older than MLIR 22"):
        it.apply(old.ir.Operation())
"""
    run(code, tmp_path)


def test_the_manuals_lit_test_passes_outside_the_repository(tmp_path):
    pytest.importorskip("lit", reason="needs lit")
    page = (manual.DOCS / "embedding.md").read_text(encoding="utf-8")
    for name, language in (("lit.cfg.py", "py"), ("fill.mlir", "mlir")):
        (tmp_path / name).write_text(re.search(rf"(?ms)^```{language}\n(.*?)^```", page)[1])
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        ["lit", "--verbose", tmp_path],
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "PASS: toy :: fill.mlir" in done.stdout, done.stdout
