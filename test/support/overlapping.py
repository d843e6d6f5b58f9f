"""Runs several executables of one captured graph at once."""

from cuda.bindings import driver as cuda

from benchmarks.harness import timing
from clc_passes.runtime.device import check


def capture(launch, stream):
    mode = cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
    check(cuda.cuStreamBeginCapture(stream, mode))
    launch(stream)
    return check(cuda.cuStreamEndCapture(stream))


def instantiate(graph):
    return check(cuda.cuGraphInstantiate(graph, 0))


def overlap_executables(launch, executables, rounds):
    """Waits for the executions to end, and returns their number."""
    graph = capture(launch, timing.new_stream())
    jobs = [(instantiate(graph), timing.new_stream()) for _ in range(executables)]
    for _ in range(rounds):
        for executable, stream in jobs:
            check(cuda.cuGraphLaunch(executable, stream))
    timing.synchronize()
    return executables * rounds
