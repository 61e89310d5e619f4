"""Memory over steps, as a Matplotlib figure."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from linearize._support.units import format_size
from linearize.errors import require
from linearize.graph.arrays import Ints
from linearize.graph.memory import Order, profile_of, resolve_order
from linearize.graph.sources import GraphLike, as_graph
from linearize.render.pictures import figure_bytes
from linearize.render.text import shown
from linearize.search import Schedule

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BUCKETS = 1000
_GIVEN, _SCHEDULED, _BOUND = "#8a94a3", "#2563eb", "#0f9d6c"


def plot_profile(graph: GraphLike | Schedule, order: Order | None = None) -> "Figure":
    """Plot the memory of each step of `order`, or of a `Schedule`, against the given order.

    A schedule also brings its bound. The figure's `savefig` writes SVG or PNG. This needs
    Matplotlib, the extra `plot`.
    """
    bound = None
    if isinstance(graph, Schedule):
        order = graph.order if order is None else order
        bound, graph = graph.lower_bound, graph.graph
    graph = as_graph(graph)
    arrays = graph.frozen()
    series = [("given order", arrays.given, _GIVEN)]
    if order is not None:
        series.append(("new order", resolve_order(arrays, order), _SCHEDULED))

    figure = require("matplotlib.figure", "plot").Figure(figsize=(7.5, 3), layout="constrained")
    ticker = require("matplotlib.ticker", "plot")
    axes = figure.subplots()
    highest = 1
    for name, ops, color in series:
        profile = profile_of(arrays, ops)
        steps, peak = thinned(profile), int(profile.max(initial=0))
        highest = max(highest, peak)
        edges = np.append(steps, len(profile)) - 0.5
        label = f"{name}, peak {format_size(peak, graph.unit)}"
        axes.stairs(profile[steps], edges, baseline=None, color=color, linewidth=1.4, label=label)
        if len(steps):
            axes.stairs(profile[steps], edges, fill=True, color=color, alpha=0.12)
    if bound is not None:
        label = f"bound, {format_size(bound, graph.unit)}"
        axes.axhline(bound, color=_BOUND, linestyle="--", linewidth=1.1, label=label)
    axes.set(xlabel="step", xlim=(-0.5, max(1, len(graph)) - 0.5), ylim=(0, 1.05 * highest))
    axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_major_locator(ticker.MaxNLocator(5, integer=True))
    if graph.unit == "bytes":
        axes.yaxis.set_major_formatter(ticker.EngFormatter("B"))
    else:
        axes.set_ylabel(graph.unit)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    title = shown(graph.name, 70)
    if graph.arenas:
        title += f": the whole arena is {graph.arenas.given}\n{graph.arenas.given.basis}"
    axes.set_title(title, loc="left", fontsize=11, parse_math=False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    # A notebook shows a bare figure only once pyplot has been set up.
    figure._repr_png_ = partial(figure_bytes, figure, ".png")
    return figure


def thinned(profile: Ints) -> Ints:
    """Return the steps to draw: the lowest and the highest of each stretch, so every peak."""
    width = -(-len(profile) // _BUCKETS)
    if width <= 2:
        return np.arange(len(profile))
    rows = np.pad(profile, (0, -len(profile) % width), mode="edge").reshape(-1, width)
    starts = np.arange(len(rows)) * width
    return np.unique(np.concatenate([[0], starts + rows.argmin(1), starts + rows.argmax(1)]))
