"""The performance page's plots, from the results that the other benchmarks leave in build/bench."""

import json
import shutil

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from benchmarks.page import DOCS, PUBLISHING, RESULTS

# Okabe and Ito's colours, each with its own shape, so that colour is never the only sign.
STYLES = {
    "gradwire": {"color": "#d55e00", "marker": "o"},
    "PyTorch": {"color": "#0072b2", "marker": "s"},
    "JAX": {"color": "#009e73", "marker": "^"},
    "SciPy": {"color": "#666666", "marker": "D"},
    "Paddle": {"color": "#cc79a7", "marker": "v"},
    "torch.compile": {"color": "#56b4e9", "marker": "P"},
}
DTYPES = "float32", "float64"
LEAST_ULP, MOST_ULP = 0.1, 1e6

plt.rcParams.update(
    {
        "axes.axisbelow": True,
        "axes.spines.left": False,
        "axes.spines.right": False,
        "axes.spines.top": False,
        "figure.constrained_layout.use": True,
        "figure.facecolor": "white",  # opaque, so that it reads on a dark page too
        "font.size": 9,
        "grid.color": "#dddddd",
        "lines.markersize": 5,
        "svg.fonttype": "none",
        "svg.hashsalt": "gradwire",  # the same results give the same file
        "ytick.left": False,
    }
)


def load(name):
    path = RESULTS / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def of_dtype(results, dtype):
    return {
        label.removesuffix(f" {dtype}"): each
        for label, each in results.items()
        if label.endswith(dtype)
    }


def lay_out(axes, title, rows, unit):
    axes.set(title=title, xscale="log", xlabel=unit, ylim=(len(rows) - 0.5, -0.5))
    axes.set_yticks(range(len(rows)), rows)
    axes.xaxis.set_minor_locator(NullLocator())
    axes.grid(axis="x")
    for row in range(0, len(rows), 2):
        axes.axhspan(row - 0.5, row + 0.5, color="#f3f3f3", linewidth=0, zorder=0)


def draw_times(axes, title, rows):
    lay_out(axes, title, list(rows), "milliseconds; further left is faster")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda time, _: f"{time:g}"))
    for row, times in enumerate(rows.values()):
        for name, time in times.items():
            axes.plot(time, row, **STYLES[name], zorder=3 if name == "gradwire" else 2)


def draw_errors(axes, title, rows):
    lay_out(axes, title, list(rows), "ULP, median to worst; the mark is at 90%")
    axes.set_xticks([LEAST_ULP, 1, 100, 1e4, MOST_ULP], ["≤ 0.1", "1", "100", "10⁴", "≥ 10⁶"])
    for row, errors in enumerate(rows.values()):
        for name, percentiles in errors.items():
            height = row + (list(STYLES).index(name) - 2) * 0.17
            shown = np.clip(percentiles, LEAST_ULP, MOST_ULP)
            axes.plot(shown, [height] * len(shown), **STYLES[name], markevery=[1])


def draw_dtypes(figure, draw, results):
    for axes, dtype in zip(figure.subplots(1, 2, sharex=True, sharey=True), DTYPES, strict=True):
        draw(axes, dtype, of_dtype(results, dtype))


def finish(figure, name, rows):
    shown = [library for library in STYLES if any(library in row for row in rows)]
    keys = [Line2D([], [], linestyle="", **STYLES[library]) for library in shown]
    figure.legend(keys, shown, loc="outside upper center", ncols=len(shown), frameon=False)
    path = RESULTS / f"{name}.svg"
    figure.savefig(path, metadata={"Date": None})
    if PUBLISHING:
        shutil.copy(path, DOCS)
    print(f"Wrote {path}")


def plot_speed(results):
    """Single ops above whole models."""
    heights = [len(rows) / 6.5 for rows in results]
    figure = plt.figure(figsize=(9, sum(heights)))
    panels = figure.subfigures(len(heights), height_ratios=heights, squeeze=False).ravel()
    for panel, rows in zip(panels, results, strict=True):
        draw_dtypes(panel, draw_times, rows)
    finish(figure, "speed", [row for rows in results for row in rows.values()])


def plot_errors(errors):
    figure = plt.figure(figsize=(9, 6))
    draw_dtypes(figure, draw_errors, errors)
    finish(figure, "errors", errors.values())


if __name__ == "__main__":
    if speeds := list(filter(None, map(load, ("kernels", "models")))):
        plot_speed(speeds)
    if errors := load("errors"):
        plot_errors(errors)
