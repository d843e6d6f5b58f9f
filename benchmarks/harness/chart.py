"""Draws the benchmark's results: each strategy's speed beside the best hand-written scheduler."""

from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

_BARS = {
    "auto": ("clc-passes, auto", "#1f6fd0"),
    "static": ("fixed stride", "#f0a03c"),
    "grid": ("one block per tile", "#aab2bb"),
}
_BAR_HEIGHT = 0.27


def draw(results: dict[str, Any], path: Path) -> None:
    rows = results["rows"]
    figure = Figure(figsize=(8, 0.5 * len(rows) + 1.3), layout="constrained")
    axes = figure.subplots()
    for place, (strategy, (label, colour)) in enumerate(_BARS.items()):
        speeds = [min(row["cuda_us"].values()) / row["mlir_us"][strategy] for row in rows]
        heights = [index + (place - 1) * _BAR_HEIGHT for index in range(len(rows))]
        bars = axes.barh(heights, speeds, _BAR_HEIGHT, label=label, color=colour, zorder=2)
        weight = "bold" if strategy == "auto" else "normal"
        ground = {"facecolor": "white", "edgecolor": "none", "pad": 0.4}
        axes.bar_label(bars, fmt="%.2f", padding=3, fontsize=8, weight=weight, bbox=ground)
    axes.axvline(1, color="#333333", linewidth=0.8, linestyle="--", zorder=1)
    axes.set_yticks(range(len(rows)), [row["workload"] for row in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.margins(x=0.08)
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel(f"Speed on {results['gpu']} (best hand-written CUDA scheduler = 1)")
    figure.legend(loc="outside upper center", ncols=len(_BARS), frameon=False)
    with rc_context({"svg.hashsalt": "clc-passes"}):  # so that equal results give an equal file
        figure.savefig(path, metadata={"Date": None})
