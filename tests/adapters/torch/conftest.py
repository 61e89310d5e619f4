import dataclasses
import random

import pytest

import linearize

torch = pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def brief_search(request, monkeypatch):
    """Any plan must compute the same, so most tests do with a rough one."""
    if "full_search" not in request.fixturenames:
        monkeypatch.setattr("linearize.fitting.recompute.search._WORK_PER_OP", 10_000)
        monkeypatch.setattr("linearize.fitting.split.choice._WORK_FOR_NESTING", 0)
        monkeypatch.setattr("linearize.adapters.torch.rewrite.lowering._MOST_OPS", 1_500)


@pytest.fixture(autouse=True)
def no_stored_plans(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))


@pytest.fixture
def full_search():
    """Asking for this turns `brief_search` off."""


@pytest.fixture
def any_order(monkeypatch):
    """Replace the scheduler's order with a random one that the graph allows."""
    rng = random.Random(0)

    def schedule(graph, **_):
        result = linearize.schedule(graph, method="given")
        needs = {op: set(before) for op, before in linearize.reverse(graph).items()}
        done = {}
        while len(done) < len(needs):
            ready = [op for op in needs if op not in done and needs[op] <= done.keys()]
            done[ready[-1] if rng.random() < 0.7 else rng.choice(ready)] = None
        return dataclasses.replace(result, order=list(done))

    for module in ("plans.plan", "modules"):
        monkeypatch.setattr(f"linearize.adapters.torch.{module}.schedule", schedule)
