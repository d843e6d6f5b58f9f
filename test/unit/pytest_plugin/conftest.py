import importlib.metadata
import os
import subprocess
import sys

import pytest


@pytest.fixture(scope="module")
def run(request, tmp_path_factory):
    """Runs pytest on the `LIBRARY` and the `TESTS` of the module that asks for it."""
    folder = tmp_path_factory.mktemp("library")
    files = {
        "library.py": request.module.LIBRARY,
        "conftest.py": "import library",
        "test_library.py": request.module.TESTS,
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    (folder / "pytest.ini").write_text("[pytest]\npythonpath = .\n")
    installed = [it.value for it in importlib.metadata.entry_points(group="pytest11")]
    plugin = [] if "clc_passes.pytest_plugin" in installed else ["-p", "clc_passes.pytest_plugin"]
    settings = {
        "TRITON_CACHE_DIR": str(folder / "cache"),
        "COLUMNS": "500",
        "CUDA_VISIBLE_DEVICES": "",
    }

    def run(*flags):
        command = [sys.executable, "-m", "pytest", "-rA", *plugin, *flags]
        done = subprocess.run(
            command, cwd=folder, env=os.environ | settings, capture_output=True, text=True
        )
        return done.stdout + done.stderr

    return run
