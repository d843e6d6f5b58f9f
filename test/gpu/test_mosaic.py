"""Mosaic GPU kernels with TMA copies give the plain kernel's output under the loop."""

import manual
import numpy as np
import pytest

from clc_passes.frontend import Form

jax = pytest.importorskip("jax", reason="needs jax")
pytest.importorskip("jax.experimental.mosaic.gpu", reason="needs jax")
import mosaic_kernels  # noqa: E402

TILES = 1500


@pytest.fixture(scope="module")
def example(target_for, tmp_path_factory):
    """The page itself compares the two kernels, where it finds a GPU."""
    target_for("atomic", needs_clusters=True)
    if jax.default_backend() != "gpu":
        pytest.skip("needs jax for CUDA")
    return manual.load("mosaic.md", tmp_path_factory.mktemp("manual"))


@pytest.mark.parametrize("strategy", ["atomic", "static", "clc-standin", "clc"])
@pytest.mark.parametrize("name", mosaic_kernels.CASES)
def test_the_output_is_the_plain_kernels(example, target_for, name, strategy):
    target = target_for(strategy)
    if name == "matmul" and target != "sm_90a":
        pytest.skip("needs Hopper's wgmma")
    case = mosaic_kernels.CASES[name](TILES)
    persistent = example.Persistent(
        case.kernel, *case.shapes, form=Form(target, strategy), workers=100
    )
    assert persistent.lowered.strategy == strategy
    inputs, launch = list(map(jax.numpy.asarray, case.inputs)), jax.jit(persistent)
    plain = np.asarray(jax.jit(case.kernel)(*inputs))
    np.testing.assert_array_equal(plain, case.expected)
    for _ in range(3):
        np.testing.assert_array_equal(launch(*inputs), plain)
