"""A step whose ops are cut into parts trains as eager mode does, within its budget."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.torch_models import ResNet, measured_peak
from linearize.adapters.torch import reorder, train_step
from linearize.fitting.split import cuts_of
from tests.adapters.torch.twins import Twins, assert_close, hugging_face, images, sgd

WORDS = 2000


class Head(nn.Module):
    """The smallest model whose logits set the peak."""

    def __init__(self, tied=False, dropout=0.0):
        super().__init__()
        self.words, self.head = nn.Embedding(WORDS, 8, padding_idx=1), nn.Linear(8, WORDS)
        self.body = nn.Sequential(nn.Linear(8, 8), nn.Dropout(dropout), nn.LayerNorm(8))
        if tied:
            self.head.weight = self.words.weight

    def forward(self, tokens):
        return self.head(self.body(self.words(tokens)))


def labelled(size=3, length=67):
    tokens, labels = torch.randint(WORDS, (2, size, length))
    tokens[:, -3:], labels[0, : length // 2], labels[:, -3:] = 1, -100, -100
    return tokens, labels


def entropy(logits, labels, **options):
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten(), **options)


def plain(model, tokens, labels):
    return entropy(model(tokens), labels)


def under_autocast(model, tokens, labels):
    with torch.autocast("cpu"):
        return entropy(model(tokens).float(), labels)


TEACHER, WEIGHTS = Head().requires_grad_(False), torch.linspace(0.5, 2, WORDS)


def distillation(model, tokens, _):
    target = TEACHER(tokens).log_softmax(-1)
    return F.kl_div(model(tokens).log_softmax(-1), target, reduction="sum", log_target=True) / 200


def preference(model, tokens, labels):
    def score(policy):
        chosen = policy(tokens).log_softmax(-1).gather(-1, labels.clamp(min=0)[..., None])
        return (chosen[..., 0] * (labels >= 0)).sum(1)

    margin = score(model) - score(TEACHER)
    return -F.logsigmoid(0.01 * (margin[:-1] - margin[1:])).mean()


LOSSES = {
    "ignored labels": plain,
    "smoothing": lambda m, x, y: entropy(m(x), y, label_smoothing=0.1),
    "class weights": lambda m, x, y: entropy(m(x), y, weight=WEIGHTS),
    "a given count": lambda m, x, y: entropy(m(x), y, reduction="sum") / (y >= 0).sum(),
    "soft cap": lambda m, x, y: entropy(torch.tanh(m(x) / 2) * 2, y),
    "shifted": lambda m, x, y: entropy(m(x)[:, :-1].contiguous(), y[:, 1:]),
    "distillation": distillation,
    "preference": preference,
}


def trains_alike(model, batches, loss_fn, budget="25%", compare=assert_close):
    twins = Twins(model, batches[0], loss_fn, sgd, compare, budget=budget).train(batches)
    step, batch = twins.step, batches[0]
    assert measured_peak(lambda: step(*batch)) <= (step.plans.budget or step.schedule.peak + 64)
    return twins


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_gives_eagers_results_in_a_quarter_of_the_memory(name):
    batches = [labelled(), labelled()]
    twins = trains_alike(Head(), batches, LOSSES[name])
    assert twins.step.schedule.peak <= measured_peak(lambda: twins.eager(*batches[0])) / 4 * 1.01
    assert "head: " in str(twins.step) and "cut into" in str(twins.step)


def test_tied_weights_and_dropout_with_lengths_that_change():
    batches = [labelled(3, length) for length in (67, 41, 5, 53)]
    assert trains_alike(Head(True, 0.3), batches, plain).step.traces == 2


def test_autocast():
    def compare(actual, expected):
        torch.testing.assert_close(actual, expected, rtol=0.02, atol=2e-3)

    trains_alike(Head(), [labelled()], under_autocast, compare=compare)


def test_batch_norm_keeps_the_statistics_of_the_whole_batch():
    trains_alike(ResNet(4, 1, 10), images(2, 8), lambda m, x, y: F.cross_entropy(m(x), y), "min")


def test_a_contrastive_loss_compares_every_pair():
    def contrast(model, left, right):
        scores = model(left) @ model(right).T
        pairs = torch.arange(len(left))
        return F.cross_entropy(scores, pairs) + F.cross_entropy(scores.T, pairs)

    model = nn.Sequential(nn.Linear(4, 512), nn.Tanh(), nn.Linear(512, 4))
    trains_alike(model, [tuple(torch.randn(2, 150, 4))], contrast, "min")


def test_a_hugging_face_model():
    model, tokens = hugging_face("llama", 1), torch.randint(500, (4, 96))
    step = trains_alike(model, [(tokens,)], lambda m, x: m(x, labels=x).loss, "30%").step
    assert "splitting" in step.fit.means


def test_without_split_nothing_is_cut():
    model = Head()
    step = train_step(model, sgd(model), plain, labelled(), "min", split=False)
    assert not step.fit or not cuts_of(step.fit.op_origins)


def infers_alike(model, budget, *args, **kwargs):
    """Return the results of eager mode and of the plan, and the ratio of their peaks."""
    planned = reorder(model.eval(), args, budget, example_kwargs=copy.deepcopy(kwargs))
    results, peaks = [], []
    for module in (model, planned):
        with torch.no_grad():
            results.append(module(*args, **copy.deepcopy(kwargs)))
            fresh = copy.deepcopy(kwargs)
            peaks.append(measured_peak(lambda m=module, k=fresh: m(*args, **k)))
    assert peaks[1] <= planned.plans.budget
    return *results, peaks[1] / peaks[0]


def test_a_prefill_fills_the_cache_from_which_generation_goes_on():
    cache = pytest.importorskip("transformers").DynamicCache
    model, tokens = hugging_face("llama", 1), torch.randint(500, (1, 250))
    model.model.layers[0].mlp = nn.Sequential(nn.Linear(32, 1024), nn.GELU(), nn.Linear(1024, 32))
    keywords = {"past_key_values": cache(config=model.config), "logits_to_keep": 1}
    expected, actual, ratio = infers_alike(model, "30%", tokens, **keywords)
    following = [
        model(tokens[:, :1], past_key_values=r.past_key_values) for r in (expected, actual)
    ]
    assert_close((actual.logits, following[1].logits), (expected.logits, following[0].logits))
    assert ratio < 0.35


def test_a_vision_transformer():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 256, "num_attention_heads": 2}
    config = transformers.ViTConfig(
        num_hidden_layers=1, image_size=96, patch_size=4, attn_implementation="eager", **sizes
    )
    model = transformers.ViTForImageClassification(config)
    expected, actual, ratio = infers_alike(model, "20%", torch.randn(1, 3, 96, 96))
    assert_close(actual.logits, expected.logits)
    assert ratio < 0.25


def test_an_image_decoder():
    def block():
        return (
            nn.GroupNorm(2, 16),
            nn.SiLU(),
            nn.Upsample(scale_factor=2),
            nn.Conv2d(16, 16, 3, 1, 1),
        )

    model = nn.Sequential(*block(), *block(), nn.SiLU(), nn.Conv2d(16, 3, 3, 1, 1))
    expected, actual, ratio = infers_alike(model, "45%", torch.randn(1, 16, 37, 30))
    assert_close(actual, expected)
    assert ratio < 0.5
