"""The example kernels are clean under compute-sanitizer."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CLEAN = {"memcheck": "ERROR SUMMARY: 0 errors", "racecheck": "RACECHECK SUMMARY: 0 hazards"}


@pytest.mark.parametrize("tool", CLEAN)
def test_examples_are_clean(tool):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer on the PATH")
    # API errors are left out: asking for the device of a thread that has no context is one.
    sanitizer = ["compute-sanitizer", "--tool", tool, "--report-api-errors", "no"]
    tests = f"{Path(__file__).with_name('test_kernels.py')}::test_few_tiles"
    command = [*sanitizer, "--error-exitcode", "1", sys.executable, "-m", "pytest", "-q", tests]
    if tool == "racecheck":  # It cannot follow the stand-in's fence and `mbarrier.complete_tx`.
        command += ["-k", "not standin"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert " passed" in result.stdout
    assert CLEAN[tool] in result.stdout
