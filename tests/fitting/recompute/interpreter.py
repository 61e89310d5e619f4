"""Graphs with views and in-place writes, and an interpreter that hashes what each op reads."""

import random

from linearize import Graph


def root_of(graph, name):
    while graph.tensors[name].alias_of is not None:
        name = graph.tensors[name].alias_of
    return name


def interpret(graph, order, copies=None, *, hidden_writes=False):
    """Return what each original op read, on every run, and the final outputs and state.

    An op that is not recomputable overwrites the storages of which it outputs an alias and, with
    `hidden_writes`, the persistent ones that it reads.
    """
    copies = copies or {}
    content, seen = {}, {}

    def value(name):
        root = root_of(graph, name)
        return copies.get(name, name), content.get(root, copies.get(root, root))

    for op in map(graph.ops.get, order):
        original = copies.get(op.name, op.name)
        digest = hash((original, *map(value, op.inputs)))
        seen.setdefault(original, set()).add(digest)
        for name in op.outputs:
            if graph.tensors[name].alias_of is None or not op.recomputable:
                content[root_of(graph, name)] = digest
        if hidden_writes and not op.recomputable:
            for root in (root_of(graph, name) for name in op.inputs):
                if graph.tensors[root].persistent:
                    content[root] = digest
    state = [name for name, tensor in graph.tensors.items() if tensor.persistent]
    return seen, {name: value(name) for name in (*graph.outputs, *state)}


def random_order(graph, rng):
    maker = {tensor: op.name for op in graph.ops.values() for tensor in op.outputs}
    needs = {
        op.name: {maker[t] for t in op.inputs if t in maker} | set(op.after)
        for op in graph.ops.values()
    }
    # Fixed priorities hold some ops back for as long as the edges allow.
    left, order = rng.sample(list(needs), len(needs)), []
    while left:
        order.append(next(name for name in left if needs[name] <= set(order)))
        left.remove(order[-1])
    return order


def mutating_graph(seed, ops=16, *, hidden_writes=False):
    """Views, writes and effects, with the control edges that make every order compute the same."""
    rng = random.Random(seed)
    graph = Graph(f"mutating_{seed}")
    tensors = [graph.add_tensor(f"w{at}", 5, persistent=True) for at in range(2)]
    tensors.append(graph.add_tensor("x", rng.randint(1, 4)))
    writer, readers = {}, {}
    for at in range(ops):
        name = f"op{at}"
        kind = rng.choices(["plain", "pair", "view", "write", "effect"], [10, 2, 4, 2, 1])[0]
        inputs = [rng.choice(tensors[-2:] if rng.random() < 0.7 else tensors)]
        if kind != "view":
            inputs += rng.sample(tensors, rng.randrange(3))
            rng.shuffle(inputs)
        roots = [root_of(graph, tensor) for tensor in inputs]
        written = roots[:1] if kind == "write" else []
        if hidden_writes and kind in ("write", "effect"):
            written += [root for root in roots if graph.tensors[root].persistent]
        after = [writer[root] for root in roots if root in writer]
        for root in written:
            after += readers.pop(root, [])
            writer[root] = name
        for root in roots:
            readers.setdefault(root, []).append(name)
        outputs = [f"t{at}_{k}" for k in range(2 if kind == "pair" or rng.random() < 0.1 else 1)]
        for tensor in outputs:
            if kind in ("view", "write"):
                graph.add_tensor(tensor, alias_of=inputs[0])
            else:
                graph.add_tensor(tensor, rng.randint(1, 20))
        graph.add_op(
            name,
            inputs,
            outputs,
            after=dict.fromkeys(after),
            cost=rng.randint(0, 1) if kind == "view" else rng.randint(1, 9),
            recomputable=kind not in ("write", "effect"),
        )
        tensors += outputs
    graph.add_output(tensors[-1], rng.choice(tensors))
    return graph
