"""Small TensorFlow graphs, and the real runtime's account of their memory."""

import random
from itertools import accumulate

import tensorflow as tf

v1 = tf.compat.v1

SIDE = 256
MATRIX = 4 * SIDE * SIDE


def caterpillar(length=30):
    """A chain of matmuls, each fed by its own random matrix."""
    product = tf.random.uniform([SIDE, SIDE], name="start")
    for _ in range(length):
        product = tf.matmul(product, tf.random.uniform([SIDE, SIDE], -0.1, 0.1))
    return tf.identity(product, name="product")


def fan(x, branches=6):
    wide = [tf.tile(x + float(n), [1, 64]) for n in range(branches)]
    return tf.add_n([tf.reduce_sum(tf.sin(y), 1) for y in wide], name="total")


def run(graph, fetches, feeds=None):
    """Return what a default session fetches, and the peak of its allocations."""
    with v1.Session(graph=graph) as session:
        return run_in(session, fetches, feeds)


def run_in(session, fetches, feeds=None):
    options, report = v1.RunOptions(trace_level=v1.RunOptions.FULL_TRACE), v1.RunMetadata()
    values = session.run(fetches, feeds, options, report)
    nodes = [node for device in report.step_stats.dev_stats for node in device.node_stats]
    records = [r for node in nodes for memory in node.memory for r in memory.allocation_records]
    changes = sorted((record.alloc_micros, record.alloc_bytes) for record in records)
    return values, max(accumulate(size for _, size in changes), default=0)


def imported(graph_def):
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    return graph


def control_count(graph):
    return sum(len(op.control_inputs) for op in graph.get_operations())


def random_outputs(seed):
    """Build a graph with branches, loops and two placeholders; return its feeds and its ends."""
    rng = random.Random(seed)
    feeds = [v1.placeholder(tf.float32, [32, 32], f"x{n}") for n in range(2)]

    def grow(pool, count, depth):
        pool = list(pool)
        for _ in range(count):
            x, y = rng.choice(pool[-3:]), rng.choice(pool)
            kind = rng.choice("amwwk" + "cl" * (depth < 2))
            if kind == "a":
                pool.append(x + tf.cos(y))
            elif kind == "m":
                pool.append(tf.tanh(x @ y))
            elif kind == "w":
                wide = tf.sin(tf.tile(x[None], [rng.randint(2, 20), 1, 1]))
                pool.append(tf.reduce_mean(wide, 0))
            elif kind == "k":
                pool.append(tf.sin(tf.fill([32, 32], rng.random())))
            elif kind == "c":
                sides = [lambda z=z: grow([*pool, z], 2, depth + 1)[-1] for z in (x, y)]
                pool.append(tf.cond(x[0, 0] > y[1, 1], *sides))
            else:
                start = (tf.constant(0), x)
                body = lambda n, z: (n + 1, grow([*pool, z], 2, depth + 1)[-1])  # noqa: E731
                pool.append(tf.while_loop(lambda n, z: n < 2, body, start)[1])
        return pool

    made = grow(feeds, rng.randint(4, 10), 0)[2:]
    return feeds, [tf.identity(tensor) for tensor in (made[-1], *rng.sample(made, 2))]
