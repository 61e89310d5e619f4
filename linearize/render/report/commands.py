"""The commands that a report offers. Each runs as written, and none writes over its input."""

import os
import re
import shlex
import subprocess
from pathlib import PurePath
from typing import NamedTuple

from linearize.render.report.offers import Offer
from linearize.render.text import as_html


class GraphFile(NamedTuple):
    """The file that a report is about, with the flags that it was read and searched with."""

    path: str
    reading: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    seed: int = 0
    time_limit: float | None = None
    is_checkpoint: bool = False

    @property
    def suffix(self) -> str:
        return self._name.suffix.lower()

    @property
    def is_model(self) -> bool:
        """Whether `linearize optimize` rewrites what the report shows."""
        return self.suffix in (".tflite", ".pb") or (self.suffix == ".onnx" and not self.targets)

    @property
    def optimized(self) -> str:
        """The name of the rewritten model."""
        return self._output(f"optimized{self.suffix}")

    def command(self, offer: Offer) -> str:
        """Return the command that writes the graph or model of this offer."""
        if self.is_model:
            return self.optimize(offer.budget, offer.max_extra_cost)
        if offer.budget is None:
            return self._order()
        output = "--budget", str(offer.budget), *self._seed, "-o", self._output("fitted.json")
        if self.targets:  # which `fit` does not take
            return f"{self._order()} && {_line('fit', self._output('ordered.json'), *output)}"
        return _line("fit", *self._input, *output)

    def optimize(self, budget: object = None, max_extra_cost: float | None = None) -> str:
        flags = [*self._targets * (self.suffix == ".pb"), *self._seed]
        if budget is not None:
            flags += ["--budget", str(budget)]
        if max_extra_cost is not None:
            flags += ["--max-extra-cost", f"{max_extra_cost:.0%}"]
        return _line("optimize", *self._input, *flags, "-o", self.optimized)

    def _order(self) -> str:
        limit = [f"--time-limit={self.time_limit:g}"] if self.time_limit else []
        source = *["--checkpoint"] * self.is_checkpoint, *self._input, *self._targets
        return _line("order", *source, *limit, *self._seed, "-o", self._output("ordered.json"))

    def _output(self, ending: str) -> str:
        """A name in the current folder. It is longer than the input's, and so is another."""
        stem = self._name.stem
        return f"{'./' * stem.startswith('-')}{stem}.{ending}"

    @property
    def _name(self) -> PurePath:
        path = PurePath(self.path)
        return path.with_suffix("") if path.suffix.lower() == ".gz" else path

    @property
    def _input(self) -> tuple[str, ...]:
        return "./" * self.path.startswith("-") + self.path, *self.reading

    @property
    def _targets(self) -> list[str]:
        return [f"--target={target}" for target in self.targets]

    @property
    def _seed(self) -> list[str]:
        return [f"--seed={self.seed}"] if self.seed else []


def python_call(offer: Offer) -> str:
    """Return the call that reaches this offer, for a graph that came from no file."""
    if "packing" in offer.means:  # a model's arena
        flags = f", budget='min', max_extra_cost={offer.max_extra_cost}" * bool(offer.budget)
        return f"linearize.adapters.tflite.optimize(model{flags})"
    if offer.budget is None:
        return "linearize.schedule(graph)"
    return f"linearize.fit(graph, {offer.budget!r})"


def command_html(line: str) -> str:
    """Return a command or a call as HTML that never breaks a line inside a flag."""
    text = re.sub(r"(?<= )--?[a-z-]+", r'<span class="flag">\g<0></span>', as_html(line))
    return f'<code class="command">{text}</code>'


def _line(*words: str) -> str:
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)(["linearize", *words])
