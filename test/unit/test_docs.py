"""The manual's examples run, what it names exists, and its generated pages are current."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from clc_passes.compiler import source
from clc_passes.dialect.kernel import kernels_in

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
EXTRAS = {
    "triton": "triton",
    "cute": "cutlass",
    "cutlass": "cutlass",
    "torch": "torch",
    "jax": "jax",
    "numba_cuda_mlir": "numba_cuda_mlir",
}
"""The package that an example needs, by a word of its imports."""

BLOCK = re.compile(r"(<!-- not run[^\n]*\n+)?^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def read(page):
    return page.read_text(encoding="utf-8")


def prose(page):
    return BLOCK.sub("", read(page))


def examples(language, page):
    blocks = BLOCK.findall(read(page))
    return [code for skipped, found, code in blocks if found == language and not skipped]


def each_page_with(find):
    """Gives a test what `find` finds on a page, for each page where that is anything."""
    cases = [pytest.param(page, find(page), id=page.name) for page in PAGES if find(page)]
    assert cases
    return pytest.mark.parametrize(("page", "found"), cases)


@pytest.fixture
def shell(tmp_path):
    """Runs a command as a reader with no GPU would, but leaves its outputs outside the checkout."""
    (tmp_path / "kernels").symlink_to(ROOT / "kernels")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return lambda command: subprocess.run(
        ["bash", "-o", "pipefail", "-c", command],
        cwd=tmp_path,
        env={**os.environ, "PATH": path, "CUDA_VISIBLE_DEVICES": ""},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        timeout=300,
    )


@each_page_with(lambda page: examples("python", page))
def test_python_examples_run(page, found, shell, tmp_path):
    code = "\n".join(found)
    imports = " ".join(re.findall(r"^(?:import|from) .*", code, re.MULTILINE))
    for word, package in EXTRAS.items():
        if re.search(rf"\b{word}\b", imports) and importlib.util.find_spec(package) is None:
            pytest.skip(f"needs {package}")
    # From a file, since the DSLs read their kernels' source.
    (tmp_path / "example.py").write_text(code, encoding="utf-8")
    done = shell("python example.py")
    assert done.returncode == 0, done.stdout


@each_page_with(lambda page: examples("mlir", page))
def test_mlir_examples_verify(page, found):
    for code in found:
        assert kernels_in(source.parse(code, page.name))


def tool_commands(page):
    """Those that work on an example kernel; the others name the reader's own files."""
    lines = "\n".join(examples("sh", page)).replace("\\\n", " ").splitlines()
    return list(filter(re.compile(r"clc-(opt|run) .*kernels/").match, lines))


@each_page_with(tool_commands)
def test_tool_examples_run(page, found, shell):
    for command in found:
        if "--emit hsaco" in command and not shutil.which("ld.lld-22"):
            pytest.skip("needs llvm-22 and lld-22")
        done = shell(command)
        assert done.returncode == 0, (command, done.stdout)


@each_page_with(lambda page: examples("console", page))
def test_transcripts_show_what_is_printed(page, found, shell):
    for transcript in found:
        command, _, printed = transcript.removeprefix("$ ").partition("\n")
        assert shell(command).stdout == printed


def project_paths(page):
    """The scripts, tests, examples and modules that a page names, in its commands or its prose."""
    paths = re.findall(r"(?<![\w/.])(?:\.ci|tools|test|kernels|benchmarks)/[\w./-]*\w", read(page))
    modules = re.findall(r"python3? -m ((?:tools|kernels|benchmarks)[\w.]*)(?![\w.<])", read(page))
    # The changelog tells of names that are gone.
    return [] if page.name == "CHANGELOG.md" else paths + [it.replace(".", "/") for it in modules]


@each_page_with(project_paths)
def test_commands_and_files_exist(page, found):
    assert [it for it in found if not ((ROOT / it).exists() or (ROOT / f"{it}.py").exists())] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings]


@each_page_with(lambda page: re.findall(r"\]\((?!https?:|\.\.\.\))([^)\s]+)\)", prose(page)))
def test_links_lead_to_files_and_headings(page, found):
    def leads_somewhere(link):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in found if not leads_somewhere(link)] == []


def test_the_source_names_pages_that_exist():
    sources = [*(ROOT / "clc_passes").rglob("*.py"), *(ROOT / "tools").glob("*.py")]
    named = {it for path in sources for it in re.findall(r"docs/[\w-]+\.md", read(path))}
    assert named and [it for it in named if not (ROOT / it).exists()] == []


@pytest.mark.parametrize(
    ("module", "needs"),
    [
        ("clc_passes", "numpy"),
        ("clc_passes.timeline", "numpy"),
        ("clc_passes.triton", "triton"),
        ("clc_passes.cute", "cutlass"),
    ],
)
def test_public_names_are_documented(module, needs, shell):
    if importlib.util.find_spec(needs) is None:
        pytest.skip(f"needs {needs}")
    done = shell(f"python -W ignore -c 'import {module}; print(*{module}.__all__)'")
    assert done.returncode == 0, done.stdout
    words = {it for page in PAGES for it in re.findall(r"\w+", read(page))}
    assert set(done.stdout.split()) - words == set()


def test_generated_pages_are_current(shell, tmp_path):
    shutil.copytree(ROOT / "tools", tmp_path / "tools")
    (tmp_path / "docs").mkdir()
    command = "python -m tools.write_reference"
    done = shell(command)
    written = {it.name: read(it) for it in (tmp_path / "docs").iterdir()}
    assert done.returncode == 0 and written, done.stdout
    assert {name: read(ROOT / "docs" / name) for name in written} == written, f"run `{command}`"
