"""The top of a report: whether the job fits, and the figures behind that."""

from linearize._support.units import format_size
from linearize.graph.memory import persistent_memory
from linearize.render import findings
from linearize.render.report.offers import Offer, Offers
from linearize.render.text import as_html, listed, percent, told_apart
from linearize.search import Schedule

_NEGLIGIBLE = 0.001  # of the peak; persistent tensors below it change no figure that is shown
_HELD = "weights and other persistent tensors"


def answer(result: Schedule, offers: Offers) -> list[str]:
    """Return a few plain sentences, the weightiest first."""
    sentences = [] if offers.capacity is None else [_against_capacity(result, offers)]
    graph, unit = result.graph, result.graph.unit
    if offers.is_plan:
        return [*sentences, f"This plan needs {_total(result)}{_price(offers.rows[0], 'work')}."]
    if graph.arenas:
        given, least = offers.rows[0].total, offers.rows[-1]
        if least.total < given:
            saving, price = percent(1 - least.total / given), _price(least, "MACs")
            sentences.append(
                f"The whole arena can shrink by {saving}, "
                f"from {given:,} B to {least.total:,} B{price}."
            )
        return [*sentences, findings.verdict(result)]
    if offers.in_runtime:
        return [*sentences, _in_runtime(result, offers), findings.of_tensors(result)]
    if persistent_memory(graph) > _NEGLIGIBLE * result.peak:
        before = format_size(offers.rows[0].total, unit)
        gain = f" As given it needs {before}." * (result.peak < result.given_peak)
        sentences.append(f"It needs {_total(result)}.{gain}")
    return [*sentences, findings.verdict(result)]


def figures(result: Schedule, offers: Offers) -> str:
    """Return the large figures, as the entries of a description list."""
    graph, held = result.graph, persistent_memory(result.graph)
    entries = []
    if graph.arenas and not offers.is_plan:
        entries += [
            ("given", "Whole arena", offers.rows[0].total, "for the model as it is"),
            ("total", "Smallest found", offers.rows[-1].total, "once rewritten"),
        ]
    elif offers.in_runtime:
        entries += [
            ("given", "Total", offers.rows[0].total, f"with {format_size(held)} of weights"),
            ("total", "Smallest found", offers.rows[-1].total, "once rewritten"),
        ]
    elif held > _NEGLIGIBLE * result.peak:
        rest = f"with {format_size(held)} of weights and state"
        entries.append(("total", "Total", held + result.peak, rest))
    if offers.capacity is not None:
        entries.append(("device", "Device", offers.capacity, "to fit in"))
    if offers.is_plan:
        entries.append(("scheduled", "Peak", result.peak, "of this plan"))
    elif graph.arenas:
        entries.append(("scheduled", "Peak", result.peak, "of its tensors, uncut"))
        entries.append(("persistent", "Weights", held, "outside the arena"))
    elif offers.in_runtime:
        entries.append(("scheduled", "Peak", result.peak, "of its tensors, unfused and uncut"))
    else:
        proof = "met: the order is optimal" if result.optimal else "no order goes below it"
        entries += [
            ("given", "Peak before", result.given_peak, "in the given order"),
            ("scheduled", "Peak after", result.peak, "in the new order"),
            ("bound", "Lower bound", result.lower_bound, proof),
        ]
    return "".join(
        f'<div class="{kind}"><dt>{name}</dt><dd><b title="{size:,} {as_html(graph.unit)}">'
        f"{as_html(format_size(size, graph.unit))}</b>{remark}</dd></div>"
        for kind, name, size, remark in entries
    )


def _against_capacity(result: Schedule, offers: Offers) -> str:
    assert offers.capacity is not None
    graph, capacity, unit = result.graph, offers.capacity, result.graph.unit
    if offer := offers.fitting:
        how = f"by {listed(offer.means)}" if offer.means else "as it is"
        price = _price(offer, "MACs" if graph.arenas else "work")
        spare = format_size(capacity - offer.total, unit)
        return f"It fits in {format_size(capacity, unit)} {how}{price}, with {spare} to spare."
    if not graph.arenas and (held := persistent_memory(graph)) > capacity:
        size, device = told_apart(held, capacity, unit)
        return f"It cannot fit in {device}: {_HELD} alone take {size}."
    if offers.floor > capacity:
        size, device = told_apart(offers.floor, capacity, unit)
        return f"It cannot fit in {device}: nothing goes below {size}."
    size, device = told_apart(offers.rows[-1].total, capacity, unit)
    return f"It does not fit in {device}: the least that was found is {size}."


def _in_runtime(result: Schedule, offers: Offers) -> str:
    held, given, least = persistent_memory(result.graph), offers.rows[0].total, offers.rows[-1]
    text = (
        f"In ONNX Runtime it needs {format_size(given)}: a peak of {format_size(given - held)}, "
        f"and {format_size(held)} of weights."
    )
    if least.total == given:
        return text
    peak = format_size(least.total - held)
    return f"{text} Splitting takes the peak to {peak}{_price(least, 'work')}."


def _total(result: Schedule) -> str:
    unit, held = result.graph.unit, persistent_memory(result.graph)
    total, peak, rest = (format_size(n, unit) for n in (held + result.peak, result.peak, held))
    return f"{total} in all: a peak of {peak}, and {rest} of {_HELD}" if held else total


def _price(offer: Offer, work: str) -> str:
    if offer.budget is None:
        return ""
    return f", for {percent(offer.extra_cost) if offer.extra_cost else 'no'} more {work}"
