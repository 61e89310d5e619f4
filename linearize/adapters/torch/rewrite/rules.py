"""How each ATen op can be cut, in the labels of `linearize.graph.axes`.

A rule is given the op's arguments by name, with specs for tensors, and the spec of its first
result. It gives a term for each argument that can be cut, and under "result" one for the result or
a list for several. An op with no rule is never cut, which is always correct. An op that couples
rows, such as batch norm in training, has no label for those dimensions.
"""

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import fx

from linearize.adapters._axes import broadcast, lettered, reduced
from linearize.adapters.torch import ops
from linearize.adapters.torch._compat import OpOverload, schema
from linearize.adapters.torch.program import Program, nodes_in
from linearize.adapters.torch.specs import TensorSpec, filled
from linearize.graph.axes import Window

aten = torch.ops.aten

Labels = dict[str, Any]
RULES: dict[str, Callable[[Any, TensorSpec], Labels | None]] = {}  # by the op's name
# They take the mean of an elementwise function, or else the sum or no reduction.
LOSSES = "mse_loss", "smooth_l1_loss", "huber_loss", "soft_margin_loss", "binary_cross_entropy"


class Labelled(NamedTuple):
    """A term for each node among the arguments, in order, and for each result by its index."""

    inputs: list[str]
    outputs: Mapping[tuple[int, ...], str]
    windows: tuple[Window, ...] = ()


def name_of(target: Any) -> str:
    """Return the name under which an ATen op has its rule. Working in place changes no rule."""
    if not isinstance(target, OpOverload):
        return "filled" if target is filled else ""
    name = target.overloadpacket.__name__ if target.namespace == "aten" else ""
    return name if name.endswith("__") else name.removesuffix("_")


def is_reshape(target: Any) -> bool:
    """These keep their elements in order, so `factors` alone says how they can be cut."""
    names = "view", "_unsafe_view", "squeeze", "unsqueeze"
    return name_of(target) in names and target is not aten.view.dtype


def labelled(program: Program, node: fx.Node) -> Labelled | None:
    """Return the terms of a node's tensors, or None if it has no rule."""
    op, info = node.target, program[node]
    is_pointwise = torch.Tag.pointwise in getattr(op, "tags", ())
    rule = RULES.get(name := name_of(op), _pointwise if is_pointwise and name else None)
    if rule is None or info.effect:
        return None
    given = {} if op is filled else ops.named(op, node.args, node.kwargs)
    if any(a.is_out for a in _parameters(op)):
        return None
    arguments = {a.name: a.default_value for a in _parameters(op)} | given
    specs = dict(fx.map_arg(arguments, lambda arg: program[arg].specs.get(())))
    first = next(iter(info.specs.values()), specs.get("self"))
    if first is None or (labels := rule(SimpleNamespace(**specs), first)) is None:
        return None
    inputs = list[str]()
    for key, value in given.items():
        terms, count = labels.get(key, ""), len(nodes_in([value]))
        inputs += [terms] * count if isinstance(terms, str) else terms
    out = labels["result"]
    outputs = {index: out if isinstance(out, str) else out[index[0]] for index in info.specs}
    return Labelled(inputs, outputs, labels.get("windows", ()))


def _parameters(op: Any) -> list[Any]:
    return [] if op is filled else schema(op).arguments


def _rule(*names: str) -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def _term(spec: TensorSpec, *whole: int) -> str:
    rank = len(spec.shape)
    return lettered(rank, [dim % rank for dim in whole] if rank else ())


def _spread(a: Any, shape: TensorSpec, term: str, *names: str) -> Labels:
    """Return the terms of the named arguments, or of all, which are broadcast to `shape`."""
    return {
        name: broadcast(spec.lengths, shape.lengths, term)
        for name, spec in vars(a).items()
        if isinstance(spec, TensorSpec) and (name in names or not names)
    }


@_rule(
    *("_to_copy", "alias", "clone", "copy", "expand", "fill", "filled", "full", "full_like"),
    *("masked_fill", "ones", "zero", "zeros", "native_dropout_backward", "gelu_backward"),
    *("hardswish", "hardswish_backward", "hardsigmoid_backward", "hardtanh_backward"),
    *("elu_backward", "leaky_relu_backward", "mish_backward", "softplus_backward"),
)
def _pointwise(a: Any, result: TensorSpec) -> Labels:
    return _spread(a, result, term := _term(result)) | {"result": term}


@_rule(*LOSSES, "binary_cross_entropy_with_logits")
def _loss(a: Any, _: TensorSpec) -> Labels | None:
    if a.self.lengths != a.target.lengths:
        return None
    term = _term(a.self)
    return _spread(a, a.self, term) | {"result": term * (a.reduction == ops.NO_REDUCTION)}


@_rule(*(f"{name}_backward" for name in LOSSES))
def _loss_backward(a: Any, result: TensorSpec) -> Labels | None:
    return _pointwise(a, result) if a.self.lengths == a.target.lengths else None


@_rule("t", "transpose", "permute")
def _permute(a: Any, _: TensorSpec) -> Labels:
    term = _term(a.self)
    dims = [*getattr(a, "dims", range(len(term)))]
    if not hasattr(a, "dims") and len(term) > 1:
        first, second = getattr(a, "dim0", 0), getattr(a, "dim1", 1)
        dims[first], dims[second] = dims[second], dims[first]
    return {"self": term, "result": "".join(term[dim] for dim in dims)}


@_rule("select")
def _select(a: Any, _: TensorSpec) -> Labels:
    term = _term(a.self, a.dim)
    return {"self": term, "result": reduced(term, [a.dim % len(term)], keep=False)}


@_rule("select_backward")
def _select_backward(a: Any, result: TensorSpec) -> Labels:
    term = _term(result, a.dim)
    return {"grad_output": reduced(term, [a.dim % len(term)], keep=False), "result": term}


@_rule("slice")
def _slice(a: Any, result: TensorSpec) -> Labels:
    return _shifted(a, "self", a.self, result, -1)


@_rule("slice_backward")
def _slice_backward(a: Any, result: TensorSpec) -> Labels:
    return _shifted(a, "grad_output", result, a.grad_output, 1)


def _shifted(a: Any, name: str, long: TensorSpec, short: TensorSpec, sign: int) -> Labels:
    """A slice that drops a few positions, as `logits[:, :-1]` does, is a window of size 1."""
    term, lengths = _term(long), (long.lengths[a.dim], short.lengths[a.dim], a.start or 0)
    if lengths[0] == lengths[1]:
        return {name: term, "result": term}
    if a.step != 1 or not all(type(n) is int for n in lengths) or lengths[1] * 8 < lengths[0] * 7:
        return dict.fromkeys((name, "result"), _term(long, a.dim))
    window = Window(term[a.dim], 1, 1, sign * (lengths[2] % lengths[0]))
    return {name: term, "result": term, "windows": (window,)}


@_rule("cat")
def _concatenate(a: Any, result: TensorSpec) -> Labels:
    term = _term(result, a.dim)
    return {"tensors": [term * (len(t.shape) == len(term)) for t in a.tensors], "result": term}


@_rule("stack")
def _stack(a: Any, result: TensorSpec) -> Labels:
    term = _term(result, a.dim)
    return {"tensors": reduced(term, [a.dim % len(term)], keep=False), "result": term}


@_rule("constant_pad_nd")
def _pad(a: Any, result: TensorSpec) -> Labels:
    padded = [-1 - at // 2 for at, width in enumerate(a.pad) if width != 0]
    return dict.fromkeys(("self", "result"), _term(result, *padded))


@_rule("tril", "triu")
def _triangle(a: Any, result: TensorSpec) -> Labels:
    return dict.fromkeys(("self", "result"), _term(result, -1, -2))


def _reduced_dims(a: Any) -> list[int]:
    dims, rank = getattr(a, "dim", None), len(a.self.shape)
    dims = [dims] if isinstance(dims, int) else dims or range(rank)
    return [dim % rank for dim in dims] if rank else []


@_rule("sum", "mean")
def _sum(a: Any, _: TensorSpec) -> Labels:
    term = _term(a.self)
    return {"self": term, "result": reduced(term, _reduced_dims(a), getattr(a, "keepdim", False))}


@_rule("amax", "amin", "argmax", "logsumexp", "linalg_vector_norm", "var", "var_mean", "any", "all")
def _reduction(a: Any, _: TensorSpec) -> Labels:
    term = _term(a.self, *(dims := _reduced_dims(a)))
    return {"self": term, "result": reduced(term, dims, getattr(a, "keepdim", False))}


@_rule("max", "min")
def _extreme(a: Any, result: TensorSpec) -> Labels:
    return _pointwise(a, result) if hasattr(a, "other") else _reduction(a, result)


@_rule(
    *("_softmax", "_log_softmax", "_safe_softmax", "cumsum", "topk", "glu", "glu_backward"),
    *("_softmax_backward_data", "_log_softmax_backward_data"),
)
def _along_rows(a: Any, result: TensorSpec) -> Labels:
    tensors = (name for name, value in vars(a).items() if isinstance(value, TensorSpec))
    return dict.fromkeys((*tensors, "result"), _term(result, a.dim))


@_rule("gather", "scatter", "scatter_add")
def _by_index(a: Any, result: TensorSpec) -> Labels | None:
    tensors = {name: value for name, value in vars(a).items() if isinstance(value, TensorSpec)}
    if len({len(spec.shape) for spec in tensors.values()}) > 1:
        return None
    lengths = zip(*(spec.lengths for spec in tensors.values()), strict=True)
    unequal = [dim for dim, each in enumerate(lengths) if len(set(each)) > 1]
    return dict.fromkeys((*tensors, "result"), _term(result, a.dim, *unequal))


@_rule("mm")
def _product(*_: Any) -> Labels:
    return {"self": "mk", "mat2": "kn", "result": "mn"}


@_rule("bmm")
def _batched_product(*_: Any) -> Labels:
    return {"self": "bmk", "mat2": "bkn", "result": "bmn"}


@_rule("addmm")
def _product_with_bias(a: Any, result: TensorSpec) -> Labels:
    """A cut of the inner dimension would add the bias once for each part."""
    return _spread(a, result, "mn", "self") | {"mat1": "m_", "mat2": "_n", "result": "mn"}


@_rule("baddbmm")
def _batched_product_with_bias(a: Any, result: TensorSpec) -> Labels:
    return _spread(a, result, "bmn", "self") | {"batch1": "bm_", "batch2": "b_n", "result": "bmn"}


@_rule("embedding")
def _embedding(a: Any, _: TensorSpec) -> Labels:
    return {"indices": (term := _term(a.indices)), "result": f"{term}_"}


@_rule("embedding_dense_backward")
def _embedding_backward(a: Any, _: TensorSpec) -> Labels | None:
    term = _term(a.indices)
    labels = {"grad_output": f"{term}_", "indices": term, "result": ""}
    return None if a.scale_grad_by_freq else labels


@_rule("nll_loss_forward", "nll_loss2d_forward")
def _likelihood(a: Any, _: TensorSpec) -> Labels | None:
    """The tracer leaves no reduction here. The second result is then 0."""
    if a.reduction != ops.NO_REDUCTION or len(a.self.shape) < 2:
        return None
    rows = (term := _term(a.self, 1)).replace("_", "")
    return {"self": term, "target": rows, "result": [rows, ""]}


@_rule("nll_loss_backward", "nll_loss2d_backward")
def _likelihood_backward(a: Any, result: TensorSpec) -> Labels | None:
    if len(result.shape) < 2:
        return None
    rows = (term := _term(result, 1)).replace("_", "")
    seed = rows * (a.reduction == ops.NO_REDUCTION)
    return {"grad_output": seed, "self": term, "target": rows, "result": term}


@_rule("native_layer_norm", "native_layer_norm_backward")
def _layer_norm(a: Any, _: TensorSpec) -> Labels:
    term = _term(a.input, *range(-len(a.normalized_shape), 0))
    labels: Labels = dict.fromkeys(("input", "grad_out", "mean", "rstd"), term)
    return labels | {"result": [term, "", ""] if hasattr(a, "grad_out") else term}


@_rule("native_group_norm", "native_group_norm_backward")
def _group_norm(a: Any, result: TensorSpec) -> Labels | None:
    if result.lengths != a.input.lengths:  # a part reads its count of rows off the first result
        return None
    term = "n".ljust(len(a.input.shape), "_")
    rest = "" if hasattr(a, "grad_out") else "n_"
    return {
        "input": term,
        "grad_out": term,
        "mean": "n_",
        "rstd": "n_",
        "result": [term, rest, rest],
    }


@_rule("native_batch_norm")
def _batch_norm(a: Any, result: TensorSpec) -> Labels | None:
    term = _term(result, 1)
    return None if a.training else {"input": term, "result": [term, "", ""]}


@_rule(
    "_scaled_dot_product_flash_attention_for_cpu",
    "_scaled_dot_product_flash_attention_for_cpu_backward",
)
def _attention(a: Any, _: TensorSpec) -> Labels | None:
    """Fewer heads for keys and values are cut in proportion."""
    backward = hasattr(a, "grad_out")
    if a.dropout_p or a.key.lengths[0] != a.query.lengths[0]:
        return None
    rows = "bh__" if backward or a.is_causal else "bhq_"
    labels: Labels = {"query": rows, "grad_out": rows, "out": rows, "logsumexp": rows[:3]}
    labels |= {"key": "bh__", "value": "bh__"} | _spread(a, a.query, rows, "attn_mask")
    return labels | {"result": "bh__" if backward else [rows, rows[:3]]}


@_rule("convolution")
def _convolution(a: Any, result: TensorSpec) -> Labels:
    if a.transposed:
        return dict.fromkeys(("input", "result"), "n".ljust(len(result.shape), "_"))
    pixels, own = "xyz"[: len(result.shape) - 2], "o" if a.groups == 1 else "_"
    labels: Labels = {"input": f"n_{pixels}", "weight": own.ljust(len(result.shape), "_")}
    windows = _windows(pixels, a.weight.shape[2:], a.stride, a.padding, a.dilation)
    return labels | {"bias": own, "result": f"n{own}{pixels}", "windows": windows}


@_rule("convolution_backward")
def _convolution_backward(a: Any, _: TensorSpec) -> Labels:
    term = "n".ljust(len(a.input.shape), "_")
    return {"grad_output": term, "input": term, "result": [term, "", ""]}


@_rule("avg_pool2d")
def _average_pool(a: Any, result: TensorSpec) -> Labels:
    term = "nchw"[-len(result.shape) :]
    windows = _windows("hw", a.kernel_size, a.stride or a.kernel_size, a.padding, [1])
    return {"self": term, "result": term, "windows": windows}


@_rule("upsample_nearest2d")
def _upsample(a: Any, result: TensorSpec) -> Labels:
    """Repeating each pixel a whole number of times is a cut in proportion."""
    pairs = zip("hw", a.self.shape[2:], result.shape[2:], (a.scales_h, a.scales_w), strict=True)
    pixels = (
        label if new % old == 0 and scale in (None, new // old) else "_"
        for label, old, new, scale in pairs
    )
    return dict.fromkeys(("self", "result"), f"nc{''.join(pixels)}")


@_rule(
    *("max_pool2d_with_indices", "max_pool2d_with_indices_backward", "avg_pool2d_backward"),
    *("upsample_bilinear2d", "upsample_bilinear2d_backward", "upsample_nearest2d_backward"),
)
def _by_image(a: Any, result: TensorSpec) -> Labels:
    tensors = (name for name, value in vars(a).items() if isinstance(value, TensorSpec))
    return dict.fromkeys((*tensors, "result"), _term(result, -1, -2))


def _windows(labels: str, *options: Any) -> tuple[Window, ...]:
    """Each of size, stride, padding and dilation has a number for each label, or one for all."""
    numbers = ([*each] * (len(labels) // len(each)) for each in options)
    return tuple(
        Window(label, (size - 1) * dilation + 1, stride, padding)
        for label, size, stride, padding, dilation in zip(labels, *numbers, strict=True)
    )
