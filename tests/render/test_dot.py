from xml.etree import ElementTree

import pygraphviz
import pytest

import linearize
from linearize import Graph, to_dot
from tests.oracles import random_graph


def parsed(*args, **options):
    return pygraphviz.AGraph(string=to_dot(*args, **options).source)


def diamond():
    #  x -> a -> b -> d -> e
    #        \-> c -/          c also waits for b
    graph = Graph("diamond")
    graph.add_op("a", [graph.add_tensor("x", 1)], size=10)
    graph.add_op("b", ["a"], size=200)
    graph.add_op("c", ["a"], size=300, after=["b"])
    graph.add_op("d", ["b", "c"], size=4)
    graph.add_output(graph.add_op("e", ["d"], size=5))
    return graph


def test_each_op_shows_its_step_and_memory_in_the_order_asked_for():
    for seed in range(20):
        graph = random_graph(seed)
        order = [op for level in linearize.levels(graph) for op in level]
        drawing = parsed(graph, order)
        for step, memory in enumerate(linearize.memory_profile(graph, order)):
            label = drawing.get_node(order[step]).attr["label"]
            assert f"step {step} · {linearize._support.units.format_size(memory)}" in label


def test_the_peak_cut_vertices_sizes_and_control_edges_are_marked():
    drawing = parsed(diamond())
    assert [node for node in drawing if node.attr["penwidth"]] == ["c"]
    assert [node for node in drawing if node.attr["peripheries"]] == ["d"]
    assert [edge for edge in drawing.edges() if edge.attr["style"] == "dashed"] == [("b", "c")]
    live = {edge: edge.attr["label"].strip() for edge in drawing.edges() if edge.attr["penwidth"]}
    assert live == {("a", "c"): "10 B", ("b", "d"): "200 B", ("c", "d"): "300 B"}
    assert "peak 510 B at step 2" in drawing.graph_attr["label"]


def test_a_large_graph_is_cut_to_its_peak_and_shows_what_is_held_across_it():
    graph = Graph()
    graph.add_op("held", size=777)
    for at in range(1000):
        graph.add_op(at, [at - 1] if at else [], size=900 if at == 600 else 1)
    graph.add_op("end", [999, "held"])
    drawing = parsed(graph, max_ops=5)
    ops = {"598", "599", "600", "601", "602"}
    assert set(drawing) == {*ops, "599 earlier ops", "398 later ops"}
    assert drawing.get_edge("599 earlier ops", "398 later ops").attr["label"].strip() == "777 B"


def test_an_op_with_very_many_inputs_is_cut_to_one_edge():
    graph = Graph()
    graph.add_op("sum", [graph.add_tensor(at, 1) for at in range(5000)])
    drawing = parsed(graph, max_ops=10)
    (edge,) = drawing.edges()
    assert edge.attr["label"].strip() == "5.00 kB in 5,000 tensors"


@pytest.mark.parametrize(
    "name",
    ["</script><b>", 'a "b"', "a:b", "back\\", "\\N", "&amp;", "&x;", "<x>", "node", "%0", "名"],
)
def test_a_name_is_drawn_as_it_is(name):
    drawing = parsed({name: ["other"]})
    assert len(drawing) == 3  # with the graph's output
    svg = ElementTree.fromstring(drawing.draw(format="svg", prog="dot"))
    assert name in [text.text for text in svg.iterfind(".//{*}text")]


def test_unprintable_endless_and_empty_names_still_draw():
    drawing = parsed({"a\0\n\x1b\ud800": ["x" * 50_000], "": []})
    assert ElementTree.fromstring(drawing.draw(format="svg", prog="dot")).findall(".//{*}text")


def test_long_names_lose_what_they_share_and_mere_ids_yield_to_types():
    graph = Graph()
    graph.add_op("model/encoder/layer_11/attention/query", size=1)
    graph.add_op("model/encoder/layer_11/attention/key", size=1)
    assert "<b>…query</b>" in to_dot(graph).source
    graph.add_op("0x5594ef79af90", size=1, type="parser.c")
    assert "<b>parser.c</b><br/>0x5594ef79af90" in to_dot(graph).source


def test_an_empty_graph_draws_its_legend_alone():
    assert len(parsed(Graph())) == 0
