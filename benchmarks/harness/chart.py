"""Draws the benchmarks' results, as speeds beside the best hand-written peer."""

from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

_COLOURS = ("#1f6fd0", "#f0a03c", "#aab2bb")
_BAR_HEIGHT = 0.27


def draw(results: dict[str, Any], path: Path) -> None:
    labels = {"auto": "clc-passes, auto", "static": "fixed stride", "grid": "one block per tile"}
    speeds = {
        label: [min(row["cuda_us"].values()) / row["mlir_us"][strategy] for row in results["rows"]]
        for strategy, label in labels.items()
    }
    title = f"Speed on {results['gpu']} (best hand-written CUDA scheduler = 1)"
    _draw_bars([row["workload"] for row in results["rows"]], speeds, title, path)


def draw_decode(results: dict[str, Any], path: Path) -> None:
    labels = {"ours": "split=True", "invariant": "with batch_invariant", "unsplit": "unsplit"}
    rows = [it["graph"] for it in results["decode"].values()]
    speeds = {label: [it["best fixed"] / it[form] for it in rows] for form, label in labels.items()}
    title = f"Decode attention's speed on {results['gpu']} (best hand-written split = 1)"
    _draw_bars(list(results["decode"]), speeds, title, path)


def _draw_bars(rows: list[str], series: dict[str, list[float]], title: str, path: Path) -> None:
    """The first series is ours."""
    figure = Figure(figsize=(8, 0.5 * len(rows) + 1.3), layout="constrained")
    axes = figure.subplots()
    for place, ((label, speeds), colour) in enumerate(zip(series.items(), _COLOURS, strict=True)):
        heights = [index + (place - 1) * _BAR_HEIGHT for index in range(len(rows))]
        bars = axes.barh(heights, speeds, _BAR_HEIGHT, label=label, color=colour, zorder=2)
        weight = "normal" if place else "bold"
        ground = {"facecolor": "white", "edgecolor": "none", "pad": 0.4}
        axes.bar_label(bars, fmt="%.2f", padding=3, fontsize=8, weight=weight, bbox=ground)
    axes.axvline(1, color="#333333", linewidth=0.8, linestyle="--", zorder=1)
    axes.set_yticks(range(len(rows)), rows)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.margins(x=0.08)
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel(title)
    figure.legend(loc="outside upper center", ncols=len(series), frameon=False)
    with rc_context({"svg.hashsalt": "clc-passes"}):  # so that equal results give an equal file
        figure.savefig(path, metadata={"Date": None})
