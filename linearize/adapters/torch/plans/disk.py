"""Keep fits on disk, so that a restarted job traces its model again but does not search again.

A fit is filed under a hash of everything that it depends on: the graph, the arguments and the
source of this library. So no entry is ever stale, and any may be deleted at any time.
"""

import contextlib
import dataclasses
import functools
import hashlib
import json
from pathlib import Path
from typing import Any

import torch

from linearize._support.files import read_json, write_atomically
from linearize.errors import LinearizeError
from linearize.fitting.api import Fit, closest_fit
from linearize.fitting.means import Origin, Origins
from linearize.fitting.recompute.rewrite import Rerun
from linearize.fitting.split import Box, Role
from linearize.graph import Graph
from linearize.graph.budgets import Budget

_MOST_FILES = 200


def folder() -> Path:
    """Return the folder of the fits, beside PyTorch's own downloads. `TORCH_HOME` moves it."""
    return Path(torch.hub.get_dir()).with_name("linearize")


def remembered_fit(graph: Graph, budget: Budget, time_limit: float | None, **arguments: Any) -> Fit:
    """Return `closest_fit`. One that a time limit may have cut short is not kept."""
    key = json.dumps([_version(), graph.to_dict(), budget, arguments], default=repr)
    path = folder() / f"{hashlib.sha256(key.encode()).hexdigest()}.json.gz"
    with contextlib.suppress(OSError, LinearizeError, KeyError, TypeError, ValueError):
        fitted = _decoded(read_json(path))
        path.touch()
        return fitted
    fitted = closest_fit(graph, budget, time_limit=time_limit, **arguments)
    if time_limit is None:
        with contextlib.suppress(OSError, LinearizeError):  # a plan is of use without its file
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, json.dumps(_encoded(fitted)))
            for old in sorted(path.parent.glob("*.json.gz"), key=lambda p: p.stat().st_mtime)[
                :-_MOST_FILES
            ]:
                old.unlink()
    return fitted


@functools.cache
def _version() -> str:
    """The package's version would not do for a clone, whose source changes under one number."""
    sources = sorted(Path(__file__).parents[3].rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()


def _encoded(fitted: Fit) -> dict[str, Any]:
    """JSON writes a `Role` as its text, a `Rerun` as a list of one number and a `Box` as a pair."""
    fields = {field.name: getattr(fitted, field.name) for field in dataclasses.fields(fitted)}
    return fields | {"graph": fitted.graph.to_dict()}


def _decoded(fields: dict[str, Any]) -> Fit:
    fields |= {key: _origins(fields[key]) for key in ("op_origins", "tensor_origins")}
    fields.update(graph=Graph.from_dict(fields["graph"]), means=tuple(fields["means"]))
    return Fit(**fields)


def _origins(entries: dict[str, Any]) -> Origins:
    def step(value: Any) -> Any:
        if isinstance(value, str):
            return Role(value)
        return Rerun(*value) if len(value) == 1 else Box(*map(tuple, value))

    return {
        name: Origin(original, (*map(step, steps),)) for name, (original, steps) in entries.items()
    }
