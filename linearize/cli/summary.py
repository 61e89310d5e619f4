"""A schedule in words, for a reader at a terminal."""

from collections.abc import Sequence

from linearize._support.units import format_size
from linearize.graph import Graph
from linearize.graph.csr import Ints
from linearize.graph.memory import live_storages, persistent_memory, profile_of
from linearize.graph.records import Op, texts_of
from linearize.render.names import tensor_title
from linearize.render.text import adds_to, counted, percent, titled, told_apart
from linearize.search import Schedule, Search

_LARGEST = 5
_SHORT_ORDER = 20


def summarize(search: Search, result: Schedule, *, kept: bool, meant_to_keep: bool) -> str:
    """`kept` says that the order is in a file. If a stop or a failure loses it, it is listed."""
    graph, count = result.graph, len(result.order)
    arrays, steps = graph.frozen(), search.steps
    label, types = texts_of(arrays.columns.op_names), graph.column(Op, "type")
    titles = (_plain(titled(label[op], types[op])) for op in steps.tolist())
    stopped = search.reason in ("interrupted", "exception")
    unseen = count > _SHORT_ORDER and not kept
    listed = unseen and (stopped or meant_to_keep)
    lines = []
    if listed:
        lines += ["best order so far:", *(f"  {title}" for title in titles), ""]
    how = f"method {search.method}, {search.elapsed:.2f} s"
    if search.workers > 1:
        how += f", {search.workers} workers"
    if stopped:
        how += "; interrupted, so this is the best order so far"
    lines.append(f"{_plain(graph.name) or 'graph'}: {counted(count, 'op')} ({how})")
    rows = graph.arenas.rows() if graph.arenas else {}
    rows |= {"peak": _change(result), "bound": _proof(result, search.method)}
    if persistent := persistent_memory(graph):
        rows["persistent"] = f"{format_size(persistent, graph.unit)} more, held throughout"
    if 0 < count <= _SHORT_ORDER:
        rows["order"] = ", ".join(titles)
    lines += [f"  {name:<10}  {text}" for name, text in rows.items()]
    if result.peak:
        lines += ["", *_at_the_peak(graph, steps, label, types)]
    if unseen and not listed:
        lines += ["", "--json prints the order, and -o OUT writes the reordered graph."]
    return "\n".join(lines)


def _change(result: Schedule) -> str:
    given, peak, unit = result.given_peak, result.peak, result.graph.unit
    if given == peak:
        return f"{format_size(peak, unit)}, the same as in the given order"
    before, after = told_apart(given, peak, unit)
    if peak > given:
        return f"rises from {before} to {after}; the given order is better"
    return f"falls from {before} to {after} ({percent(1 - peak / given)} less)"


def _proof(result: Schedule, method: str) -> str:
    bound, unit = result.lower_bound, result.graph.unit
    if result.optimal:
        return f"{format_size(bound, unit)}: optimal, no order does better"
    shown, _ = told_apart(bound, result.peak, unit)
    advice = "a longer --time-limit" if method in ("auto", "exact") else "--method auto"
    share = percent(1 - bound / result.peak)
    return f"{shown}: another order may save up to {share} more; try {advice}"


def _at_the_peak(
    graph: Graph, steps: Ints, op_label: Sequence[str], types: Sequence[str]
) -> list[str]:
    arrays = graph.frozen()
    step = int(profile_of(arrays, steps).argmax())
    op, live = steps[step], live_storages(arrays, steps, step)
    label = texts_of(arrays.columns.tensor_names)

    def described(tensor: int, maker: int) -> str:
        if maker < 0:
            return f"{_plain(label[tensor])} (graph input)"
        return _typed(tensor_title(label[tensor], op_label[maker], types[maker]), types[maker])

    largest, others = live[:_LARGEST], live[_LARGEST:]
    facts = (column[largest].tolist() for column in (arrays.size, arrays.root, arrays.producer))
    rows = [(size, described(tensor, maker)) for size, tensor, maker in zip(*facts, strict=True)]
    if len(others):
        rows.append((int(arrays.size[others].sum()), f"in {counted(len(others), 'other')}"))
    if workspace := int(arrays.workspace[op]):
        rows.append((workspace, "of workspace"))
    sizes = [format_size(size, graph.unit) for size, _ in rows]
    width = max(map(len, sizes))
    title = _typed(titled(op_label[op], types[op]), types[op])
    return [
        f"Largest tensors at the peak, step {step:,}, op {title}:",
        *(f"  {size:>{width}}  {text}" for size, (_, text) in zip(sizes, rows, strict=True)),
    ]


def _typed(name: str, kind: str) -> str:
    return _plain(name) + (f" ({_plain(kind)})" if kind and adds_to(name, kind) else "")


def _plain(text: str) -> str:
    """Keep a name from breaking a line or steering the terminal."""
    return text if text.isprintable() else repr(text)
