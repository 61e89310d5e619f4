"""What PyTorch's profiler measures is what a step predicts, and within its budget."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.torch_models import ResNet, Transformer, cross_entropy, measured_peak
from linearize import BudgetError, LinearizeError
from linearize.adapters.torch import TraceError, train_step
from tests.adapters.torch.twins import (
    Twins,
    adamw,
    assert_close,
    hugging_face,
    images,
    lowest_peak,
    mlp,
    rows,
    sgd,
    texts,
)


def peaks(twins, batch):
    """Eager's and ours, once the optimizers have their state."""
    twins.both(*batch)
    return measured_peak(lambda: twins.eager(*batch)), measured_peak(lambda: twins.step(*batch))


def flops(function, batch):
    with FlopCounterMode(display=False) as counter:
        function(*batch)
    return counter.get_total_flops()


def test_small_batch_takes_a_quarter_of_eagers_peak_as_predicted():
    (batch,) = texts(1, 1, 64)
    twins = Twins(Transformer(384, 8), batch, compare=torch.testing.assert_close)
    eager, ours = peaks(twins, batch)
    assert ours <= 0.25 * eager
    assert twins.step.schedule.peak == pytest.approx(ours, rel=0.02)


def test_checkpointings_peak_is_met_for_fewer_flops(full_search):
    (batch,) = texts(1, 8, 128)
    model = Transformer(64, 12)
    plain = Twins(model, batch)
    work = flops(plain.eager, batch)
    plain.models[0].checkpointed = True
    budget, its_work = measured_peak(lambda: plain.eager(*batch)), flops(plain.eager, batch)
    twins = Twins(model, batch, budget=budget).train([batch])
    peak = measured_peak(lambda: twins.step(*batch))
    assert peak <= budget
    assert twins.step.schedule.peak == pytest.approx(peak, rel=0.02)
    assert work < flops(twins.step, batch) < min(its_work, 1.25 * work)


def test_resnet_recomputes_batch_norm_and_writes_within_its_budget():
    model, batches = ResNet(16, 2, 10), images(size=16)
    budget = lowest_peak(model, sgd(model), cross_entropy, batches[0]) * 21 // 20
    twins = Twins(model, batches[0], optimizer=sgd, budget=budget).train(batches)
    norms = [op for op in twins.step.graph.ops.values() if op.type == "native_batch_norm"]
    assert len(norms) > sum(isinstance(module, nn.BatchNorm2d) for module in model.modules())
    eager, ours = peaks(twins, batches[0])
    assert ours <= budget < eager


def patches():
    """Convolutions for which oneDNN takes many times their operands, and a copying upsample."""
    return nn.Sequential(
        nn.Conv2d(3, 250, 16, 16),
        nn.Conv2d(250, 250, 3, padding=1, groups=250),
        nn.Upsample(scale_factor=3, mode="bilinear"),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
    )


@pytest.fixture(params=["planning", "first call"])
def when(request, monkeypatch):
    """The time at which ops are tried on zeros."""
    if request.param == "first call":
        monkeypatch.setattr("linearize.adapters.torch.memory.kernels.PLANNING_BYTES", 0)
    return request.param


def test_workspace_of_kernels_is_predicted(when):
    batches = images(2, side=64)
    step = Twins(patches(), batches[0], optimizer=sgd).train(batches).step
    assert step.schedule.peak == pytest.approx(measured_peak(lambda: step(*batches[0])), rel=0.02)
    assert step.traces == (1 if when == "planning" else 2)


def test_what_an_lstm_keeps_for_its_backward_pass_is_predicted(when):
    model, x = nn.LSTM(64, 64, 2), torch.randn(32, 4, 64)
    step = train_step(model, sgd(model), lambda m, x: m(x)[0].sum(), x)
    step(x)
    assert step.schedule.peak == pytest.approx(measured_peak(lambda: step(x)), rel=0.02)


def test_workspace_is_measured_inside_the_users_profiler(when):
    model, (batch,), steps = patches(), images(1, side=64), []

    def plan_and_run():
        steps.append(train_step(model, sgd(model), cross_entropy, batch))
        steps[0](*batch)

    assert measured_peak(plan_and_run) > model[0].weight.nbytes
    predicted = steps[0].schedule.peak
    assert predicted == pytest.approx(measured_peak(lambda: steps[0](*batch)), rel=0.02)


def test_example_is_planned_anew_even_if_another_shape_ran_first(when):
    (small,), (large,) = images(1, 1, 32), images(1, 4, 64)
    step = Twins(patches(), large, optimizer=sgd).train([small, large]).step
    assert step.schedule.peak == pytest.approx(measured_peak(lambda: step(*large)), rel=0.02)


@pytest.mark.parametrize(
    "options",
    [{"clip_grad_norm": 1.0}, {"accumulate": 2}, {"grad_scaler": torch.GradScaler("cpu")}],
    ids=lambda options: next(iter(options)),
)
def test_clipping_accumulation_and_scaling_hold_all_gradients_as_predicted(options):
    model, (batch,) = Transformer(128, 4), texts(1, 1)
    step = train_step(model, adamw(model), cross_entropy, batch, **options)
    step(*batch), step(*batch)
    peak = measured_peak(lambda: (step(*batch), step(*batch)))
    assert sum(param.nbytes for param in model.parameters()) < peak <= step.schedule.peak + 64
    assert step.schedule.peak <= 1.1 * peak


@pytest.mark.parametrize(("tied", "tables"), [(False, 1.4), (True, 2.1)])
def test_large_table_is_updated_without_copies_of_its_size(tied, tables):
    model = nn.Sequential(nn.Embedding(20_000, 384), nn.Linear(384, 20_000, bias=False))
    if tied:
        model[1].weight = model[0].weight
    (batch,) = texts(1, 1, 4)
    twins = Twins(model, batch, compare=torch.testing.assert_close).train([batch])
    peak = measured_peak(lambda: twins.step(*batch))
    assert peak < tables * model[0].weight.nbytes
    assert twins.step.schedule.peak == pytest.approx(peak, rel=0.02)


def test_budget_holds_for_the_shorter_last_batch_and_with_clipping():
    batches = [*texts(2, 8), *texts(1, 7)]
    twins = Twins(Transformer(32, 4), batches[0], budget="60%", clip_grad_norm=1)
    budget = 0.6 * peaks(Twins(Transformer(32, 4), batches[0]), batches[0])[0]
    twins.train(batches)
    assert twins.step.extra_cost > 0
    assert measured_peak(lambda: twins.step(*batches[-1])) <= budget


def test_lowest_peak_is_sought_within_the_extra_cost():
    batches, steps = texts(1, 8), []
    for share in (0, "5%", None):
        twins = Twins(Transformer(32, 3), batches[0], budget="min", max_extra_cost=share)
        steps.append(twins.train(batches).step)
        assert measured_peak(partial(twins.step, *batches[0])) <= twins.step.schedule.peak * 1.005
    none, some, most = steps
    assert none.extra_cost == 0 < some.extra_cost <= 0.05 < most.extra_cost
    assert none.schedule.peak > some.schedule.peak > most.schedule.peak
    with pytest.raises(BudgetError):
        Twins(Transformer(32, 3), batches[0], budget=most.schedule.peak, max_extra_cost="5%")


def test_ample_budget_recomputes_nothing():
    assert Twins(mlp(), rows()[0], budget="1GiB").step.extra_cost == 0


def test_missed_budget_names_a_peak_that_can_be_met():
    model, (batch,) = Transformer(16, 1), texts(1)
    with pytest.raises(BudgetError, match="kB: the lowest peak reached is") as refusal:
        train_step(model, adamw(model), cross_entropy, batch, 1000)
    step = Twins(model, batch, compare=assert_close, budget=refusal.value.peak).train([batch]).step
    assert step.schedule.peak <= refusal.value.peak


def test_named_peak_is_met_where_the_search_for_it_misses():
    model = nn.ParameterList([torch.randn(10, 10), torch.randn(10, 10)])
    arguments = model, sgd(model), lambda m: torch.hypot(m[0] * 2, m[1] * 2).sin().sum(), ()
    peak = lowest_peak(*arguments)
    assert train_step(*arguments, peak).schedule.peak <= peak


def test_seven_billion_parameters_are_planned_without_their_memory():
    transformers = pytest.importorskip("transformers")
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig()).bfloat16()
        tokens = torch.zeros(1, 512, dtype=torch.long)
    step = train_step(model, adamw(model), lambda m, x: m(x, labels=x).loss, tokens)
    assert step.state_size == pytest.approx(3 * 2 * 6.74e9, rel=0.001)
    assert 2e9 < step.schedule.peak < step.schedule.given_peak / 3
    assert all(param.is_meta for param in model.parameters())
    with pytest.raises(LinearizeError, match="hold no data"):
        step(tokens)


@pytest.mark.parametrize("place", [lambda: torch.device("meta"), FakeTensorMode])
def test_plan_without_data_is_the_plan_with_it(place):
    def plan(**options):
        model = ResNet(8, 2, 10)
        return train_step(model, adamw(model), cross_entropy, images(1)[0], **options).schedule.peak

    with place() as context:
        peak = plan(device="cpu") if isinstance(context, torch.device) else plan()
    assert peak == plan()


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.SGD, torch.optim.Adafactor])
def test_state_size_counts_what_the_optimizer_will_make(kind):
    with torch.device("meta"):
        model = mlp()
    planned = train_step(model, kind(model.parameters()), cross_entropy, rows()[0], device="cpu")
    twins = Twins(mlp(), rows()[0], optimizer=lambda m: kind(m.parameters())).train(rows(1))
    states = [t for state in twins.optimizers[1].state.values() for t in state.values()]
    held = sum(t.nbytes for t in (*twins.models[1].state_dict().values(), *states))
    assert planned.state_size == twins.step.state_size == held


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_absent_device_is_refused():
    with torch.device("meta"):
        model = mlp()
    with pytest.raises(TraceError, match="for cuda without such a device"):
        train_step(model, adamw(model), cross_entropy, rows()[0], device="cuda")


def test_budget_matches_eager_on_the_fastest_device():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    batches = [tuple(t.to(device) for t in batch) for batch in texts(size=8)]
    results = []
    for ours in (False, True):
        torch.manual_seed(0)
        twins = Twins(Transformer(32, 4).to(device), batches[0], optimizer=sgd, budget="60%")
        losses = [(twins.step if ours else twins.eager)(*batch) for batch in batches]
        results.append((losses, twins.models[ours].state_dict()))
    torch.testing.assert_close(*results)


def repeated_peaks(step, *batch):
    step(*batch)  # makes the optimizer's state
    return [measured_peak(lambda: step(*batch)) for _ in range(3)]


@torch.library.custom_op("linearize_tests::wasteful", mutates_args=())
def wasteful(x: torch.Tensor) -> torch.Tensor:
    return x.repeat(9, 1, 1).mean(0)


wasteful.register_fake(torch.empty_like)
wasteful.register_autograd(lambda _, grad: grad)
CHUNKS = nn.LinearCrossEntropyOptions(batch_chunk_size=128, chunking_method=None)
LOSSES = {
    "fused": lambda m, x, y: F.linear_cross_entropy(x, m.weight, y, options=CHUNKS),
    "custom op": lambda m, x, y: wasteful(m(x)).sum(),
    "random": lambda m, x, y: (z := m(x).softmax(1)).gather(1, z.multinomial(3)).sum(),
    "mask": lambda m, x, y: m(x).index_put_([x @ m.weight.T > -99], x[0, 0]).sum(),
    "gather": lambda m, x, y: m(x).gather(1, y[:, None]).sum(),
    "index": lambda m, x, y: m(x)[y].sum(),
    "top": lambda m, x, y: m(x).topk(5)[0].sum(),
    "fan": lambda m, x, y: ((z := m(x)) * 2).sum() + (z * 3).sum() + (z * 4).mean(),
}


@pytest.mark.parametrize("name", LOSSES)
def test_every_run_takes_the_predicted_memory_and_no_more_than_eager(name):
    batch = torch.randn(256, 8), torch.randint(256, (256,))
    twins = Twins(nn.Linear(8, 512), batch, LOSSES[name], sgd).train([batch])
    eager = measured_peak(lambda: twins.eager(*batch))
    for peak in repeated_peaks(twins.step, *batch):
        assert peak == pytest.approx(twins.step.schedule.peak, rel=0.005)
        assert peak <= eager


def test_budget_below_the_workspace_of_one_op_is_refused():
    model, x = nn.Linear(8, 512), torch.randn(256, 8)
    assert lowest_peak(model, sgd(model), LOSSES["custom op"], (x, None)) > 10 * model(x).nbytes


@pytest.mark.parametrize("name", ["llama", "bert"])
def test_attention_mask_is_skipped_as_in_eager_or_else_held_once(name):
    model, (x, _) = hugging_face(name, layers=3).eval(), texts(1, 2, 256)[0]
    full, padded = torch.ones_like(x), (torch.arange(256) < torch.tensor([[256], [99]])).long()

    def loss_fn(model, mask):
        return model(x, attention_mask=mask, labels=x, use_cache=False).loss

    twins, dense = Twins(model, full, loss_fn, sgd), 2 * 256 * 256 * 4
    for mask, saving in ((full, 0), (padded, 2 * dense), (full, 0), (padded.flip(0), 2 * dense)):
        eager, ours = peaks(twins, [mask])
        assert ours <= min(eager - saving, twins.step.schedule.peak * 1.005)
    twins.check()
    assert twins.step.traces == 2


def test_sharing_values_does_not_undo_the_users_checkpoints():
    (batch,) = texts(1, 8, 64)
    model = Transformer(32, 4, dropout=0)
    model.checkpointed = True
    eager, ours = peaks(Twins(model, batch, optimizer=sgd), batch)
    assert ours <= eager
