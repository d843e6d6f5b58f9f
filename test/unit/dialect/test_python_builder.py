import numpy as np
import pytest
from mlir import ir, passmanager
from mlir.dialects import arith, func, memref

import clc_passes as clc
from clc_passes.passes import LowerPersistentLoop, MakePersistent

FRAME = """
gpu.module @m {
  func.func @square(%a: index) -> index {
    %b = arith.muli %a, %a : index
    return %b : index
  }
  gpu.func @k(%out: memref<index>) kernel {
    gpu.return
  }
}"""


@pytest.fixture
def frame():
    """The module and the kernel's argument, with the insertion point in the kernel."""
    with ir.Context(), ir.Location.unknown():
        module = ir.Module.parse(FRAME)
        entry = module.body.operations[0].regions[0].blocks[0].operations[1].regions[0].blocks[0]
        with ir.InsertionPoint.at_block_begin(entry):
            yield module, entry.arguments[0]


def test_built_loop_carries_values_and_calls_functions(frame):
    module, out = frame
    with clc.PersistentLoop(arith.constant(ir.IndexType.get(), 0), swizzle=4) as loop:
        square = func.call([ir.IndexType.get()], "square", [loop.tile[0]])
        loop.yield_(arith.addi(loop.carried[0], square))
    memref.store(loop.results[0], out, [])

    assert "swizzle = 4 : i32" in str(module)
    total = np.zeros((), np.int64)
    clc.compile(str(module), "sm_80").simulate(total, grid=5, block=1, workers=1)
    assert total == 30


def test_loop_without_carried_values_ends_itself(frame):
    with clc.PersistentLoop(dependent_launch=True, overlap_tiles=False) as loop:
        pass
    assert [op.name for op in loop.operation.regions[0].blocks[0]] == ["clc.yield"]
    assert "dependent_launch" in loop.operation.attributes
    assert "overlap_tiles" not in loop.operation.attributes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"swizle": 2}, "no option 'swizle'; did you mean 'swizzle'"),
        ({"swizzle": 2**40}, "'swizzle' must be an int from 1"),
        ({"strategy": '"} evil'}, "'strategy' must be one of"),
        ({"warps": (1,)}, r"'warps' must be \(first, count\)"),
    ],
)
def test_bad_options(frame, options, message):
    with pytest.raises(clc.CompileError, match=message):
        clc.PersistentLoop(**options)


def test_passes_run_among_upstream_ones(frame):
    module, _ = frame
    module.context.allow_unregistered_dialects = True
    manager = passmanager.PassManager("builtin.module")
    MakePersistent().add_to(manager)
    manager.add("nvvm-attach-target{chip=sm_100a}")
    LowerPersistentLoop().add_to(manager)
    manager.add("canonicalize")
    manager.run(module.operation)
    assert "nvvm.clusterlaunchcontrol.try.cancel" in str(module)


def test_a_failing_pass_gives_a_located_diagnostic(frame):
    module, _ = frame
    with clc.PersistentLoop(loc=ir.Location.file("author.py", 7, 3)):
        pass
    manager = passmanager.PassManager("builtin.module")
    LowerPersistentLoop(strategy="clc", target="sm_90").add_to(manager)
    with pytest.raises(ir.MLIRError, match=r'"author.py":7:3: .* needs sm_100'):
        manager.run(module.operation)
