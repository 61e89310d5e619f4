"""HTML for a notebook's cell. Pictures are images, so they need no script and no trust."""

import base64
import html

from linearize._support.units import format_size
from linearize.arena.results import Layout
from linearize.errors import GraphError, MissingExtraError
from linearize.graph import Graph
from linearize.graph.memory import peak_memory
from linearize.render import findings
from linearize.render.arena import arena_svg
from linearize.render.dot import to_dot
from linearize.render.pictures import figure_bytes, inline_svg
from linearize.render.profile import plot_profile
from linearize.render.text import counted, escaped
from linearize.search import Schedule

_OPS_DRAWN = 20
_MOST_OPS_TO_DRAW_FROM = 100_000  # finding their articulation points takes seconds


def graph_html(graph: Graph) -> str:
    title = f"<b>{escaped(graph.name or 'Graph')}</b>: {counted(len(graph), 'op')}"
    try:
        peak = format_size(peak_memory(graph), graph.unit)
    except GraphError as error:  # as a graph may be while it is built
        return _paragraphs(f"{title}; not valid yet: {escaped(error, 400)}")
    notes = (f"Note: {escaped(note, 400)}." for note in graph.notes)
    whole = graph.arenas.sentence() if graph.arenas else ""
    text = _paragraphs(whole, f"{title}, with a peak of {peak} in the given order", *notes)
    if not 0 < len(graph) <= _MOST_OPS_TO_DRAW_FROM:
        return text
    svg = inline_svg(to_dot(graph, max_ops=_OPS_DRAWN))
    return text + _image(svg.encode(), "svg+xml", "the graph around its peak", "max-height:640px")


def schedule_html(result: Schedule) -> str:
    cause = findings.cause(result, findings.find_culprit(result))
    text = _paragraphs(f"<b>{html.escape(findings.verdict(result))}</b>", cause)
    try:
        picture = figure_bytes(plot_profile(result), ".png")
    except MissingExtraError:
        return text + _paragraphs("For a plot, run <code>pip install 'linearize[plot]'</code>.")
    return text + _image(picture, "png", "memory over steps", "width:720px")


def arena_html(plan: Layout) -> str:
    proof = "smaller" if plan.optimal else f"below {format_size(plan.lower_bound)}"
    buffers = counted(len(plan.buffers), "buffer")
    text = (
        f"<b>An arena of {format_size(plan.size)}</b> holds {buffers}, "
        f"of which at most {format_size(plan.peak)} are live at once. No arena can be {proof}."
    )
    picture = arena_svg(plan).encode()
    return _paragraphs(text) + _image(picture, "svg+xml", "addresses over steps")


def _paragraphs(*texts: str) -> str:
    return "".join(f"<p>{text}</p>" for text in texts if text)


def _image(content: bytes, kind: str, meaning: str, style: str = "") -> str:
    source = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
    return f'<img alt="{meaning}" style="max-width:100%;background:white;{style}" src="{source}">'
