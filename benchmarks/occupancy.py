"""What the loop of `clc` costs the library's kernels on sm_100a. Needs Triton, and no GPU."""

import argparse

from clc_passes.hardware.occupancy import blocks_per_sm
from clc_passes.hardware.targets import find_target
from clc_passes.triton import compile
from clc_passes.triton.internals.registers import usage_of

from .workloads.library import CASES, Case

_TARGET = find_target("sm_100a")


def resources(case: Case, strategy: str) -> tuple[int, int, int]:
    """A thread's registers and bytes of spills, and the blocks that an SM holds."""
    signature, constexprs, options = case.specialization()
    kernel = compile(case.kernel, signature, constexprs, _TARGET.name, strategy=strategy, **options)
    registers, spills = usage_of(kernel.asm["cubin"])
    metadata = kernel.metadata
    return registers, spills, blocks_per_sm(_TARGET, metadata.num_warps, metadata.shared, registers)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(f"{'plain/clc':26}", *(f"{it:>9}" for it in ("registers", "spills", "blocks")))
    kept = 0
    for case in CASES:
        plain, loop = resources(case, "grid"), resources(case, "clc")
        cells = (f"{a}/{b}" for a, b in zip(plain, loop, strict=True))
        print(f"{case.name:26}", *(f"{it:>9}" for it in cells), flush=True)
        kept += loop[2] >= plain[2]
    print(f"clc keeps the blocks for each SM in {kept} of {len(CASES)}")


if __name__ == "__main__":
    main()
