import pytest

import linearize


@pytest.mark.parametrize("suffix", [".dot", ".graphml", ".csv", ".node-link.json"])
def test_a_format_without_shapes_and_overwrites_says_so(tmp_path, suffix):
    graph = linearize.Graph()
    graph.add_op("load", size=8, shape=(2,))
    graph.add_op("relu", ["load"], size=8, shape=(2,), axes="n->n", overwrites=["load"])
    graph.add_output("relu")
    with pytest.warns(UserWarning, match=r"shapes \(2\), axes and windows \(1\), overwrites \(1\)"):
        linearize.save(graph, tmp_path / f"graph{suffix}")
