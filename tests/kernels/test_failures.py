"""A kernel that runs out of memory, or is given the wrong array, raises and computes nothing."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from linearize import _kernels
from linearize._kernels.construct import OrderBuilder
from linearize._kernels.flow import FlowNetwork
from linearize._kernels.topology import row_numbers, sort_by_rank
from linearize.examples import stencil
from linearize.graph.arrays import Csr
from linearize.search.problem import Problem

HERE = Path(__file__).parent
PROBLEM = Problem.of(stencil(30).frozen())
RANKS = PROBLEM.identity()

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it looks into ELF libraries")


@linux_only
def test_no_kernel_has_code_that_swallows_an_error():
    libraries = list(Path(_kernels.__file__).parent.glob("*.so"))
    assert libraries
    assert [path.name for path in libraries if b"WriteUnraisable" in path.read_bytes()] == []


@linux_only
@pytest.mark.skipif(not shutil.which("c++"), reason="there is no C++ compiler")
@pytest.mark.skipif("LD_PRELOAD" in os.environ, reason="a sanitizer has replaced the allocator")
def test_a_failed_allocation_raises_memory_error(tmp_path):
    library = tmp_path / "failing_new.so"
    subprocess.run(["c++", "-shared", "-fPIC", HERE / "failing_new.cpp", "-o", library], check=True)
    run = subprocess.run(
        [sys.executable, HERE / "out_of_memory.py"],
        env={**os.environ, "LD_PRELOAD": str(library)},
        capture_output=True,
        text=True,
    )
    assert (run.returncode, run.stderr) == (0, "")
    failures = [int(line.split()[1]) for line in run.stdout.splitlines()]
    assert len(failures) == 5 and min(failures) > 20


@pytest.mark.parametrize(
    "ranks", [RANKS.astype(np.int64), RANKS.astype(np.float32), RANKS.astype(">i4"), RANKS[None]]
)
def test_an_array_of_another_type_is_refused(ranks):
    with pytest.raises(TypeError, match="flat array of int32"):
        OrderBuilder(PROBLEM, ranks, 0)


@pytest.mark.parametrize(
    "call",
    [
        lambda: OrderBuilder(PROBLEM, RANKS[:-1], 0),
        lambda: OrderBuilder(PROBLEM, RANKS, 0).follow(RANKS[:3], 4, False, False),
        lambda: OrderBuilder(replace(PROBLEM, delta=PROBLEM.delta[1:]), RANKS, 0),
        lambda: OrderBuilder(
            replace(PROBLEM, users=Csr(*(a[:-1] for a in PROBLEM.users))), RANKS, 0
        ),
        lambda: sort_by_rank(PROBLEM.succs.ptr, PROBLEM.succs.items[:-1], RANKS),
        lambda: FlowNetwork(PROBLEM.hill, RANKS, RANKS[1:], PROBLEM.hill),
        lambda: row_numbers(RANKS[:0]),
    ],
)
def test_an_array_of_another_length_is_refused(call):
    with pytest.raises(ValueError, match=r"array of \d+ items"):
        call()
