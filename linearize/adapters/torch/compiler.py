"""The backend of `torch.compile(model, backend="linearize")`.

Dynamo hands over a graph of the calls between two graph breaks, with the weights among its inputs.
That graph is then planned as `limit_memory` plans a model, forward and backward pass together.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from linearize.adapters.torch.calls.inference import call_module
from linearize.adapters.torch.calls.planned import PlannedCalls
from linearize.adapters.torch.capture.interpreter import example_values
from linearize.adapters.torch.capture.refusals import TraceError
from linearize.adapters.torch.plans.plan import Settings

_SETTINGS = ("budget", "max_extra_cost", "time_limit", "split")


def backend(
    module: fx.GraphModule, inputs: Sequence[Any], options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """Run the forward and the backward pass in our order.

    The `options` of `torch.compile` are the keywords of `limit_memory`, and any others go to
    `schedule`. With a `budget`, Inductor fuses kernels; without one, they are PyTorch's own.
    """
    search = dict(options or {})
    given = {name: search.pop(name) for name in _SETTINGS if name in search}
    has_budget = given.get("budget") is not None
    keeps_outputs = search.pop("keep_outputs", not has_budget)
    calls = PlannedCalls(
        module, call_module, Settings(**given, search=search).checked(), keeps_outputs
    )
    unread = _read_sizes_from_tensors(module)
    can_trace = True

    def run(*args: Any) -> Any:
        nonlocal can_trace
        args = tuple(None if at in unread else arg for at, arg in enumerate(args))
        if can_trace:
            try:
                return calls.run(args, {}, fuses=has_budget)
            except TraceError as error:
                can_trace = False
                if torch.is_grad_enabled() or keeps_outputs:
                    warnings.warn(f"a graph keeps PyTorch's order: {error}", stacklevel=2)
        return module(*args)

    return run


def _read_sizes_from_tensors(module: fx.GraphModule) -> set[int]:
    """Dynamo passes each dynamic size as a number, and a plan would hold for one value of it.

    Return the places of the inputs that the graph no longer reads.
    """
    graph, unread = module.graph, set()
    nodes = graph.find_nodes(op="placeholder")
    values = example_values(graph) or [None] * len(nodes)
    holders = {
        str(length): (node, dim)
        for node, value in zip(nodes, values, strict=True)
        for dim, length in enumerate(getattr(value, "shape", ()))
    }
    for at, (node, value) in enumerate(zip(nodes, values, strict=True)):
        if isinstance(value, torch.SymInt) and str(value) in holders:
            with graph.inserting_after(nodes[-1]):
                node.replace_all_uses_with(graph.call_method("size", holders[str(value)]))
            unread.add(at)
    module.recompile()
    return unread
