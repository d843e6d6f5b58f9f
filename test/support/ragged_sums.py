"""What every front end's ragged sum must do on a GPU, however it is launched."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from cuda.bindings import driver as cuda
from overlapping import capture, instantiate

from benchmarks.harness import timing
from clc_passes.runtime.device import check

SEGMENTS, ELEMENTS = 300, 1 << 23


def lengths(kind, total):
    """Lengths for `SEGMENTS` segments, which add up to at most `total`."""
    rng = np.random.default_rng(0)
    weights = {
        "log-normal": rng.lognormal(0, 2, SEGMENTS),
        "one long": np.append(rng.random(SEGMENTS - 1), 3000),
        "only one": np.arange(SEGMENTS) == 7,
        "even": np.ones(SEGMENTS),
        "empty": np.zeros(SEGMENTS),
    }[kind]
    return (weights * total / max(weights.sum(), 1)).astype(np.int64)


class Sums:
    """`start(offsets, values, sums, segments, stream)` launches a kernel on tensors."""

    def __init__(self, torch, start, width, kind="log-normal", is_exact=True):
        self._torch, self._start, shape = torch, start, (ELEMENTS // width, width)
        self.values = torch.randn(shape, device="cuda")
        if is_exact:  # Small integers add exactly in any order.
            self.values = self.values.round()
        self.offsets = torch.zeros(SEGMENTS + 1, dtype=torch.int32, device="cuda")
        self.sums = torch.empty(SEGMENTS, width, device="cuda")
        self.reshape(kind)

    def reshape(self, kind):
        ends = np.cumsum(lengths(kind, len(self.values))).astype(np.int32)
        self.offsets[1:] = self._torch.from_numpy(ends).cuda()
        self.sums.fill_(float("nan"))
        self._torch.cuda.synchronize()

    def launch(self, stream=0):
        self._start(self.offsets, self.values.view(-1), self.sums.view(-1), SEGMENTS, stream)

    def check(self):
        torch = self._torch
        torch.cuda.synchronize()
        totals = torch.cat([torch.zeros_like(self.values[:1]), self.values]).double().cumsum(0)
        assert torch.equal(self.sums, totals[self.offsets.long()].diff(dim=0).float())


def check_lengths(make, stream=0):
    sums = make()
    for kind in ("log-normal", "one long", "only one", "even", "empty"):
        sums.reshape(kind)
        sums.launch(stream)
        sums.check()


def check_same_bits_beside_a_rival(make):
    sums, stream, results = make(kind="one long", is_exact=False), timing.new_stream(), set()
    for run in range(1000):
        timing.hold_sms(1 + run % 100, 200)
        sums.launch(stream)
        timing.synchronize()
        results.add(sums.sums.cpu().numpy().tobytes())
        sums.sums.fill_(run)
        timing.synchronize()
    assert len(results) == 1


def check_graph_follows_the_lengths(make):
    sums, stream = make(), timing.new_stream()
    executable = instantiate(capture(sums.launch, stream))
    for kind in ("one long", "even", "only one", "log-normal"):
        sums.reshape(kind)
        check(cuda.cuGraphLaunch(executable, stream))
        sums.check()


def check_graphs_at_once(make):
    captured, all_sums = timing.new_stream(), [make(kind=it) for it in ("one long", "only one")]
    jobs = [(instantiate(capture(it.launch, captured)), timing.new_stream()) for it in all_sums]
    all_sums.append(make())
    for _ in range(200):
        for executable, stream in jobs:
            check(cuda.cuGraphLaunch(executable, stream))
        all_sums[-1].launch(captured)
    for sums in all_sums:
        sums.check()


def check_threads(make, streams):
    """Launches from more threads than there are streams that keep a workspace."""
    count, kinds = 12, ("log-normal", "one long", "only one")
    handles = {
        "own": [timing.new_stream() for _ in range(count)],
        "shared": [timing.new_stream()] * count,
        "per-thread": [int(cuda.CU_STREAM_PER_THREAD)] * count,
    }[streams]
    all_sums = [make(kind=kinds[it % len(kinds)]) for it in range(count)]

    def work(sums, stream):
        timing.gpu_target()
        for _ in range(30):
            sums.launch(stream)
        check(cuda.cuStreamSynchronize(stream))

    with ThreadPoolExecutor(count) as threads:
        list(threads.map(work, all_sums, handles))
    for sums in all_sums:
        sums.check()
