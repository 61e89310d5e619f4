"""The table of what each budget costs, in HTML."""

from linearize._support.units import format_size
from linearize.graph import Graph
from linearize.graph.memory import persistent_memory
from linearize.render.changes import describe_changes
from linearize.render.report.commands import GraphFile, command_html, python_call
from linearize.render.report.offers import Offer, Offers
from linearize.render.text import as_html, listed, percent


def budget_table(graph: Graph, offers: Offers, file: GraphFile | None) -> str:
    """Return a row for each offer, with what it changes and the command that writes it."""
    headings = {
        "total": "whole arena" if graph.arenas else "memory",
        "bar": "",
        "cost": "extra MACs" if graph.arenas else "extra work",
        "means": "by",
        "how": "" if offers.is_plan else "written by" if file else "in Python",
    }
    head = "".join(f'<th class="{kind}">{text}</th>' for kind, text in headings.items())
    body = ""
    for offer in offers.rows:
        how = file.command(offer) if file else python_call(offer)
        cells = {
            "total": _total(graph, offer, offers.capacity),
            "bar": _bar(graph, offer, offers),
            "cost": percent(offer.extra_cost) if offer.extra_cost else "none",
            "means": _means(graph, offer, offers.is_plan),
            "how": command_html(how) if offer.means and not offers.is_plan else "",
        }
        row = "".join(f'<td class="{kind}">{text}</td>' for kind, text in cells.items())
        body += f"<tr>{row}</tr>"
    table = f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    if offers.is_plan:
        return table
    return f'{table}<p class="faint">{_remark(graph, offers, file)}</p>'


def _held(graph: Graph) -> int:
    """The part of a total that no means touches. A model's weights lie outside its arena."""
    return 0 if graph.arenas else persistent_memory(graph)


def _total(graph: Graph, offer: Offer, capacity: int | None) -> str:
    """An arena is declared in bytes, so it is not rounded."""
    size = f"{offer.total:,} B" if graph.arenas else format_size(offer.total, graph.unit)
    text = f'<b title="{offer.total:,} {as_html(graph.unit)}">{as_html(size)}</b>'
    if capacity is not None:
        fits = offer.total <= capacity
        text += ' <span class="yes">fits</span>' if fits else ' <span class="no">too large</span>'
    if held := _held(graph):
        text += (
            f'<div class="faint">peak {as_html(format_size(offer.total - held, graph.unit))}</div>'
        )
    return text


def _bar(graph: Graph, offer: Offer, offers: Offers) -> str:
    top, held = max(offers.rows[0].total, offers.capacity or 0, 1), _held(graph)
    parts = [("persistent", "width", held), ("peak", "width", offer.total - held)]
    if offers.capacity is not None:
        parts.append(("device", "left", offers.capacity))
    spans = (
        f'<span class="{kind}" style="{side}:{n / top:.2%}"></span>' for kind, side, n in parts
    )
    return f"<div>{''.join(spans)}</div>"


def _means(graph: Graph, offer: Offer, is_plan: bool) -> str:
    means = listed(offer.means) if offer.means else "as it is"
    if offer.fit is None:
        return means
    # An adapter may have built its plan's graph anew, under other names than the fit's.
    if not (
        changes := describe_changes(offer.fit.graph if is_plan else graph, offer.fit.op_origins)
    ):
        return means
    items = "".join(f"<li>{as_html(line)}</li>" for line in changes)
    return f"<details{' open' * is_plan}><summary>{means}</summary><ul>{items}</ul></details>"


def _remark(graph: Graph, offers: Offers, file: GraphFile | None) -> str:
    sentences, is_model = [], bool(graph.arenas or (file and file.is_model))
    if offers.in_runtime:
        sentences.append("These peaks are those of a default session of ONNX Runtime.")
    if proved := offers.floor == offers.rows[-1].total:
        sentences.append("It is proved that nothing takes less.")
    elif offers.remark:
        sentences.append(as_html(offers.remark))
    elif offers.cut_short:
        more = "linearize optimize" if is_model else "linearize fit"
        sweep = ", and its <code>--sweep</code> lists more budgets"
        sentences.append(
            f"The report's time ran out; <code>{more}</code> may go lower, or cost less"
            f"{sweep * bool(graph.arenas or not is_model)}."
        )
    elif is_model:
        sentences.append("A higher <code>--max-extra-cost</code> may go lower.")
    elif offers.rows[-1].budget in (None, "min"):
        sentences.append("Nothing smaller was found.")
    if offers.floor > _held(graph) and not proved:
        sentences.append(f"Nothing can go below {as_html(format_size(offers.floor, graph.unit))}.")
    if graph.unit == "bytes" and not is_model and not any(op.axes for op in graph.ops.values()):
        sentences.append(
            "Splitting was not tried, since the graph does not say how to cut its ops."
        )
    if offers.capacity is not None and not graph.arenas:
        sentences.append("These are live bytes: leave room for your allocator and runtime.")
    return " ".join(sentences)
