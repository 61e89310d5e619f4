import json
import re
import subprocess
import sys

import numpy as np
import pytest

import linearize
from linearize.cli import main


def tflite_model():
    pytest.importorskip("tflite_micro")
    from tests.adapters.tflite.nets import fan_model

    return fan_model()


def onnx_model():
    pytest.importorskip("onnxruntime")
    from tests.adapters.onnx.nets import fan_model

    return fan_model("batch").SerializeToString()


def graph_def():
    tf = pytest.importorskip("tensorflow")
    from tests.adapters.tensorflow.nets import caterpillar

    with tf.Graph().as_default() as graph:
        tf.add(caterpillar(12), tf.compat.v1.placeholder(tf.float32, [None, 1, 1], "x"))
    return graph.as_graph_def().SerializeToString()


BUILDERS = {".tflite": tflite_model, ".onnx": onnx_model, ".pb": graph_def}


@pytest.fixture(params=BUILDERS)
def model(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / f"model{request.param}").write_bytes(BUILDERS[request.param]())
    return path


def dims(model):
    return [] if model.suffix == ".tflite" else ["--dim", "batch=1"]


def refusal(capsys, model, *flags, output="out"):
    assert main(["optimize", model.name, "-o", output, *flags]) == 2
    assert [path.name for path in model.parent.glob("out*")] == []
    return capsys.readouterr().err


def test_a_verified_model_is_written_with_its_figures(model, capsys):
    output = f"small{model.suffix}"
    assert main(["optimize", model.name, "-o", output, "--verify", "--json", *dims(model)]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["after"] == report["lower_bound"] < report["before"] / 2 and report["optimal"]
    assert report["verified"]["after"] == pytest.approx(report["after"], rel=0.05)
    assert report["verified"]["before"] > report["verified"]["after"]
    assert main(["convert", output, "small.json", *dims(model)]) == 0
    assert linearize.schedule("small.json").optimal


@pytest.mark.parametrize("model", [".tflite"], indirect=True)
def test_the_report_says_plainly_when_there_is_nothing_to_gain(model, capsys):
    assert main(["optimize", model.name, "-o", "once.tflite", "--verify"]) == 0
    text = capsys.readouterr().out
    assert "falls from 4,128 B to 1,120 B" in text and "4,128 B before, 1,120 B after" in text
    assert main(["optimize", "once.tflite", "-o", "twice.tflite"]) == 0
    assert "the model is already optimal" in capsys.readouterr().out
    assert model.with_stem("twice").read_bytes() == model.with_stem("once").read_bytes()


@pytest.mark.parametrize(
    "damage, message",
    [
        (lambda data: data[: len(data) // 2], "truncated"),
        (lambda data: b"", "export"),
        (lambda data: b"<html>Sign in</html>", "export"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
    ids=["truncated", "empty", "page", "pointer"],
)
def test_a_wrong_file_names_the_remedy(model, capsys, damage, message):
    model.write_bytes(damage(model.read_bytes()))
    error = refusal(capsys, model, *dims(model))
    assert message in error and model.name in error


def test_a_model_of_another_format_is_refused(model, capsys):
    for suffix in BUILDERS.keys() - {model.suffix}:
        other = model.with_suffix(suffix)
        other.write_bytes(model.read_bytes())
        assert other.name in refusal(capsys, other)


@pytest.mark.parametrize("model", [".onnx", ".pb"], indirect=True)
def test_a_dimension_comes_from_a_flag_or_from_sample_inputs(model, capsys):
    assert "pass --dim batch=1" in refusal(capsys, model)
    assert "did you mean 'batch'" in refusal(capsys, model, "--dim", "bacth=1")
    assert "numpy.savez" in refusal(capsys, model, "--inputs", model.name)
    np.savez("in.npz", x=np.ones((1, 8) if model.suffix == ".onnx" else (1, 1, 1), np.float32))
    assert main(["optimize", model.name, "-o", "new", "--inputs", "in.npz"]) == 0


@pytest.mark.parametrize("model", [".tflite"], indirect=True)
def test_arguments_that_do_not_fit_are_refused(model, capsys):
    assert "--dim does not apply" in refusal(capsys, model, "--dim", "batch=1")
    assert "linearize convert" in refusal(capsys, model, output="out.json")
    assert "--in-place" in refusal(capsys, model, output=model.name)
    assert "linearize order" in refusal(capsys, model.with_suffix(".json"))


@pytest.mark.parametrize("model", [".tflite"], indirect=True)
def test_nothing_is_written_when_verification_fails(model, capsys, monkeypatch):
    from linearize.adapters.tflite import planning

    def overlapping(old, orders, plan):
        return planning.parse(planning.rewrite(old.data, orders, [0] * len(plan)))

    monkeypatch.setattr(planning, "_checked", overlapping)
    assert main(["optimize", model.name, "-o", "out", "--verify"]) == 1
    assert "nothing was written" in capsys.readouterr().err and not model.with_name("out").exists()


def test_a_missing_framework_names_its_extra(model):
    module, extra = {
        ".tflite": ("ai_edge_litert", "tflite"),
        ".onnx": ("onnx", "onnx"),
        ".pb": ("tensorflow", "tensorflow"),
    }[model.suffix]
    code = f"import sys, linearize.cli; sys.modules[{module!r}] = None; linearize.cli.main()"
    command = [sys.executable, "-c", code, "optimize", model.name, "-o", "out"]
    error = subprocess.run(command, capture_output=True, text=True).stderr
    assert f"[{extra}]" in error and "pip install" in error and "Traceback" not in error


def test_a_model_is_not_written_under_the_name_of_a_text_file(model, capsys):
    for name in ["out.cc", "out.txt"] + ["out.h"] * (model.suffix != ".tflite"):
        assert "cannot be written as a" in refusal(capsys, model, *dims(model), output=name)


@pytest.mark.parametrize("model", [".onnx", ".pb"], indirect=True)
@pytest.mark.parametrize(
    "command",
    ["order", "arena", "fit --budget 1GB", "report -o r.html", "dot", "bench --methods given"],
)
def test_every_command_that_reads_takes_sample_inputs(model, capsys, command):
    np.savez("in.npz", x=np.ones((5, 8) if model.suffix == ".onnx" else (5, 1, 1), np.float32))
    name, *flags = command.split()
    printed = []
    for sizes in (["--inputs", "in.npz"], ["--dim", "batch=5"]):
        assert main([name, model.name, *sizes, *flags]) == 0
        printed.append(re.sub(r"\d+\.\d\d+ ?s?", "", capsys.readouterr().out))  # less the seconds
    assert printed[0] == printed[1]
    assert main([name, model.name, "--inputs", "in.npz", "--dim", "batch=2", *flags]) == 2
    assert "given as 2, but is 5 in the sample inputs" in capsys.readouterr().err
