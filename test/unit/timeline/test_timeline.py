"""Timelines: recorded in the simulator, and made by hand for their arithmetic."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import clc_passes as clc
from clc_passes.timeline import Timeline, perfetto, picture, record
from kernels import EXAMPLES
from tools import planned_kernels

KERNELS = Path(__file__).parents[3] / "kernels"


def instrumented(name, target, strategy="auto"):
    text = (KERNELS / f"{name}.mlir").read_text("utf-8")
    return clc.compile(text, target, strategy, instrument=True)


def by_hand(*tiles, title="test"):
    """Each tile is an SM, a start and an end."""
    sm, start, end = np.array(tiles, np.int64).reshape(-1, 3).T
    return Timeline(title, np.outer(np.arange(len(sm)), [1, 0, 0]), sm, start, end)


@pytest.mark.parametrize(
    ("name", "target", "strategy"),
    [
        ("segment_sum", "sm_100a", "clc"),
        ("segment_sum", "sm_90", "grid"),
        ("cluster_norm", "sm_90", "atomic"),
        ("embedding_bag", "sm_100a", "clc"),
        ("spmv", "gfx942", "static"),
    ],
)
def test_every_tile_is_recorded_and_the_result_is_kept(name, target, strategy):
    kernel, problem = instrumented(name, target, strategy), EXAMPLES[name].problem((3, 2, 2))
    blocks = kernel.signature.cluster[0]
    timeline = record(kernel, *problem.arguments, grid=(3 * blocks, 2, 2), simulate=True, workers=3)
    problem.check(problem.arguments)
    grid = [[x, y, z] for z in range(2) for y in range(2) for x in range(3 * blocks)]
    assert timeline.tile.tolist() == grid
    assert set(timeline.sm) <= set(range(3 * blocks))
    assert timeline.start.min() == 0
    assert (timeline.start < timeline.end).all()
    assert f"({strategy}, simulated {target})" in str(timeline)


@pytest.mark.parametrize("cluster", [1, 2])
def test_pieces_are_recorded_one_by_one(cluster):
    text = planned_kernels.text(cluster=cluster)
    kernel = clc.compile(text, "sm_90", "static", instrument=True)
    arguments, expected = planned_kernels.problem([3, 2, 900, 800, 0, 5])
    timeline = record(kernel, *arguments, grid=6, simulate=True, workers=4)
    np.testing.assert_array_equal(arguments[2], expected)
    pieces = timeline.tile[timeline.is_piece, 0]
    assert (set(pieces), set(timeline.tile[:, 0])) == ({2, 3}, set(range(6)))
    assert len(set(timeline.sm[timeline.is_piece])) > cluster
    assert f"6 tiles (2 cut into {len(pieces)} pieces)" in picture(timeline)
    assert "".join(perfetto.lines(timeline)).count("piece of tile") == len(pieces)


def test_a_fixed_stride_idles_where_claims_do_not():
    """Every fourth segment is long, and a stride of four gives them all to one worker."""
    offsets = np.append(0, np.cumsum([200_000, 1, 1, 1] * 16)).astype(np.int32)
    arguments = offsets, np.ones(offsets[-1], np.float32), np.zeros(64, np.float32)
    static, atomic = (
        record(instrumented("segment_sum", "sm_90", it), *arguments, grid=64, simulate=True)
        for it in ("static", "atomic")
    )
    assert len(set(static.sm[::4])) == 1
    assert static.idle_share > 0.5 > atomic.idle_share


def test_overlapping_tiles_count_once():
    timeline = by_hand((7, 0, 60), (7, 10, 20), (7, 50, 100), (3, 20, 40), (3, 70, 80))
    assert timeline.idle_share == pytest.approx(0.35)
    assert str(timeline) == "test: 5 tiles on 2 SMs in 0.1 us, idle share 35.0%"


def test_the_trace_gives_overlapping_tiles_their_own_lanes(tmp_path):
    timeline = by_hand((7, 0, 6000), (7, 1000, 2000), (7, 2000, 9000), (3, 500, 700))
    trace, drawing = timeline.write(tmp_path / "run.json")
    events = json.loads(trace.read_text())["traceEvents"]
    sms = {it["pid"]: it["args"]["name"] for it in events if it["name"] == "process_name"}
    slices = [
        (it["name"], sms[it["pid"]], it["tid"] - it["pid"], it["ts"], it["dur"])
        for it in events
        if it["ph"] == "X"
    ]
    assert sorted(slices) == [
        ("tile (0, 0, 0)", "SM 7", 0, 0, 6),
        ("tile (1, 0, 0)", "SM 7", 1, 1, 1),
        ("tile (2, 0, 0)", "SM 7", 1, 2, 7),
        ("tile (3, 0, 0)", "SM 3", 0, 0.5, 0.2),
    ]
    assert drawing == tmp_path / "run.svg"
    assert drawing.read_text("utf-8") == picture([timeline]) == picture(timeline)


def test_the_picture_shades_by_load_and_keeps_titles_as_text():
    drawn = picture([by_hand((0, 0, 100), (0, 0, 100), (1, 0, 50), title="<a> & b")])
    root = ElementTree.fromstring(drawn)
    assert "<a> & b" in [it.text for it in root.iter()]
    shades = [it.get("d") for it in root.iter() if it.tag.endswith("path") and it.get("fill")]
    assert shades == ["", "M0 1h110v1h-110z", "", "M0 0h220v1h-220z"]


def test_the_picture_does_not_grow_with_the_tiles():
    assert len(picture([by_hand(*((n % 4, n, n + 4) for n in range(100_000)))])) < 10_000


def test_an_empty_grid(tmp_path):
    arguments = EXAMPLES["axpy"].problem((0, 1, 1)).arguments
    timeline = record(instrumented("axpy", "sm_90"), *arguments, grid=0, simulate=True)
    trace, drawing = timeline.write(tmp_path / "empty.json")
    assert (timeline.span, timeline.idle_share) == (0, 0)
    assert json.loads(trace.read_text())["traceEvents"] == []
    assert "0 tiles" in drawing.read_text("utf-8")


def test_refusals(tmp_path):
    kernel, arguments = instrumented("axpy", "sm_90"), EXAMPLES["axpy"].problem((1, 1, 1)).arguments
    with pytest.raises(clc.LaunchError, match="compile it with instrument=True"):
        record(EXAMPLES["axpy"].compile("sm_90"), *arguments, grid=1, simulate=True)
    with pytest.raises(clc.LaunchError, match=r"takes 3 arguments .* but was given 2"):
        record(kernel, *arguments[1:], grid=1, simulate=True)
    with pytest.raises(clc.LaunchError, match="trace a smaller problem"):
        record(kernel, *arguments, grid=2**30, simulate=True)
    with pytest.raises(clc.Error, match="the trace is JSON"):
        by_hand().write(tmp_path / "run.svg")
