"""A model under `limit_memory` does what it did before, in the user's own loop."""

import copy
import inspect
import pickle
import random
import warnings
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.torch_models import VOCABULARY, Transformer, measured_peak
from linearize import BudgetError, LinearizeError
from linearize.adapters.torch import limit_memory
from tests.adapters.torch.twins import assert_close, from_seed, hugging_face, mlp, rows


class Language(nn.Module):
    """Returns a loss and the logits, as a Hugging Face model does."""

    def __init__(self, depth=1, dropout=0.1):
        super().__init__()
        self.body = Transformer(16, depth, dropout)

    def forward(self, tokens):
        logits = self.body(tokens)
        return {"loss": F.cross_entropy(logits.flatten(0, 1), tokens.flatten()), "logits": logits}


def tokens(size=4, length=32):
    return torch.randint(VOCABULARY, (size, length))


def pair(model, budget="50%", **options):
    return copy.deepcopy(model), limit_memory(model, budget, **options)


def gradients(model):
    return {name: param.grad for name, param in model.named_parameters()}


def agree(models, function):
    """Run the function on each from one seed. Results, gradients and buffers must be the same."""
    expected, actual = (
        (from_seed(function, model), gradients(model), model.state_dict(), torch.get_rng_state())
        for model in models
    )
    assert_close(actual, expected)


def backward(model, batch, scale=1.0):
    loss = model(batch)["loss"]
    (loss * scale).backward()
    return loss


def test_the_budget_holds_with_and_without_earlier_gradients():
    models, batch = pair(Language(2), "800kB"), tokens(8, 64)
    for _ in range(2):
        agree(models, lambda model: backward(model, batch, 0.25))
    eager, ours = models
    held = sum(param.nbytes for param in ours.parameters())
    assert held + measured_peak(lambda: backward(ours, batch)) <= 800_000
    ours.zero_grad()
    assert measured_peak(lambda: backward(ours, batch)) <= 800_000
    assert measured_peak(lambda: backward(eager, batch)) > 4 * 800_000
    assert "body.head" in str(ours.memory_limit)


def test_batches_of_random_lengths_share_three_plans_and_keep_the_budget():
    models, rng = pair(Language(), "400kB"), random.Random(0)
    ours = models[1]
    for at in range(200):
        batch = tokens(rng.choice([4, 4, 3]), rng.randint(2, 96))
        for model in models:
            model.zero_grad()
        if at % 20:
            ours(batch)["loss"].backward()
        else:
            agree(models, lambda model, batch=batch: backward(model, batch))
            ours.zero_grad()
            assert measured_peak(lambda batch=batch: backward(ours, batch)) <= 400_000
    assert ours.memory_limit.traces <= 3


def test_padded_batches_of_a_hugging_face_model_share_their_plans():
    models = pair(hugging_face("llama", 1), "70%")
    for size, length, padding in (4, 40, 3), (4, 23, 5), (3, 61, 0), (4, 35, 0), (2, 50, 9):
        batch, mask = tokens(size, length), torch.ones(size, length, dtype=torch.long)
        mask[0, length - padding :] = 0
        for model in models:
            model.zero_grad()
        agree(models, lambda m, x=batch, mask=mask: m(x, mask, labels=x).loss.backward())
    assert models[1].memory_limit.traces <= 3


def test_a_restart_takes_its_plan_from_disk(monkeypatch):
    models, batch = pair(Language(), "200kB"), tokens()
    backward(copy.deepcopy(models[1]), batch)
    monkeypatch.setattr("linearize.adapters.torch.plans.disk.closest_fit", None)
    agree(models, lambda model: backward(model, batch))
    assert models[1].memory_limit.fit


def test_a_missed_budget_names_tensors_and_lines():
    with pytest.raises(BudgetError, match=r"float32\[.*in body\..*, at torch_models.py:\d+"):
        limit_memory(Language(), "1kB")(tokens())


def test_a_loss_outside_the_model():
    models, ((x, y),) = pair(mlp(), "100%"), rows(1)

    def train(model):
        inputs = x.clone().requires_grad_()
        F.cross_entropy(model(inputs * 2), y).backward()
        (model(x).sum() + model(x.flip(0) + 1).square().sum()).backward()
        return inputs.grad

    agree(models, train)


def test_logits_are_made_as_they_were_and_only_if_read():
    models, batch = pair(Language(), "200kB"), tokens()

    def read(model):
        result = model(batch)
        result["loss"].backward()
        logits = result["logits"].detach().double()
        return logits.argmax(-1), logits[0, 0].tolist(), torch.from_numpy(logits.numpy())

    agree(models, read)
    ours = models[1]
    ours.zero_grad()
    assert measured_peak(lambda: ours(batch)["logits"].double().cpu().shape) <= 200_000


@pytest.mark.parametrize("fused", [False, True])
def test_logits_cannot_be_made_after_the_update_unless_kept(fused):
    def read_late(model):
        result = model(tokens())
        result["loss"].backward()
        torch.optim.AdamW(model.parameters(), fused=fused).step()
        return result["logits"].sum()

    agree(pair(Language(), "100%", keep_outputs=True), read_late)
    with pytest.raises(LinearizeError, match=r"before optimizer.step\(\), or pass keep_outputs"):
        read_late(limit_memory(Language(), "100%"))


def test_a_second_loss_on_the_logits_is_replayed_once_and_then_planned():
    models, batch = pair(Language(), "100%"), tokens()

    def train(model):
        result = model(batch)
        (result["loss"] + result["logits"].square().mean()).backward()

    with pytest.warns(UserWarning, match="runs eagerly and outside the budget"):
        agree(models, train)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        agree(models, train)


def test_parameters_that_the_loss_does_not_reach_get_no_gradient():
    class Heads(nn.Module):
        def __init__(self):
            super().__init__()
            self.used, self.unused, self.idle = (nn.Linear(6, 3) for _ in range(3))

        def forward(self, x):
            return self.used(x), SimpleNamespace(x=x), self.unused(x), x

    models, x = pair(Heads(), "100%"), torch.randn(4, 6)
    agree(models, lambda model: model(x)[0].sum().backward())
    assert models[1].unused.weight.grad is None
    assert models[1](x)[3] is x


def test_second_and_higher_order_backward_passes():
    models, ((x, _),) = pair(mlp(), "100%"), rows(1)

    def twice(model):
        loss = model(x).square().sum()
        loss.backward(retain_graph=True)
        loss.backward()

    def penalty(model):
        inputs = x.clone().requires_grad_()
        (slope,) = torch.autograd.grad(model(inputs).square().sum(), inputs, create_graph=True)
        slope.square().sum().backward()

    agree(models, twice)
    agree(models, penalty)


def test_a_weight_that_changes_before_the_backward_pass_is_refused():
    model = limit_memory(mlp(), "100%")
    loss = model(torch.randn(8, 6)).sum()
    with torch.no_grad():
        model[4].weight.mul_(2)
    with pytest.raises(LinearizeError, match="changed in place"):
        loss.backward()


def test_float16_gradients_are_computed_from_the_scaled_loss():
    class Faint(nn.Linear):
        def forward(self, x):
            return super().forward(x).float().square().mean() * 1e-9

    models, x = pair(Faint(6, 6), "100%"), torch.randn(8, 6)

    def train(model):
        with torch.autocast("cpu", torch.float16):
            loss = model(x)
        (loss * 2.0**30).backward()

    agree(models, train)
    assert models[1].weight.grad.abs().max() > 0.01


def test_hooks_on_the_model_and_its_parameters_fire_once():
    def train(model):
        seen = []
        model.register_forward_hook(lambda *_: seen.append(1.0))
        model.body.head.weight.register_hook(lambda grad: grad * 3)
        model.body.head.bias.register_post_accumulate_grad_hook(lambda p: seen.append(p.grad * 1))
        backward(model, tokens())
        return seen

    agree(pair(Language()), train)


class Logged(Language):
    def forward(self, tokens):
        result = super().forward(tokens)
        self.last = result["loss"].item()
        return result


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.experts = nn.ModuleList(nn.Sequential(nn.Linear(16, 16), nn.GELU()) for _ in range(2))

    def forward(self, x):
        y = torch.zeros_like(x)
        for chosen, expert in zip((x[..., 0] > 0, x[..., 0] <= 0), self.experts, strict=True):
            y[chosen] = expert(x[chosen])
        return y


def with_experts():
    model = Language(2)
    model.body.blocks.insert(1, Experts())
    return model


def with_hook():
    model = Language(2)
    model.body.blocks[0].register_forward_hook(lambda module, _, y: setattr(module, "seen", y))
    return model


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (Logged, r"\.item\(\)[\s\S]*test_limit.py:\d+"),
        (with_experts, r"data-dependent[\s\S]*test_limit.py:\d+"),
        (with_hook, "body.blocks.0 has a hook"),
    ],
)
def test_code_that_cannot_be_traced_runs_between_regions(make, cause):
    models = pair(make(), "40%")
    with pytest.warns(UserWarning, match=cause) as caught:
        for _ in range(2):
            agree(models, lambda model: backward(model, tokens()))
    (warning,) = caught
    assert "on top of the budget" in str(warning.message)
    eager, ours = (measured_peak(lambda model=m: backward(model, tokens())) for m in models)
    assert ours < eager


def test_a_wrapper_that_logs_leaves_the_whole_saving():
    class Wrapper(nn.Module):
        def __init__(self):
            super().__init__()
            self.model, self.log = Language(), []

        def forward(self, tokens):
            self.log.append((result := self.model(tokens))["loss"].item())
            return result

    model, batch = limit_memory(Wrapper(), "200kB"), tokens()
    with pytest.warns(UserWarning, match="eagerly"):
        backward(model, batch)
    model.zero_grad()
    assert measured_peak(lambda: backward(model, batch)) <= 200_000
    assert len(model.log) == 2


@torch.library.custom_op("linearize_tests::cube", mutates_args=())
def cube(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(x.detach().numpy() ** 3)


cube.register_fake(torch.empty_like)
cube.register_autograd(
    lambda ctx, grad: 3 * grad * ctx.saved_tensors[0] ** 2,
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


def test_a_registered_kernel_is_planned():
    class Cubed(nn.Linear):
        def forward(self, x):
            return cube(super().forward(x)).mean()

    models, x = pair(Cubed(6, 6), "100%"), torch.randn(8, 6)
    agree(models, lambda model: model(x).backward())
    assert "cube" in {op.type for op in models[1].memory_limit.graph.ops.values()}


@pytest.mark.filterwarnings("error:.*eagerly")
@pytest.mark.parametrize("reentrant", [False, True])
def test_a_hugging_face_model_with_checkpointing_on(reentrant):
    model, batch = hugging_face("llama", 1), tokens()
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    agree(pair(model), lambda model: model(batch, labels=batch).loss.backward())


def test_a_hugging_face_model_evaluates_generates_and_saves(tmp_path):
    models, batch = pair(hugging_face("llama", 1), "300kB"), tokens(4, 64)
    eager, ours = (model.eval() for model in models)
    with torch.inference_mode():
        agree(models, lambda model: model(batch, labels=batch).loss)
        assert measured_peak(lambda: ours(batch, labels=batch).loss) <= 300_000
        agree(models, lambda model: model(batch).logits)
    agree(models, lambda model: model.generate(batch[:1, :4], max_new_tokens=4, do_sample=False))
    assert ours.memory_limit.traces == 1
    assert inspect.signature(ours.forward) == inspect.signature(eager.forward)
    ours.save_pretrained(tmp_path)
    assert_close(type(eager).from_pretrained(tmp_path).state_dict(), eager.state_dict())


def test_copies_are_independent_and_a_limit_can_be_changed_or_lifted():
    model, batch = limit_memory(Language(), "100%"), tokens()
    backward(twin := copy.deepcopy(model), batch)
    backward(pickle.loads(pickle.dumps(model)), batch)
    assert (twin.memory_limit.traces, model.memory_limit.traces) == (1, 0)
    assert model.body.head.weight.grad is None
    backward(limit_memory(twin, "250kB"), batch)
    assert twin.memory_limit.schedule.peak <= 250_000
    twin.memory_limit.lift()
    assert "forward" not in vars(twin)


@pytest.mark.parametrize(
    ("model", "budget", "cause"),
    [
        ("llama", "1GB", "must be a torch.nn.Module"),
        (nn.ReLU(), "plenty", "is not a budget"),
        (nn.ReLU(), None, "needs a budget"),
        (nn.DataParallel(nn.ReLU()), "1GB", "is a DataParallel"),
    ],
)
def test_bad_arguments_are_named_at_once(model, budget, cause):
    with pytest.raises(LinearizeError, match=cause):
        limit_memory(model, budget)
