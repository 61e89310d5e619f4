"""The backend of `torch.compile(model, backend="linearize")`."""

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition

from linearize.adapters.torch.observe import example_values, observe
from linearize.adapters.torch.probes import PLANNING_BYTES
from linearize.adapters.torch.program import graph_of, in_order
from linearize.adapters.torch.scratch import Scratch
from linearize.errors import GraphError
from linearize.search import schedule

aten = torch.ops.aten


def backend(
    module: fx.GraphModule, inputs: Sequence[Any], options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """Run the forward and the backward graph in our order, on PyTorch's own kernels.

    The `options` of `torch.compile` go to `schedule`.
    """
    return aot_autograd(
        fw_compiler=functools.partial(_compile, held=True, options=options or {}),
        bw_compiler=functools.partial(_compile, held=False, options=options or {}),
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )(module, inputs)


def _compile(
    module: fx.GraphModule, inputs: Sequence[Any], held: bool, options: Mapping[str, Any]
) -> Callable[[list[Any]], Any]:
    # Tracing may be wrong about a kernel's strides. The graph is functional, so a copy will do.
    for node in module.graph.nodes:
        if node.target in (aten.view.default, aten._unsafe_view.default):
            node.target = aten.reshape.default
    try:
        program = observe(
            module, example_values(module.graph) or inputs, Scratch(PLANNING_BYTES), held
        )
        module.graph = in_order(module.graph, schedule(graph_of(program), **options).order)
    except GraphError as error:
        warnings.warn(f"a graph keeps PyTorch's order: {error}", stacklevel=2)
    # Boxed code empties its list of arguments, so that a saved activation can be freed early.
    module.graph.set_codegen(fx.graph._BoxedCodeGen())
    module.recompile()

    def run(arguments: list[Any]) -> Any:
        return module.forward(arguments)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run
