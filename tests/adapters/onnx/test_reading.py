import numpy as np
import onnx
import pytest
from onnx import TensorProto

import linearize
from linearize import GraphError
from linearize.adapters.onnx import to_graph
from tests.adapters.onnx.nets import Net, fan_model


def test_a_model_proto_is_a_graph_whose_ops_are_its_nodes():
    model = fan_model()
    result = linearize.schedule(model)
    assert sorted(result.order) == sorted(node.name for node in model.graph.node)
    assert result.peak < result.given_peak / 3
    assert linearize.persistent_memory(model) == 8 * 8 * 512 * 4


def test_views_absent_inputs_and_nameless_nodes():
    net = Net()
    clipped = net.op("Clip", net.input("x", [4, 8]), "", net.constant(np.float32(1)))
    flat = net.op("Reshape", clipped, net.constant(np.int64([-1])))
    out = net.op("Cast", flat, to=TensorProto.INT8)
    for node in net.nodes:
        node.name = ""
    graph = to_graph(net.model(out))
    assert list(graph.ops) == ["Clip#0", "Reshape#1", "Cast#2"]
    assert linearize.memory_profile(graph) == [256, 128, 160]
    assert not graph.notes


def test_dimensions_are_asked_for_and_never_guessed(tmp_path):
    onnx.save(fan_model("batch"), path := tmp_path / "m.onnx")
    with pytest.raises(
        GraphError, match="'x' has the unknown dimension 'batch'; pass --dim batch="
    ):
        linearize.load(path)
    with pytest.raises(GraphError, match="did you mean 'batch'"):
        linearize.load(path, dims={"Batch": 1})
    assert linearize.load(path, dims={"batch": 16}) == to_graph(fan_model(16))
    assert to_graph(fan_model(None), dims={"x:0": 16}) == to_graph(fan_model(16))


def test_a_size_from_a_run_is_reported():
    net = Net()
    found = net.op("NonZero", net.input("x", [10]))
    model = net.model(net.op("Cast", found, to=TensorProto.FLOAT))
    with pytest.warns(UserWarning, match="one run on the given inputs"):
        graph = to_graph(model, inputs={"x": np.float32(np.arange(10) < 3)})
    assert graph.tensors[found].size == 3 * 8
    with pytest.warns(UserWarning, match="one run on made-up inputs"):
        assert linearize.peak_memory(model) == 120


def test_a_sequence_gets_its_size_from_a_run():
    net = Net()
    parts = net.op("SplitToSequence", net.input("x", [6, 2]))
    model = net.model(net.op("ConcatFromSequence", parts, axis=1))
    with pytest.warns(UserWarning, match="one run"):
        assert to_graph(model).tensors[parts].size == 48


def test_a_nested_body_captures_outer_values():
    net, outer, inner = Net(), Net("o"), Net("i")
    flag, far = net.input("flag", [], TensorProto.BOOL), net.op("Neg", net.input("x", [4]))
    body = inner.graph(inner.op("Abs", far))
    body = outer.graph(outer.op("If", flag, then_branch=body, else_branch=body))
    chosen = net.op("If", flag, then_branch=body, else_branch=body)
    with pytest.warns(UserWarning, match="inside the bodies"):
        assert to_graph(net.model(chosen)).ops[chosen].inputs == (flag, far)


def test_missing_or_short_external_data_names_the_file(tmp_path):
    onnx.save(fan_model(), path := tmp_path / "m.onnx", save_as_external_data=True, location="w")
    assert linearize.load(path) == to_graph(fan_model())
    (tmp_path / "w").write_bytes(b"short")
    with pytest.raises(GraphError, match="'w' is truncated"):
        linearize.load(path)
    (tmp_path / "w").unlink()
    with pytest.raises(GraphError, match="'w' is missing; put it beside the model"):
        linearize.load(path)


def test_external_data_outside_the_folder_is_refused(tmp_path):
    model = fan_model()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "../other")
    (path := tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(GraphError, match="outside the model's folder"):
        linearize.load(path)


def test_a_damaged_name_is_refused(tmp_path):
    damaged = fan_model().SerializeToString().replace(b"MatMul", b"Mat\xfful")
    (path := tmp_path / "m.onnx").write_bytes(damaged)
    with pytest.raises(GraphError, match="damaged"):
        linearize.load(path)


def test_a_node_with_an_unknown_input_is_refused():
    net = Net()
    with pytest.raises(GraphError, match="unknown tensor 'ghost'"):
        to_graph(net.model(net.op("Neg", "ghost")))
