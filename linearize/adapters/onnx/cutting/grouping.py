"""Groups of nodes that are planned as one op, so that no cut ends inside them.

An exporter writes an activation or a normalization as a run of small nodes, which the runtime fuses
again, often with the node before. A cut between them would prevent that and save nothing. A group
is such a run: it starts from one tensor, and only its last result, of the same size, is read later.
"""

from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from linearize.adapters._axes import lettered
from linearize.adapters.onnx.cutting.rules import POSITIONWISE, NodeRule
from linearize.adapters.onnx.reading import VIEWS, reads
from linearize.adapters.onnx.symbolic.nodes import NodeView

_LONGEST = 24  # nodes in a group


class Group(NamedTuple):
    """`rule` is for the `inputs` and the last node's results. Each node's result has their rank."""

    names: list[Hashable]
    inputs: list[str]
    rule: NodeRule | None


def groups_of(
    nodes: Mapping[Hashable, NodeView], rules: Mapping[Hashable, NodeRule], results: Container[str]
) -> Iterator[Group]:
    """Divide nodes that are in a topological order, and of which none makes a constant."""
    names = list(nodes)
    last_read = {value: at for at, name in enumerate(names) for value in reads(nodes[name].proto)}
    start = 0
    while start < len(names):
        name, node = names[start], nodes[names[start]]
        group = Group([name], reads(node.proto), None)
        if rule := rules.get(name):
            terms = [rule.inputs[slot] for slot in node.slots]
            group = Group([name], list(filter(None, node.proto.input)), rule._replace(inputs=terms))
            for longer in _extended(group, names[start + 1 : start + _LONGEST], nodes, rules):
                end = start + len(longer.names)
                inner = (nodes[name].proto.output[0] for name in longer.names[:-1])
                if all(last_read.get(v, 0) < end and v not in results for v in inner):
                    group = longer
        yield group
        start += len(group.names)


def _extended(
    head: Group,
    followers: Sequence[Hashable],
    nodes: Mapping[Hashable, NodeView],
    rules: Mapping[Hashable, NodeRule],
) -> Iterator[Group]:
    """Yield the first node with more and more followers, wherever their result is as large."""
    first, rule = nodes[head.names[0]], head.rule
    facts, inputs = first.facts, head.inputs
    if not rule or first.type in VIEWS or len(first.proto.output) > 1:
        return

    def varying(node: NodeView) -> set[str]:
        values = set(filter(None, node.proto.input))
        return {v for v in values if v not in facts.constants and v not in facts.numbers}

    # A heavy node keeps all its labels. A run of light ones may lose some, as to a mean.
    source = first.proto.output[0]
    if is_light := first.type in POSITIONWISE and len(varying(first)) == 1:
        inputs = [source := varying(first).pop()]
        term = lettered(len(facts.shapes[source]))
        rule, followers = NodeRule([term], term), [*head.names, *followers]
    names, inside = list(head.names) * (not is_light), {source}
    for name in followers:
        node = nodes[name]
        if node.type not in POSITIONWISE or name not in rules or len(node.proto.output) > 1:
            return
        term, result = rules[name].output, node.proto.output[0]
        if not inside >= varying(node) or len(term) != len(rule.output):
            return
        pairs = zip(rule.output, term, facts.shapes[source], facts.shapes[result], strict=True)
        if lost := {label for label, own, old, new in pairs if own == "_" or old != new} - {"_"}:
            if not is_light:
                return
            term = "".join("_" if label in lost else label for label in rule.output)
            rule = NodeRule([term], term)
        names, inside = [*names, name], inside | {result}
        if (facts.shapes[result], facts.types[result]) == (
            facts.shapes[source],
            facts.types[source],
        ):
            yield Group(names, inputs, rule)
