"""A training step beside PyTorch's own ways to save memory: `python -m benchmarks.pytorch CASE`.

Memory is what the profiler records. Each method is timed in turn with eager training.
"""

import argparse
import copy
import functools
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch._inductor.utils import fresh_cache
from torch.utils.flop_counter import FlopCounterMode, sdpa_backward_flop_count, sdpa_flop_count

from benchmarks.torch_models import VOCABULARY, ResNet, Transformer, cross_entropy, measured_peak
from linearize.adapters.torch import train_step

Step = Callable[..., Any]


@dataclass
class Case:
    model: Any
    batch: tuple[Tensor, ...]
    loss_fn: Callable[..., Tensor] = cross_entropy


def transformer(width: int, depth: int, batch: int, length: int) -> Case:
    return Case(Transformer(width, depth), tuple(torch.randint(VOCABULARY, (2, batch, length))))


def resnet() -> Case:
    return Case(ResNet(), (torch.randn(16, 3, 128, 128), torch.randint(1000, (16,))))


def gpt2() -> Case:
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config(use_cache=False)).train()
    return Case(model, (torch.randint(50257, (1, 128)),), lambda m, x: m(x, labels=x).loss)


CASES: dict[str, Callable[[], Case]] = {
    "wide": functools.partial(transformer, 384, 8, 1, 64),
    "deep": functools.partial(transformer, 128, 12, 8, 128),
    "resnet": resnet,
    "gpt2": gpt2,
}


def pytorch_step(case: Case, method: str) -> tuple[Step, list[Any]]:
    """Return a step and its optimizers. A method is like "checkpoint+hooks" or "compile=0.5"."""
    model, loss_fn = copy.deepcopy(case.model), case.loss_fn
    parts = dict(part.partition("=")[::2] for part in method.split("+"))
    if unknown := parts.keys() - {"eager", "checkpoint", "hooks", "compile", "blocks"}:
        raise SystemExit(f"{unknown.pop()!r} is not a method")
    if "checkpoint" in parts:
        model.checkpointed = True
        getattr(model, "gradient_checkpointing_enable", lambda: None)()
    if "compile" in parts:
        torch.compiler.reset()
        torch._functorch.config.activation_memory_budget = float(parts["compile"] or 1)
        if "blocks" in parts:
            for block in model.blocks:
                block.compile()
        else:
            loss_fn = torch.compile(loss_fn)
    params = list(model.parameters())
    groups = [[param] for param in params] if "hooks" in parts else [params]
    optimizers = [torch.optim.AdamW(group) for group in groups]

    def update(optimizer: Any, _: Any = None) -> None:
        optimizer.step()
        optimizer.zero_grad()

    def step(*batch: Tensor) -> None:
        loss_fn(model, *batch).backward()
        if "hooks" not in parts:
            update(optimizers[0])

    for param, optimizer in zip(params, optimizers, strict=True) if "hooks" in parts else ():
        param.register_post_accumulate_grad_hook(functools.partial(update, optimizer))
    return step, optimizers


def our_step(case: Case, budget: int | None) -> tuple[Step, list[Any]]:
    model = copy.deepcopy(case.model)
    optimizer = torch.optim.AdamW(model.parameters())
    return train_step(model, optimizer, case.loss_fn, case.batch, budget), [optimizer]


def held(model: nn.Module, optimizers: list[Any]) -> int:
    state = [t for each in optimizers for own in each.state.values() for t in own.values()]
    return sum(t.nbytes for t in (*model.parameters(), *model.buffers(), *state))


def seconds(function: Callable[[], Any]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def flops(function: Callable[[], Any]) -> int:
    """Count products and convolutions. PyTorch's counter leaves out attention on the CPU."""
    attention = {
        torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: (
            lambda *shapes, **_: sdpa_flop_count(*shapes[:3])
        ),
        torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward: (
            lambda *shapes, **_: sdpa_backward_flop_count(*shapes[:4])
        ),
    }
    with FlopCounterMode(display=False, custom_mapping=attention) as counter:
        function()
    return counter.get_total_flops()


def compare(case: Case, methods: list[str], rounds: int) -> None:
    eager = functools.partial(pytorch_step(case, "eager")[0], *case.batch)
    eager()
    work, peaks = flops(eager), dict[str, Any]()
    print(
        "| method | peak, MB | predicted | total, MB | FLOPs | step, ms | vs eager | planning, s |"
    )
    print("|---" * 8 + "|")
    for method in methods:
        name, _, budget = method.partition("@")
        with fresh_cache():
            start = time.perf_counter()
            if name == "linearize":
                step, optimizers = our_step(case, peaks.get(budget, budget or None))
            else:
                step, optimizers = pytorch_step(case, method)
            run = functools.partial(step, *case.batch)
            if "compile" in name:
                run()
            planning = time.perf_counter() - start
            run()
            peaks[method] = peak = measured_peak(run)
            pairs = [(seconds(run), seconds(eager)) for _ in range(rounds)]
        schedule = getattr(step, "schedule", None)
        cells = (
            method,
            f"{peak / 1e6:.2f}",
            f"{schedule.peak / 1e6:.2f}" if schedule else "",
            f"{(peak + held(case.model, optimizers)) / 1e6:.1f}",
            "" if "compile" in name else f"{flops(run) / work - 1:+.1%}",  # it cannot see in
            f"{1000 * statistics.median(own for own, _ in pairs):.0f}",
            f"{statistics.median(own / its for own, its in pairs):.2f}",
            f"{planning:.1f}" if schedule or "compile" in name else "",
        )
        print("|", " | ".join(cells), "|", flush=True)


def plan_llama(budgets: list[str | None]) -> None:
    """Plan Llama 2 7B in bfloat16 with AdamW, on one sequence of 2,048 tokens."""
    from transformers import LlamaConfig, LlamaForCausalLM

    with torch.device("meta"):
        model = LlamaForCausalLM(LlamaConfig(use_cache=False)).bfloat16()
        tokens = torch.zeros(1, 2048, dtype=torch.long)
    optimizer = torch.optim.AdamW(model.parameters())
    for budget in budgets:
        start = time.perf_counter()
        step = train_step(model, optimizer, lambda m, x: m(x, labels=x).loss, tokens, budget)
        print(
            f"budget {budget}: {step}, {step.state_size / 1e9:.1f} GB of state, "
            f"{step.schedule.given_peak / 1e9:.2f} GB as given, {time.perf_counter() - start:.1f} s"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=[*CASES, "llama"])
    parser.add_argument(
        "methods",
        nargs="*",
        default=["eager", "checkpoint", "hooks", "checkpoint+hooks", "linearize"],
        help="eager, checkpoint, hooks, compile=BUDGET or blocks (compile each apart), joined "
        "by +; linearize; "
        "linearize@SIZE; linearize@METHOD for the peak of an earlier method as the budget",
    )
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    if options.case == "llama":
        plan_llama([None, "4GB", "2GB"])
    else:
        compare(CASES[options.case](), options.methods, options.rounds)


if __name__ == "__main__":
    main()
