import pytest

import linearize
from linearize import Graph, GraphError, Window


def convolution(**changes):
    graph = Graph()
    graph.add_tensor("x", 64, shape=[8, 2])
    graph.add_tensor("w", 12, persistent=True)
    rule = {"axes": "hc, * -> h_", "windows": {"h": (3, 2, 1)}, "shape": (4, 2)} | changes
    graph.add_output(graph.add_op("conv", ["x", "w"], size=32, **rule))
    return graph


def test_shapes_and_axes_survive_files_and_copies(tmp_path):
    graph = convolution()
    assert (graph.tensors["x"].shape, graph.tensors["conv"].shape) == ((8, 2), (4, 2))
    op = graph.ops["conv"]
    assert (op.axes, op.windows) == ("hc,*->h_", (Window("h", 3, 2, 1),))
    document = graph.to_dict()
    assert document["version"] == 2
    assert document["ops"][0]["windows"] == {"h": {"size": 3, "stride": 2, "padding": 1}}
    linearize.save(graph, tmp_path / "graph.json")
    assert linearize.load(tmp_path / "graph.json") == graph
    assert Graph("", graph.ops.values(), graph.tensors.values(), graph.outputs) == graph
    assert graph.copy() == linearize.prune(graph, "conv") == linearize.reorder(graph, ["conv"])
    assert graph.copy() == graph


def test_a_graph_without_them_is_written_as_version_1():
    graph = Graph()
    graph.add_op("a", size=4)
    assert graph.to_dict()["version"] == 1
    graph.add_tensor("scalar", 4, shape=())
    assert Graph.from_dict(graph.to_dict()).tensors["scalar"].shape == ()
    assert graph.to_dict()["version"] == 2


def test_whole_floats_count_as_lengths():
    graph = convolution(shape=(4.0, 2.0), windows={"h": (3.0, 2.0, 1.0)})
    assert repr(graph.to_dict()) == repr(convolution().to_dict())


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"axes": "hc->hc"}, "1 input term"),
        ({"axes": "hc,k->hc"}, "has no shape"),
        ({"axes": "h,*->hc"}, "whose shape is"),
        ({"axes": "hc"}, "not of the form"),
        ({"axes": None}, "not of the form"),
        ({"axes": ""}, "window's label"),
        ({"windows": {"h": {"size": 0}}}, "no windows"),
        ({"shape": (4, -2)}, "not a list of whole lengths"),
        ({"shape": (4, 2.5)}, "not a list of whole lengths"),
        ({"shape": (4, float("nan"))}, "not a list of whole lengths"),
    ],
)
def test_a_rule_that_does_not_suit_its_op_is_refused(changes, words):
    with pytest.raises(GraphError, match=f"'conv'.*{words}"):
        convolution(**changes).validate()
