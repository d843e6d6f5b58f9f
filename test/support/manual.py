"""Runs the Python of one of the manual's pages, and returns the names that it defines."""

import importlib.util
import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def code_of(page):
    text = (DOCS / page).read_text(encoding="utf-8")
    return "\n".join(re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL))


def load(page, directory):
    """The code runs from a file, since the DSLs read their kernels' source."""
    path = Path(directory, f"{Path(page).stem}_example.py")
    path.write_text(code_of(page), encoding="utf-8")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
