"""Programs written against release 0.1.0, and the files that it wrote, keep working."""

import json
import shutil
import warnings
from pathlib import Path

import pytest

import linearize
from tests.released.interface import flags_of, names_of

FOLDER = Path(__file__).with_name("released")
RELEASED = json.loads((FOLDER / "interface.json").read_text(encoding="utf-8"))
COMMANDS = RELEASED.pop("commands")
NEEDS = {"tflite": "ai_edge_litert", "onnx": "onnxruntime"}


def accepts(new, old):
    """Whether each call that suits the `old` arguments means the same with the `new`."""
    positional = [argument for argument in old if argument[0] != "*"]
    bare = {argument.lstrip("*") for argument in new}
    added = bare - {argument.lstrip("*") for argument in old}
    required = [
        a for a in new if a.lstrip("*") in added and "=" not in a and a[:2] not in ("**", "..")
    ]
    kept = all(argument.lstrip("*") in bare for argument in old)
    return new[: len(positional)] == positional and kept and not required


def test_only_additions_with_defaults_are_accepted():
    old = ["graph", "order=None", "*seed=0"]
    assert accepts(["graph", "order=None", "more=1", "*seed=0", "*other=None"], old)
    assert not accepts(["graph", "order=None", "*seed=1"], old)
    assert not accepts(["graph", "*order=None", "*seed=0"], old)
    assert not accepts(["graph", "order=None", "*seed=0", "*needed"], old)


@pytest.mark.parametrize("module", RELEASED)
def test_every_name_is_there_and_takes_its_arguments(module):
    if module.startswith("linearize.adapters."):
        framework = module.rpartition(".")[2]
        pytest.importorskip(NEEDS.get(framework, framework))
    now, then = names_of(module), RELEASED[module]
    assert then.keys() <= now.keys()
    assert {
        name: now[name] for name in then if then[name] and not accepts(now[name], then[name])
    } == {}


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_takes_its_flags(command):
    assert set(COMMANDS[command]) <= set(flags_of(command))


def test_a_graph_file_opens_and_is_written_back_as_it_was(tmp_path):
    graph = linearize.load(FOLDER / "graph.json")
    assert linearize.memory_profile(graph) == [320, 576, 512, 536, 272, 296, 68, 36]
    linearize.save(graph, tmp_path / "graph.json")
    assert (tmp_path / "graph.json").read_text() == (FOLDER / "graph.json").read_text()


@pytest.mark.parametrize("alone", [False, True])
def test_a_checkpoint_opens_and_resumes(tmp_path, alone):
    path = shutil.copy(FOLDER / "checkpoint.json", tmp_path)
    graph = linearize.load(FOLDER / "graph.json")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*release")  # a later one keeps only the order
        assert linearize.read_checkpoint(path).schedule.graph == graph
        search = linearize.Search.from_checkpoint(path) if alone else None
        search = search or linearize.Search(graph, checkpoint=path)
    assert search.best.order == ["a1", "a2", "a3", "b1", "b2", "b3", "join", "update"]
    assert (search.run().peak, search.best.optimal) == (344, True)
