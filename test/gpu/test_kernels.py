"""The example kernels, on the GPU."""

import pytest

from benchmarks.harness import timing
from kernels import EXAMPLES
from kernels.example import grid_of, launch

STRATEGIES = ["atomic", "static", "grid", "clc-standin", "clc"]


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("name", EXAMPLES)
def test_few_tiles(target_for, name, strategy):
    """Small enough for compute-sanitizer, with few workers so that each runs several tiles."""
    example = EXAMPLES[name]
    kernel = example.compile(target_for(strategy, example.needs_clusters), strategy)
    options = {"max_workers": 3} if kernel.signature.convention.takes_grid else {}
    for tiles in [(0, 1, 1), (1, 1, 1), (2, 1, 1), (5, 3, 2)]:
        problem = example.problem(tiles)
        problem.check(launch(kernel, problem, tiles, **options))


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("name", EXAMPLES)
def test_more_tiles_than_workers(target_for, name, strategy):
    example, tiles = EXAMPLES[name], (5003, 1, 1)
    kernel = example.compile(target_for(strategy, example.needs_clusters), strategy)
    problem = example.problem(tiles)
    problem.check(launch(kernel, problem, tiles))


@pytest.mark.parametrize(
    ("strategy", "plain"),
    [("atomic", False), ("clc-standin", False), ("clc-standin", True), ("clc", False)],
)
@pytest.mark.parametrize("name", ["cluster_norm", "embedding_bag"])
def test_10000_launches_beside_a_rival(torch, target_for, name, strategy, plain):
    example, tiles = EXAMPLES[name], (4001, 1, 1)
    kernel = example.compile(target_for(strategy, True, plain), strategy)
    problem = example.problem(tiles)
    first = launch(kernel, problem, tiles)
    problem.check(first)

    *inputs, expected = (torch.from_numpy(it).cuda() for it in first)
    out, wrong = torch.empty_like(expected), torch.zeros((), dtype=torch.int64, device="cuda")
    for index in range(10_000):
        if index % 4 == 0:  # The rival comes and goes, on a changing share of the SMs.
            timing.hold_sms(1 + index // 4 % 97, microseconds=50 + index % 200)
        out.fill_(float("nan"))
        kernel.launch(*inputs, out, grid=grid_of(kernel, tiles))
        wrong += (out != expected).any()
    assert wrong.item() == 0
