"""In-place reuse: an op's first output takes the storage of an input that nothing needs after it.

`Op.overwrites` lists the inputs that an op's kernel can write over. This is a compiler's buffer
reuse by liveness: it is safe exactly if the op is the last user of that storage, views included.
That depends on the order, so three functions choose the input for each op: in one order, in every
order, and at best. `merged` gives the memory of such a choice, and `overwrite` enforces it.
"""

from collections.abc import Callable, Hashable

import numpy as np

from linearize._kernels.parallel import witnesses
from linearize.graph import Graph
from linearize.graph.csr import Csr
from linearize.graph.memory import Order, resolve_order, spans_of, steps_of

Overwrites = dict[Hashable, Hashable]  # op -> the input whose storage it takes


def overwrite(graph: Graph, order: Order) -> Graph:
    """Return the graph in which each op that can do so in `order` writes over an input.

    The ops are listed in `order` and declare their writes, so the other readers stay before them.

    >>> graph = Graph()
    >>> x = graph.add_op("load", size=8)
    >>> graph.add_output(graph.add_op("relu", [x], size=8, overwrites=[x]))
    >>> overwrite(graph, ["load", "relu"]).tensors["relu"].alias_of
    'load'
    """
    ops = {name: graph.ops[name] for name in order}
    chosen = in_order(graph, ops)
    for name, old in chosen.items():
        ops[name] = ops[name]._replace(writes=(*ops[name].writes, old), replayable=False)
    tensors = merged(graph, chosen).tensors.values()
    return graph.derived(ops.values(), tensors, graph.outputs) if chosen else graph


def merged(graph: Graph, chosen: Overwrites) -> Graph:
    """Return the graph with the chosen outputs as aliases, and with no further precedence."""
    bases = {graph.ops[op].outputs[0]: old for op, old in chosen.items()}
    tensors = (
        tensor._replace(size=0, alias_of=bases[name]) if name in bases else tensor
        for name, tensor in graph.tensors.items()
    )
    return graph.derived(graph.ops.values(), tensors, graph.outputs)


def in_order(graph: Graph, order: Order) -> Overwrites:
    """Choose the overwrites that are safe in this order."""
    ops = resolve_order(graph.frozen(), order)
    last = ops[spans_of(graph.frozen(), ops)[1]]
    return _choose(graph, lambda op, storage: last[storage] == op)


def in_every_order(graph: Graph) -> Overwrites:
    """Choose the overwrites whose op depends on all other users, and so holds in parallel runs."""
    arrays = graph.frozen()
    # The kernel finds a user that precedes all the others, so it gets the graph in reverse.
    backwards, preds, users = arrays.given[::-1], arrays.preds, arrays.users
    step = steps_of(backwards)
    storages, followers = witnesses(
        Csr.from_pairs(step[preds.items], step[preds.rows()], len(step)),
        Csr.from_pairs(users.rows(), step[users.items], len(arrays.size)),
        most=1,
    )
    last = set(zip(backwards[followers].tolist(), storages.tolist(), strict=True))
    return _choose(graph, lambda op, storage: (op, storage) in last)


def at_best(graph: Graph) -> Overwrites:
    """Choose an input for each op whatever else reads it. No order does better than this.

    An input and an output are both live at their op, so as one storage they are live only at steps
    at which one of the two would be. A bound on the `merged` graph thus holds for any overwrites.
    """
    return _choose(graph, lambda op, storage: True)


def _choose(graph: Graph, is_last: Callable[[int, int], bool]) -> Overwrites:
    """Give each op its first listed input that `is_last(op, storage)` accepts, and that fits.

    The storage must be as large as the output, be neither persistent nor a result, have no
    `may_alias` link, and reach the op through that input alone.
    """
    arrays = graph.frozen()
    chosen: Overwrites = {}
    storage = dict(zip(graph.tensors, arrays.tensor_storage.tolist(), strict=True))
    links = arrays.columns.may_alias
    linked = set(arrays.tensor_storage[np.append(np.flatnonzero(links >= 0), links[links >= 0])])
    for number, op in enumerate(graph.ops.values()):
        for old in op.overwrites if op.outputs else ():
            new, at = graph.tensors[op.outputs[0]], storage[old]
            if min(at, storage[new.name]) < 0 or arrays.kept[at] or new.alias_of is not None:
                continue
            alone = all(name == old or storage[name] != at for name in (*op.inputs, *op.outputs))
            fits = arrays.size[at] == new.size and linked.isdisjoint((at, storage[new.name]))
            if alone and fits and is_last(number, at):
                chosen.setdefault(op.name, old)
    return chosen
