"""The manual's examples run, its links lead somewhere, and its reference is current."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from clc_passes.compiler import source
from clc_passes.dialect.kernel import kernels_in
from tools import write_reference

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXTRAS = {"clc_passes.triton": "triton", "clc_passes.cute": "cutlass"}

BLOCK = re.compile(r"(<!-- not run[^\n]*\n+)?^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def examples(page, language):
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [code for skipped, found, code in blocks if found == language and not skipped]


def each_page(language=None):
    pages = [page for page in PAGES if language is None or examples(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@each_page("python")
def test_python_examples_run(page, tmp_path):
    code = "\n".join(examples(page, "python"))
    for adapter, package in EXTRAS.items():
        if adapter in code and importlib.util.find_spec(package) is None:
            pytest.skip(f"needs {package}")
    # From a file, since the DSLs read their kernels' source; and not in the checkout, for outputs.
    (tmp_path / "example.py").write_text(code, encoding="utf-8")
    (tmp_path / "kernels").symlink_to(ROOT / "kernels")
    done = subprocess.run(
        [sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr


@each_page("mlir")
def test_mlir_examples_verify(page):
    for code in examples(page, "mlir"):
        assert kernels_in(source.parse(code, page.name))


@each_page("sh")
def test_tool_examples_run(page, tmp_path):
    """Those commands that work on an example kernel; the others name the reader's own files."""
    (tmp_path / "kernels").symlink_to(ROOT / "kernels")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    lines = "\n".join(examples(page, "sh")).replace("\\\n", " ").splitlines()
    for command in filter(re.compile(r"clc-(opt|run) .*kernels/").match, lines):
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", command],
            cwd=tmp_path,
            env={**os.environ, "PATH": path},
            capture_output=True,
            timeout=300,
        )
        assert done.returncode == 0, (command, done.stderr)


@each_page()
def test_links_lead_to_files(page):
    links = re.findall(
        r"\]\((?!https?:)([^)#\s]+)", BLOCK.sub("", page.read_text(encoding="utf-8"))
    )
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_reference_is_current():
    for page, text in write_reference.pages().items():
        assert page.read_text(encoding="utf-8") == text, "run `python -m tools.write_reference`"
