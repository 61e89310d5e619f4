"""Schedulers side by side, as a Matplotlib figure: the peak over the bound, and the time."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from linearize.errors import require
from linearize.render.text import shown

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MARKERS = "osD^vPX*"
_SPREAD = 0.6  # of a row's height: equal peaks must not hide one another
_LEAST_SECONDS = 1e-4  # a logarithmic axis has no zero


def plot_comparison(tables: Sequence[Sequence[Any]]) -> "Figure":
    """Plot a row for each graph's trials, which have a `graph`, `method`, `ratio` and `seconds`."""
    methods = list(dict.fromkeys(trial.method for table in tables for trial in table))
    size = 10, min(1.6 + 0.45 * len(tables), 100)
    figure = require("matplotlib.figure", "plot").Figure(figsize=size, layout="constrained")
    ticker = require("matplotlib.ticker", "plot")
    colors = require("matplotlib", "plot").colormaps["tab20"].colors
    peaks, times = figure.subplots(1, 2, sharey=True)
    for at, method in enumerate(methods):
        shift = _SPREAD * ((at + 0.5) / len(methods) - 0.5)
        found = [(row, t) for row, table in enumerate(tables) for t in table if t.method == method]
        rows = [row + shift for row, _ in found]
        color = (*colors[::2], *colors[1::2])[at % len(colors)]
        style = {"marker": _MARKERS[at % len(_MARKERS)], "color": color, "s": 22}
        peaks.scatter([t.ratio or float("nan") for _, t in found], rows, label=method, **style)
        times.scatter([max(t.seconds, _LEAST_SECONDS) for _, t in found], rows, **style)
    peaks.axvline(1, color="#0f9d6c", linestyle="--", linewidth=1)
    names = [shown(table[0].graph, 32) for table in tables]
    peaks.set_yticks(range(len(tables)), names, parse_math=False)
    peaks.set_ylim(len(tables) - 0.5, -0.5)
    for axes, label in ((peaks, "peak / proved bound"), (times, "seconds")):
        axes.set(xscale="log", xlabel=label)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(ticker.NullFormatter())
        axes.spines[["top", "right"]].set_visible(False)
        for row in range(0, len(tables), 2):
            axes.axhspan(row - 0.5, row + 0.5, color="#8a94a3", alpha=0.1, linewidth=0)
    peaks.set_xlim(0.95, max(2.1, peaks.get_xlim()[1]))
    peaks.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    figure.legend(loc="outside lower center", ncols=6, frameon=False, fontsize=9)
    return figure
