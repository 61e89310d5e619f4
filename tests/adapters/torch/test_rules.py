"""Every cutting rule, along each of its labels, gives what the real kernel gives for the whole."""

import random
from functools import cache
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch.fx import map_arg

from linearize.adapters.torch import _compat
from linearize.adapters.torch.capture.structure import Contents
from linearize.adapters.torch.capture.trace import CallTracer, Ending
from linearize.adapters.torch.codegen import function_for
from linearize.adapters.torch.lengths import SymbolSizes
from linearize.adapters.torch.memory.kernels import Kernels
from linearize.adapters.torch.rewrite.builder import build
from linearize.adapters.torch.rewrite.dataflow import AtenDataflow
from linearize.adapters.torch.rewrite.lowering import TorchLowering
from linearize.adapters.torch.rewrite.rules import RULES, name_of
from linearize.fitting.split.parts import Section
from linearize.fitting.split.regions import _labels
from linearize.fitting.split.translation import to_graph, to_stretch
from tests.adapters.torch.twins import from_seed
from tests.cutting import random_cuts, steps_with

aten = torch.ops.aten
CUBE, IMAGES = (4, 5, 6), (3, 4, 9, 8)


def indices(x, count):
    return (x.detach().abs() * 1000).long() % count


def attention(q, k, v, mask=None, **options):
    return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True, **options)


def in_place(x):
    y = x * 2
    return y.masked_fill_(x > 1, 3).add_(1) + (x * 3).detach().zero_() + (x * 4).fill_(2).copy_(x)


def constants(x):
    made = torch.full(CUBE, 2.0) + torch.ones(CUBE) + torch.zeros(CUBE) + torch.ones_like(x)
    return (x * made * torch.full_like(x, 3)).double().clone()


def each(*functions):
    return lambda *xs: [function(*xs) for function in functions]


def losses(reduction):
    functions = F.mse_loss, F.smooth_l1_loss, F.huber_loss, F.soft_margin_loss
    functions += F.binary_cross_entropy, F.binary_cross_entropy_with_logits
    return lambda x, y: [
        f(x.sigmoid(), y.detach().sigmoid(), reduction=reduction) for f in functions
    ]


# A function, and the shapes of its arguments. Its backward pass is cut too.
SAMPLES = {
    "broadcasting": (lambda x, y: [x * y, torch.max(x, y), y.expand(CUBE) - x], CUBE, (5, 1)),
    "writes": (in_place, CUBE),
    "constants": (constants, CUBE),
    "activations": (
        each(
            F.gelu, F.hardswish, F.hardsigmoid, F.hardtanh, F.elu, F.leaky_relu, F.mish, F.softplus
        ),
        (4, 5),
    ),
    "dropout": (lambda x: torch.native_dropout(x, 0.5, True)[0], CUBE),
    **{f"{kind} losses": (losses(kind), (4, 5), (4, 5)) for kind in ("mean", "sum", "none")},
    "views": (
        lambda x: [x.permute(2, 0, 1) * 2, x.transpose(0, -1)[1].t() * 2, x[:, 1:3] * 2],
        CUBE,
    ),
    "shifts": (lambda x: [x[:, 1:] * 2, x[:, :-2] * 2], (2, 19)),
    "reshapes": (lambda x, w: (x.flatten(0, 1) @ w).view(4, 5, 2, 3).tanh(), CUBE, (6, 6)),
    "joins": (lambda x, y: [torch.cat([x, y], 1), torch.stack([x, y], -2)], CUBE, CUBE),
    "pads": (lambda x: [F.pad(x, (0, 0, 1, 2), value=3), x.tril(), x.triu(1)], CUBE),
    "sums": (lambda x: [x.sum(), x.sum(1), x.mean(), x.mean((0, -1), keepdim=True)], CUBE),
    "extremes": (lambda x: [x.amax(1), x.amin(-1, True), x.argmax(0)], CUBE),
    "places": (lambda x: [(x > 1).any(1), (x > -1).all(2), *x.max(1), *x.min(0)], CUBE),
    "norms": (lambda x: [x.logsumexp(1), x.norm(dim=2)], CUBE),
    "variances": (lambda x: [x.var(1), *torch.var_mean(x, 0)], CUBE),
    "rows": (
        lambda x: [
            *(x.softmax(1), x.log_softmax(-1), aten._safe_softmax(x, 0), x.cumsum(1)),
            *(*x.topk(2), F.glu(x)),
        ],
        CUBE,
    ),
    "indexing": (
        lambda x, y: [x.gather(1, indices(y, 5)), x.scatter(2, indices(y[..., :1], 6), y[..., :1])],
        *(CUBE, (4, 3, 6)),
    ),
    "products": (
        lambda x, y, b: [x @ y, torch.baddbmm(b, x, y), torch.addmm(b, x[0], y[0], beta=2)],
        *(CUBE, (4, 6, 3), (3,)),
    ),
    "embedding": (lambda w, x: F.embedding(indices(x, 7), w, padding_idx=2), (7, 3), (4, 5)),
    "likelihood": (
        lambda x, y: [
            F.nll_loss(x[..., 0, 0], indices(y[:, 0, 0], 4), ignore_index=1),
            F.nll_loss(x, indices(y, 4), torch.arange(4.0), reduction="sum"),
        ],
        *(IMAGES, (3, 9, 8)),
    ),
    "layer norm": (lambda x, w, b: F.layer_norm(x, (6,), w, b), CUBE, (6,), (6,)),
    "group norm": (lambda x, w, b: F.group_norm(x, 2, w, b), IMAGES, (4,), (4,)),
    "batch norm": (lambda x, m: F.batch_norm(x, m.detach(), m.detach().exp()), IMAGES, (4,)),
    "attention": (
        lambda q, k, v, m: [attention(q, k, v, is_causal=True), attention(q, k, v, m.detach())],
        *((2, 4, 5, 8), (2, 2, 5, 8), (2, 2, 5, 8), (2, 1, 5, 5)),
    ),
    "convolutions": (
        lambda x, w, b: [
            *(F.conv2d(x, w, b, 2, 1), F.conv2d(x, w[:, :2], b, 1, (2, 0), (2, 1), 2)),
            F.conv_transpose2d(x, w, b, 2),
        ],
        *(IMAGES, (4, 4, 3, 2), (4,)),
    ),
    "pools": (lambda x: [F.avg_pool2d(x, 3, 2, 1, False, False), F.max_pool2d(x, 2)], IMAGES),
    "upsampling": (
        lambda x: [F.interpolate(x, None, 2), F.interpolate(x, (11, 5), mode="bilinear")],
        IMAGES,
    ),
}


def with_gradients(results, inputs):
    results = [results] if torch.is_tensor(results) else results
    loss = sum(result.sin().sum() for result in results if result.requires_grad)
    gradients = torch.autograd.grad(loss, inputs, allow_unused=True)
    return [*results, *(gradient for gradient in gradients if gradient is not None)]


class BothPasses(CallTracer):
    def conclude(self, forward, changes):
        results = with_gradients(forward.result, forward.arguments.tensors)
        return lambda: Ending([*map(forward.tracer.node_of, results)])


@cache
def traced(name):
    function, *shapes = SAMPLES[name]
    inputs, kernels = [torch.randn(shape, requires_grad=True) for shape in shapes], Kernels()
    tracer = BothPasses(torch.nn.Module(), lambda _, *xs: function(*xs), kernels, splits=True)
    trace = tracer.trace(Contents((inputs, {})), ())
    return inputs, trace.outside, AtenDataflow(trace.program, SymbolSizes()), kernels


def single_ops(flow):
    """Yield a section for each label of each distinct call, with the rules on which it rests."""
    stretch, seen = to_stretch(flow.graph, flow.graph.frozen().given), set()
    for at, step in enumerate(stretch.steps):
        call = flow.calls[step.op.name]
        arguments = map_arg((call.node.args, call.node.kwargs), lambda n: flow.program[n].specs)
        names = {name_of(v.target) for operand in call.operands for v in operand.views}
        for label in _labels(step):
            section = Section(stretch, {at: label}, TorchLowering.of(flow))
            kind = repr((call.node.target, arguments, step.op.axes, label))
            is_ours = step.op.type in ("sin", "cos", "neg")  # it is from `with_gradients`
            if section.most_parts > 1 and kind not in seen and not is_ours:
                seen.add(kind)
                yield section, {name_of(call.node.target), *names}


def cuts(flow):
    """Yield each op cut alone, and then random cuts of several ops, one inside another."""
    for section, _ in single_ops(flow):
        for edges in section.edge_choices:
            if steps := steps_with(section, min(section.most_parts, 3), edges):
                yield to_graph(flow.graph, steps, section.lowering)
    for seed in range(2):
        yield random_cuts(flow.graph, TorchLowering.of(flow), random.Random(seed), 3)


@pytest.mark.parametrize("name", SAMPLES)
def test_parts_give_what_the_whole_does(name):
    inputs, outside, flow, kernels = traced(name)
    expected = with_gradients(from_seed(SAMPLES[name][0], *inputs), inputs)
    for cut in cuts(flow):
        fitted = SimpleNamespace(**{**vars(cut), "order": [*cut.graph.ops]})
        run = function_for(build(flow, fitted, kernels))
        with _compat.as_planned():
            actual = from_seed(run, SymbolSizes(), None, *(t.detach() for t in (*inputs, *outside)))
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def test_every_rule_has_a_sample():
    used = {rule for name in SAMPLES for _, rules in single_ops(traced(name)[2]) for rule in rules}
    assert RULES.keys() - used == set()
