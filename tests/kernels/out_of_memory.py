"""Fail the kernels' allocations one at a time. `test_failures.py` runs this under `failing_new`."""

import ctypes
import itertools
import random

import linearize
from linearize._kernels.exact import BranchAndBound
from linearize.examples import layered, stencil
from linearize.search.problem import Problem

countdown = ctypes.c_long.in_dll(ctypes.CDLL(None), "allocations_until_failure")
graph, rng = layered(40), random.Random(0)
problem = Problem.of(graph.frozen())
spans = [(start, start + rng.randint(1, 9), rng.randint(1, 99)) for start in range(30)]
budget = 1.5 * linearize.peak_memory(stencil(60))
CALLS = {
    "exact": lambda: BranchAndBound(problem, problem.identity(), 2**62).run(100_000, 0),
    "schedule": lambda: linearize.schedule(stencil(60), work=40_000_000),
    "pack": lambda: linearize.pack(spans, alignment=16),
    "control_edges": lambda: linearize.control_edges(stencil(60), budget=budget),
    "rematerialize": lambda: linearize.rematerialize(graph, "50%", time_limit=0.05),
}

for name, call in CALLS.items():
    # Early allocations are tried one by one, and later ones ever more sparsely.
    for tries in itertools.count(1):
        countdown.value = tries + tries**3 // 4000
        try:
            call()
        except MemoryError:
            continue
        assert countdown.value, f"{name} carried on after a failed allocation"
        break
    countdown.value = 0
    print(name, tries - 1)
