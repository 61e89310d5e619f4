"""Trace forward, backward and the update into one `Program`.

Each gradient is passed to a call of the `Updater`, which is declared to write that parameter. So
the scheduler may place it as soon as nothing else reads the old value.
"""

import warnings
from collections.abc import Callable
from typing import Any

import torch

from linearize.adapters.torch.capture import refusals
from linearize.adapters.torch.capture.changes import Changes
from linearize.adapters.torch.capture.gradients import gradients
from linearize.adapters.torch.capture.refusals import TraceError
from linearize.adapters.torch.capture.snapshot import SavedState
from linearize.adapters.torch.capture.trace import CallTracer, Ending, Forward
from linearize.adapters.torch.capture.tracer import Tracer
from linearize.adapters.torch.memory.sizes import rounded
from linearize.adapters.torch.program import NodeInfo, Place
from linearize.adapters.torch.train.update import Updater


class StepTracer(CallTracer):
    """The program's handle is the updater, and it returns the loss first."""

    def __init__(self, *arguments: Any, updater: Updater, **options: Any) -> None:
        super().__init__(*arguments, params=updater.params, **options)
        self._updater = updater

    def check(self, snapshot: SavedState) -> None:
        refusals.check_modules(snapshot.modules)
        refusals.check_trained(self.params)

    def conclude(self, forward: Forward, changes: Changes) -> Callable[[], Ending]:
        tracer, loss, updater = forward.tracer, forward.result, self._updater
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
            shape = f" of shape {tuple(loss.shape)}" if isinstance(loss, torch.Tensor) else ""
            kind = "tensor" if shape else type(loss).__name__
            raise TraceError(f"loss_fn must return one number as a tensor, not a {kind}{shape}")
        wanted = {at: param for at, param in enumerate(self.params) if param.requires_grad}
        grads = {}
        if wanted and loss.requires_grad:
            scaled = loss / updater.accumulate if updater.accumulate > 1 else loss
            if updater.scaler is not None:
                scaled = scaled * _loss_scale(tracer, loss.device)
            grads = gradients(tracer, [scaled], None, wanted, [loss])
        if not grads:
            raise TraceError("the loss depends on none of the optimizer's trainable parameters")
        changes.rebind()

        def end() -> Ending:
            if changes.outside:
                warnings.warn(
                    f"loss_fn changes {changes.outside[0].label}; that happens while tracing, and "
                    "not at each step",
                    stacklevel=9,
                )
            self._add_updates(tracer, grads)
            return Ending((tracer.node_of(loss), tracer.handle))

        return end

    def _add_updates(self, tracer: Tracer, grads: dict[int, torch.Tensor]) -> None:
        updater, device = self._updater, self.params[next(iter(grads))].device
        if updater.accumulate > 1:
            tracer.reserve([self.params[at] for at in grads])

        def hand_over(method: Any, numbers: list[int], workspace: int, last: bool) -> None:
            params = [self.params[at] for at in numbers]
            given = [grads[at] for at in numbers]
            info = NodeInfo(
                writes=tuple(dict.fromkeys(map(tracer.storage_of, (*params, *given)))),
                effect="barrier" if last else "",
                cost=sum(param.numel() for param in params),
                workspace=workspace,
                place=Place("optimizer"),
            )
            nodes = [[tracer.node_of(t) for t in tensors] for tensors in (given, params)]
            tracer.call(method, (tracer.handle, numbers, *nodes), info)

        together = updater.tied and updater.accumulate == 1
        for at in () if together else grads:
            workspace = 0 if updater.tied else updater.workspace([at], device)
            hand_over(Updater.take, [at], workspace, False)
        workspace = updater.workspace(list(grads), device) if updater.tied else 0
        hand_over(Updater.finish, list(grads) if together else [], workspace, True)


def _loss_scale(tracer: Tracer, device: torch.device) -> torch.Tensor:
    """The scale changes from step to step, so the program asks the updater for it."""
    scale = torch.empty((), dtype=torch.float32, device=device)
    info = NodeInfo(workspace=rounded(scale.nbytes, device))
    tracer.add(Updater.loss_scale, (tracer.handle, device), {}, scale, info)
    return scale
