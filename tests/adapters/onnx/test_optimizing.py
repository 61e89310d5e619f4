"""An optimized model gives the same bytes in the real ONNX Runtime, at the predicted peak."""

import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

from linearize import LinearizeError
from linearize.adapters import _process
from linearize.adapters._optimized import VerificationError
from linearize.adapters.onnx import allocation, optimize, optimizing, runtime, session
from linearize.cli.progress import watch
from linearize.engine.events import Events
from linearize.engine.loop import observing
from tests.adapters.onnx.nets import (
    Net,
    fan_model,
    inception_model,
    noise,
    profile,
    random_model,
    value,
)


def checked(model, feeds, **options):
    """Optimize, and hold the result against a default session."""
    result = optimize(model, **options)
    outputs, peak, _ = profile(model, feeds, default=True)
    new_outputs, new_peak, _ = profile(result.model, feeds)
    assert new_outputs == outputs
    assert result.verified[1:] == (peak, new_peak, True)
    assert result.lower_bound <= new_peak <= peak == result.before
    assert result.after == pytest.approx(new_peak, rel=0.01)
    return result


def test_wide_branches_run_one_at_a_time():
    result = checked(fan_model(), {"x": noise(16, 8)})
    assert result.optimal and result.after < 0.3 * result.before


def test_a_convolutional_network_meets_its_prediction():
    model, feeds = inception_model(), {"x": noise(1, 16, 24, 24)}
    once = checked(model, feeds)
    assert checked(once.model, feeds).after <= once.after


@pytest.mark.parametrize("seed", range(20, 70))
def test_random_models_keep_their_outputs_and_meet_the_prediction(seed):
    feeds = {"x": noise(64, 8)}
    checked(random_model(seed), feeds, inputs=feeds)


def test_the_session_runs_the_nodes_as_listed_and_a_default_one_does_not():
    model, feeds = fan_model(), {"x": noise(16, 8)}
    listed = [node.name for node in model.graph.node]
    assert profile(model, feeds)[2] == listed != profile(model, feeds, default=True)[2]


def test_symbolic_dimensions_stay_open_and_the_argument_is_unchanged():
    model, feeds = fan_model("batch"), {"x": noise(5, 8)}
    model.metadata_props.add(key="labels", value="cat")
    original = model.SerializeToString()
    new = optimize(model, dims={"batch": 16}).model
    assert profile(new, feeds)[0] == profile(model, feeds, default=True)[0]
    assert session(new).get_modelmeta().custom_metadata_map["labels"] == "cat"
    assert model.SerializeToString() == original


def test_portable_only_permutes_the_models_own_nodes():
    model = fan_model()
    result = optimize(model, portable=True, verify=True)
    onnx.checker.check_model(onnx.shape_inference.infer_shapes(result.model))
    assert sorted(map(str, result.model.graph.node)) == sorted(map(str, model.graph.node))
    assert result.verified.after < result.verified.before / 3


def test_a_loop_gets_the_values_that_it_captures():
    net, body = Net(), Net("b")
    x = net.input("x", [16, 8])
    late = net.fan(x)
    body.input("count", [], TensorProto.INT64)
    going = body.op("Identity", body.input("going", [], TensorProto.BOOL))
    total = body.op("Add", body.input("total", [16, 8]), late)
    graph = body.graph(value(going, [], TensorProto.BOOL), total)
    model = net.model(net.op("Loop", net.constant(np.int64(3)), "", x, body=graph))
    result = checked(model, {"x": noise(16, 8)})
    assert result.after < result.before


@pytest.mark.parametrize(
    "text",
    [
        "(float[2] x) => (float[2] x) {}",
        "(string[2] x) => (string[4] y) {y = Concat<axis=0>(x, x)}",
        "(float[1,2] x) => (seq(map(int64,float)) y) "
        "{s = Softmax(x) y = ai.onnx.ml.ZipMap<classlabels_int64s=[0,1]>(s)}",
        "(float[6,2] x) => (seq(float[1,2]) y) {a = Neg(x) y = SplitToSequence(a)}",
        "(float16[64] x) => (float16[64] y) {a = Sin(x) b = Cos(x) y = Add(a, b)}",
        "(float[64] x) => (float[64] y) {y = Add(a, b) a = Sin(x) b = Cos(a)}",
        "(float[64] x) => (float[64] y) {a = Bernoulli(x) b = Mish(x) y = Add(a, b)}",
        "(float[64] x) => (float[64] y) {a = Neg(x) b = com.microsoft.QuickGelu(a) y = Neg(b)}",
    ],
    ids=["empty", "strings", "map", "sequence", "half", "unsorted", "functions", "contributed"],
)
def test_unusual_models_meet_their_prediction(text):
    opsets = '"": 18, "ai.onnx.ml": 3, "com.microsoft": 1'
    result = optimize(
        onnx.parser.parse_model(f"<ir_version: 9, opset_import: [{opsets}]> g {text}")
    )
    assert result.lower_bound == result.after == result.verified.after


def test_a_kernel_that_overwrites_its_input_is_found_from_the_run(monkeypatch):
    monkeypatch.setattr(allocation, "_OVERWRITING", {})
    net = Net()
    wide = net.op(
        "Sigmoid", net.op("Tile", net.input("x", [16, 8]), net.constant(np.int64([1, 64])))
    )
    assert checked(net.model(net.dense(wide, 512, 1)), {"x": noise(16, 8)}).optimal


def test_random_nodes_stay_random():
    net = Net()
    model = net.model(net.fan(net.op("RandomNormalLike", net.input("x", [16, 8]))))
    (node,) = (n for n in optimize(model).model.graph.node if n.op_type == "RandomNormalLike")
    assert "seed" not in [attribute.name for attribute in node.attribute]


@pytest.mark.parametrize("portable", [False, True])
def test_external_data_is_written_beside_the_new_model(tmp_path, portable):
    source, feeds = tmp_path / "old" / "m.onnx", {"x": noise(16, 8)}
    source.parent.mkdir()
    onnx.save(fan_model(), source, save_as_external_data=True, location="weights")
    outputs = profile(source, feeds, default=True)[0]
    result = optimize(source, portable=portable)
    (source.parent / "weights").unlink()
    for _ in range(2):
        result.save(tmp_path / "new.onnx")
    assert sorted(path.name for path in tmp_path.glob("new*")) == ["new.onnx", "new.onnx.data"]
    assert profile(tmp_path / "new.onnx", feeds)[0] == outputs


def test_another_models_data_is_never_overwritten(tmp_path):
    onnx.save(
        fan_model(), tmp_path / "m.onnx", save_as_external_data=True, location="new.onnx.data"
    )
    weights, feeds = (tmp_path / "new.onnx.data").read_bytes(), {"x": noise(16, 8)}
    optimize(tmp_path / "m.onnx").save(tmp_path / "new.onnx")
    assert (tmp_path / "new.onnx.data").read_bytes() == weights
    assert profile(tmp_path / "new.onnx", feeds)[0] == profile(fan_model(), feeds, default=True)[0]


def test_a_layout_for_another_cpu_fails_instead_of_computing_nonsense():
    new = optimize(inception_model(1)).model
    if not any(node.domain == "com.microsoft.nchwc" for node in new.graph.node):
        pytest.skip("this CPU has no blocked layout")
    (width,) = (tensor for tensor in new.graph.initializer if tensor.name == "linearize/block")
    width.CopyFrom(numpy_helper.from_array(2 * numpy_helper.to_array(width), width.name))
    with pytest.raises(Exception, match="another kind of CPU"):
        profile(new, {"x": noise(1, 16, 24, 24)})


def test_a_model_that_needs_real_inputs_asks_for_them():
    net = Net()
    shape = net.input("shape", [2], TensorProto.INT64)
    model = net.model(net.fan(net.op("Reshape", net.input("x", [128]), shape)))
    with pytest.raises(LinearizeError, match="--inputs"):
        optimize(model)
    feeds = {"x": noise(128), "shape": np.int64([16, 8])}
    checked(model, feeds, inputs={"shape": feeds["shape"]})


def test_a_wrong_rewrite_is_caught(monkeypatch):
    reordered = optimizing._reordered

    def wrong(*arguments):
        new = reordered(*arguments)
        new.proto.graph.node[-1].op_type = "Sub"
        return new

    monkeypatch.setattr(optimizing, "_reordered", wrong)
    with pytest.raises(VerificationError, match="gives another"):
        optimize(fan_model())


def test_the_promised_peak_holds_as_resident_memory_over_three_runs():
    net, feeds = Net(), {"x": noise(1024, 8)}
    x, times = net.input("x", [1024, 8]), net.constant(np.int64([1, 512]))
    wide = [net.op("Tile", net.op(kind, x), times) for kind in ("Neg", "Abs", "Sin", "Cos")]
    ends = [net.op(kind, y) for kind in ("ReduceMax", "ReduceMin") for y in wide]
    result = optimize(net.model(net.op("Sum", *ends)))
    if result.resident is None:
        pytest.skip("this system does not tell a process's resident memory")
    assert not session(result.model).get_session_options().enable_mem_pattern
    script = Path(runtime.__file__).with_name("_resident.py")
    job = result.model.SerializeToString(), {}, runtime._following_settings(), feeds, 3
    growths = _process.call(script, "growth", *job)[0]
    assert result.after < growths[0] <= growths[2] < 1.3 * result.after
    before, after = result.resident
    assert after == pytest.approx(growths[2], rel=0.1) and after < before / 3


def activations_model(kind, dtype=np.float32):
    """Four wide branches with an activation each, all begun before any is finished."""
    net = Net()
    x = net.input("x", [64, 8], onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    wide = [net.op("Tile", x, net.constant(np.int64([1, 64 + n]))) for n in range(4)]
    ends = [net.op("ReduceMax", y) for y in [net.op(kind, y) for y in wide]]
    output = onnx.helper.make_empty_tensor_value_info(net.op("Sum", *ends))
    model = net.model(output)
    model.opset_import[0].version = 18
    return model


@pytest.mark.parametrize("kind", ["HardSwish", "Mish", "Relu"])
def test_portable_keeps_its_figure_where_the_runtime_expands_an_operator(kind):
    model, feeds = activations_model(kind), {"x": noise(64, 8)}
    result = optimize(model, portable=True, verify=True)
    outputs, before, _ = profile(model, feeds)
    new_outputs, after, _ = profile(result.model, feeds)
    assert new_outputs == outputs
    assert after <= result.after < 0.7 * result.before and after < 0.7 * before
    assert any(kind in note for note in result.notes) == (kind != "Relu")


def test_portable_says_when_the_runtime_adds_nodes_of_its_own():
    result = optimize(activations_model("Sin", np.float16), portable=True)
    assert "adds nodes of 1 kind ('Cast')" in result.notes[-1]


def test_a_runtime_that_reports_no_bytes_still_gets_the_best_order(monkeypatch):
    expected, read = optimize(fan_model()), runtime._read_profile

    def as_on_python_3_10(events):
        for event in events:
            event["args"] = {k: v for k, v in event["args"].items() if not k.startswith("mem_")}
        return read(events)

    monkeypatch.setattr(runtime, "_read_profile", as_on_python_3_10)
    result = optimize(fan_model())
    assert (result.model, result.after) == (expected.model, expected.after)
    assert result.verified == ("ONNX Runtime", None, None, True)
    assert any("predictions" in note for note in result.notes)


@pytest.mark.parametrize("limit", [100, 50_000])
def test_a_write_that_fails_is_not_blamed_on_the_model(tmp_path, limit):
    resource = pytest.importorskip("resource")
    onnx.save(fan_model(), tmp_path / "m.onnx")
    run = subprocess.run(  # with -B, or the limit would truncate a cached module
        [sys.executable, "-Bm", "linearize", "optimize", "m.onnx", "-o", "new.onnx"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 2 and "cannot write a temporary file" in run.stderr


def test_ctrl_c_in_a_search_returns_the_best_so_far():
    def press(engine, event):
        if event == Events.ORDER_IMPROVED and not stop.signal:
            signal.raise_signal(signal.SIGINT)

    with watch(bar=False) as stop, observing(press):
        result = optimize(fan_model(), time_limit=3600)
    assert stop.signal and result.verified.after <= result.after < result.before
