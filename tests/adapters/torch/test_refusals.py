"""What a recorded step could not repeat is refused by name, with the model untouched."""

import copy
import itertools
import random
import time
import types

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from benchmarks.torch_models import cross_entropy
from linearize import LinearizeError
from linearize.adapters.torch import TraceError, train_step
from tests.adapters.torch.twins import adamw, assert_same, mlp, rows


def count_calls(model, x):
    model.calls += 1
    return model(x).sum() / model.calls


def first_call_differs(model, x):
    weight, model.calls = 1 + model.calls, 1
    return model(x).sum() * weight


def first_backward_differs(model, x):
    weight, model.calls = 1 + model.calls, 1
    (y := model(x)).register_hook(lambda grad: grad * weight)
    return y.sum()


def keep_in_an_object(model, x):
    model.calls = model.calls or types.SimpleNamespace(first=x)
    return model(x).sum()


def assign_data(model, x):
    model[0].bias.data = model[0].bias.data * 2
    return model(x).sum()


def reseed(model, x):
    torch.manual_seed(3)
    return model(x).sum()


def grow(model, x):
    model[1].running_mean = torch.zeros(17)
    return model[0](x).sum()


def step_inside(model, x):
    loss = model(x).sum()
    loss.backward()
    return loss


def keep_history(model, x):
    model[1].running_var += model[0](x).mean(0)
    return model[0](x).sum() * random.random()


class OwnKernel(torch.autograd.Function):
    @staticmethod
    def forward(context, x, forward, backward):
        context.address = backward
        forward(result := torch.empty_like(x))
        return result

    @staticmethod
    def backward(context, grad):
        context.address(result := torch.empty_like(grad))
        return result, None, None


def launch(forward=id, backward=id):
    return lambda m, x: OwnKernel.apply(m(x), forward, backward).sum()


def branch_after_a_write(model, x):
    wrong = x > 0
    wrong[:, :3] = model(x) > 0
    return model(x).sum() * bool(wrong.any())


NUMBERS, BATCHES = itertools.count(), itertools.cycle(torch.randn(2, 8, 6))
CAUSES = [
    (lambda m, x: m(x).sum() * next(NUMBERS), "iterator or a clock"),
    (lambda m, x: m(x).sum() * torch.tensor(next(NUMBERS)), "iterator or a clock"),
    (lambda m, x: m(next(BATCHES)).sum(), "iterator or a clock"),
    (lambda m, x: m(x).sum() * time.perf_counter_ns(), "iterator or a clock"),
    (launch(forward=lambda t: t.data_ptr()), "custom_op"),
    (launch(backward=lambda t: t.data_ptr()), "custom_op"),
    (launch(backward=lambda t: t.untyped_storage().data_ptr()), "custom_op"),
    (lambda m, x: launch(backward=lambda _: m[0].bias.data_ptr())(m, x), "custom_op"),
    (branch_after_a_write, "data-dependent"),
    (lambda m, x: m(x).sum() * torch.manual_seed(0).initial_seed(), "manual_seed"),
    (step_inside, "calls backward"),
    (keep_history, "Python's or NumPy's random"),
    (lambda m, x: m(x).sum() * x.max().item(), "data-dependent"),
    (lambda m, x: m(x).sum() if x.sum() > 0 else m(x).mean(), "data-dependent"),
    (lambda m, x: m(x).sum() if torch.rand([]) < 0.5 else m(x).mean(), "data-dependent"),
    (lambda m, x: m(x).sum() * float(m[1].num_batches_tracked), "data-dependent"),
    (lambda m, x: m(x)[x[:, 0] > 0].sum(), "multiply by a mask"),
    (lambda m, x: m(x).sum() * m[0].bias.tolist()[0], r"tolist\(\)"),
    (lambda m, x: m(x).sum() * random.random(), "Python's or NumPy's random"),
    (lambda m, x: m(x).sum() * np.random.rand(), "Python's or NumPy's random"),
    (lambda m, x: (m(x) * torch.rand(3, generator=torch.Generator())).sum(), "own generator"),
    (lambda m, x: checkpoint(m, x, use_reentrant=False).sum(), "pass budget="),
    (lambda m, x: checkpoint(m[4], m[0](x), use_reentrant=True).sum(), "pass budget="),
    (lambda m, x: F.embedding((x > 0).long(), m[0].weight, sparse=True).sum(), "sparse"),
    (lambda m, x: m(x.as_strided((4, 6), (6, 1), x.storage_offset())).sum(), "as_strided"),
    (lambda m, x: m(x), r"one number.*\(8, 3\)"),
    (lambda m, x: (m(x).sum(), x), "not a tuple"),
    (lambda m, x: m(x).sum().detach(), "none of the optimizer's"),
    (lambda m, x: m(x[:, :5]).sum(), r"(?s)RuntimeError.*test_refusals.py:\d+"),
    (count_calls, r"attribute model\.calls"),
    (keep_in_an_object, r"attribute model\.calls"),
    (first_call_differs, r"model\.calls and then computes something else"),
    (first_backward_differs, r"model\.calls and then computes something else"),
    (assign_data, r"\.data"),
    (reseed, "manual_seed"),
    (grow, "replaces model.1.running_mean"),
]


@pytest.mark.parametrize(("loss_fn", "cause"), CAUSES)
def test_untraceable_loss_is_named_and_changes_nothing(loss_fn, cause, capfd):
    model, (x, _) = mlp(), rows()[0]
    model.calls = 0
    optimizer, before = adamw(model), copy.deepcopy(model.state_dict())
    draws = torch.get_rng_state(), random.getstate()
    with pytest.raises(TraceError, match=cause):
        train_step(model, optimizer, loss_fn, x)
    assert_same((model.state_dict(), torch.get_rng_state()), (before, draws[0]))
    assert random.getstate() == draws[1]
    assert model.calls == 0 and not optimizer.state
    assert all(param.grad is None for param in model.parameters())
    assert not any(buffer.requires_grad for buffer in model.buffers())
    assert "Traceback" not in capfd.readouterr().err


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model": "gpt2"}, "torch.nn.Module"),
        ({"model": nn.DataParallel(mlp())}, "one device"),
        ({"model": (lazy := nn.LazyLinear(3)), "optimizer": adamw(lazy)}, "lazy"),
        ({"optimizer": torch.optim.AdamW}, "optimizer must be"),
        ({"optimizer": torch.optim.LBFGS(mlp().parameters())}, "closure"),
        ({"optimizer": adamw(mlp())}, "none of the optimizer's"),
        ({"loss_fn": None}, "loss_fn must be"),
        ({"example_inputs": (np.ones((8, 6)), torch.ones(8))}, "ndarray"),
        ({"example_inputs": (torch.ones(8, 6, requires_grad=True), torch.ones(8))}, "detached"),
        ({"budget": "plenty"}, "not a budget"),
        ({"budget": 0.5}, "'50%'"),
        ({"max_extra_cost": "some"}, "share"),
        ({"accumulate": 0}, "accumulate"),
        ({"clip_grad_norm": -1}, "clip_grad_norm"),
        ({"grad_scaler": 1024.0}, "GradScaler"),
        ({"device": "cpu"}, "meta device"),
        ({"device": "gpu"}, "not a device"),
    ],
)
def test_bad_argument_is_named(change, cause):
    model = mlp()
    good = {"model": model, "optimizer": adamw(model), "loss_fn": cross_entropy}
    with pytest.raises(LinearizeError, match=cause):
        train_step(**good | {"example_inputs": rows()[0]} | change)


def test_step_still_works_after_a_bad_batch():
    model, (x, y) = mlp(), rows()[0]
    step = train_step(model, adamw(model), cross_entropy, (x, y))
    before = copy.deepcopy([*model.parameters()])
    with pytest.raises(TraceError):
        step(x[:, :5], y)
    with pytest.raises(IndexError):
        step(x, y + 3)
    assert_same([*model.parameters()], before)
    assert step(x, y).isfinite()
