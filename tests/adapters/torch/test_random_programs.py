"""Random code full of views, writes and draws gives eager's bits in any order and at any budget."""

import copy
import random
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from linearize.adapters.torch import reorder
from tests.adapters.torch.twins import Twins, assert_same, from_seed, lowest_peak, sgd

SIDE = 8
SEEDS = range(10)


def write_to_view(m, a, b):
    y = a * 2
    view = y[:, ::2]
    before = y.sum(0)
    view += b[:, :4]
    return y + before


def read_stale_alias(m, a, b):
    y = a + b
    alias = y.t()
    first = alias.sum(1)
    y.add_(1).clamp_(-2, 2)
    return alias + first


def fill_rows(m, a, b):
    y = torch.zeros_like(a)
    y[:4] = a[4:]
    y[4:] = b[:4].tanh()
    return y


def move_buffer(m, a, b):
    y = a + m.mean
    m.mean.lerp_(b.detach().mean(0), 0.5)
    return y - m.mean


def write_late(m, a, b):
    m.scratch.mul_(0.5).add_(a.detach())
    return b + m.scratch


def pick_pieces(m, a, b):
    left, right = (a - b).chunk(2, 1)
    values, _ = right.sort(1)
    return torch.cat([values, left.sin()], 1)


LINES = [
    *(write_to_view, read_stale_alias, fill_rows, move_buffer, write_late, pick_pieces),
    lambda m, a, b: m.linears[0](a),
    lambda m, a, b: m.linears[1](a).relu_(),
    lambda m, a, b: F.silu(m.linears[2](a), inplace=True),
    lambda m, a, b: a + m.linears[0].weight.detach().clone(),
    lambda m, a, b: (a @ b).tanh(),
    lambda m, a, b: a.t(),
    lambda m, a, b: a[:1].expand(SIDE, SIDE) + b,
    lambda m, a, b: a.softmax(1) * b,
    lambda m, a, b: F.dropout(a, 0.3),
    lambda m, a, b: F.dropout(a + b, 0.3, inplace=True),
    lambda m, a, b: torch.native_dropout(a, 0.3, True)[0],
    lambda m, a, b: a * torch.randn_like(b),
    lambda m, a, b: a[torch.randperm(SIDE)],
    lambda m, a, b: F.rrelu(a.contiguous(), training=True),
    lambda m, a, b: m.norm(a),
    lambda m, a, b: m.norm(a).add_(b).relu_(),
    lambda m, a, b: a + m.norm.running_var,
    lambda m, a, b: m.layer_norm(a),
    lambda m, a, b: F.dropout(m.norm(a.t()).t().flatten(), 0.3).view_as(a),
    lambda m, a, b: a * (m.layer_norm.bias + m.layer_norm.bias.exp()),
    lambda m, a, b: F.scaled_dot_product_attention(a[None], b[None], b[None], dropout_p=0.2)[0],
]


class Program(nn.Module):
    def __init__(self, seed, length=24):
        super().__init__()
        rng = random.Random(seed)
        self.lines = [
            (rng.randrange(len(LINES)), rng.randint(max(0, at - 2), at), rng.randint(0, at))
            for at in range(length)
        ]
        self.linears = nn.ModuleList(nn.Linear(SIDE, SIDE) for _ in range(4))
        self.norm, self.layer_norm = nn.BatchNorm1d(SIDE), nn.LayerNorm(SIDE)
        self.register_buffer("mean", torch.zeros(SIDE))

    def forward(self, x):
        m = SimpleNamespace(**self._modules, mean=self.mean, scratch=x.exp())
        values = [self.linears[3](x)]
        for line, a, b in self.lines:
            values.append(LINES[line](m, values[a], values[b]))
        return sum(value.cos().mean() for value in values[::-4])


def loss_fn(model, x):
    return model(x)


def batches():
    return [(torch.randn(SIDE, SIDE),) for _ in range(3)]


@pytest.mark.parametrize("seed", SEEDS)
def test_every_order_of_a_step_gives_eagers_results(seed, any_order):
    data = batches()
    Twins(Program(seed), data[0], loss_fn, sgd).train(data)


@pytest.mark.parametrize("seed", SEEDS)
def test_recomputation_gives_eagers_results(seed):
    model, data = Program(seed), batches()
    budget = lowest_peak(model, sgd(model), loss_fn, data[0]) * 5 // 4
    Twins(model, data[0], loss_fn, sgd, budget=budget).train(data)


@pytest.mark.parametrize("seed", SEEDS[:4])
def test_every_order_of_an_exported_module_gives_eagers_results(seed, any_order):
    model, (x,) = Program(seed).requires_grad_(False), batches()[0]
    twin = copy.deepcopy(model)
    assert_same(from_seed(reorder(model, x), x), from_seed(twin, x))
    assert_same(model.state_dict(), twin.state_dict())


@pytest.mark.parametrize("seed", SEEDS[:2])
def test_every_order_of_a_compiled_module_gives_eagers_results(seed, any_order):
    results = []
    for backend in ("eager", "linearize"):
        torch.compiler.reset()
        torch.manual_seed(0)
        model = Program(seed)
        loss = torch.compile(model, backend=backend)(*batches()[0])
        loss.backward()
        results.append((loss, model.state_dict(), [p.grad for p in model.parameters()]))
    torch.testing.assert_close(*results)
