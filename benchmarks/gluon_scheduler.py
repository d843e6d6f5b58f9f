"""The Blackwell GEMM under `tiles()`, a hand-written CLC loop and Triton's `clc=True`.

It needs Triton 3.9, and no GPU.
"""

import ast
import inspect
import re
import sys
from types import ModuleType
from typing import Any, NamedTuple

import triton
from triton.backends.compiler import GPUTarget
from triton.experimental.gluon._runtime import GluonASTSource

from clc_passes.triton import compile
from clc_passes.triton.internals.registers import usage_of
from clc_passes.triton.version import triton_release
from kernels.gluon import pipeline

from .harness import sass

TARGET = GPUTarget("cuda", 100, 32)
_WAIT = re.compile(
    r"^\s*(@\S+ )?(bar(rier)?\.sync|barrier\.cluster\.wait|mbarrier\.try_wait)", re.M
)
_BLOCK = re.compile(r"^(?:\$L__(BB\w+):|// %bb\.\d+:)(.*\n(?:\s+//.*\n)*)", re.M)
_LOOP_FUNCTIONS = ("load", "multiply", "store", "gemm_kernel")


class Row(NamedTuple):
    lines: int
    registers: int
    used: int
    """Registers that the code names. A partition is given more than it uses."""
    barriers: int
    instructions: int


def barriers_in_loops(ptx: str) -> int:
    """The barriers and mbarrier waits in loops, less the one loop that starts the partitions."""
    _, *parts = _BLOCK.split(ptx)
    loops = []
    for label, comment, code in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        inside = re.search(r"in Loop: Header=(\w+)", comment)
        loops.append((label if "Loop Header" in comment else inside and inside[1], code))
    skipped = {None, *(loop for loop, code in loops if "brx.idx" in code)}
    return sum(len(_WAIT.findall(code)) for loop, code in loops if loop not in skipped)


def lines_of(*definitions: Any) -> int:
    """Of code, as statements would stand with no limit on their width."""
    sources = (inspect.getsource(getattr(it, "fn", it)) for it in definitions)
    return sum(len(ast.unparse(ast.parse(it)).splitlines()) for it in sources)


def _row(kernel: Any, *written: Any) -> Row:
    code = sass.instructions(kernel.asm["cubin"])
    highest = max(int(it) for line in code for it in re.findall(r"\bR(\d+)", line))
    registers, barriers = (
        usage_of(kernel.asm["cubin"]).registers,
        barriers_in_loops(kernel.asm["ptx"]),
    )
    return Row(lines_of(*written), registers, highest + 1, barriers, len(code))


def _loops_in(module: ModuleType) -> list[Any]:
    return [getattr(module, name) for name in _LOOP_FUNCTIONS]


def gluon_rows(tiling: pipeline.Tiling) -> dict[str, Row]:
    from kernels.gluon import blackwell_gemm

    from .workloads.gluon import order, raw_clc

    ours = tiling.compile(blackwell_gemm.gemm_kernel, "sm_100a")
    source = GluonASTSource(raw_clc.gemm_kernel, tiling.signature, {"STAGES": tiling.stages})
    by_hand = triton.compile(source, TARGET, {"num_ctas": tiling.num_ctas})
    protocol = raw_clc.Slots, raw_clc.make_slots, raw_clc.request, raw_clc.receive, order.swizzled
    return {
        "Gluon, `tiles()`": _row(ours, *_loops_in(blackwell_gemm)),
        "Gluon, CLC by hand": _row(by_hand, *_loops_in(raw_clc), *protocol),
    }


def triton_rows() -> dict[str, Row]:
    from .workloads.gluon import order
    from .workloads.gluon.in_triton import SIGNATURE, gemm_kernel

    source = triton.compiler.ASTSource(gemm_kernel, SIGNATURE)
    theirs = triton.compile(source, TARGET, {"clc": True, "num_stages": 4})
    ours = compile(gemm_kernel, SIGNATURE, num_stages=4)
    return {
        "Triton, `@persistent`": _row(ours, gemm_kernel, order.swizzled),
        "Triton, `clc=True`": _row(theirs, gemm_kernel, order.swizzled),
    }


def main() -> None:
    if triton_release() < (3, 9):
        sys.exit("error: this benchmark needs Triton 3.9")
    from kernels.gluon.blackwell_gemm import TILING

    alone = TILING._replace(m=128, c_block=[128, 64], stages=4, num_ctas=1)
    print(f"sm_100a, Triton {triton.__version__}\n")
    print("| blocks | form |", " | ".join(Row._fields), "|\n" + "|---" * 7 + "|")
    for blocks, rows in ((2, gluon_rows(TILING)), (1, gluon_rows(alone) | triton_rows())):
        for name, row in rows.items():
            print("|", " | ".join(map(str, (blocks, name, *row))), "|")


if __name__ == "__main__":
    main()
