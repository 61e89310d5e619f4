import gzip
import random

import pytest
from ai_edge_litert import schema_py_generated as fb

import linearize
from linearize.adapters.tflite import optimize
from tests.adapters.tflite.nets import Net, fan_model, fan_net, random_model


def test_sizes_follow_types_and_weights_are_persistent(tmp_path):
    net = Net()
    data = net.finish(net.dense(net.dense(net.input([1, 8]), 100), 2))
    (tmp_path / "m.tflite").write_bytes(data)
    (tmp_path / "M.TFLITE.gz").write_bytes(gzip.compress(data))
    graph = linearize.load(tmp_path / "m.tflite")
    assert linearize.memory_profile(graph) == [432, 408]
    assert linearize.persistent_memory(graph) == 4000
    assert linearize.load(tmp_path / "M.TFLITE.gz") == graph


def test_a_size_that_may_vary_is_reported_and_not_planned(tmp_path):
    net = fan_net()
    net.graph.tensors[0].shapeSignature = [1, -1]
    (path := tmp_path / "m.tflite").write_bytes(net.finish(*net.graph.outputs))
    assert "1 tensor ('t0')" in linearize.load(path).notes[0]
    assert "size may vary: 1 tensor ('t0')" in optimize(path).notes[0]


def test_a_truncated_model_is_refused():
    data = fan_model()
    for length in [*range(8, len(data), 997), len(data) - 8]:
        with pytest.raises(linearize.GraphError, match="truncated"):
            optimize(data[:length])


def test_a_damaged_model_never_gives_a_traceback():
    rng, data, refused = random.Random(0), random_model(3), 0
    for _ in range(60):
        damaged = bytearray(data)
        for _ in range(3):
            damaged[rng.randrange(8, len(data))] = rng.randrange(256)
        try:
            optimize(bytes(damaged), time_limit=0)
        except linearize.GraphError:
            refused += 1
    assert refused


def test_operators_out_of_order_are_refused():
    net = fan_net()
    net.graph.operators.reverse()
    with pytest.raises(linearize.GraphError, match=r"before operator \d+ writes it"):
        optimize(net.finish(*net.graph.outputs))


def test_a_subgraph_that_calls_itself_is_refused():
    net = Net()
    net.op("CALL_ONCE", [], None, fb.CallOnceOptionsT(0))
    with pytest.raises(linearize.GraphError, match="call themselves"):
        optimize(net.finish())
