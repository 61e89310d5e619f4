"""Every use of TensorFlow's private API, each with the reason that no public one serves."""

from collections.abc import Iterable
from typing import Any


def add_control_inputs(edges: Iterable[tuple[Any, Any]]) -> None:
    """`tf.control_dependencies` acts only on ops that are still to be built."""
    for before, after in edges:
        after._add_control_input(before)


def refresh(function: Any) -> None:
    """Make a concrete function run its edited graph.

    The runtime holds a definition that was made from the graph, and no public call renews it.
    """
    again = function.from_func_graph(function.graph, function.function_type, function._attrs)
    function._delayed_rewrite_functions = again._delayed_rewrite_functions
    function._inference_function = again._inference_function


def run_grappler(config: Any, meta_graph: Any) -> Any:
    """A session runs Grappler by itself, but gives out only partitions that cannot be imported."""
    from tensorflow.python.grappler.tf_optimizer import OptimizeGraph

    return OptimizeGraph(config, meta_graph, verbose=False)


def error_text(error: Exception) -> str:
    """The public `message` of an `OpError` has the Python stack of the op appended."""
    text = getattr(error, "_message", str(error))
    return " ".join(text.split("Original stack trace")[0].split())[-400:]
