"""A graph and its order as a Graphviz drawing."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from linearize._support.units import format_size
from linearize.errors import LinearizeError
from linearize.formats.dot_text import quote
from linearize.graph import Graph
from linearize.graph.arrays import Ints
from linearize.graph.memory import Order, profile_of, resolve_order, spans_of, steps_of
from linearize.graph.records import labels
from linearize.graph.sources import GraphLike, as_graph
from linearize.graph.structure import articulation_points
from linearize.render.text import adds_to, counted, escaped, is_mere_id, shown

if TYPE_CHECKING:
    import graphviz

_FONT = "Helvetica,Arial,sans-serif"
_INK, _FAINT, _PEAK, _PEAK_FILL = "#1f2937", "#64748b", "#d1342f", "#fecaca"
_SHADES = ("#f8fafc", "#e9f2fd", "#d6e7fb", "#bcd7f8", "#9cc3f3")  # least memory to most
_LINE = 24  # characters of a name; a wider box makes a much wider picture


def to_dot(
    graph: GraphLike, order: Order | None = None, *, max_ops: int | None = None
) -> "graphviz.Digraph":
    """Draw each op with its step and memory under `order` (default: the given order).

    Edges carry their tensors' sizes, and control edges are dashed. The peak step, the tensors
    live at it and the articulation points are marked. With `max_ops`, a larger graph is cut to
    that many steps around the peak, and two nodes stand for the ops before and after them.

    >>> '"a" -> "b"' in to_dot({"a": ["b"]}).source
    True
    """
    if max_ops is not None and max_ops < 1:
        raise LinearizeError(f"max_ops must be at least 1, not {max_ops}")
    import graphviz

    graph = as_graph(graph)
    drawing = _Drawing(graph, resolve_order(graph.frozen(), order), max_ops)
    spacing = {"nodesep": "0.25", "ranksep": "0.3", "pad": "0.25,0.1"}
    return graphviz.Digraph(
        graph_attr={"fontname": _FONT, "labelloc": "t", **spacing},
        node_attr={
            "fontname": _FONT,
            "fontsize": "11",
            "fontcolor": _INK,
            "color": _FAINT,
            "shape": "box",
            "style": "rounded,filled",
            "height": "0.3",
        },
        edge_attr={"fontname": _FONT, "fontsize": "10", "color": _FAINT, "arrowsize": "0.7"},
        # Written out here because Digraph.edge would read a colon in a name as a port.
        body=[f"\t{line}\n" for line in (drawing.legend(), *drawing.nodes(), *drawing.edges())],
    )


def extent_of(graph: Graph) -> int:
    """Return the count of ops to draw, or of graph inputs or outputs where those are more."""
    return max(len(graph), int((graph.frozen().producer < 0).sum()), len(graph.outputs))


@dataclass(frozen=True, eq=False)
class _End:
    """A node that is no op: a graph input or output, or the ops that were cut off."""

    name: str
    step: int


class _Drawing:
    """The steps from `start` to before `stop`, and everything that enters or leaves them."""

    def __init__(self, graph: Graph, ops: Ints, max_ops: int | None) -> None:
        self.graph, self.ops = graph, ops
        self.arrays = arrays = graph.frozen()
        self.step = steps_of(ops).tolist()
        self.profile = profile_of(arrays, ops)
        self.peak = int(self.profile.max(initial=0))
        self.peak_step = int(self.profile.argmax()) if len(ops) else 0
        drawn = min(len(ops), max_ops or len(ops))
        self.start = max(0, min(self.peak_step - drawn // 2, len(ops) - drawn))
        self.stop = self.start + drawn
        self.cut = max_ops is not None and extent_of(graph) > max_ops
        self.earlier = _End(_folded(self.start, "earlier op", "graph inputs"), -1)
        self.later = _End(_folded(len(ops) - self.stop, "later op", "graph outputs"), len(ops))
        self.tensor_labels = list(labels(arrays.columns.tensor_names).values())
        self.op_labels = list(labels(arrays.columns.op_names).values())
        self.flows = self._flows()
        ends = (node for pair in self.flows for node in pair if isinstance(node, _End))
        self.ends = list(dict.fromkeys(ends))
        drawn_ops = ops[self.start : self.stop].tolist()
        names = [*(self.op_labels[op] for op in drawn_ops), *(end.name for end in self.ends)]
        self.ids = dict(zip([*drawn_ops, *self.ends], _ids(names), strict=True))

    def legend(self) -> str:
        title = escaped(self.graph.name, 60) + ": " if self.graph.name else ""
        title += f"peak {self._size(self.peak)} at step {self.peak_step:,}"
        extent = counted(len(self.ops), "op")
        if self.stop - self.start < len(self.ops):
            extent = f"steps {self.start:,} to {self.stop - 1:,} of {extent}"
        box = '<td border="1" cellpadding="3" style="rounded" color="{}" bgcolor="{}"> {} </td>'
        ringed = '<td border="1" cellpadding="1" style="rounded" color="{}">{}</td>'
        inner = box.format(_FAINT, _SHADES[0], "articulation point")
        boxes = [
            box.format(_FAINT, _SHADES[3], "bluer: more memory"),
            box.format(_PEAK, _PEAK_FILL, "peak step"),
            ringed.format(_FAINT, f'<table border="0" cellspacing="0"><tr>{inner}</tr></table>'),
        ]
        lines = [
            "<td>—— tensor</td>",
            f'<td><font color="{_PEAK}"><b>——</b> live at the peak</font></td>',
            "<td>- - - control edge</td>",
        ]
        headings = f'<font point-size="14"><b>{_literal(title)}</b></font>', extent
        arena = self.graph.arenas.given if self.graph.arenas else None
        whole = (f"<b>the whole arena is {arena}</b>", arena.basis) if arena else ()
        rows = (
            *(f'<td colspan="3">{text}</td>' for text in (*whole, *headings)),
            *map("".join, (boxes, lines)),
        )
        table = "".join(f"<tr>{row}</tr>" for row in rows)
        return (
            f'graph [fontsize=10 fontcolor="{_INK}" tooltip="legend" '
            f'label=<<table border="0" cellspacing="4">{table}</table>>]'
        )

    def nodes(self) -> Iterator[str]:
        cut_vertex = articulation_points(self.arrays)
        records = list(self.graph.ops.values())
        least = int(self.profile[self.start : self.stop].min(initial=self.peak))
        path = _shared_path([self.op_labels[op] for op in self.ops[self.start : self.stop]])
        for step in range(self.start, self.stop):
            op, memory = int(self.ops[step]), int(self.profile[step])
            name, record = self.op_labels[op], records[op]
            titles = [f"…{name[len(path) :]}" if path else name]
            if adds_to(name, record.type):
                titles.insert(0 if is_mere_id(name) else 1, record.type)
            lines = [f"<b>{_wrapped(titles[0]) or ' '}</b>", *map(_wrapped, titles[1:])]
            lines.append(f"step {step:,} · {self._size(memory)}")
            if record.workspace:
                lines.append(f"with {self._size(record.workspace)} of workspace")
            shade = _SHADES[(memory - least) * len(_SHADES) // (self.peak - least + 1)]
            look = f'fillcolor="{shade}"'
            if step == self.peak_step:
                look = f'fillcolor="{_PEAK_FILL}" color="{_PEAK}" penwidth=2 class=peak'
            if cut_vertex[op]:
                look += " peripheries=2"
            yield f"{self.ids[op]} [label=<{_literal('<br/>'.join(lines))}> {look}]"
        for end in self.ends:
            label = _literal(_wrapped(end.name))
            look = 'shape=ellipse style=filled fillcolor="white" margin=0.04'
            yield f"{self.ids[end]} [label=<{label or ' '}> {look}]"

    def edges(self) -> Iterator[str]:
        root, storage = self.arrays.tensor_root.tolist(), self.arrays.tensor_storage.tolist()
        sizes = self.arrays.size.tolist()
        for (tail, head), tensors in self.flows.items():
            edge = f"{self.ids[tail]} -> {self.ids[head]}"
            if tensors is None:
                yield f"{edge} [style=dashed control=true]"
                continue
            storages = {storage[tensor] for tensor in tensors} - {-1}
            size = sum(sizes[at] for at in storages)
            label = self._size(size) if storages else "persistent"
            if self.graph.unit != "bytes":
                label = "" if size == 1 else label
            elif len(storages) > 1:
                label += f" in {len(storages):,} tensors"
            elif storages and all(root[tensor] != tensor for tensor in tensors):
                label += " (alias)"
            live = storages and self._step(tail) <= self.peak_step <= self._step(head)
            width = 1 + 3.5 * min(1, size / (self.peak or 1))
            look = f' color="{_PEAK}" fontcolor="{_PEAK}" penwidth={width:.2f}' if live else ""
            tip = ", ".join(escaped(self.tensor_labels[tensor]) for tensor in tensors[:5])
            tip += ", …" * (len(tensors) > 5)
            yield f'{edge} [label="  {label} " tooltip={quote(tip)}{look}]'

    def _flows(self) -> dict[tuple[int | _End, int | _End], list[int] | None]:
        """The tensors that pass from node to node, or None for a control edge alone."""
        arrays, columns = self.arrays, self.arrays.columns
        producer, storage = arrays.tensor_producer.tolist(), arrays.tensor_storage.tolist()
        inputs: dict[int, _End] = {}
        flows: dict[tuple[int | _End, int | _End], list[int]] = defaultdict(list)

        def add(tensor: int, head: int | _End) -> None:
            if producer[tensor] >= 0:
                tail = self._node(producer[tensor])
            elif storage[tensor] < 0:
                return  # weights would fill the picture, and are no part of the peak
            elif self.cut:
                tail = self.earlier
            else:
                tail = inputs.setdefault(tensor, _End(self.tensor_labels[tensor], -1))
            if not self.cut or isinstance(tail, int) or isinstance(head, int):
                flows[tail, head].append(tensor)

        for op, tensor in np.column_stack([columns.inputs.rows(), columns.inputs.items]).tolist():
            add(tensor, self._node(op))
        for tensor in columns.results.tolist():
            name = self.tensor_labels[tensor]
            if producer[tensor] >= 0 and name == self.op_labels[producer[tensor]]:
                name = "output"
            add(tensor, self.later if self.cut else _End(name, len(self.ops)))
        if self.cut:
            first, last = spans_of(arrays, self.ops)
            made_before = (first < self.start) | (arrays.producer < 0)
            held = arrays.root[made_before & ((last >= self.stop) | (arrays.kept > 0))]
            if len(held):
                flows[self.earlier, self.later] = held.tolist()
        controls = zip(arrays.after.items.tolist(), arrays.after.rows().tolist(), strict=True)
        pairs = ((self._node(before), self._node(after)) for before, after in controls)
        drawn = (pair for pair in pairs if not all(isinstance(node, _End) for node in pair))
        return {**dict.fromkeys(drawn), **flows}

    def _node(self, op: int) -> int | _End:
        step = self.step[op]
        return self.earlier if step < self.start else self.later if step >= self.stop else op

    def _step(self, node: int | _End) -> int:
        return node.step if isinstance(node, _End) else self.step[node]

    def _size(self, size: int) -> str:
        return format_size(size, self.graph.unit)


def _ids(names: list[str]) -> list[str]:
    """Distinct node ids, which are the names unless Graphviz would spoil an SVG with them."""
    ends = (_End(shown(name, 1000).replace("&", "+"), 0) for name in names)
    return [quote(text) for text in labels(ends).values()]


def _shared_path(names: list[str]) -> str:
    """The start of every name, up to a separator, if leaving it out saves a line."""
    if len(names) < 2 or max(map(len, names)) <= _LINE:
        return ""
    first, last = min(names), max(names)
    ends = [match.end() for match in re.finditer("[/.:]", first[:200])]
    return max(
        (first[:end] for end in ends if end > 3 and last.startswith(first[:end])), default=""
    )


def _wrapped(name: str) -> str:
    """HTML for a name on one or two lines, broken after a separator where one is near."""
    text = shown(name, 2 * _LINE - 8)
    if len(text) <= _LINE + 4:
        return escaped(text)
    middle = len(text) // 2
    ends = (match.end() for match in re.finditer(r"[\W_]", text))
    near = [end for end in ends if abs(end - middle) < 8]
    at = min(near, key=lambda end: abs(end - middle), default=middle)
    return f"{escaped(text[:at])}<br/>{escaped(text[at:])}"


def _folded(count: int, noun: str, otherwise: str) -> str:
    return counted(count, noun) if count else otherwise


def _literal(label: str) -> str:
    r"""Graphviz expands \N and its like even in an HTML label."""
    return label.replace("\\", "\\\\")
