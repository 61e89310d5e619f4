"""An optimized model gives the same bytes in the real TFLite Micro, in the predicted arena."""

import io
import itertools
import zipfile

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as fb
from ai_edge_litert.interpreter import Interpreter

import linearize
from benchmarks.models import keras_tflite
from linearize.adapters._optimized import VerificationError
from linearize.adapters.tflite import measure, optimize
from linearize.adapters.tflite.model import parse
from linearize.adapters.tflite.rewriting import rewrite
from linearize.adapters.tflite.runtime import compare
from tests.adapters.tflite.nets import Net, fan_model, fan_net, random_model, run_micro, unpack
from tests.oracles import SHARED, needs_shared

PLAN = b"OfflineMemoryAllocation"


def checked(data, **options):
    """Optimize, and hold the result against the runtime."""
    result = optimize(data)
    outputs, head, total = run_micro(data, **options)
    new_outputs, new_head, new_total = run_micro(result.model, **options)
    assert new_outputs == outputs
    assert (result.before, result.after) == (head, new_head)
    assert result.lower_bound <= new_head <= head
    assert new_total <= total
    return result


def plans(data):
    model = unpack(data)
    found = [model.buffers[entry.buffer].data for entry in model.metadata if entry.name == PLAN]
    return [np.frombuffer(words.tobytes(), "<i4").tolist() for words in found]


def test_wide_branches_run_one_at_a_time():
    result = checked(fan_model())
    assert result.before > 4 * 1024 and result.after < 1024 + 4 * 32
    assert result.optimal


@pytest.mark.parametrize("seed", range(40))
def test_random_models_keep_their_outputs_and_meet_the_prediction(seed):
    once = checked(random_model(seed))
    assert checked(once.model).after <= once.after


def test_no_order_goes_below_the_bound():
    net = Net()
    x = net.input([1, 8])
    ends = [net.dense(net.dense(x, width), 2 + width // 10) for width in (30, 100, 50)]
    result = checked(net.finish(*ends))
    ops, heads = net.graph.operators, []
    for order in itertools.permutations(range(6)):
        if all(order.index(first) < order.index(first + 1) for first in (0, 2, 4)):
            net.graph.operators = [ops[n] for n in order]
            heads.append(run_micro(net.finish(*ends), invocations=0, arena_size=1 << 16)[1])
    assert result.after == result.lower_bound <= min(heads) < max(heads)


@pytest.mark.parametrize("name, most", [("NASNetMobile", 3_665_664), ("DenseNet121", 7_225_344)])
def test_keras_applications_reach_their_optimum(name, most):
    pytest.importorskip("tensorflow")
    invocations = int(name == "NASNetMobile")  # the other takes a minute with reference kernels
    result = checked(keras_tflite(name), invocations=invocations, arena_size=40 << 20)
    assert result.lower_bound == result.after <= most < result.before


@needs_shared
@pytest.mark.parametrize("path", sorted(SHARED.glob("public/tflite/*")), ids=lambda path: path.stem)
def test_public_models_are_read_and_never_get_worse(path):
    assert len(linearize.load(path)) == len(unpack(path.read_bytes()).subgraphs[0].operators)
    if path.stem == "face_detection_front":  # Micro has no kernel for its float16 weights
        assert optimize(path, verify=True).verified == ("LiteRT", None, None, True)
    else:
        once = checked(path.read_bytes(), invocations=2)
        assert once.optimal and optimize(once.model).model == once.model


def test_an_optimal_model_is_returned_byte_for_byte():
    net = Net()
    data = net.finish(net.dense(net.input([1, 8]), 4))
    result = optimize(data)
    assert result.model == data and result.optimal


def test_metadata_signatures_and_quantization_are_kept():
    net = fan_net()
    net.model.description = "mine"
    net.add_metadata("labels", b"cat,dog")
    net.graph.tensors[0].quantization = fb.QuantizationParametersT(min=[-1.0], max=[2.5])
    ends = [fb.TensorMapT("x", 0)], [fb.TensorMapT("y", net.graph.outputs[0])]
    net.model.signatureDefs = [fb.SignatureDefT(*ends, "serve")]
    data = net.finish(*net.graph.outputs)
    smaller = checked(data).model
    new = unpack(smaller)
    assert [entry.name for entry in new.metadata] == [b"labels", PLAN]
    assert new.buffers[new.metadata[0].buffer].data.tobytes() == b"cat,dog"
    assert new.description == b"mine"
    assert list(new.subgraphs[0].tensors[0].quantization.max) == [2.5]
    x = np.arange(8, dtype=np.float32)[None]
    old_y, new_y = (
        Interpreter(model_content=model).get_signature_runner("serve")(x=x)["y"]
        for model in (data, smaller)
    )
    assert np.array_equal(old_y, new_y)


def test_an_appended_archive_of_labels_still_opens():
    file = io.BytesIO(fan_model())
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("labels.txt", "cat")
    assert zipfile.ZipFile(io.BytesIO(checked(file.getvalue()).model)).read("labels.txt") == b"cat"


def test_weights_behind_the_flatbuffer_are_still_found():
    net = fan_net()
    weights = net.model.buffers[1].data.tobytes()
    net.model.buffers[1] = fb.BufferT(offset=1 << 17, size=len(weights))
    data = net.finish(*net.graph.outputs).ljust(1 << 17, b"\0") + weights
    smaller = optimize(data).model
    moved = unpack(smaller).buffers[1]
    assert len(smaller) > len(data) and smaller[moved.offset :] == weights


def test_a_loose_plan_in_the_file_is_replaced():
    net = fan_net()
    net.add_plan([2048 * n for n in range(len(net.graph.tensors))])
    data = net.finish(*net.graph.outputs)
    result = checked(data)
    assert result.optimal and len(plans(result.model)) == 1 and len(result.model) == len(data)


@pytest.mark.parametrize("missing", [0, 1], ids=["overlapping", "stale"])
def test_a_broken_plan_is_replaced_and_reported(missing):
    net = fan_net()
    net.add_plan([0] * (len(net.graph.tensors) - missing))
    result = optimize(net.finish(*net.graph.outputs), verify=True)
    assert run_micro(result.model)[0] == run_micro(fan_model())[0]
    assert "is replaced" in result.notes[0] and len(plans(result.model)) == 1


def test_variable_tensors_are_left_to_the_runtime():
    net = Net()
    result = checked(net.finish(net.svdf(net.fan(net.input([1, 8])))))
    (history,) = (n for n, tensor in enumerate(net.graph.tensors) if tensor.isVariable)
    assert plans(result.model)[0][3 + history] == -1
    assert f"1 variable tensor ('t{history}')" in result.notes[0]


def test_room_is_left_for_a_scratch_buffer():
    net = Net()
    x, shape = net.input([1, 8, 8, 4], "int8", 0.1), [1, 16, 16, 8]
    inputs = [net.constant(shape, "int32"), net.weights(8, 2, 2, 4, dtype="int8"), x]
    options = fb.TransposeConvOptionsT(0, 2, 2)
    wide = net.fan(net.input([1, 8]), width=1024)
    up = net.op("TRANSPOSE_CONV", inputs, net.tensor(shape, "int8", 0.1), options)
    result = checked(net.finish(wide, up))
    assert 5 * 16 * 16 * 8 < result.after < result.before
    assert any("scratch" in note for note in result.notes)


def test_a_subgraph_with_two_callers_is_planned_safely():
    net = Net()
    shared = Net(net)
    shared.graph.outputs = [shared.fan(shared.input([1, 8]))]
    x = net.input([1, 8])
    data = net.finish(
        net.add(net.choose(x, shared, shared), net.choose(net.fan(x), shared, shared))
    )
    (outputs, head, _), new = run_micro(data), run_micro(optimize(data).model)
    assert new[0] == outputs and new[1] <= head


def test_a_model_compiled_for_an_accelerator_is_left_alone():
    net = fan_net()
    data = net.finish(net.op("ethos-u", net.graph.outputs, net.tensor([1, 8])))
    result = optimize(data)
    assert result.model == data and "Ethos-U" in result.notes[0] and not result.optimal


def test_a_model_with_compressed_weights_is_left_alone():
    net = fan_net()
    net.add_metadata("COMPRESSION_METADATA", bytes(16))
    result = optimize(data := net.finish(*net.graph.outputs))
    assert result.model == data and "compressed" in result.notes[0]


def test_verify_reports_the_runtimes_own_figures():
    result = optimize(fan_model(), verify=True)
    assert result.verified == ("TFLite Micro", result.before, result.after, True)
    _, head, total = run_micro(result.model)
    assert measure(result.model)[:2] == (head, total - head)


def test_verify_catches_an_overlap():
    old = parse(fan_model())
    with pytest.raises(VerificationError, match="other outputs"):
        compare(old, rewrite(old.data, old.file_orders, [0] * len(old.tensors)), [])
