"""The table of what each budget costs, in HTML."""

from linearize._support.units import format_size
from linearize.graph import Graph
from linearize.graph.memory import persistent_memory
from linearize.render.report.commands import GraphFile
from linearize.render.report.offers import Offer, Offers
from linearize.render.text import as_html, listed, percent


def budget_table(graph: Graph, offers: Offers, capacity: int | None, file: GraphFile | None) -> str:
    held = graph.arenas.given.tail if graph.arenas else persistent_memory(graph)
    top = max(offers.rows[0].total, capacity or 0, 1)
    mark = f'<u style="left:{capacity / top:.2%}"></u>' if capacity else ""
    rows = []
    for offer in offers.rows:
        total = _total(graph, offer.total)
        if capacity:
            fits = offer.total <= capacity
            total += (
                f' <span class="{"yes" if fits else "no"}">{"fits" if fits else "too large"}</span>'
            )
        if held and not graph.arenas:
            total += f"<small>peak {format_size(offer.total - held, graph.unit)}</small>"
        fixed = 0 if graph.arenas else held
        bar = f'<i style="width:{fixed / top:.2%}"></i>'
        bar += f'<b style="width:{(offer.total - fixed) / top:.2%}"></b>{mark}'
        cells = {
            "total": total,
            "bar": f"<div>{bar}</div>",
            "means": listed(offer.means) if offer.means else "as it is",
            "cost": percent(offer.extra_cost) if offer.extra_cost else "none",
            "how": f"<code>{as_html(_how(graph, offer, file))}</code>" if offer.means else "",
        }
        rows.append("".join(f'<td class="{kind}">{text}</td>' for kind, text in cells.items()))
    headings = {
        "total": "whole arena" if graph.arenas else "memory",
        "bar": "",
        "means": "by",
        "cost": "extra MACs" if graph.arenas else "extra work",
        "how": "written by" if file else "in Python",
    }
    head = "".join(f'<th class="{kind}">{text}</th>' for kind, text in headings.items())
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    table = f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    return f'{table}<p class="faint">{_remark(graph, offers)}</p>'


def _total(graph: Graph, size: int) -> str:
    """An arena is declared in bytes, so it is not rounded."""
    text = f"{size:,} B" if graph.arenas else format_size(size, graph.unit)
    return f'<b title="{size:,} {as_html(graph.unit)}">{as_html(text)}</b>'


def _how(graph: Graph, offer: Offer, file: GraphFile | None) -> str:
    if file:
        return file.command(offer)
    if graph.arenas:
        flags = f', budget="min", max_extra_cost={offer.max_extra_cost}' * bool(offer.budget)
        return f"linearize.adapters.tflite.optimize(model{flags})"
    if offer.budget is None:
        return "linearize.schedule(graph)"
    return f"linearize.fit(graph, {offer.budget!r})"


def _remark(graph: Graph, offers: Offers) -> str:
    lowest = offers.rows[-1].total
    if offers.floor == lowest:
        return "It is proved that nothing takes less."
    floor = f"Nothing can go below {format_size(offers.floor, graph.unit)}. " * bool(offers.floor)
    if offers.cut_short:
        return f"{floor}The report's time ran out, so a longer search may find more, or cheaper."
    return floor + "No smaller one was found." * (offers.rows[-1].budget in (None, "min"))
