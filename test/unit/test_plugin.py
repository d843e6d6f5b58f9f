"""The plugin that engines load, and its environment variable."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from clc_passes import CompileError, plugin

_LOAD = """
import pkgutil, sys
before = set(sys.modules)
pkgutil.resolve_name({!r})()
added = sorted(set(sys.modules) - before)
print(*(it for it in added if it.split(".")[0] not in sys.stdlib_module_names))
"""


@pytest.mark.parametrize("group", ["vllm.general_plugins", "sglang.srt.plugins"])
def test_it_imports_nothing_heavy_while_the_variable_is_unset(group):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    (entry,) = project["entry-points"][group].values()
    environment = {name: it for name, it in os.environ.items() if name != plugin.VARIABLE}
    printed = subprocess.check_output([sys.executable, "-c", _LOAD.format(entry)], env=environment)
    assert printed.split() == [b"clc_passes", b"clc_passes.errors", b"clc_passes.plugin"]


@pytest.mark.parametrize(
    ("text", "rules"),
    [
        ("", []),
        ("0", []),
        ("1", [("*", {})]),
        ("*; a* : split=true, swizzle=8;", [("*", {}), ("a*", {"split": True, "swizzle": 8})]),
        ("a:strategy=static", [("a", {"strategy": "static"})]),
    ],
)
def test_the_variable(text, rules):
    assert plugin.parse(text) == rules == plugin.parse(plugin.spelt(rules))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("split=True", "no pattern with options"),
        ("a,b", "no pattern with options"),
        ("a:split", "no pattern with options"),
        (":split=True", "no pattern with options"),
        ("a:splt=True", "did you mean 'split'"),
        ("a:swizzle=wide", "must be"),
    ],
)
def test_a_bad_value_is_named(text, message):
    with pytest.raises(CompileError, match=f"CLC_ENABLE has '{text}'.*{message}"):
        plugin.parse(text)
