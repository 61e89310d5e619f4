"""Bounds that take one pass. Each names bytes that some step of every order must hold."""

import numpy as np

from linearize.graph.arrays import Arrays, Csr
from linearize.search.problem import Problem


def op_bound(arrays: Arrays) -> int:
    """An op runs with its workspace and with the tensors that it reads and produces."""
    columns = arrays.columns
    ops = np.concatenate([columns.inputs.rows(), columns.outputs.rows()])
    tensors = np.concatenate([columns.inputs.items, columns.outputs.items])
    # The format lets an op touch an alias before its storage exists, so only owners count.
    owners = (columns.alias_of[tensors] < 0) & (arrays.tensor_storage[tensors] >= 0)
    held = Csr.from_pairs(ops[owners], arrays.tensor_storage[tensors[owners]], arrays.op_count)
    need = arrays.workspace.copy()
    np.add.at(need, held.rows(), arrays.size[held.items])
    return int(need.max(initial=0))


def end_bound(problem: Problem) -> int:
    """Some source runs first, with every graph input live; some sink last, with every output."""
    if not len(problem):
        return 0
    first = problem.base + int(problem.hill[problem.preds.lengths() == 0].min())
    rise = problem.hill - problem.delta
    np.add.at(rise, problem.users.items, problem.refund[problem.users.rows()])
    return max(first, problem.final + int(rise[problem.sinks].min()))
