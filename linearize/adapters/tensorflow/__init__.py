"""TensorFlow: control edges on a live graph, a concrete function or a GraphDef.

This module also replaces the one-file `linearize.py` of the gradient-checkpointing project.
"""

from linearize.adapters.tensorflow.classic import (
    get_execution_order,
    get_graph,
    linearize,
    obtain_linear_order,
    print_graph,
    prune_graph,
    reversed_graph,
    sorted_articulation_points,
)
from linearize.adapters.tensorflow.optimizing import optimize
from linearize.adapters.tensorflow.reading import read, to_graph

__all__ = [
    "get_execution_order",
    "get_graph",
    "linearize",
    "obtain_linear_order",
    "optimize",
    "print_graph",
    "prune_graph",
    "read",
    "reversed_graph",
    "sorted_articulation_points",
    "to_graph",
]
