"""Filling in the page: its text here, and its plots by the script that it carries."""

import base64
import hashlib
from importlib.resources import files
from string import Template

from plotly.offline import get_plotlyjs

from linearize._support.units import format_size
from linearize.arena import plan_head
from linearize.graph.memory import persistent_memory
from linearize.render import findings
from linearize.render.arena import arena_svg
from linearize.render.dot import to_dot
from linearize.render.names import Names
from linearize.render.pictures import inline_svg
from linearize.render.report.budgets import budget_table
from linearize.render.report.commands import GraphFile
from linearize.render.report.data import page_data
from linearize.render.report.offers import Offers
from linearize.render.text import as_html, counted, escaped, percent
from linearize.search import Schedule
from linearize.search.history import History

_OPS_DRAWN = 15
_MOST_OPS_TO_PACK_TIGHTLY = 20_000
_PACKING_SECONDS = 1


def build_page(
    result: Schedule, offers: Offers, history: History | None = None, file: GraphFile | None = None
) -> str:
    graph = result.graph
    scripts = get_plotlyjs(), "".join(map(_asset, ("plots.js", "tensors.js", "page.js")))
    hashes = (base64.b64encode(hashlib.sha256(s.encode()).digest()).decode() for s in scripts)
    culprit = findings.find_culprit(result)
    paragraphs = [findings.cause(result, culprit)]
    if file and file.is_model:  # a runtime follows no order until it is told to
        paragraphs.insert(0, f"To apply it: <code>{as_html(file.optimize())}</code>")
    return Template(_asset("page.html")).substitute(
        title=escaped(graph.name or "graph", 100),
        script_hashes=" ".join(f"'sha256-{digest}'" for digest in hashes),
        style=_asset("page.css"),
        counts=f"{counted(len(graph), 'op')}, {counted(len(graph.tensors), 'tensor')}",
        figures=_figures(result),
        verdict=as_html(findings.verdict(result)),
        findings="".join(f"<p>{paragraph}</p>" for paragraph in paragraphs if paragraph),
        notes="".join(f'<p class="faint">Note: {as_html(note)}.</p>' for note in graph.notes),
        budgets=budget_table(graph, offers, None, file),
        graph=inline_svg(to_dot(graph, result.order, max_ops=_OPS_DRAWN)),
        arena=_arena(result),
        data=page_data(result, findings.peak_step(result), history),
        plotly=scripts[0],
        script=scripts[1],
    )


def _figures(result: Schedule) -> str:
    unit = result.graph.unit
    proof = "met: the order is optimal" if result.optimal else "no order goes below it"
    figures = [
        ("given", "Peak before", result.given_peak, "in the given order"),
        ("scheduled", "Peak after", result.peak, "as scheduled"),
        ("bound", "Lower bound", result.lower_bound, proof),
    ]
    if arenas := result.graph.arenas:
        figures[:0] = [
            ("given", "Whole arena", arenas.given.total, "for the model as it is"),
            ("scheduled", "Optimized", arenas.optimized.total, "the whole arena, once rewritten"),
        ]
    if persistent := persistent_memory(result.graph):
        figures.append(("persistent", "Persistent", persistent, "more, held throughout"))
    return "".join(
        f'<div class="{kind}"><dt>{name}</dt><dd><b title="{size:,} {as_html(unit)}">'
        f"{as_html(format_size(size, unit))}</b>{remark}</dd></div>"
        for kind, name, size, remark in figures
    )


def _arena(result: Schedule) -> str:
    if result.graph.unit != "bytes" or not result.peak:
        return ""
    seconds = _PACKING_SECONDS if len(result.order) <= _MOST_OPS_TO_PACK_TIGHTLY else 0
    plan = plan_head(result.graph, result.order, time_limit=seconds)
    waste = "nothing is lost to gaps."
    if plan.size > plan.peak:
        waste = f"gaps add {percent(plan.size / plan.peak - 1)}."
        waste += "" if plan.optimal else " <code>linearize arena</code> searches for longer."
    sentence = f"One block of {format_size(plan.size)} holds every tensor, and {waste}"
    picture = arena_svg(plan, arenas=result.graph.arenas, names=Names(result.graph))
    return f'<p>{sentence}</p><div class="picture">{picture}</div>'


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")
