import pytest

import linearize
from tests.oracles import SHARED, needs_shared

FILES = sorted([*SHARED.glob("public/dot/*"), *SHARED.glob("public/workflows/*")])


@needs_shared
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_public_file_is_scheduled_no_worse_than_any_baseline(path):
    graph = linearize.load(path, reverse=path.stem.startswith("bazel"))
    peak = linearize.peak_memory(graph, linearize.get_execution_order(graph))
    for method in ("given", "waves", "levels", "dfs", "greedy"):
        assert peak <= linearize.schedule(graph, method=method).peak
