"""`linearize what-fits`: the largest batch or length on which a language model trains."""

import argparse
import json
import sys

from linearize._support.units import format_size
from linearize.cli import options
from linearize.errors import require
from linearize.graph.budgets import BudgetError

_LONGEST = 1 << 20  # rows, or tokens for a model that states no limit
_SHORTEST = 16


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("config", metavar="CONFIG", help="a Hugging Face config.json, its folder or its Hub name")
    add("--memory", type=options.size, required=True, metavar="SIZE", help="such as 24GiB")
    fixed = parser.add_mutually_exclusive_group().add_argument
    fixed("--length", type=_count, metavar="N", help="find the most rows of N tokens")
    fixed(
        "--batch", type=_count, default=1, metavar="N", help="find the longest N rows (default 1)"
    )
    add("--dtype", type=str.lower, choices=["bfloat16", "float32"], default="bfloat16")
    add("--lora", type=_count, metavar="RANK", help="train adapters of this rank, and no weight")
    add("--max-extra-cost", metavar="SHARE", help="the most extra work to accept, such as 10%%")
    add("--device", help="such as cuda, which must be present; by default the accelerator or CPU")
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    torch = require("torch", "torch")
    from linearize.adapters.torch import hugging_face, what_fits

    model = hugging_face.meta_model(args.config, getattr(torch, args.dtype), args.lora)
    optimizer = torch.optim.AdamW(p for p in model.parameters() if p.requires_grad)
    longest = getattr(model.config, "max_position_embeddings", None) or _LONGEST
    least, most = (1, _LONGEST) if args.length else (min(_SHORTEST, longest), longest)

    def shape(size: int) -> tuple[int, int]:
        return (size, args.length) if args.length else (args.batch, size)

    try:
        found = what_fits(
            model,
            optimizer,
            hugging_face.language_loss,
            lambda size: torch.zeros(shape(size), dtype=torch.long),
            args.memory,
            max_extra_cost=args.max_extra_cost,
            device=args.device,
            least=least,
            most=most,
        )
    except BudgetError as error:
        print(f"linearize: {error}", file=sys.stderr)
        return 1
    (batch, length), step = shape(found.size), found.step
    if args.json:
        fields = {"batch": batch, "length": length, "total": found.total, "budget": found.budget}
        print(json.dumps(fields | {"state": step.state_size, "extra_cost": step.extra_cost}))
        return 0
    is_longest = not args.length and length == longest
    print(f"{batch:,} x {length:,} tokens fit{', the longest that the model takes' * is_longest}")
    print(f"weights and AdamW's state  {format_size(step.state_size)}")
    print(f"the step, at its lowest    {format_size(step.schedule.peak)}")
    print(f"extra work, at most        {step.extra_cost:.0%}")
    print(f"to train so: train_step(model, optimizer, loss_fn, batch, budget={found.budget:_})")
    return 0


def _count(text: str) -> int:
    if not text.strip().isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1")
    return int(text)
