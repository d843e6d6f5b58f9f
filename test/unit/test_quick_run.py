"""`tools/test --quick` runs tests however long it takes to collect them."""

import shutil
import subprocess
import sys
from pathlib import Path

SLOW_TO_COLLECT = """
import time

time.sleep(0.2)

def test_first():
    time.sleep(0.2)

def test_second():
    pass
"""


def test_the_clock_starts_at_the_first_test(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "conftest.py", tmp_path)
    (tmp_path / "test_slow.py").write_text(SLOW_TO_COLLECT)
    command = [sys.executable, "-m", "pytest", "--seconds", "0.1"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert "1 passed, 1 skipped" in done.stdout, done.stdout + done.stderr
