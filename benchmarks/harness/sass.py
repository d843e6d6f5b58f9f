"""Reads the machine code of a cubin, with the nvdisasm that Triton ships."""

import re
import subprocess
import tempfile

import triton


def instructions(cubin: bytes) -> list[str]:
    """Each instruction, without the NOPs that pad the code."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [triton.knobs.nvidia.nvdisasm.path, "--print-code", file.name]
        listing = subprocess.check_output(command, text=True)
    found = re.findall(r"/\*[0-9a-f]{4,}\*/\s+(.*?)\s*;", listing)
    return [it for it in found if it != "NOP"]
