"""Our CLC scheduler beside CuTe DSL's own, on one small kernel for sm_100a. Needs no GPU."""

import difflib
import inspect
import re
import statistics
import subprocess
import tempfile
import time
import warnings
from pathlib import Path
from types import ModuleType
from typing import Any

import cutlass
import triton
from cutlass import cute

from .harness import sass
from .workloads.cute import ours, plain, theirs

# For each cluster size: a name, its kernel, and our loop's stages.
ROWS: dict[int, list[tuple[str, ModuleType, int | None]]] = {
    1: [("none", plain, None), ("CuTe DSL's own", theirs, None), ("`tiles()`", ours, None)],
    2: [
        ("CuTe DSL's own, one stage", theirs, None),
        ("`tiles(stages=1)`", ours, 1),
        ("`tiles()`, two stages", ours, None),
    ],
}
_RUNS = 11
_RESERVED_BYTES = 1024  # CUDA's own, in every block


def compile_kernel(module: ModuleType, cluster: int, dump: str) -> Any:
    x = cute.runtime.make_fake_compact_tensor(cutlass.Float32, (cute.sym_int(),))
    options = f"--gpu-arch sm_100a --keep-cubin --dump-dir {dump}"
    return cute.compile(module.launch, x, x, cluster, options=options)


def added_lines(module: ModuleType) -> int:
    """Lines that the kernel without a scheduler lacks, imports and indentation aside."""
    sources = (inspect.getsource(it).partition("@cute.kernel")[2] for it in (plain, module))
    before, after = ([line.strip() for line in it.splitlines()] for it in sources)
    return sum(line.startswith("+ ") for line in difflib.ndiff(before, after))


def resources(compiled: Any, work: str, dynamic_bytes: int) -> list[int]:
    """Instructions, registers, and the bytes of static and dynamic shared memory."""
    Path(work, "kernel.cubin").write_bytes(compiled.__cubin__)
    command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", f"{work}/kernel.cubin"]
    usage = dict(re.findall(r"(\w+):(\d+)", subprocess.check_output(command, text=True)))
    static = max(int(usage["SHARED"]) - _RESERVED_BYTES, 0)
    shared = static + dynamic_bytes
    return [len(sass.instructions(compiled.__cubin__)), int(usage["REG"]), shared]


def main() -> None:
    print(f"CuTe DSL {cutlass.__version__}, sm_100a\n")
    print("| cluster | scheduler | lines | instructions | registers | shared bytes | compile ms |")
    print("|---" * 7 + "|")
    warnings.simplefilter("ignore", DeprecationWarning)
    for cluster, rows in ROWS.items():
        with tempfile.TemporaryDirectory() as work:
            seconds: dict[str, list[float]] = {name: [] for name, _, _ in rows}
            compiled = {}
            for name, module, ours.STAGES in rows * _RUNS:
                start = time.process_time()
                compiled[name] = compile_kernel(module, cluster, work)
                seconds[name].append(time.process_time() - start)
            for name, module, _ in rows:
                milliseconds = round(1000 * statistics.median(seconds[name]))
                used = resources(compiled[name], work, getattr(module, "DYNAMIC_BYTES", 0))
                cells = [added_lines(module), *used, milliseconds]
                print("|", " | ".join(map(str, [cluster, name, *cells])), "|")


if __name__ == "__main__":
    main()
