"""The backend of `torch.compile(model, backend="linearize")`.

AOTAutograd traces a forward and a backward graph of ATen ops. Each is scheduled, and then runs as
plain Python code on PyTorch's own kernels.
"""

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from linearize.adapters.torch import _compat
from linearize.adapters.torch.capture.interpreter import example_values, interpret
from linearize.adapters.torch.memory.kernels import Kernels
from linearize.adapters.torch.program import graph_of, in_order
from linearize.errors import GraphError
from linearize.search import schedule

aten = torch.ops.aten


def backend(
    module: fx.GraphModule, inputs: Sequence[Any], options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """Run the forward and the backward graph in our order, on PyTorch's own kernels.

    The `options` of `torch.compile` go to `schedule`.
    """
    compile_ = functools.partial(_compile, options=options or {})
    forward, backward = (functools.partial(compile_, held=held) for held in (True, False))
    return _compat.aot_backend(forward, backward)(module, inputs)


def _compile(
    module: fx.GraphModule, inputs: Sequence[Any], held: bool, options: Mapping[str, Any]
) -> Callable[[list[Any]], Any]:
    # Tracing may be wrong about a kernel's strides. The graph is functional, so a copy will do.
    for node in module.graph.nodes:
        if node.target in (aten.view.default, aten._unsafe_view.default):
            node.target = aten.reshape.default
    try:
        program = interpret(module, example_values(module.graph) or inputs, Kernels(), held)
        module.graph = in_order(module.graph, schedule(graph_of(program), **options).order)
    except GraphError as error:
        warnings.warn(f"a graph keeps PyTorch's order: {error}", stacklevel=2)
    return _compat.boxed(module)  # so that a saved activation can be freed early
