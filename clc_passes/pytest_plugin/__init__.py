"""`pytest --clc-check`, which runs a library's GPU tests through the checker. See docs/checking.md.

pytest imports this in every run, so it loads nothing else unless the flag is given.
"""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("clc", "checking Triton kernels with no GPU")
    group.addoption(
        "--clc-check",
        action="store_true",
        help="give tests that ask for CUDA a simulated GPU, and check each Triton launch on it",
    )
    group.addoption("--clc-target", metavar="CHIP", help="the chip to simulate (default: sm_90)")
    group.addoption(
        "--clc-all-configs",
        action="store_true",
        help="repeat each test until every autotuning config has been used, and not only the first",
    )
    group.addoption(
        "--clc-waive",
        action="append",
        default=[],
        metavar="KERNEL:RULE",
        help="go on where this kernel breaks this rule; the name may have a *, and this may repeat",
    )
    group.addoption(
        "--clc-schedules",
        type=int,
        default=1,
        metavar="N",
        help="run each launch under so many schedules, and compare their outputs (default: 1)",
    )
    group.addoption(
        "--clc-thorough",
        action="store_true",
        help="check shared memory for races in every block of a large grid, which is far slower",
    )
    parser.addini("clc_waive", "as --clc-waive, one on each line", "linelist")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Start before any `conftest.py` loads, since it may import a library that looks for a GPU."""
    _start(early_config, early_config.known_args_namespace)


def pytest_configure(config: pytest.Config) -> None:
    """Start here if a `conftest.py` names the plugin, since the earlier hook is then not called."""
    _start(config, config.option)


def _start(config: pytest.Config, flags: object) -> None:
    if getattr(flags, "clc_check", False) and not config.pluginmanager.has_plugin("clc-check"):
        from .session import Session

        config.pluginmanager.register(Session(config, flags), "clc-check")
