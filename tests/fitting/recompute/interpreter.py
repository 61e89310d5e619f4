"""Graphs with views and in-place writes, and an interpreter that hashes what each op reads."""

import random

from linearize import Graph, reverse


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
    needs = {name: set(before) for name, before in reverse(graph).items()}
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


def effect_graph(seed, ops=14):
    """Declared writes, random draws, barriers and storages that may be one; no control edges."""
    rng = random.Random(seed)
    graph = Graph(f"effects_{seed}")
    tensors = [graph.add_tensor("w0", 5, persistent=True), graph.add_tensor("x", 3)]
    tensors.append(graph.add_tensor("w1", 5, persistent=True, may_alias=rng.choice(["w0", None])))
    for at in range(ops):
        kind = rng.choices(
            ["", "view", "write", "random", "ordered", "barrier"], [24, 5, 6, 4, 1, 1]
        )[0]
        inputs = [rng.choice(tensors[-2:] if rng.random() < 0.6 else tensors)]
        inputs += rng.sample(tensors, 0 if kind == "view" else rng.randrange(3))
        shares = kind == "view" or (kind == "write" and rng.random() < 0.5)
        name = graph.add_op(
            f"op{at}",
            inputs,
            **({"alias_of": inputs[0]} if shares else {"size": rng.randint(1, 20)}),
            cost=rng.randint(1, 9),
            writes=inputs[:1] if kind == "write" else (),
            effect="" if kind in ("view", "write") else kind,
            replayable=kind in ("write", "random") and rng.random() < 0.5,
        )
        tensors.append(name)
    graph.add_output(tensors[-1], rng.choice(tensors))
    return graph


def run_effects(graph, order, copies=None):
    """Return what each op of an `effect_graph` computed on each run, and the final state."""
    copies, content, seen, state, done = copies or {}, {}, {}, 0, set()

    def place(name):
        root = root_of(graph, name)
        return graph.tensors[root].may_alias or root

    for op in map(graph.ops.get, order):
        original = copies.get(op.name, op.name)
        read = {name: content.get(place(name), place(name)) for name in op.inputs}
        digest = hash((original, *map(read.get, op.inputs)))
        if op.effect:
            digest = state = hash((digest, state, op.effect == "barrier" and frozenset(done)))
        first = seen.setdefault(original, {"digest": digest, "op": op, "read": read, "runs": set()})
        if op.name != original and first["op"].replayable:
            # A replay has the first run's draws, and its view of what it wrote.
            kept = {place(name) for name in first["op"].writes}
            pairs = zip(op.inputs, first["op"].inputs, strict=True)
            same = all(read[new] == first["read"][old] or place(old) in kept for new, old in pairs)
            digest = first["digest"] if same else None
        first["runs"].add(digest)
        done.add(original)
        owned = [name for name in op.outputs if graph.tensors[name].alias_of is None]
        content |= {place(name): digest for name in (*owned, *op.writes)}
    results = [content.get(place(name)) for name in (*graph.outputs, "w0", "w1")]
    return {name: first["runs"] for name, first in seen.items()}, results
