"""A training step beside PyTorch's own ways to save memory: `python -m benchmarks.pytorch CASE`.

Each method runs in a process of its own, with empty caches, and is timed in turn with eager mode.
"""

import argparse
import functools
import multiprocessing
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode, sdpa_backward_flop_count, sdpa_flop_count

from benchmarks.torch_methods import CASES, Step, language_loss, step_for
from benchmarks.torch_models import measured_peak
from linearize.adapters.torch import train_step

aten = torch.ops.aten

_EXPERT, _BY_BLOCK = "checkpoint+chunks=32", "blocks+compile=0+hooks"
_LANGUAGE = [
    *("eager", "checkpoint", _EXPERT, "checkpoint+linear_cross_entropy=32"),
    *("checkpoint+auto_chunker=32", f"train_step@{_EXPERT}", f"limit_memory@{_EXPERT}"),
    "train_step@min",
]
METHODS = {
    "lora": [*_LANGUAGE, "accumulate=8", "train_step@17.4MB"],
    "full": [*_LANGUAGE, "train_step@23.4MB"],
    "deep": [
        *("eager", "checkpoint+hooks", _BY_BLOCK, f"train_step@{_BY_BLOCK}"),
        *(f"train_step+compile@{_BY_BLOCK}", "train_step+compile@25%"),
    ],
    "wide": ["eager", "hooks", "checkpoint+hooks", "train_step", "train_step@checkpoint+hooks"],
    "resnet": ["eager", "checkpoint+hooks", "train_step@checkpoint+hooks"],
    "gpt2": ["eager", "train_step@25%"],
}
_COLUMNS = (
    "method",
    "peak, MB",
    "resident, MB",
    "FLOPs",
    "step, ms",
    "time",
    "planning, s",
    "loss",
)


def seconds(function: Callable[[], Any], device: str) -> float:
    start = time.perf_counter()
    function()
    getattr(torch, device).synchronize()
    return time.perf_counter() - start


def flops(function: Callable[[], Any]) -> int:
    """Count products and convolutions, with the kinds that PyTorch's counter leaves out."""
    attention = aten._scaled_dot_product_flash_attention_for_cpu
    backward = aten._scaled_dot_product_flash_attention_for_cpu_backward
    formulas = {
        attention: lambda *shapes, **_: sdpa_flop_count(*shapes[:3]),
        backward: lambda *shapes, **_: sdpa_backward_flop_count(*shapes[:4]),
        aten.addmm_: lambda _, a, b, **__: 2 * a.numel() * b[-1],
        aten.baddbmm_: lambda _, a, b, **__: 2 * a.numel() * b[-1],
    }
    with FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        function()
    return counter.get_total_flops()


def resident_peak(function: Callable[[], Any]) -> int:
    """Return the most bytes that the whole process holds during a call. It needs Linux."""
    Path("/proc/self/clear_refs").write_text("5")
    function()
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def prepared(name: str, method: str, budget: Any, device: str) -> tuple[Step, float]:
    """Return a step on the case's batch, and the time at which making it began."""
    torch.manual_seed(0)
    case = CASES[name]()
    case.model, case.batch = case.model.to(device), tuple(t.to(device) for t in case.batch)
    start = time.perf_counter()
    return functools.partial(step_for(case, method, budget), *case.batch), start


def measure(name: str, method: str, budget: Any, options: argparse.Namespace) -> tuple[int, Any]:
    """Return the peak and the other cells of a row. The loss is that of the fifth step."""
    torch.set_num_threads(options.threads)
    device = options.device
    run, start = prepared(name, method, budget, device)
    run()
    first = time.perf_counter() - start
    first -= seconds(run, device)
    resident = resident_peak(run)
    peak, loss = measured_peak(run, device), float(run())
    eager, _ = prepared(name, "eager", None, device)
    work = flops(eager)
    pairs = [(seconds(run, device), seconds(eager, device)) for _ in range(options.rounds)]
    is_opaque = any(word in method for word in ("compile", "auto_chunker", "linear_cross"))
    return peak, (
        f"{resident / 1e6:,.0f}",
        "" if is_opaque else f"{flops(run) / work - 1:+.0%}",
        f"{1000 * statistics.median(own for own, _ in pairs):,.0f}",
        f"{statistics.median(own / its for own, its in pairs):.2f}",
        f"{max(first, 0):.0f}",
        f"{loss:.5f}",
    )


def compare(name: str, methods: list[str], options: argparse.Namespace) -> None:
    print(f"\n{name}\n\n| {' | '.join(_COLUMNS)} |\n{'|---' * len(_COLUMNS)}|")
    peaks: dict[str, int] = {}
    for text in methods:
        method, _, budget = text.partition("@")
        spawn = multiprocessing.get_context("spawn")
        with tempfile.TemporaryDirectory() as cache, ProcessPoolExecutor(1, spawn) as process:
            os.environ["TORCH_HOME"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
            arguments = name, method, peaks.get(budget, budget or None), options
            peaks[text], cells = process.submit(measure, *arguments).result()
        print(f"| `{text}` | {peaks[text] / 1e6:,.1f} | {' | '.join(cells)} |", flush=True)


def plan_llama(budgets: list[str | None]) -> None:
    """Plan Llama 2 7B in bfloat16 with AdamW, on one sequence of 2,048 tokens."""
    from transformers import LlamaConfig, LlamaForCausalLM

    with torch.device("meta"):
        model = LlamaForCausalLM(LlamaConfig(use_cache=False)).bfloat16()
        tokens = torch.zeros(1, 2048, dtype=torch.long)
    optimizer = torch.optim.AdamW(model.parameters())
    with tempfile.TemporaryDirectory() as os.environ["TORCH_HOME"]:
        for budget in budgets:
            start = time.perf_counter()
            step = train_step(model, optimizer, language_loss, tokens, budget)
            took = time.perf_counter() - start
            print(
                f"budget {budget}: {step!r}, {step.state_size / 1e9:.1f} GB of state, {took:.0f} s"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=[*CASES, "7b", "all"])
    parser.add_argument(
        "methods",
        nargs="*",
        help="as in docs/benchmarks/pytorch.md, such as checkpoint+hooks or train_step@20MB",
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    for name in CASES if options.case == "all" else CASES.keys() & {options.case}:
        compare(name, options.methods or METHODS[name], options)
    if options.case in ("7b", "all"):
        plan_llama([None, "4GB", "2GB", "min"])


if __name__ == "__main__":
    main()
