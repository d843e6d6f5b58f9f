"""Small kernels, and a clock for a mock GPU whose forms take the times that a test gives them."""

from types import SimpleNamespace

import triton
import triton.language as tl

OUT = triton.MockTensor(tl.int32)
TILES = 100_000


@triton.jit
def even(out, offset, BLOCK: tl.constexpr):
    tl.store(out + offset + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), 1)


@triton.jit
def ragged(out, offset, BLOCK: tl.constexpr, lengths):
    for row in range(tl.load(lengths + tl.program_id(0))):
        tl.store(out + offset + row * BLOCK + tl.arange(0, BLOCK), 1)


@triton.jit
def causal(out, offset, BLOCK: tl.constexpr):
    for row in range(tl.program_id(0)):
        tl.store(out + offset + row * BLOCK + tl.arange(0, BLOCK), 1)


def form_of(launch):
    has_plan = getattr(launch.metadata, "clc_plan", None)
    return "longest-first" if has_plan else getattr(launch.metadata, "clc_strategy", "grid")


class Clock:
    """Gives each timed launch the nanoseconds for a tile that its strategy has in `times`."""

    def __init__(self, gpu):
        self.gpu, self.times, self.is_ready, self.is_capturing, self.timed = gpu, {}, True, False, 0

    def stopwatch(self, device, stream):
        self.timed += 1
        index = len(self.gpu.launches)

        def nanoseconds():
            return self.times[form_of(self.gpu.launches[index])] * TILES if self.is_ready else None

        return SimpleNamespace(start=lambda: None, stop=lambda: None, nanoseconds=nanoseconds)

    def launch(self, kernel, block, count=30, tiles=TILES, offset=16):
        before = len(self.gpu.launches)
        for _ in range(count):
            kernel[(tiles,)](*(OUT, offset, block, OUT)[: len(kernel.arg_names)])
        assert len(self.gpu.launches) == before + count, "a kernel ran twice"
        return [form_of(it) for it in self.gpu.launches[before:]]
