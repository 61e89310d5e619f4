"""The orders that other tools use, to compare with. They are valid, but may be poor."""

import numpy as np

from linearize._kernels.construct import OrderBuilder
from linearize.graph.arrays import Arrays, Csr, Ints
from linearize.graph.records import labels
from linearize.graph.structure import depths
from linearize.search.problem import Problem


def given(arrays: Arrays) -> Ints:
    """The order in which the ops are listed, repaired if it is not topological."""
    return arrays.given


def waves(arrays: Arrays) -> Ints:
    """The classic TensorFlow linearizer: peel waves of sinks off, and run them in reverse.

    Within a wave, ops with more distinct data sources run first, and then by name.
    """
    inputs, count = arrays.columns.inputs, arrays.op_count
    producer = arrays.tensor_producer[inputs.items]
    sources = np.where(producer >= 0, producer, count + inputs.items)
    fan_in = Csr.from_pairs(inputs.rows(), sources, count).lengths()
    names = list(labels(arrays.columns.op_names).values())
    by_name = np.array(sorted(range(count), key=names.__getitem__), np.int32)
    height = depths(arrays.succs, arrays.given[::-1])
    return by_name[np.lexsort((-fan_in[by_name], -height[by_name]))]


def levels(arrays: Arrays) -> Ints:
    """Level by level from the sources, as `toposort` does."""
    return np.argsort(depths(arrays.preds, arrays.given), kind="stable").astype(np.int32)


def dfs(arrays: Arrays) -> Ints:
    """Depth first from each sink, running an op after its predecessors."""
    problem = Problem.of(arrays)
    builder = OrderBuilder(problem, problem.identity(), -1)
    builder.pull(problem.sinks)
    return arrays.given[builder.order]


def greedy(arrays: Arrays) -> Ints:
    """Always the ready op that adds the fewest live bytes."""
    problem = Problem.of(arrays)
    builder = OrderBuilder(problem, problem.identity(), -1)
    builder.greedy()
    return arrays.given[builder.order]
