"""Times `clc.check`, and counts the faults that it finds when a kernel's PTX is damaged.

Needs Triton 3.9, and no GPU. With --sentryward, that verifier gets the same mutants.
"""

import argparse
import json
import re
import resource
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

import clc_passes as clc
from clc_passes.sim import RuleError
from clc_passes.sim.launch_check import simulator_for
from clc_passes.sim.triton.arguments import Arguments

Problem: TypeAlias = tuple[Sequence[Any], Sequence[int]]
"""Arguments, and a grid."""

KINDS = ("descriptors", "specialised", "pointers")
_PEER_SECONDS, _PEER_PASS = 300, "race_free"
_WAIT = r"mbarrier\.try_wait\S*\s+(\S+),\s*(\[[^]]*\]),\s*"
_COUNT = r"(mbarrier\.init[^;]*,\s*)(\d+);"

# What is changed, the instruction's pattern, and what takes its place.
_CHANGES: list[tuple[str, str, Any]] = [
    ("no wait", rf"{_WAIT}[^;]*;", r"setp.eq.u32 \1, 0, 0;"),
    ("parity", rf"({_WAIT})([^;]*);", lambda it: f"{it[1]}{int(it[4] == '0')};"),
    ("no wait", r"(@\S+\s+)?(\S*wait_group|tcgen05\.wait)[^;]*;", ""),
    ("no arrive", r"(@\S+\s+)?(mbarrier\.arrive|tcgen05\.commit|\S*commit_group)[^;]*;", ""),
    ("no fence", r"(@\S+\s+)?(wgmma\.)?fence\.[^;]*;", ""),
    ("count up", _COUNT, lambda it: f"{it[1]}{int(it[2]) + 1};"),
    ("count down", _COUNT, lambda it: f"{it[1]}{max(int(it[2]) - 1, 1)};"),
    ("bytes", r"(mbarrier\S*expect_tx[^;]*,\s*)(\d+);", lambda it: f"{it[1]}{int(it[2]) // 2};"),
]


def mutants(ptx: str) -> Iterator[tuple[str, str]]:
    """Each changes one wait, arrive, fence, count or parity."""
    lines = ptx.splitlines()
    writes = Counter(re.findall(r"^\s*[a-z]\S*\s+(%r\d+),", ptx, re.MULTILINE))
    zeroes = {it for it in re.findall(r"mov\.b32\s+(%r\d+), 0;", ptx) if writes[it] == 1}
    for number, line in enumerate(lines):
        # A parity gets stuck at 0, or is flipped if it is always 0.
        line = re.sub(r"%r\d+(?=;)", lambda it: "0" if it[0] in zeroes else it[0], line)
        for change, pattern, replacement in _CHANGES:
            if (changed := re.sub(pattern, replacement, line, count=1)) != line:
                name = f"{change}, line {number + 1}: {' '.join(line.split())[:70]}"
                yield name, "\n".join([*lines[:number], changed, *lines[number + 1 :]])


def verdict(kernel: Any, ptx: str, problems: Sequence[Problem]) -> list[str]:
    """The rule of the error, or else those of the warnings. One worker runs all tiles."""
    changed = SimpleNamespace(asm={"ptx": ptx}, metadata=kernel.metadata, src=kernel.src)
    options: dict[str, Any] = {"workers": 1, "schedules": 1, "early_failure_rate": 0}
    try:
        found = [
            clc.check(changed, *arguments, grid=grid, seed=seed, **options)
            for seed, (arguments, grid) in enumerate(problems)
        ]
    except RuleError as error:
        return [error.rule]
    return sorted({f"warning {warning.rule}" for it in found for warning in it.warnings})


def peer_verdict(command: str, kernel: Any, ptx: str, arguments: Sequence[Any]) -> str:
    """SentryWard's, for two blocks. It takes every request for a tile to fail."""
    launch = {"grid_dim": [2, 1, 1], "block_dim": [32 * kernel.metadata.num_warps, 1, 1]}
    records: dict[str, list[Any]] = {"declarations": [], "arguments": [], "tma_descriptors": []}
    values = [it for _, it in Arguments(kernel).flattened(arguments)] + [np.empty(0)] * 2
    for index, parameter in enumerate(simulator_for(kernel.asm["ptx"]).parameters):
        value, place = values[index], {"parameter": index, "object": f"array{index}"}
        if isinstance(value, clc.TensorMap):
            records["declarations"].append(place | {"type": "tensor_map"})
            layout = {
                "element_type": "f16",
                "rank": 2,
                "global_shape": value.array.shape[::-1],
                "box_shape": value.box[::-1],
                "coordinate_strides_bytes": value.array.strides[::-1],
                "element_strides": [1, 1],
                "swizzle": f"{value.swizzle}B",
                "interleave": "none",
                "oob_fill": "zero",
            }
            records["tma_descriptors"].append(place | layout)
        elif isinstance(value, np.ndarray):
            records["declarations"].append(place | {"type": "pointer", "space": "global"})
        else:
            type_ = f"u{8 * parameter.size}"
            records["arguments"].append({"parameter": index, "type": type_, "value": value})
    shared = {"dynamic_shared_bytes": kernel.metadata.shared}
    described = {"schema": "spverify.kernel-input/v1", "launch": launch | shared, **records}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        Path(folder, "input.json").write_text(json.dumps(described))
        words = [command, "kernel.ptx", "--input", "input.json", "--timeout", str(_PEER_SECONDS)]
        return str(
            json.loads(subprocess.run(words, cwd=folder, capture_output=True).stdout)["result"]
        )


def _seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def study(kernel: Any, problems: Sequence[Problem], peer: str | None = None) -> None:
    """Prints a row for each mutant, and then the totals of each checker."""
    ptx = kernel.asm["ptx"]
    usual, start = verdict(kernel, ptx, problems), _seconds()
    print(f"unchanged | {', '.join(usual) or 'passes'}")
    checkers: dict[str, Callable[[str], str]] = {
        "clc.check": lambda text: ", ".join(
            it for it in verdict(kernel, text, problems) if it not in usual
        )
    }
    if peer:
        theirs = peer_verdict(peer, kernel, ptx, problems[0][0])
        print(f"unchanged, by SentryWard | {theirs} | {_seconds() - start:.1f} s")
        if theirs == _PEER_PASS:  # Or else its verdicts on the mutants would say nothing.
            checkers["SentryWard"] = lambda text: peer_verdict(
                peer, kernel, text, problems[0][0]
            ).removeprefix(_PEER_PASS)
    results: dict[str, list[tuple[str, float]]] = {it: [] for it in checkers}
    for name, text in mutants(ptx):
        for checker, judge in checkers.items():
            start = _seconds()
            results[checker].append((judge(text) or "passes", _seconds() - start))
        cells = (f"{it[-1][0]} | {it[-1][1]:.1f} s" for it in results.values())
        print(name, *cells, sep=" | ", flush=True)
    for checker, rows in results.items():
        counts = ", ".join(f"{n} {it}" for it, n in Counter(it for it, _ in rows).most_common())
        print(f"{checker}: {len(rows)} mutants in {sum(it for _, it in rows):.0f} s: {counts}")


def operands(rows: int, columns: int, depth: int = 256) -> list[Any]:
    return [
        *(np.zeros(it, "f2") for it in ((rows, depth), (columns, depth), (rows, columns))),
        depth,
    ]


def print_times() -> None:
    from .workloads.triton.library_sized import matmul, softmax

    launches = {
        "softmax, 256 rows of 32": softmax(256, 32),
        **{f"matmul of size 512, {it}": matmul(512, it) for it in ("sm_80", "sm_90", "sm_100")},
        "softmax, 4,096 rows of 4,096": softmax(4096, 4096),
    }
    print("| Launch | First `clc.check` | Its schedules | One more schedule | Peak memory |")
    for name, (kernel, arguments, grid, expected) in launches.items():
        start = _seconds()
        found = clc.check(kernel, *arguments, grid=grid)
        first, arguments[-1][...] = _seconds() - start, 0
        clc.check(kernel, *arguments, grid=grid, schedules=1)
        again, peak = _seconds() - start - first, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        np.testing.assert_allclose(arguments[-1], expected, rtol=1e-5)
        print(f"| {name} | {first:.2f} s | {found.schedules} | {again:.2f} s | {peak >> 10} MiB |")


def main() -> None:
    from .workloads.triton.clc_matmuls import compiled

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mutants", nargs="+", choices=KINDS, default=[], help="of these matmuls")
    parser.add_argument("--sentryward", metavar="COMMAND", help="its path, or its name")
    flags = parser.parse_args()
    peer = flags.sentryward and shutil.which(flags.sentryward)
    if flags.sentryward and not peer:
        parser.error(f"cannot run '{flags.sentryward}'; get it with: pip install sentryward")
    for kind in flags.mutants:
        print(f"# {kind}")
        # Two sizes, since a parity that is stuck may be right for one.
        problems = [(operands(512, 128), (4, 1)), (operands(384, 128, depth=448), (3, 1))]
        study(compiled(kind), problems, peer and str(Path(peer).absolute()))
    if not flags.mutants:
        print_times()


if __name__ == "__main__":
    main()
