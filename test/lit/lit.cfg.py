# ruff: noqa: F821 (lit defines `config`)
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import lit.formats

here = Path(__file__).resolve().parent
root = here.parent.parent

config.name = "clc-passes"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs"]
config.test_source_root = str(here)
config.test_exec_root = str(root / "build" / "lit")

# The tools come from the environment that runs lit, whether or not it is activated.
path = [str(Path(sys.executable).parent), str(root / "tools"), config.environment["PATH"]]
config.environment["PATH"] = os.pathsep.join(path)
config.environment["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(root), os.environ.get("PYTHONPATH")])
)
for name in ("CUDA_HOME", "CUDA_PATH", "ROCM_PATH", "HOME"):
    if name in os.environ:
        config.environment[name] = os.environ[name]

config.substitutions.append(("%python", f'"{sys.executable}"'))
config.substitutions.append(("%kernels", f'"{root / "kernels"}"'))


def has_amd_tools():
    llc = shutil.which("llc-22")
    if not (llc and shutil.which("ld.lld-22")):
        return False
    return "amdgcn" in subprocess.run([llc, "--version"], capture_output=True, text=True).stdout


features = {
    "amd-llc": has_amd_tools(),
    "cute": importlib.util.find_spec("cutlass") is not None,
    "triton": importlib.util.find_spec("triton") is not None,
}
config.available_features.update(name for name, present in features.items() if present)
