import pickle

import networkx as nx
import numpy as np
import pytest

import linearize
from linearize import Graph, GraphError
from tests.oracles import random_graph


def document(**changes):
    return {
        "format": "linearize-graph",
        "version": 1,
        "tensors": [{"name": "x", "size": 4}, {"name": "y", "size": 2}],
        "ops": [{"name": "a", "outputs": ["x"]}, {"name": "b", "inputs": ["x"], "outputs": ["y"]}],
        "outputs": ["y"],
    } | changes


def sized(size):
    return document(tensors=[{"name": "x", "size": size}, {"name": "y", "size": 2**62}])


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (
            document(ops=[{"name": "a", "after": ["b"]}, {"name": "b", "after": ["a"]}]),
            "cycle: 'a' -> 'b' -> 'a'",
        ),
        (document(ops=[{"name": "a", "inputs": ["x"], "outputs": ["x"]}]), "cycle: 'a' -> 'a'"),
        (document(ops=[{"name": "a", "inputs": ["xx"]}]), "unknown tensor 'xx'; did you mean 'x'"),
        (document(ops=[{"name": "a", "after": ["z"]}]), "unknown op 'z'"),
        (document(outputs=["z"]), "unknown tensor 'z'"),
        (document(ops=[{"name": n, "outputs": ["x"]} for n in "ab"]), "'x' is produced twice"),
        (document(ops=[{"name": "a"}, {"name": "a"}]), "duplicate op name 'a'"),
        (document(tensors=[{"name": "x", "size": 1}] * 2), "duplicate tensor name 'x'"),
        (
            document(tensors=[{"name": "x", "alias_of": "y"}, {"name": "y", "alias_of": "x"}]),
            "aliases form a loop",
        ),
        (document(tensors=[{"name": "x"}]), "needs a 'size' or an 'alias_of'"),
        (sized(-1), "'x': the size -1 is negative"),
        (sized(1.5), "'x': the size 1.5 is fractional"),
        (sized("4"), "is not a number"),
        (sized(True), "is not a number"),
        (sized(float("nan")), "is not a number"),
        (sized(2**63), "would overflow"),
        (sized(1), "add up to .* would overflow"),
        (document(version=3), "version 3 is newer"),
        (document(format="onnx"), "the format is 'onnx'"),
        (
            document(ops=[{"name": "a", "input": []}]),
            "unknown field 'input'; did you mean 'inputs'",
        ),
        (document(ops=[{"name": "a", "inputs": "x"}]), "must be a list of names"),
        (document(ops=[{"name": "a", "cost": -1}]), "the cost -1"),
        (document(ops=[{}]), r"ops\[0\] has no 'name'"),
        ([], "a graph is a JSON object"),
    ],
)
def test_a_malformed_graph_gets_a_message_that_names_the_cause(bad, message):
    with pytest.raises(GraphError, match=message):
        Graph.from_dict(bad)


def test_whole_numbers_may_be_written_as_floats():
    floats = document(version=1.0, tensors=[{"name": "x", "size": 4.0}, {"name": "y", "size": 2}])
    assert Graph.from_dict(floats) == Graph.from_dict(document())


def test_ops_may_be_listed_in_any_order():
    graph = Graph.from_dict(document(ops=document()["ops"][::-1]))
    assert linearize.get_execution_order(graph, method="given") == ["a", "b"]


@pytest.mark.parametrize("name", ["g.json", "g.json.gz", "G.JSON"])
def test_a_graph_survives_saving(tmp_path, name):
    for seed in range(30):
        graph = random_graph(seed)
        linearize.save(graph, tmp_path / name)
        assert linearize.load(tmp_path / name) == Graph.from_dict(graph.to_dict()) == graph


def test_a_change_is_seen_by_the_next_call_and_not_by_a_copy():
    graph = Graph.from_dict(document())
    copy = graph.copy()
    assert linearize.peak_memory(graph) == 6
    graph.add_op("c", ["x", "y"], size=10)
    assert (linearize.peak_memory(graph), linearize.peak_memory(copy)) == (16, 6)


def test_a_refused_op_leaves_the_graph_as_it_was():
    graph = Graph.from_dict(document())
    with pytest.raises(GraphError, match="duplicate tensor name 'y'"):
        graph.add_op("c", outputs={"z": 1, "y": 1})
    assert graph == Graph.from_dict(document())


def test_networkx_graphs_convert_both_ways():
    dag = nx.DiGraph([(0, (1, 1)), (0, "b"), ((1, 1), 3), ("b", 3)])
    nx.set_node_attributes(dag, {0: 8, (1, 1): 4, "b": 2, 3: 1}, "size")
    result = linearize.schedule(dag)
    assert result.peak == 14
    back = result.graph.to_networkx()
    assert set(back.edges) == set(dag.edges)
    assert dict(back.nodes(data="size")) == dict(dag.nodes(data="size"))


@pytest.mark.parametrize(
    ("source", "message"),
    [(42, "is not a graph"), ({"a": "bc"}, "must be a list"), (nx.path_graph(2), "undirected")],
)
def test_what_is_no_graph_is_refused(source, message):
    with pytest.raises(GraphError, match=message):
        linearize.schedule(source)


def test_arrays_give_the_graph_that_records_do():
    for seed in range(100):
        graph = random_graph(seed)
        ops, tensors = list(graph.ops.values()), list(graph.tensors.values())
        tensor_at = {tensor.name: at for at, tensor in enumerate(tensors)}
        op_at = {op.name: at for at, op in enumerate(ops)}
        maker = {tensor: at for at, op in enumerate(ops) for tensor in op.outputs}

        def rows(lists, index):
            return np.cumsum([0, *map(len, lists)]), [index[x] for row in lists for x in row]

        built = Graph.from_arrays(
            [tensor.size for tensor in tensors],
            rows([op.inputs for op in ops], tensor_at),
            producers=[maker.get(tensor.name, -1) for tensor in tensors],
            outputs=[tensor_at[name] for name in graph.outputs],
            alias_of=[tensor_at.get(tensor.alias_of, -1) for tensor in tensors],
            persistent=[tensor.persistent for tensor in tensors],
            after=rows([op.after for op in ops], op_at),
            workspaces=[op.workspace for op in ops],
        )
        expected = linearize.memory_profile(graph)
        assert linearize.memory_profile(built) == expected
        assert linearize.memory_profile(Graph.from_dict(built.to_dict())) == expected


@pytest.mark.parametrize(
    ("sizes", "inputs", "message"),
    [
        ([1, -1], ([0, 0, 1], [0]), r"sizes\[1\] is -1"),
        ([1, 1], ([0, 0, 1], [2]), r"indices of inputs\[0\] is 2"),
        ([1, 1], ([0, 1, 0], [0]), "offsets of inputs must rise"),
        ([1], ([0, 0, 1], [0]), "has 1 entries, where 2 are needed"),
    ],
)
def test_bad_arrays_are_refused(sizes, inputs, message):
    with pytest.raises(GraphError, match=message):
        Graph.from_arrays(sizes, inputs)


def test_an_ops_scope_and_source_survive_a_file_and_arrays():
    graph = Graph()
    graph.add_op("mm", size=8, scope="encoder.0", source="model.py:12")
    document = graph.to_dict()
    assert document["version"] == 2
    numbered = Graph.from_arrays([8], ([0, 0], []), scopes=["encoder.0"], sources=["model.py:12"])
    for op in (Graph.from_dict(document).ops["mm"], numbered.ops[0]):
        assert (op.scope, op.source) == ("encoder.0", "model.py:12")


def test_a_graph_works_after_a_message_has_left_its_arrays_unaligned():
    graph, buffers = linearize.examples.layered(50), []
    expected = linearize.schedule(graph)
    pickled = pickle.dumps(graph, 5, buffer_callback=buffers.append)
    shifted = [memoryview(b"x" + bytes(buffer.raw()))[1:] for buffer in buffers]
    assert shifted and linearize.schedule(pickle.loads(pickled, buffers=shifted)) == expected
