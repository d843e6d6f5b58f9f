"""A rewritten `gpu.launch_func`, lowered by upstream's pipeline and run against a fake runtime."""

import json
import signal
import subprocess
import sys

import pytest

from clc_passes.compiler import backend, source
from clc_passes.contract.plan import Plan
from clc_passes.ir.symbols import symbol_name
from clc_passes.ir.traversal import children
from clc_passes.passes import LowerPersistentLoop

HOST = """module attributes {gpu.container_module} {
  gpu.module @device {
    gpu.func @idle() kernel attributes {known_cluster_size = array<i32: 2, 1, 1>} {
      "clc.persistent_loop"() ({
      ^bb0(%x: index, %y: index, %z: index):
        "clc.yield"() : () -> ()
      }) : () -> ()
      gpu.return
    }
  }
  func.func @blocking(%x: index, %y: index, %z: index) {
    %one = arith.constant 1 : index
    gpu.launch_func @device::@idle blocks in (%x, %y, %z) threads in (%one, %one, %one)
    return
  }
  func.func @chained(%x: index, %y: index, %z: index) {
    %one = arith.constant 1 : index
    %start = gpu.wait async
    %done = gpu.launch_func async [%start] @device::@idle
        blocks in (%x, %y, %z) threads in (%one, %one, %one)
    gpu.wait [%done]
    return
  }
  func.func @in_clusters(%x: index, %y: index, %z: index) {
    %one = arith.constant 1 : index
    %four = arith.constant 4 : index
    gpu.launch_func @device::@idle clusters in (%x, %y, %z)
        blocks in (%four, %one, %one) threads in (%one, %one, %one)
    return
  }
}"""

# Each call has a process of its own, since a failed check aborts.
RUNNER = """
import ctypes, json, os, re, resource, sys
from clc_passes.ir.bindings import UPSTREAM

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
text, calls = json.load(sys.stdin)
module = UPSTREAM.ir.Module.parse(text, UPSTREAM.ir.Context())
engine = UPSTREAM.submodule("execution_engine").ExecutionEngine(module, opt_level=0)
word = ctypes.c_int64
fake = ctypes.CFUNCTYPE(word, *[word] * 7)
ignore = fake(lambda *_: 8)
launch = fake(lambda _, *sizes: print("launched", sizes[:3]) or 0)
in_clusters = fake(lambda _, *sizes: print("launched", sizes[3:]) or 0)
fakes = dict.fromkeys(re.findall(r"@(mgpu\\w+)", text), ignore)
for name in ("Load", "LoadJIT", "Unload", "GetFunction"):
    fakes["mgpuModule" + name] = ignore
if "split" in sys.argv:
    fakes["mgpuMemAlloc"] = fake(lambda size, *_: print("allocated", size) or 8)
    fakes["mgpuMemset32"] = fake(lambda _, __, count, *___: print("zeroed", 4 * count) or 0)
    fakes["mgpuMemFree"] = fake(lambda *_: print("freed") or 0)
fakes |= {"mgpuLaunchKernel": launch, "mgpuLaunchClusterKernel": in_clusters}
for name, function in fakes.items():
    engine.raw_register_runtime(name, ctypes.cast(function, ctypes.c_void_p))
for name, sizes in calls:
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.raw_lookup(name))
    if os.fork() == 0:
        words = list(map(word, sizes))
        function((ctypes.c_void_p * 3)(*map(ctypes.addressof, words)))
        os._exit(0)
    print("status", os.waitstatus_to_exitcode(os.wait()[1]))
os._exit(0)
"""

BAD_GRIDS = {
    (3, 5, 1): "size x must be a multiple of the cluster shape (2, 1, 1)",
    (2**33, 1, 1): "size x must be from 0 to 2147483647",
    (-2, 1, 1): "size x must be from 0 to 2147483647",
    (2, 65536, 1): "size y must be from 0 to 65535",
    (2, 1, 2**63 - 1): "size z must be from 0 to 65535",
    (65536, 65535, 1): "must have at most 2147483647 tiles",
}


def run(strategy, calls, text=HOST):
    """What each call printed, and its exit status."""
    module = source.parse(text)
    LowerPersistentLoop(strategy, "sm_90", launch_workers=10).apply(module)
    options = "cubin-format=isa cubin-chip=sm_90 cubin-features=+ptx88"
    for op in children(module):
        if op.name == "func.func" and symbol_name(op) != "chained":
            backend.run_pipeline(op, "gpu-async-region")
    backend.run_pipeline(module, f"gpu-lower-to-nvvm-pipeline{{{options}}}")
    done = subprocess.run(
        [sys.executable, "-u", "-c", RUNNER, *["split"] * ("split" in text)],
        input=json.dumps([str(module), calls]),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    printed, outcomes = "", []
    for line in done.stdout.splitlines():
        if line.startswith("status "):
            outcomes.append((printed, int(line.split()[1])))
            printed = ""
        else:
            printed += f"; {line}" if printed else line
    return dict(zip(calls, outcomes, strict=True))


@pytest.mark.parametrize(("strategy", "launched"), [("atomic", (20, 1, 1)), ("grid", (6, 5, 2))])
def test_a_grid_is_checked_when_the_program_runs(strategy, launched):
    grids = [(6, 5, 2), (4, 0, 1), *BAD_GRIDS]
    calls = [(name, grid) for name in ("blocking", "chained") for grid in grids]
    found = run(strategy, [*calls, ("in_clusters", (2, 1, 1)), ("in_clusters", (4, 1, 1))])
    for name in ("blocking", "chained"):
        assert found[name, (6, 5, 2)] == (f"launched {launched}", 0)
        for grid, requirement in BAD_GRIDS.items():
            printed, status = found[name, grid]
            assert printed.startswith(f"kernel 'idle': grid {requirement}; ")
            assert status == -signal.SIGABRT
    assert found["blocking", (4, 0, 1)] == ("", 0)
    assert found["in_clusters", (2, 1, 1)] == ("launched (4, 1, 1)", 0)
    assert "clusters must have the shape (2, 1, 1)" in found["in_clusters", (4, 1, 1)][0]


def test_alike_tiles_get_a_plan_only_where_the_last_wave_is_short():
    body = """%lo = arith.constant 0 : index
        %hi = arith.constant 4000 : index
        %step = arith.constant 1 : index
        %from, %to = "clc.split_range"(%lo, %hi, %step) : (index, index, index) -> (index, index)
        scf.for %i = %from to %to step %step {}
        "clc.yield"()"""
    launches = [("blocking", (6, 1, 1)), ("blocking", (20, 1, 1))]
    found = run("static", launches, HOST.replace('"clc.yield"()', body))
    assert list(found.values()) == [("launched (18, 1, 1)", 0), ("launched (20, 1, 1)", 0)]


def test_a_plan_gets_its_memory():
    body = """%from, %to = "clc.split_range"(%x, %y, %z) : (index, index, index) -> (index, index)
        %length = arith.subi %to, %from : index
        %sum = "clc.join_pieces"(%length) : (index) -> index
        "clc.yield"()"""
    text = HOST.replace('"clc.yield"()', body)
    found = run("static", [("blocking", (6, 5, 2)), ("chained", (6, 5, 2))], text)
    sizes = Plan(True, True, slot_bytes=2 * 1024 * 4).sizes((6, 5, 2), (2, 1, 1), 10)
    table = -(-sizes.table_bytes // 4) * 4
    steps = [f"allocated {table}", f"zeroed {table}", f"allocated {sizes.workspace_bytes}"]
    steps += ["launched (20, 1, 1)", *["freed"] * 2]
    assert list(found.values()) == [("; ".join(steps), 0)] * 2
