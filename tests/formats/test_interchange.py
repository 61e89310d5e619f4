"""What holds for every format: round trips, networkx's own files, and saying what is lost."""

import json
import random
import warnings

import networkx as nx
import pytest

import linearize
from linearize import Graph, GraphError, LinearizeError
from tests.oracles import SHARED, needs_shared, random_graph

SUFFIXES = [".dot", ".graphml", ".csv", ".node-link.json", ".json", ".gv.gz"]
NAMES = [
    'say "x"',
    "a:b",
    "back\\",
    "\\N",
    "%0",
    "</script><b>",
    "é 名",
    "=1",
    "'=1",
    "node",
    "a,b",
]


def plain_graph(seed):
    """One tensor an op, which every format holds."""
    rng, graph = random.Random(seed), Graph()
    for name in rng.sample(NAMES, len(NAMES)):
        earlier = rng.sample(list(graph.ops), min(len(graph), rng.randrange(4)))
        graph.add_op(name, sorted(earlier[:2]), size=rng.randrange(5000), after=earlier[2:])
    read = {tensor for op in graph.ops.values() for tensor in op.inputs}
    graph.add_output(*(name for name in graph.ops if name not in read or rng.random() < 0.2))
    return graph


def content(graph):
    ops = [op._replace(inputs=sorted(op.inputs)) for op in graph.ops.values()]
    return ops, dict(graph.tensors), set(graph.outputs), graph.unit


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_plain_graph_comes_back_whole_with_no_warning(tmp_path, suffix):
    for seed in range(10):
        linearize.save(graph := plain_graph(seed), path := tmp_path / f"g{suffix}")
        assert content(linearize.load(path)) == content(graph)


@pytest.mark.parametrize("suffix", SUFFIXES[:4])
def test_a_change_in_any_step_is_warned_of_with_the_new_peak(tmp_path, suffix):
    changed = 0
    for seed in range(40):
        graph, path = random_graph(seed), tmp_path / f"g{suffix}"
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            linearize.save(graph, path)
        back = linearize.load(path)
        if linearize.memory_profile(back) != linearize.memory_profile(graph):
            changed += 1
            assert f" {linearize._support.units.format_size(linearize.peak_memory(back))};" in str(
                caught[0].message
            )
    assert changed > 10


@pytest.mark.parametrize("suffix", [".dot", ".graphml", ".node-link.json"])
def test_an_ops_fields_are_kept(tmp_path, suffix):
    graph = Graph("named")
    graph.add_op("a", size=2**60 + 1, workspace=8, cost=0.5, type='Conv "2\\D"', recomputable=False)
    linearize.save(graph, path := tmp_path / f"g{suffix}")
    assert (linearize.load(path), linearize.load(path).name) == (graph, "named")


def test_a_graph_without_sizes_stays_so_or_says_that_it_does_not(tmp_path):
    linearize.save({"a": ["b"]}, tmp_path / "g.graphml")
    assert linearize.load(tmp_path / "g.graphml").unit == "tensors"
    with pytest.warns(UserWarning, match="1 byte"):
        linearize.save({"a": ["b"]}, tmp_path / "g.json")


@pytest.mark.parametrize("suffix", [".graphml", ".csv"])
def test_a_name_that_the_format_cannot_hold_is_refused(tmp_path, suffix):
    with pytest.raises(GraphError, match="cannot hold"):
        linearize.save({"bell\a": []}, tmp_path / f"g{suffix}")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("edges", ["edges", "links"])
def test_networkx_node_link_data_reads_like_the_digraph(tmp_path, edges):
    dag = nx.DiGraph([(("x", 0), 1), (1, "z")])
    nx.set_node_attributes(dag, {("x", 0): 100, 1: 20, "z": 3}, "size")
    (tmp_path / "g.json").write_text(json.dumps(nx.node_link_data(dag, edges=edges)))
    graph = linearize.load(tmp_path / "g.json")
    assert list(graph.ops) == list(dag)
    assert linearize.memory_profile(graph) == linearize.memory_profile(dag) == [100, 120, 23]


@pytest.mark.parametrize("edges", ["edges", "links"])
def test_a_node_link_file_opens_with_the_default_of_any_networkx(tmp_path, edges):
    linearize.save({"a": ["b"], "b": ["c"]}, path := tmp_path / "g.node-link.json")
    dag = nx.node_link_graph(json.loads(path.read_text()), edges=edges)
    assert list(dag.edges) == [("a", "b"), ("b", "c")]


def test_graphml_defaults_apply_and_foreign_attributes_do_no_harm(tmp_path):
    dag = nx.DiGraph([("b", "a")], node_default={"mem": 7})
    dag.add_node("a", mem=100, cost="high", label="Load")
    nx.write_graphml(dag, tmp_path / "g.graphml")
    graph = linearize.load(tmp_path / "g.graphml", size_attr="mem", reverse=True)
    assert linearize.memory_profile(graph) == [100, 107]
    assert graph.ops["a"].type == "Load"
    assert "ignored 'cost'" in graph.notes[0]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("g.graphml", "<graphml><graph>", "truncated"),
        ("g.graphml", "<svg/>", "not valid GraphML"),
        ("g.graphml", "\n".join(nx.generate_graphml(nx.path_graph(2))), "undirected"),
        ("g.json", '{"directed": false, "nodes": [], "links": []}', "undirected"),
        ("g.json", '{"nodes": [{"id": "a"}]}', "no 'edges'"),
        ("g.json", '{"nodes": [{"id": 1}, {"id": 1}], "links": []}', "repeats"),
        ("g.json", '{"nodes": [{"id": {}}], "links": []}', "must be a string"),
        ("g.json", '{"nodes": [{}], "links": [{"source": 0, "target": 1}]}', "unknown node 1"),
        ("g.xlsx", "", r"use one of \.json, "),
    ],
)
def test_bad_files_are_named_with_the_cause(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(LinearizeError, match=f"{name}: .*{message}"):
        linearize.load(tmp_path / name)


def test_an_option_that_would_do_nothing_is_refused(tmp_path):
    linearize.save(plain_graph(0), tmp_path / "g.json")
    with pytest.raises(LinearizeError, match="--reverse does not apply"):
        linearize.load(tmp_path / "g.json", reverse=True)


@needs_shared
@pytest.mark.parametrize(
    "path",
    sorted([*SHARED.glob("public/dot/*"), *SHARED.glob("public/workflows/*")]),
    ids=lambda path: path.stem,
)
def test_public_files_are_scheduled_no_worse_than_any_baseline(path):
    graph = linearize.load(path)
    baselines = ("given", "waves", "levels", "dfs", "greedy")
    best = min(linearize.schedule(graph, method=method).peak for method in baselines)
    assert linearize.schedule(graph).peak <= best


def test_a_checkpoint_loads_as_its_graph(tmp_path):
    linearize.schedule(graph := random_graph(3), checkpoint=tmp_path / "search.json")
    assert linearize.load(tmp_path / "search.json") == graph
