"""The PyTorch benchmark's cases, and the ways to train them: PyTorch's own, and ours."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from benchmarks.torch_models import VOCABULARY, ResNet, Transformer, cross_entropy
from linearize.adapters.torch import limit_memory, train_step

Step = Callable[..., Any]
_PARTS = {
    *("eager", "checkpoint", "hooks", "compile", "blocks", "chunks", "linear_cross_entropy"),
    *("auto_chunker", "accumulate", "train_step", "limit_memory"),
}


@dataclass
class Case:
    model: Any
    batch: tuple[Tensor, ...]
    loss_fn: Callable[..., Tensor] = cross_entropy


def language_loss(model: Any, tokens: Tensor) -> Tensor:
    return model(tokens, labels=tokens).loss


def transformer(width: int, depth: int, batch: int, length: int) -> Case:
    return Case(Transformer(width, depth), tuple(torch.randint(VOCABULARY, (2, batch, length))))


def resnet() -> Case:
    return Case(ResNet(), (torch.randn(16, 3, 128, 128), torch.randint(1000, (16,))))


def llama(batch: int, length: int, lora: bool) -> Case:
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"vocab_size": 16_000, "hidden_size": 128, "intermediate_size": 448}
    counts = {"num_hidden_layers": 6, "num_attention_heads": 4, "num_key_value_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(**sizes, **counts, use_cache=False))
    if lora:
        import peft

        peft.inject_adapter_in_model(
            peft.LoraConfig(r=8, target_modules=["q_proj", "v_proj"]), model
        )
    return Case(model.train(), (torch.randint(16_000, (batch, length)),), language_loss)


def gpt2() -> Case:
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained("openai-community/gpt2", use_cache=False)
    return Case(model.train(), (torch.randint(50_257, (2, 512)),), language_loss)


CASES: dict[str, Callable[[], Case]] = {
    "lora": functools.partial(llama, 8, 256, lora=True),
    "full": functools.partial(llama, 1, 2048, lora=False),
    "deep": functools.partial(transformer, 128, 12, 8, 128),
    "wide": functools.partial(transformer, 384, 8, 1, 64),
    "resnet": resnet,
    "gpt2": gpt2,
}


def step_for(case: Case, method: str, budget: Any = None) -> Step:
    """Return a step that trains the case's model.

    A method is like "checkpoint+hooks" or "compile=0.5"; the benchmark's page explains the parts.
    """
    model, parts = case.model, dict(part.partition("=")[::2] for part in method.split("+"))
    if unknown := parts.keys() - _PARTS:
        raise SystemExit(f"{unknown.pop()!r} is not a method")
    params = [param for param in model.parameters() if param.requires_grad]
    groups = [[param] for param in params] if "hooks" in parts else [params]
    optimizers = [torch.optim.AdamW(group) for group in groups]
    loss_fn = case.loss_fn
    if parts.keys() & {"train_step", "limit_memory"}:
        model = torch.compile(model) if "compile" in parts else model
        if "train_step" in parts:
            return train_step(model, optimizers[0], loss_fn, case.batch, budget)
        limit_memory(model, budget)
    else:
        loss_fn = _peers_loss(case, parts)
    count = int(parts.get("accumulate", 1))

    def update(optimizer: Any, _: Any = None) -> None:
        optimizer.step()
        optimizer.zero_grad()

    def step(*batch: Tensor) -> Tensor:
        total = 0
        for rows in zip(*(tensor.chunk(count) for tensor in batch), strict=True):
            (loss := loss_fn(model, *rows) / count).backward()
            total += loss.detach()
        if "hooks" not in parts:
            update(optimizers[0])
        return total

    for param, optimizer in zip(params, optimizers, strict=True) if "hooks" in parts else ():
        param.register_post_accumulate_grad_hook(functools.partial(update, optimizer))
    return step


def _peers_loss(case: Case, parts: Mapping[str, str]) -> Callable[..., Tensor]:
    model, loss_fn = case.model, case.loss_fn
    if "checkpoint" in parts:
        model.checkpointed = True
        getattr(model, "gradient_checkpointing_enable", lambda: None)()
    for name, head in ("chunks", _in_chunks), ("linear_cross_entropy", _linear_cross_entropy):
        if name in parts:
            loss_fn = functools.partial(_with_head, head, int(parts[name]))
    if "auto_chunker" in parts:
        chunker = torch._inductor.config.auto_chunker
        chunker.enable, chunker.num_chunk = True, int(parts["auto_chunker"])
        return functools.partial(_with_head, torch.compile(_whole_head), 1)
    if "compile" in parts:
        torch._functorch.config.activation_memory_budget = float(parts["compile"] or 1)
        if "blocks" not in parts:
            return torch.compile(loss_fn)
        for block in model.blocks:
            block.compile()
    return loss_fn


def _with_head(head: Callable[..., Tensor], count: int, model: Any, tokens: Tensor) -> Tensor:
    """What an expert writes: the model without its head, and then a head with the loss in it."""
    hidden = model.base_model(tokens).last_hidden_state.flatten(0, 1)
    labels = F.pad(tokens[:, 1:], (0, 1), value=-100).flatten()
    return head(hidden, model.lm_head.weight, labels, count)


def _whole_head(hidden: Tensor, weight: Tensor, labels: Tensor, _: int) -> Tensor:
    return F.cross_entropy(F.linear(hidden, weight), labels)


def _in_chunks(hidden: Tensor, weight: Tensor, labels: Tensor, count: int) -> Tensor:
    def loss(rows: Tensor, own: Tensor) -> Tensor:
        return F.cross_entropy(F.linear(rows, weight), own, reduction="sum")

    chunks = zip(hidden.chunk(count), labels.chunk(count), strict=True)
    return (
        sum(checkpoint(loss, *chunk, use_reentrant=False) for chunk in chunks) / (labels >= 0).sum()
    )


def _linear_cross_entropy(hidden: Tensor, weight: Tensor, labels: Tensor, count: int) -> Tensor:
    size = len(labels) // count
    options = torch.nn.LinearCrossEntropyOptions(batch_chunk_size=size, chunking_method=None)
    return F.linear_cross_entropy(hidden, weight, labels, options=options)
