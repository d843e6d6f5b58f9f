"""The quick run, and the summary of what was skipped."""

import collections
import re
import shutil
import time
from pathlib import Path

import pytest

from clc_passes.errors import CompileError

_START = pytest.StashKey[float]()


def pytest_addoption(parser):
    parser.addoption(
        "--seconds",
        type=float,
        help="take tests from every file in turn, and start none after that time",
    )
    parser.addoption(
        "--list-skipped",
        type=Path,
        metavar="FILE",
        help="write each skipped test or file there, with a tab and the reason",
    )


def pytest_collection_modifyitems(config, items):
    """Every file's first test comes first, and every test's first case before any second one."""
    if config.getoption("seconds") is None:
        return
    cases = collections.Counter()
    functions = collections.defaultdict(dict)
    ranks = {}
    for item in items:
        name, of_file = item.nodeid.partition("[")[0], functions[item.path]
        ranks[item] = cases[name], of_file.setdefault(name, len(of_file))
        cases[name] += 1
    items.sort(key=ranks.get)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    seconds = item.config.getoption("seconds")
    # The clock starts at the first test, since collecting can take all the time in a fresh clone.
    now = time.monotonic()
    if seconds is not None and now - item.config.stash.setdefault(_START, now) > seconds:
        pytest.skip("the quick run's time was up")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """AMD's tools are optional, so any test that turns out to need them is skipped without."""
    try:
        return (yield)
    except CompileError as error:
        has_tools = shutil.which("llc-22") and shutil.which("ld.lld-22")
        if has_tools or "apt install llvm-22" not in str(error):
            raise
    pytest.skip("needs llvm-22 and lld-22")


def pytest_terminal_summary(terminalreporter, config):
    skipped = {it.nodeid: _reason(it) for it in terminalreporter.stats.get("skipped", [])}
    if path := config.getoption("list_skipped"):
        path.write_text("".join(f"{test}\t{reason}\n" for test, reason in skipped.items()))
    by_reason = collections.defaultdict(collections.Counter)
    for test, reason in skipped.items():
        by_reason[reason]["test" if "::" in test else "file"] += 1
    if by_reason:
        terminalreporter.section("skipped", sep="-")
    for reason, counts in by_reason.items():
        amounts = (f"{count:,} {unit}{'s' * (count > 1)}" for unit, count in counts.items())
        terminalreporter.line(f"{' and '.join(amounts)}: {reason}")


def _reason(report):
    reason = report.longrepr[2].removeprefix("Skipped: ")
    return re.sub(r"could not import '(\w+).*", r"needs \1", reason, flags=re.DOTALL)
