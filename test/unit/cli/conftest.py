import functools
from pathlib import Path
from typing import NamedTuple

import pytest

from clc_passes.cli import execution, opt, run
from clc_passes.cli.phases import Phases
from clc_passes.errors import LaunchError


class Outcome(NamedTuple):
    status: int
    output: bytes
    err: str

    @property
    def out(self):
        return self.output.decode()


def _call(main, capture, *arguments):
    status = main([str(it) for it in arguments])
    output, err = capture.readouterr()
    return Outcome(status, output, err.decode())


@pytest.fixture
def _in_process(monkeypatch, tmp_path):
    """The tools run in this process, where MLIR and the back end stay warm, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Phases, "guard", lambda self, prog, job: job())


@pytest.fixture
def clc_opt(capfdbinary, _in_process):
    return functools.partial(_call, opt.main, capfdbinary)


@pytest.fixture
def clc_run(capfdbinary, monkeypatch, _in_process):
    """As on a machine with no GPU."""

    def no_device():
        raise LaunchError("no GPU")

    monkeypatch.setattr(execution, "current_device", no_device)
    return functools.partial(_call, run.main, capfdbinary)


@pytest.fixture(scope="session")
def kernels():
    return Path(__file__).resolve().parents[3] / "kernels"


@pytest.fixture(scope="session")
def axpy(kernels):
    return kernels / "axpy.mlir"
