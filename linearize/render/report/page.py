"""Filling in the page: its text here, and its plots by the script that it carries."""

import base64
import hashlib
import re
from importlib.resources import files
from string import Template

from linearize._support.units import format_size
from linearize.arena import plan_head
from linearize.render import findings
from linearize.render.arena import arena_svg
from linearize.render.dot import to_dot
from linearize.render.names import Names
from linearize.render.pictures import inline_svg
from linearize.render.report.budgets import budget_table
from linearize.render.report.commands import GraphFile
from linearize.render.report.data import page_data
from linearize.render.report.offers import Offers
from linearize.render.report.recipes import recipes
from linearize.render.report.summary import answer, figures
from linearize.render.text import as_html, counted, escaped, percent
from linearize.search import Schedule
from linearize.search.history import History

_SCRIPTS = ("data.js", "chart.js", "profile.js", "tensors.js", "finder.js", "page.js")
_OPS_DRAWN = 15
_MOST_OPS_TO_PACK_TIGHTLY = 20_000
_PACKING_SECONDS = 1


def build_page(
    result: Schedule, offers: Offers, history: History | None = None, file: GraphFile | None = None
) -> str:
    """Return the page. With the `file` that the graph came from, it offers commands."""
    graph, script = result.graph, "".join(map(_asset, _SCRIPTS))
    verdict, *rest = (
        re.sub("`(.*?)`", r"<code>\1</code>", as_html(text)) for text in answer(result, offers)
    )
    if file and file.is_model and not graph.arenas:
        rest.append("The runtime picks an order of its own, until you make it follow this one.")
    rest.append(findings.cause(result, findings.find_culprit(result)))
    return Template(_asset("page.html")).substitute(
        title=escaped(graph.name or "graph", 100),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        style=_asset("page.css"),
        counts=f"{counted(len(graph), 'op')}, {counted(len(graph.tensors), 'tensor')}",
        figures=figures(result, offers),
        verdict=verdict,
        findings="".join(f"<p>{paragraph}</p>" for paragraph in rest if paragraph),
        notes="".join(f'<p class="faint">Note: {as_html(note)}.</p>' for note in graph.notes),
        budgets_heading="What the plan changes" if offers.is_plan else "What each budget costs",
        budgets=budget_table(graph, offers, file),
        recipes="" if offers.is_plan else recipes(graph, offers, file),
        graph=inline_svg(to_dot(graph, result.order, max_ops=_OPS_DRAWN)),
        arena=_arena(result),
        data=page_data(result, history, with_given=not offers.is_plan),
        script=script,
    )


def _arena(result: Schedule) -> str:
    graph = result.graph
    if graph.unit != "bytes" or not result.peak:
        return ""
    seconds = _PACKING_SECONDS if len(result.order) <= _MOST_OPS_TO_PACK_TIGHTLY else 0
    plan = plan_head(graph, result.order, time_limit=seconds)
    waste = "nothing is lost to gaps."
    if plan.size > plan.peak:
        waste = f"gaps add {percent(plan.size / plan.peak - 1)}."
        waste += "" if plan.optimal else " A longer search may close them."
    sentence = f"One block of {format_size(plan.size)} holds every tensor, and {waste}"
    picture = arena_svg(plan, arenas=graph.arenas, names=Names(graph))
    return f'<p>{sentence}</p><div class="picture">{picture}</div>'


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")
