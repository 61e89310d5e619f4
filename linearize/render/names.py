"""What to call a graph's ops and tensors before a user, and where in the model they come from."""

import re
from collections.abc import Hashable
from functools import cached_property

from linearize.graph import Graph
from linearize.graph.records import Op, labels
from linearize.render.text import is_mere_id, titled

_DOTTED = re.compile(r"[A-Za-z_]\w*(?:\.\w+)+")
_INDEX = re.compile(r"(?<![^._/])\d+(?![^._/])")


class Names:
    """A name that is a mere id, as Snakemake's '3' is, follows a label that says more.

    >>> graph = Graph()
    >>> _ = graph.add_op("3", outputs={"t7": 1}, type="align")
    >>> Names(graph).op("3"), Names(graph).tensor("t7")
    ('align (3)', 'align (t7)')
    """

    def __init__(self, graph: Graph) -> None:
        self._graph, self._ops = graph, graph.ops

    def op(self, name: Hashable) -> str:
        return titled(self._op_labels[name], self._ops[name].type)

    def tensor(self, name: Hashable) -> str:
        label = self._tensor_labels[name]
        if not is_mere_id(label) or (maker := self.maker(name)) is None:
            return label
        return tensor_title(label, self._op_labels[maker.name], maker.type)

    def maker(self, tensor: Hashable) -> Op | None:
        """Return the op that produces a tensor, or None for a graph input."""
        return self._makers.get(tensor)

    def scope(self, op: Op) -> str:
        """Return the op's own scope, or else the one in its name or in its first output's."""
        if scope := op.scope or scope_in(self._op_labels[op.name]):
            return scope
        output = self._tensor_labels[op.outputs[0]] if op.outputs else ""
        return scope_in(output) if "/" in output else ""  # a dot there may start a file's suffix

    def place(self, op: Op) -> str:
        """Return what the graph states of an op's origin: 'encoder.3, model.py:12'."""
        return ", ".join(filter(None, (op.scope, op.source)))

    @cached_property
    def _op_labels(self) -> dict[Hashable, str]:
        return labels(self._ops)

    @cached_property
    def _tensor_labels(self) -> dict[Hashable, str]:
        return labels(self._graph.tensors)

    @cached_property
    def _makers(self) -> dict[Hashable, Op]:
        return {tensor: op for op in self._ops.values() for tensor in op.outputs}


def tensor_title(name: str, maker: str, maker_type: str) -> str:
    """Return a tensor's name, after that of its op or the op's type if it is a mere id."""
    return titled(name, maker_type if is_mere_id(maker) else maker)


def scope_in(name: str) -> str:
    """Return the path in a name. TFLite joins the names of fused ops with semicolons.

    >>> scope_in("/net/conv/Relu;net/bn/Mul"), scope_in("head.0.bias"), scope_in("mm_225")
    ('net/conv', 'head.0', '')
    """
    first = name.partition(";")[0]
    if "/" in first:
        return first.rpartition("/")[0].strip("/")
    return first.rpartition(".")[0] if _DOTTED.fullmatch(first) else ""


def folded(scope: str) -> str:
    """Return the scope that stands for this one in all repeated layers.

    >>> folded("layers.12.fc1"), folded("net/block_3/conv")
    ('layers.*.fc1', 'net/block_*/conv')
    """
    return _INDEX.sub("*", scope)
