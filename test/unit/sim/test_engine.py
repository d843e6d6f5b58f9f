"""The engine stands apart from the MLIR front end."""

import subprocess
import sys

SHOW_MLIR = """
import sys
import clc_passes.sim.engine.execution, clc_passes.sim.models
print([name for name in sys.modules if name.startswith(("mlir", "clc_passes.sim.mlir"))])
"""


def test_the_engine_and_the_models_load_no_mlir():
    assert subprocess.check_output([sys.executable, "-c", SHOW_MLIR], text=True) == "[]\n"
