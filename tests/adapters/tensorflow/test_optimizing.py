import re
import signal

import numpy as np
import pytest
import tensorflow as tf

import linearize
from linearize.adapters._optimized import VerificationError
from linearize.adapters.tensorflow import optimize, optimizing
from linearize.cli.progress import watch
from linearize.engine.events import Events
from linearize.engine.loop import observing
from tests.adapters.tensorflow.nets import MATRIX, caterpillar, fan, imported, run, run_in, v1


@pytest.mark.parametrize("portable", [False, True])
def test_a_chain_of_30_matmuls_falls_to_4_matrices(graph, portable):
    caterpillar()
    original = graph.as_graph_def()
    result = optimize(original, portable=portable, verify=True)
    old, before = run(graph, "product:0")
    new, after = run(imported(result.model), "product:0")
    np.testing.assert_allclose(new, old, rtol=1e-5)
    assert after <= 4 * MATRIX < before and original == graph.as_graph_def()
    assert result.after == pytest.approx(after, rel=0.01) == result.verified.after


def weight(*shape):
    return tf.constant(np.random.default_rng(shape).normal(0, 0.1, shape), tf.float32)


def attention(x):
    heads = [tf.matmul(x @ weight(32, n), x @ -weight(32, n), transpose_b=True) for n in (8, 9, 10)]
    return [tf.add_n([tf.nn.softmax(head * 0.1) @ x for head in heads])]


def convolutions(x):
    image = tf.reshape(x, [2, 16, 16, 16])
    wide = [tf.nn.relu(tf.nn.conv2d(image, weight(k, k, 16, 64), 1, "SAME")) for k in (1, 3, 5)]
    return [tf.concat([tf.nn.conv2d(y, weight(1, 1, 64, 4), 1, "SAME") for y in wide], 3)]


def training(x):
    """No op can be made to wait for an update, so the gradients may pile up."""
    for _ in range(5):
        x = tf.tanh(x @ tf.Variable(weight(x.shape[1], 256)))
    loss = tf.reduce_mean(x**2)
    return [loss, v1.train.GradientDescentOptimizer(1e-3).minimize(loss)]


@pytest.mark.parametrize("portable", [False, True])
@pytest.mark.parametrize("net", [attention, convolutions, training, lambda x: [fan(x)]])
def test_the_promised_peaks_hold_over_three_runs(graph, net, portable):
    fetches = [end.name for end in net(v1.placeholder(tf.float32, [256, 32], "x"))]
    start, old = v1.global_variables_initializer().name, graph.as_graph_def()
    # On some CPUs, oneDNN's convolutions take buffers, and copy their weights in the first run.
    result = optimize(old, targets=fetches, portable=portable, verify=net is convolutions)
    for model, promised in ((old, result.before), (result.model, result.after)):
        with v1.Session(graph=imported(model)) as session:
            session.run(start)
            first, *peaks = (
                run_in(session, fetches, {"x:0": np.ones((256, 32))})[1] for _ in range(3)
            )
        assert max(peaks) <= 1.02 * promised
    stated = re.findall(r"first run took ([\d,]+)", " ".join(result.notes))
    assert first <= 1.02 * (int(stated[0].replace(",", "")) if stated else result.after)
    assert net is training or min(peaks) >= 0.98 * result.after


def test_verifying_raises_a_promise_that_the_runtime_does_not_keep(graph):
    x = v1.placeholder(tf.float32, [64, 16])
    tf.identity(tf.cond(x[0, 0] > 0, lambda: fan(x), lambda: -fan(x)))
    result = optimize(graph.as_graph_def(), portable=True, verify=True)
    assert result.before >= result.after == result.verified.after >= MATRIX
    assert any("more than predicted" in note for note in result.notes)


def test_the_batch_stays_open_and_defaults_can_still_be_fed(graph, tmp_path):
    x = v1.placeholder(tf.float32, [None, 16], "x")
    total = fan(x * v1.placeholder_with_default(2.0, [], "scale"))
    (path := tmp_path / "m.pb").write_bytes(graph.as_graph_def().SerializeToString())
    with pytest.raises(linearize.GraphError, match="pass --dim batch="):
        linearize.load(path)
    assert len(linearize.load(path, dims={"batch": 4})) == len(graph.get_operations())
    result = optimize(path, inputs={"x": np.ones((64, 16))})
    assert result.after < result.before
    feeds = {"x:0": np.ones((3, 16)), "scale:0": 0.25}
    new = run(imported(result.model), total.name, feeds)[0]
    np.testing.assert_allclose(new, run(graph, total, feeds)[0], rtol=1e-5)


def test_a_training_graph_still_initializes_and_trains(graph):
    x = v1.placeholder(tf.float32, [8, 16], "x")
    loss = tf.reduce_mean(fan(x @ tf.Variable(tf.eye(16))) ** 2, name="loss")
    v1.train.GradientDescentOptimizer(1e-9).minimize(loss, name="step")
    v1.global_variables_initializer()
    result = optimize(graph.as_graph_def(), targets=["loss", "step"], verify=True)
    assert result.after < result.before

    def losses(graph):
        with v1.Session(graph=graph) as session:
            session.run("init")
            return [session.run(["loss:0", "step"], {"x:0": np.eye(8, 16)})[0] for _ in range(3)]

    np.testing.assert_allclose(losses(imported(result.model)), losses(graph), rtol=1e-4)
    assert len(set(losses(graph))) == 3


def test_a_chain_is_returned_as_it_is(graph):
    tf.sin(tf.cos(v1.placeholder(tf.float32, [100])))
    result = optimize(graph.as_graph_def())
    assert result.model == graph.as_graph_def() and result.optimal


def test_a_wrong_rewrite_is_caught(graph, monkeypatch):
    chain = optimizing.chain

    def wrong(new, *arguments):
        next(node for node in new.node if node.op == "Sin").op = "Cos"
        return chain(new, *arguments)

    fan(v1.placeholder(tf.float32, [8, 16]))
    monkeypatch.setattr(optimizing, "chain", wrong)
    with pytest.raises(VerificationError, match="gives another 'total:0'"):
        optimize(graph.as_graph_def(), verify=True)


def test_a_live_graph_names_the_remedy(graph):
    with pytest.raises(linearize.GraphError, match="as_graph_def"):
        optimize(graph)


def test_a_saved_model_names_the_remedy(tmp_path):
    tf.saved_model.save(tf.Module(), tmp_path)
    with pytest.raises(linearize.GraphError, match="SavedModel"):
        linearize.load(tmp_path / "saved_model.pb")


def test_ctrl_c_in_a_search_returns_the_best_so_far(graph):
    def press(engine, event):
        if event == Events.ORDER_IMPROVED and not stop.signal:
            signal.raise_signal(signal.SIGINT)

    caterpillar(10)
    with watch(bar=False) as stop, observing(press):
        result = optimize(graph.as_graph_def(), verify=True, time_limit=3600)
    assert stop.signal and result.verified.after <= result.after < result.before
