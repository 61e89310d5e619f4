"""Train one model eagerly and its copy with a step, and demand the same of both.

That is the same bits, with no op cut into parts, unless a test gives another way to compare.
"""

import copy

import pytest
import torch
from torch import nn

from benchmarks.torch_models import VOCABULARY, cross_entropy
from linearize import BudgetError
from linearize.adapters.torch import train_step


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def assert_close(actual, expected):
    """Allow for sums in another order."""
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)


def from_seed(function, *args):
    torch.manual_seed(1)
    return function(*args)


def adamw(model):
    return torch.optim.AdamW(model.parameters(), lr=0.01)


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)


def mlp():
    return nn.Sequential(
        nn.Linear(6, 16), nn.BatchNorm1d(16), nn.ReLU(True), nn.Dropout(0.2), nn.Linear(16, 3)
    )


def hugging_face(name, layers=2):
    transformers = pytest.importorskip("transformers")
    config = transformers.AutoConfig.for_model(
        name,
        vocab_size=VOCABULARY,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=layers,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=256,
        bos_token_id=0,
        eos_token_id=0,
    )
    auto = "AutoModelForMaskedLM" if name == "bert" else "AutoModelForCausalLM"
    return getattr(transformers, auto).from_config(config).train()


def rows(count=5, size=8):
    return [(torch.randn(size, 6), torch.randint(3, (size,))) for _ in range(count)]


def texts(count=5, size=2, length=16):
    return [tuple(torch.randint(VOCABULARY, (2, size, length))) for _ in range(count)]


def images(count=5, size=4, side=32):
    return [(torch.randn(size, 3, side, side), torch.randint(10, (size,))) for _ in range(count)]


class Twins:
    def __init__(
        self, model, example, loss_fn=cross_entropy, optimizer=adamw, compare=assert_same, **options
    ):
        options.setdefault("split", compare is not assert_same)
        self.compare = compare
        self.loss_fn, self.options, self.calls = loss_fn, options, 0
        self.models = copy.deepcopy(model), model
        self.optimizers = tuple(map(optimizer, self.models))
        self.scaler = copy.deepcopy(options.get("grad_scaler")) or torch.GradScaler(enabled=False)
        self.step = train_step(model, self.optimizers[1], loss_fn, example, **options)

    def eager(self, *args, **kwargs):
        model, optimizer = self.models[0], self.optimizers[0]
        every = self.options.get("accumulate", 1)
        loss = self.loss_fn(model, *args, **kwargs)
        self.scaler.scale(loss / every if every > 1 else loss).backward()
        self.calls += 1
        if self.calls % every == 0:
            self.scaler.unscale_(optimizer)
            if limit := self.options.get("clip_grad_norm"):
                self.grad_norm = nn.utils.clip_grad_norm_(model.parameters(), limit)
            self.scaler.step(optimizer)
            self.scaler.update()
            optimizer.zero_grad()
        return loss.detach()

    def both(self, *args, **kwargs):
        """Run one batch from one state of the generator, which both must leave alike."""
        start = torch.get_rng_state()
        expected = self.eager(*copy.deepcopy(args), **kwargs)
        end = torch.get_rng_state()
        torch.set_rng_state(start)
        self.compare(self.step(*args, **kwargs), expected)
        assert torch.equal(torch.get_rng_state(), end)

    def train(self, batches):
        for batch in batches:
            self.both(*batch)
        self.check()
        return self

    def check(self):
        expected, actual = (model.state_dict() for model in self.models)
        self.compare(actual, expected)
        expected, actual = (optimizer.state_dict() for optimizer in self.optimizers)
        self.compare(actual["state"], expected["state"])
        assert actual["param_groups"] == expected["param_groups"]


def matches_eager(model, batches, *args, **options):
    """Train on the batches, demand eager's results, and return the step."""
    return Twins(model, batches[0], *args, **options).train(batches).step


def lowest_peak(*args, split=False, **options):
    with pytest.raises(BudgetError) as refusal:
        train_step(*args, budget=0, split=split, **options)
    return refusal.value.peak
