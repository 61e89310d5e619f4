"""What CUDA's allocator and generator see of a step. These look at no value of a tensor."""

import pytest
import torch
from torch import nn

from benchmarks.torch_models import Transformer, cross_entropy, measured_peak
from linearize.adapters.torch import TraceError, limit_memory, train_step
from tests.adapters.torch.twins import adamw, texts

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


def allocated_peak(step, *batch):
    return measured_peak(lambda: step(*batch), "cuda")


@pytest.mark.parametrize("options", [{"budget": "60%"}, {"clip_grad_norm": 1}], ids=str)
@pytest.mark.parametrize(("width", "size", "length"), [(16, 1, 8), (64, 3, 1000), (384, 5, 333)])
def test_every_run_stays_within_the_prediction(width, size, length, options):
    model, batch = Transformer(width, 4).cuda(), [t.cuda() for t in texts(1, size, length)[0]]
    step = train_step(model, adamw(model), cross_entropy, batch, **options)
    step(*batch)
    for _ in range(3):
        assert 0.85 <= allocated_peak(step, *batch) / step.schedule.peak <= 1


def test_a_limited_model_keeps_its_budget_at_every_length():
    model = limit_memory(Transformer(256, 2).cuda(), budget := 90_000_000)
    for length in (300, 512, 77, 400):
        model.zero_grad()
        tokens = texts(1, 8, length)[0][0].cuda()
        model(tokens).sum().backward()
        model.zero_grad()
        assert allocated_peak(lambda x: model(x).sum().backward(), tokens) <= budget
    assert model.memory_limit.fit and model.memory_limit.traces <= 3


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_recurrent_layer_and_tensor_learning_rate_run(kind):
    with torch.backends.cudnn.flags(enabled=False):
        model, x = kind(8, 8, 2, dropout=0.1).cuda(), torch.zeros(3, 4, 8).cuda()
    optimizer = torch.optim.Adam(model.parameters(), torch.tensor(0.01))
    train_step(model, optimizer, lambda m, x: m(x)[0].sum(), x)(x)
    assert len(optimizer.state) == 8 and torch.backends.cudnn.enabled


@pytest.mark.parametrize("reseed", [torch.manual_seed, torch.cuda.manual_seed])
def test_planning_leaves_the_generator_alone(reseed):
    model, batch = Transformer(16, 1).cuda(), [t.cuda() for t in texts()[0]]
    state = torch.cuda.get_rng_state()
    train_step(model, adamw(model), cross_entropy, batch)
    for seed in (0, 5):
        with pytest.raises(TraceError, match="manual_seed"):
            train_step(
                model, adamw(model), lambda m, x, s: (reseed(s), m(x).sum())[1], (batch[0], seed)
            )
    assert torch.equal(torch.cuda.get_rng_state(), state)
