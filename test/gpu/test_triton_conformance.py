"""The block language gives the same bits inside the loop as in a plain kernel."""

import pytest

pytest.importorskip("triton")

from triton_conformance import CASES, SIZE, TILE_BYTES

from clc_passes.hardware.targets import find_target
from clc_passes.triton import persistent

_GRID, _TILES = (5, 4, 3), 60
_UNWRITTEN = 0xA5
_TORCH_NAMES = {"fp8e5": "float8_e5m2", "fp8e4nv": "float8_e4m3fn", "bf16": "bfloat16"}


def _inputs(torch, dtype):
    """Small non-zero numbers, so that no sum depends on its order and nothing divides by zero."""
    shape = 2, (_TILES + 16) * SIZE.value
    values = torch.randint(1, 8, shape, generator=torch.Generator().manual_seed(0))
    if not dtype.is_int_unsigned():
        values[:, ::3] *= -1
    name = _TORCH_NAMES.get(dtype.name, dtype.name.replace("fp", "float"))
    typed = (values / 4 if dtype.is_floating() else values).to(getattr(torch, name))
    return typed.view(torch.uint8).cuda()


@pytest.mark.filterwarnings("ignore:flatten=True is ignored")
@pytest.mark.parametrize("case", CASES)
def test_matches_the_plain_kernel(case, torch, target_for):
    chip = find_target(target_for("clc-standin"))
    kernel, dtype = CASES[case]
    a, b = _inputs(torch, dtype)

    def run(kernel):
        out = torch.full((_TILES, TILE_BYTES.value), _UNWRITTEN, dtype=torch.uint8, device="cuda")
        kernel[_GRID](a, b, out, dtype)
        return out

    expected = run(kernel)
    assert len(expected.unique(dim=0)) == _TILES, "each tile must leave a mark of its own"
    # So few workers that each runs many tiles.
    variants = [{"strategy": it, "max_workers": 7} for it in ("atomic", "static", "clc-standin")]
    variants.append({"strategy": "atomic", "max_workers": 7, "flatten": True})
    for options in variants + [{"strategy": "clc"}] * chip.has_clc:
        wrong = (run(persistent(kernel, **options)) != expected).nonzero()
        assert not len(wrong), f"{options}: the first wrong tile and byte are {wrong[0].tolist()}"
