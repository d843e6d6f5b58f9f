"""Runs the NVIDIA tools that come with Triton on a cubin."""

import subprocess
import tempfile

import triton


def resource_report(cubin: bytes) -> str:
    return _run(triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin)


def disassemble(cubin: bytes) -> str:
    return _run(triton.knobs.nvidia.nvdisasm.path, "--print-code", cubin)


def _run(tool: str, option: str, cubin: bytes) -> str:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [tool, option, file.name]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
