"""A step computes what eager training computes."""

import copy
import dataclasses
import io
import types
from collections import UserDict

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import linearize
from benchmarks.torch_models import VOCABULARY, ResNet, Transformer, cross_entropy
from linearize.adapters.torch import TraceError, train_step
from tests.adapters.torch.twins import (
    Twins,
    adamw,
    assert_same,
    from_seed,
    hugging_face,
    images,
    lowest_peak,
    matches_eager,
    mlp,
    rows,
    sgd,
    texts,
)


def test_transformer_with_dropout_matches_eager():
    assert matches_eager(Transformer(32, 2), texts()).traces == 1


def test_resnet_matches_eager():
    matches_eager(ResNet(8, 2, 10), images(), optimizer=sgd)


@pytest.mark.parametrize("budget", [None, "tight"])
@pytest.mark.parametrize("name", ["gpt2", "bert", "llama"])
def test_hugging_face_model_matches_eager(name, budget):
    model = hugging_face(name)
    mask = (torch.arange(16) < torch.tensor([[16], [11]] * 4)).long()
    batches = [{"input_ids": x, "attention_mask": mask, "labels": x} for x, _ in texts(size=8)]

    def loss_fn(model, **batch):
        return model(**batch).loss

    budget = budget and lowest_peak(model, sgd(model), loss_fn, batches[0]) * 11 // 10
    twins = Twins(model, batches[0], loss_fn, budget=budget)
    for batch in batches:
        twins.both(**batch)
    twins.check()
    assert twins.step.traces == 1
    assert bool(twins.step.extra_cost) == bool(budget)


def test_op_that_only_its_fake_refuses_matches_eager():
    """The fake of Mixtral's grouped product takes no float32."""
    batches = [(x,) for x, _ in texts(2)]
    matches_eager(hugging_face("mixtral", 1), batches, lambda m, x: m(x, labels=x).loss, sgd)


def test_branch_on_the_labels_is_checked_at_each_call():
    def loss_fn(model, x, y):
        return cross_entropy(model, x, y) * (2 if (y == 0).all() else 3)

    batches = [(x, y.clamp(1) * (at % 2)) for at, (x, y) in enumerate(rows())]
    assert matches_eager(mlp(), batches, loss_fn).traces == 2


def test_hugging_face_classifier_sets_its_config_and_hooks_as_in_eager():
    transformers = pytest.importorskip("transformers")
    config = transformers.BertConfig(vocab_size=VOCABULARY, hidden_size=24, num_hidden_layers=1)
    model = transformers.BertForSequenceClassification(config).train()
    batches = [(x, y[:, 0] % 2) for x, y in texts()]

    def loss_fn(model, x, y):
        output = model(x, labels=y, output_hidden_states=True)
        return output.loss + output.hidden_states[1].square().mean()

    twins = Twins(model, batches[0], loss_fn, optimizer=sgd)
    assert model.config.problem_type is None
    assert twins.train(batches).step.traces == 1
    assert model.config.problem_type == "single_label_classification"
    assert_same(*(from_seed(loss_fn, each, *batches[0]) for each in twins.models))


def test_attributes_are_set_at_the_first_call_and_then_followed():
    def loss_fn(model, x, y):
        model.first, model.latest = model.first or len(x), len(x)
        return cross_entropy(model, x, y) * model.first / model.latest

    model = mlp()
    model.first = model.latest = None
    twins = Twins(model, rows()[0], loss_fn)
    assert model.first is model.latest is None
    for size in (8, 8, 3, 8, 3, 8, 8):
        twins.train(rows(1, size))
        assert (model.first, model.latest) == (8, size)
    assert twins.step.traces == 3


each_optimizer = pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"momentum": 0.9, "nesterov": True, "foreach": True, "weight_decay": 0.1}),
        ("Adam", {"amsgrad": True, "weight_decay": 0.1}),
        ("Adam", {"fused": True}),
        ("AdamW", {"maximize": True, "lr": torch.tensor(0.01)}),
        *[(name, {}) for name in ("Adadelta", "Adafactor", "Adagrad", "Adamax", "ASGD")],
        *[(name, {}) for name in ("NAdam", "RAdam", "RMSprop", "Rprop")],
    ],
)


@each_optimizer
def test_each_optimizer_matches_eager(name, options):
    def optimizer(model):
        return getattr(torch.optim, name)(model.named_parameters(), **options)

    assert not matches_eager(mlp(), rows(), optimizer=optimizer).graph.notes


@each_optimizer
def test_update_in_slices_matches_eager(name, options, monkeypatch):
    def optimizer(model):
        return getattr(torch.optim, name)(model.parameters(), **options)

    monkeypatch.setattr("linearize.adapters.torch.train.update._SMALLEST_SLICE", 1024)
    model = nn.Sequential(nn.Linear(6, 64), nn.Linear(64, 37))
    Twins(model, rows()[0], optimizer=optimizer, compare=torch.testing.assert_close).train(rows(7))


class Normalised(torch.optim.SGD):
    """Ties its parameters together, as many optimizers outside PyTorch do."""

    def step(self):
        grads = [p.grad for p in self.param_groups[0]["params"]]
        total = sum(grad.norm() for grad in grads)
        for grad in grads:
            grad /= total
        super().step()


def test_unknown_optimizer_runs_once_on_all_gradients():
    step = matches_eager(mlp(), rows(), optimizer=lambda m: Normalised(m.parameters(), lr=0.1))
    assert "Normalised runs once" in step.graph.notes[0]


def test_accelerates_optimizer_matches_eager_unless_it_accumulates():
    accelerate = pytest.importorskip("accelerate")
    accelerator = accelerate.Accelerator(cpu=True)
    matches_eager(mlp(), rows(2), optimizer=lambda m: accelerator.prepare(adamw(m)))
    accelerator.gradient_accumulation_steps = 4
    with pytest.raises(TraceError, match="accumulates gradients itself"):
        Twins(mlp(), rows()[0], optimizer=lambda m: accelerator.prepare(adamw(m)))


def test_optimizer_that_puts_off_updates_is_refused_before_one_is_lost():
    class EverySecond(torch.optim.SGD):
        calls = 0

        def step(self):
            self.calls += 1
            return None if self.calls % 2 else super().step()

        def zero_grad(self):
            return None if self.calls % 2 else super().zero_grad()

    with pytest.raises(TraceError, match="EverySecond accumulates gradients itself"):
        matches_eager(mlp(), rows(1), optimizer=lambda m: EverySecond(m.parameters()))


def test_optimizer_hook_added_later_is_called_once_a_step_with_all_gradients():
    twins, seen = Twins(mlp(), rows()[0]), []
    twins.optimizers[1].register_step_pre_hook(
        lambda *_: seen.append(all(p.grad is not None for p in twins.models[1].parameters()))
    )
    twins.train(rows(3))
    assert seen == [True] * 3


@pytest.mark.filterwarnings("error")
def test_groups_and_scheduler_take_effect_with_no_new_trace():
    def optimizer(model):
        groups = [{"params": model[0].parameters(), "weight_decay": 0.5}]
        return torch.optim.AdamW([*groups, {"params": model[1:].parameters(), "eps": 0.1}])

    twins = Twins(mlp(), rows()[0], optimizer=optimizer)
    cycle = torch.optim.lr_scheduler.OneCycleLR  # moves the betas too
    schedulers = [cycle(each, [0.1, 0.02], total_steps=6) for each in twins.optimizers]
    for batch in rows():
        twins.both(*batch)
        for scheduler in schedulers:
            scheduler.step()
    twins.check()
    assert twins.step.traces == 1


def test_saved_state_resumes_in_an_existing_step():
    twins = Twins(mlp(), rows()[0]).train(rows(2))
    torch.save(
        [twins.models[1].state_dict(), twins.optimizers[1].state_dict()], file := io.BytesIO()
    )
    model = mlp()
    optimizer = torch.optim.AdamW(model.parameters(), lr=5.0)
    twins.step = train_step(model, optimizer, cross_entropy, rows()[0])
    weights, state = torch.load(io.BytesIO(file.getvalue()))
    model.load_state_dict(weights)
    optimizer.load_state_dict(state)
    twins.models, twins.optimizers = (twins.models[0], model), (twins.optimizers[0], optimizer)
    assert twins.train(rows(3)).step.traces == 1


def test_tied_frozen_and_unused_weights_match_eager():
    model = Transformer(16, 2)
    model.head.weight = model.tokens.weight
    model.blocks[0].requires_grad_(False)
    model.spare = nn.Linear(2, 2)
    matches_eager(model, texts())


class Awkward(nn.Module):
    """One gradient for two weights, a weight read after its gradient is done, writes to views."""

    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Parameter(torch.randn(6, 6)), nn.Parameter(torch.randn(6, 6))
        self.bias, self.norm = nn.Parameter(torch.randn(6)), nn.BatchNorm1d(6)
        self.register_buffer("mean", torch.zeros(6))
        self.register_buffer("total", torch.zeros(()))

    def forward(self, x):
        x.mul_(2)
        h = self.norm(x @ (self.a + self.b)) + self.norm.running_mean.clone()
        before = h.sum(1, keepdim=True) + torch.randn(len(x), 1)
        h[:, :2] *= 0.5
        h[:, 2] = h[:, 3] + torch.tensor(1.0).add_(1)
        h = F.rrelu(self.norm(h), training=True) + F.dropout(h.clone(), 0.3, inplace=True)
        h = h + h * self.mean
        self.mean = 0.9 * self.mean + 0.1 * h.detach().mean(0)
        self.total += h.detach().sum()
        self.last = h
        flat = (h - self.mean).detach().clone().t_().unsqueeze_(0).squeeze_(0).t()
        return (h * self.bias.detach() + self.bias + before + flat * self.bias.data)[:, :3]


def test_awkward_writes_and_aliases_match_eager():
    def nesterov(model):  # writes to the gradients
        return torch.optim.SGD(model.parameters(), 0.01, 0.9, nesterov=True, foreach=True)

    assert matches_eager(Awkward(), rows(), optimizer=nesterov).traces == 1


def test_partial_sum_that_is_another_gradient_is_not_overwritten():
    def loss_fn(model, x, _):
        a, b = model
        first = (a * x).sin()
        both = a + b.T
        return (first + (both * x).cos() + (both * x).exp()).mean()

    model = nn.ParameterList([torch.randn(8, 6), torch.randn(8, 6).T])
    matches_eager(model, rows(), loss_fn, sgd)


class Square(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(context, grad):
        return 3 * grad * context.saved_tensors[0]


class Apply(nn.Module):
    def __init__(self, layer, function):
        super().__init__()
        self.layer, self.function = layer, function

    def forward(self, x):
        return self.function(self.layer, x)[:, :3]


LAYERS = {
    "lstm": lambda: Apply(nn.LSTM(6, 4, 2, dropout=0.2), lambda m, x: m(x[None])[0][0]),
    "gru": lambda: Apply(nn.GRU(3, 4), lambda m, x: m(x.view(-1, 2, 3))[0][:, 0]),
    "batch first": lambda: Apply(
        nn.GRU(3, 4, batch_first=True, bidirectional=True),
        lambda m, x: m(x.view(-1, 2, 3))[0][:, 0],
    ),
    "encoder": lambda: Apply(nn.TransformerEncoderLayer(6, 2, 8), lambda m, x: m(x)),
    "spectral": lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(6, 3)),
    "old spectral": lambda: nn.utils.spectral_norm(nn.Linear(6, 3)),
    "instance": lambda: Apply(
        nn.InstanceNorm1d(2, affine=True, track_running_stats=True),
        lambda m, x: m(x.view(-1, 2, 3)).flatten(1),
    ),
    "max norm": lambda: Apply(nn.Embedding(2, 3, max_norm=1), lambda m, x: m((x[:, 0] > 0).long())),
    "function": lambda: Apply(nn.Linear(6, 3), lambda m, x: m(x) * Square.apply(m.bias)),
    "sgn": lambda: Apply(
        nn.Linear(6, 3), lambda m, x: (m(x) * 2).sgn() + (m.bias * 0).sqrt().sgn() + m(x)
    ),
    "checkpoint": lambda: Apply(
        nn.Linear(6, 3), lambda m, x: checkpoint(m, x, use_reentrant=False)
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layer_matches_eager(name):
    assert matches_eager(LAYERS[name](), rows(3), optimizer=sgd).traces == 1


class Conformer(nn.Module):
    """Fake tensors say that batch norm keeps a transposed layout, and its kernel does not."""

    def __init__(self):
        super().__init__()
        self.before, self.norm, self.after = nn.Linear(2, 8), nn.BatchNorm1d(8), nn.Linear(8, 1)

    def forward(self, x):
        x = self.norm(self.before(x.view(-1, 3, 2)).mT).mT
        return self.after(F.dropout(x, 0.5)).squeeze(2)


def test_kernel_with_other_strides_than_its_fake_matches_eager():
    assert matches_eager(Conformer(), rows()).traces == 1


def test_strides_of_an_op_too_large_to_try_while_planning_are_put_right_later(monkeypatch):
    monkeypatch.setattr("linearize.adapters.torch.memory.kernels.PLANNING_BYTES", 0)
    assert matches_eager(Conformer(), rows()).traces == 2


def test_gradient_penalty_matches_eager():
    def loss_fn(model, x, _):
        x = x.clone().requires_grad_()
        (slope,) = torch.autograd.grad(model(x).tanh().sum(), x, create_graph=True)
        return slope.square().mean()

    matches_eager(nn.Linear(6, 3), rows(3), loss_fn)


def test_parameters_reached_by_closure_and_their_hooks_take_part():
    model, scale = nn.Linear(6, 3), nn.Parameter(torch.ones(()))
    weight = model.weight
    weight.register_hook(lambda grad: grad * 2)

    def loss_fn(model, x):
        return model(x).mean() * scale + weight.square().sum()

    x = torch.randn(4, 6)
    grads = torch.autograd.grad(loss_fn(model, x), [weight, scale])
    expected = [weight.detach() - grads[0], scale.detach() - grads[1]]
    train_step(model, torch.optim.SGD([weight, scale], lr=1), loss_fn, x)(x)
    torch.testing.assert_close([weight.detach(), scale.detach()], expected)


def test_autocast_inside_the_loss_matches_eager():
    def loss_fn(model, *batch):
        with torch.autocast("cpu", torch.bfloat16):
            return cross_entropy(model, *batch)

    matches_eager(Transformer(16, 1), texts(), loss_fn)


def test_autocast_around_the_call_is_followed():
    twins = Twins(mlp(), rows()[0], optimizer=sgd)
    for batch, enabled in zip(rows(4), (True, False, True, False), strict=True):
        with torch.autocast("cpu", torch.bfloat16, enabled=enabled):
            twins.both(*batch)
    twins.check()
    assert twins.step.traces == 2


@dataclasses.dataclass(frozen=True)
class Labelled:
    labels: torch.Tensor
    weight: float


@pytest.mark.parametrize(
    "options", [{}, {"clip_grad_norm": 0.5, "accumulate": 2}, {"budget": "80%"}], ids=str
)
def test_loss_scaling_matches_eager_and_skips_overflows(options):
    def loss_fn(*args):
        with torch.autocast("cpu", torch.float16):
            return cross_entropy(*args)

    scaler = torch.GradScaler("cpu", init_scale=2.0**26, backoff_factor=1 / 16, growth_interval=2)
    batches = texts(12, size=8, length=32)
    twins = Twins(Transformer(16, 3), batches[0], loss_fn, grad_scaler=scaler, **options)
    twins.train(batches)
    assert scaler.state_dict() == twins.scaler.state_dict()
    updates = next(iter(twins.optimizers[1].state.values()))["step"]
    assert 0 < updates < len(batches) // options.get("accumulate", 1)
    assert twins.step.traces == 1


def test_keyword_and_nested_inputs_match_eager():
    def loss_fn(model, batch, *, target, noise=None):
        x = batch["parts"][0] + batch["parts"][1]
        return (
            cross_entropy(model, x if noise is None else x + noise, target.labels) * target.weight
        )

    calls = [(UserDict(parts=[x, x * 2]), Labelled(y, 0.5)) for x, y in rows()]
    twins = Twins(mlp(), calls[0][0], loss_fn, example_kwargs={"target": calls[0][1]})
    for batch, target in calls:
        twins.both(batch, target=target)
    assert twins.step.traces == 1
    twins.both(batch, noise=torch.randn(6), target=Labelled(target.labels, 2.0))
    twins.check()


def test_shorter_last_batch_is_traced_once():
    assert matches_eager(mlp(), [*rows(2), *rows(1, size=3)] * 2).traces == 2


@pytest.mark.parametrize("accumulate", [1, 3])
@pytest.mark.parametrize("clip", [None, 0.1])
def test_clipping_and_accumulation_match_eager(accumulate, clip):
    twins = Twins(mlp(), rows()[0], optimizer=sgd, accumulate=accumulate, clip_grad_norm=clip)
    twins.train([*rows(4), *rows(2, size=3)])
    assert twins.step.grad_norm == (twins.grad_norm if clip else None)


def test_flush_updates_from_an_unfinished_accumulation():
    twins = Twins(mlp(), rows()[0], accumulate=4).train(rows(2))
    twins.step.flush()
    twins.optimizers[0].step()
    twins.check()


def test_gradients_left_from_before_are_dropped():
    twins = Twins(mlp(), rows()[0])
    for param in twins.models[1].parameters():
        param.grad = torch.ones_like(param)
    twins.train(rows(1))


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.eval(),
        lambda model: setattr(model[3], "p", 0.6),
        lambda model: model[0].requires_grad_(False),
        lambda model: model[1].register_forward_hook(lambda _, __, y: y * 2),
        lambda model: model[0].weight.register_hook(lambda grad: -grad),
        lambda model: model.__setitem__(2, nn.Tanh()),
        lambda model: setattr(model[1], "running_mean", torch.ones(16)),
    ],
)
def test_change_to_the_model_is_followed(change):
    twins = Twins(mlp(), rows()[0]).train(rows(1))
    for model in twins.models:
        change(model)
    assert twins.train(rows(2)).step.traces == 2


STRENGTH = 1.0


def test_changed_global_closure_or_setting_is_followed():
    global STRENGTH
    shift, settings, weights = 0.0, Labelled(None, 1.0), torch.ones(3)

    def strength():
        return STRENGTH * settings.weight

    def loss_fn(model, x, y):
        return F.cross_entropy(model(x + shift), y, weights) * strength()

    twins = Twins(mlp(), rows()[0], loss_fn).train(rows(1))
    STRENGTH += 1
    twins.train(rows(1))
    shift = 1.0
    twins.train(rows(1))
    object.__setattr__(settings, "weight", 3.0)
    twins.train(rows(1))
    weights[0] = 5  # a tensor is read at each step, with no new trace
    assert twins.train(rows(1)).step.traces == 4


def test_results_kept_under_the_name_of_an_attribute_bring_no_new_trace(monkeypatch):
    log = types.SimpleNamespace(loss=torch.zeros(()), factor=torch.ones(()))

    def loss_fn(*args):
        return types.SimpleNamespace(loss=cross_entropy(*args)).loss * log.factor

    monkeypatch.setitem(globals(), "loss", 0.0)
    twins = Twins(mlp(), rows()[0], loss_fn)
    for at, batch in enumerate(rows(3)):
        globals()["loss"], log.loss = at + 0.5, torch.rand(())
        twins.train([batch])
    assert twins.step.traces == 1
    log.factor = torch.tensor(3.0)
    assert twins.train(rows(1)).step.traces == 2


@dataclasses.dataclass(slots=True)
class Slotted:
    weight: float


@pytest.mark.parametrize(
    ("setting", "read", "change"),
    [
        (np.ones(3), lambda s: s[0], lambda s: s.fill(2)),
        ({"a"}, len, lambda s: s.add("b")),
        (Slotted(1.0), lambda s: s.weight, lambda s: setattr(s, "weight", 2.0)),
    ],
    ids=["array", "set", "slots"],
)
def test_setting_changed_in_place_is_followed(setting, read, change):
    def loss_fn(*args):
        return cross_entropy(*args) * read(setting)

    twins = Twins(mlp(), rows()[0], loss_fn).train(rows(1))
    change(setting)
    assert twins.train(rows(2)).step.traces == 2


def test_frequent_tracing_warns_and_names_the_cause():
    model = nn.Sequential(nn.Linear(6, 3), nn.Dropout())
    step = train_step(model, sgd(model), cross_entropy, rows()[0])
    with pytest.warns(UserWarning, match=r"model\.1\.p changed"):
        for count, batch in enumerate(rows(8)):
            model[1].p = count / 20
            step(*batch)


def test_planning_changes_nothing():
    model, batch = Awkward(), rows()[0]
    before, inputs = copy.deepcopy(model.state_dict()), copy.deepcopy(batch)
    optimizer, state = adamw(model), torch.get_rng_state()
    step = train_step(model, optimizer, cross_entropy, batch)
    torch.testing.assert_close((model.state_dict(), batch), (before, inputs), rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), state)
    assert not optimizer.state and not hasattr(model, "last")
    assert linearize.peak_memory(step.graph, step.schedule.order) == step.schedule.peak
