"""Trace a backward pass, and give each gradient the form in which autograd leaves it in `.grad`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from linearize.adapters.torch.capture import refusals
from linearize.adapters.torch.capture.tracer import Tracer
from linearize.adapters.torch.memory.sizes import storage_size
from linearize.adapters.torch.specs import TensorSpec


def gradients(
    tracer: Tracer,
    outputs: Sequence[torch.Tensor],
    seeds: Sequence[torch.Tensor] | None,
    wanted: Mapping[int, torch.Tensor],
    kept: Sequence[torch.Tensor],
) -> dict[int, torch.Tensor]:
    """Return the gradients of the `wanted` tensors that the outputs depend on, by the same keys.

    Whoever receives one may write to it, so it shares no storage with another, or with `kept`. And
    it has the layout of its tensor, which fused optimizers assume.
    """
    refusals.check_history(outputs)
    found = torch.autograd.grad(outputs, [*wanted.values()], seeds, allow_unused=True)
    grads = {at: grad for at, grad in zip(wanted, found, strict=True) if grad is not None}
    sharers = Counter(map(tracer.storage_of, (*kept, *(seeds or ()), *grads.values())))
    for at, grad in grads.items():
        storage, spec = tracer.storage_of(grad), TensorSpec.of(grad)
        if (
            not spec.has_strides(TensorSpec.of(wanted[at]).stride)
            or storage.held
            or sharers[storage] > 1
            or storage_size(grad) > spec.nbytes
        ):
            grads[at] = torch.empty_like(wanted[at]).copy_(grad)
    return grads


def sources_of(output: torch.Tensor, tensors: Sequence[torch.Tensor]) -> set[int]:
    """Return the places of the tensors to which a gradient of the output would flow."""
    if not output.requires_grad:
        return set()
    stack, seen = [_edge(output)], set[Any]()
    while stack:
        if (edge := stack.pop())[0] is not None and edge not in seen:
            seen.add(edge)
            stack += edge[0].next_functions
    return {at for at, t in enumerate(tensors) if t.requires_grad and _edge(t) in seen}


def _edge(tensor: torch.Tensor) -> tuple[Any, int]:
    edge = torch.autograd.graph.get_gradient_edge(tensor)
    return edge.node, edge.output_nr
