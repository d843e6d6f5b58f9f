"""Runs ptxas, and blames its errors on a kernel."""

import re
import subprocess
from collections.abc import Callable

from ..dialect.kernel import kernels_in
from ..errors import CompileError, OpError
from ..hardware.targets import Target
from ..ir.bindings import Operation
from ..ir.symbols import symbol_name

_GET_PTXAS = "run `pip install --upgrade nvidia-cuda-nvcc`, or set CUDA_HOME to a newer toolkit"
_ERROR = re.compile(r"^ptxas (?:\S+, line (\d+); )?(?:error|fatal)\s*: (.*)", re.MULTILINE)


def assemble(make_ptx: Callable[[], str], device: Operation, target: Target) -> bytes:
    """Start ptxas before making its input, since start-up is half of its time on a small kernel."""
    from cuda import pathfinder

    ptxas = pathfinder.find_nvidia_binary_utility("ptxas")
    if ptxas is None:
        raise CompileError(f"ptxas was not found; {_GET_PTXAS}")
    try:
        process = subprocess.Popen(
            [ptxas, f"-arch={target.name}", "/proc/self/fd/0", "-o", "/proc/self/fd/1"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
    except OSError as error:
        raise CompileError(f"{ptxas} failed: {error}; {_GET_PTXAS}") from None
    with process:
        try:
            ptx = make_ptx()
            cubin, printed = process.communicate(ptx.encode())
        finally:
            process.kill()
    if process.returncode == 0 and cubin.startswith(b"\x7fELF"):
        return cubin
    log = printed.decode(errors="replace")
    if (found := _ERROR.search(log)) and "gpu-name" not in log:
        raise _blame(found, ptx, device, target)
    raise CompileError(
        f"{ptxas} failed with status {process.returncode}: {log.strip()}; {_GET_PTXAS}"
    )


def _blame(found: re.Match[str], ptx: str, device: Operation, target: Target) -> OpError:
    """Find the kernel that ptxas names, or the one around the line that it names."""
    line, cause = found.groups()
    lines = ptx.split("\n")[: int(line or 0)]
    names = re.findall(r"\.entry (\S+)\(", "\n".join(lines))[-1:] or re.findall(r"'(\S+)'", cause)
    culprit = next((it for it in kernels_in(device) if symbol_name(it) in names), device)
    fix = "change that instruction, or the target"
    if "too much shared" in cause:
        fix = "use less, or move it to 'gpu.dynamic_shared_memory'"
    elif not lines:
        fix = "see the PTX with --emit ptx"
    where = f" at `{' '.join(lines[-1].split())}`" if lines else ""
    return OpError(culprit, f"was refused by ptxas for {target.name}{where}: {cause}", fix)
