"""Finds and runs LLVM's tools for AMD, since the LLVM that comes with MLIR has no AMDGPU target."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from ..errors import CompileError

_TIMEOUT_SECONDS = 600
_OLDEST_LLVM = 19
_ADVICE = (
    "install LLVM 22 (on Debian or Ubuntu: `apt install llvm-22 lld-22`), or set ROCM_PATH to a "
    "ROCm installation"
)


class ToolFailed(CompileError):
    """A tool refused its input. The text is the first error that it printed."""


def _candidates(name: str) -> Iterator[Path]:
    rocm = os.path.join(os.environ.get("ROCM_PATH", "/opt/rocm"), "llvm", "bin")
    places = [(f"{name}-22", None), (name, rocm), (name, None)]
    if "ROCM_PATH" in os.environ:
        places.insert(0, places.pop(1))
    for program, folder in places:
        if found := shutil.which(program, path=folder):
            yield Path(found)


def _is_fit(llc: Path) -> bool:
    """Whether this llc is usable.

    Many on the path are old, and that of MLIR's wheel lacks AMDGPU.
    """
    about = _output([llc, "--version"]).decode(errors="replace")
    version = re.search(r"LLVM version (\d+)", about)
    return "amdgcn" in about and version is not None and int(version[1]) >= _OLDEST_LLVM


def _find(name: str) -> Path:
    """`opt` and `llvm-mc` are taken from beside `llc`, so that all are of one version."""
    if name == "ld.lld":
        found = next(_candidates(name), None)
    elif llc := next(filter(_is_fit, _candidates("llc")), None):
        found = llc.resolve().with_name(name)
    else:
        raise CompileError(
            f"found no llc of version {_OLDEST_LLVM} or later with the AMDGPU target; {_ADVICE}"
        )
    if found is None or not found.exists():
        raise CompileError(f"{found or name} was not found; {_ADVICE}")
    return found


def _output(command: list[str | Path], source: bytes = b"") -> bytes:
    try:
        done = subprocess.run(command, input=source, capture_output=True, timeout=_TIMEOUT_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CompileError(f"{command[0]} failed: {error}; {_ADVICE}") from None
    log = done.stderr.decode(errors="replace").strip()
    # An unknown chip is only a warning, and the code is then for a generic one.
    if "is not a recognized processor" in log:
        raise CompileError(f"{command[0]} is too old: {log.splitlines()[0]}; {_ADVICE}")
    if done.returncode != 0:
        found = re.search(r"(?:error|ERROR): (.*)(?:\n(.*)\n\s*\^)?", log)
        cause = found[1] if found else log.partition("\n")[0] or f"status {done.returncode}"
        quoted = f" at `{' '.join(found[2].split())}`" if found and found[2] else ""
        raise ToolFailed(f"{Path(command[0]).name}{quoted}: {cause}")
    return done.stdout


def run(name: str, *arguments: str, source: bytes = b"") -> bytes:
    """Run a tool with `source` as its input, and return its output."""
    return _output([_find(name), *arguments], source)
