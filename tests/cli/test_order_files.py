"""What `linearize order` says about graph files that are faulty, or odd but sound."""

import gzip
import json

import pytest

from linearize.cli import main


def document():
    return {
        "format": "linearize-graph",
        "version": 1,
        "tensors": [{"name": name, "size": 100} for name in ("image", "hidden", "logits")],
        "ops": [
            {"name": "conv", "inputs": ["image"], "outputs": ["hidden"]},
            {"name": "dense", "inputs": ["hidden"], "outputs": ["logits"]},
        ],
        "outputs": ["logits"],
    }


def op(at, **fields):
    return lambda graph: graph["ops"][at].update(fields)


def hidden(**fields):
    return lambda graph: graph["tensors"][1].update(fields)


def more(*tensors):
    return lambda graph: graph["tensors"].extend(tensors)


@pytest.fixture
def refusal(tmp_path, capsys):
    """Return the one line that the command prints for a file with this content."""

    def run(content, name="g.json"):
        (path := tmp_path / name).write_bytes(content)
        assert main(["order", str(path), "-o", str(tmp_path / "out.json")]) == 2
        out, err = capsys.readouterr()
        assert out == "" and err.startswith(f"linearize: error: {path}: ") and err.count("\n") == 1
        assert list(tmp_path.iterdir()) == [path]
        return err

    return run


@pytest.mark.parametrize(
    ("spoil", "facts"),
    [
        (op(0, inputs=["logits"]), ["cycle", "'conv' -> 'dense' -> 'conv'"]),
        (op(0, after=["conv"]), ["cycle", "'conv' -> 'conv'"]),
        (op(1, inputs=["hiden"]), ["'dense'", "unknown tensor 'hiden'", "did you mean 'hidden'"]),
        (op(1, after=["covn"]), ["unknown op 'covn'", "did you mean 'conv'"]),
        (op(1, inputs=[], outputs=["hidden"]), ["'hidden' is produced twice", "'conv'", "'dense'"]),
        (op(1, name="conv"), ["duplicate op name 'conv'"]),
        (more({"name": "image", "size": 1}), ["duplicate tensor name 'image'"]),
        (
            more({"name": "p", "alias_of": "q"}, {"name": "q", "alias_of": "p"}),
            ["loop", "'p' -> 'q' -> 'p'"],
        ),
        (hidden(size=-1), ["'hidden'", "negative"]),
        (hidden(size=1.5), ["'hidden'", "fractional"]),
        (hidden(size="4KB"), ["'hidden'", "not a number"]),
        (hidden(size=2**70), ["'hidden'", "overflow"]),
        (hidden(size=2**62 - 1), ["'hidden'", "add up", "overflow"]),
        (lambda graph: graph.update(version=3), ["version 3", "upgrade linearize"]),
        (op(0, input=[]), ["'conv'", "did you mean 'inputs'"]),
        (hidden(persistant=True), ["'hidden'", "did you mean 'persistent'"]),
        (lambda graph: graph.update(output=[]), ["did you mean 'outputs'"]),
    ],
)
def test_a_faulty_graph_gets_one_line_that_names_the_culprit(refusal, spoil, facts):
    spoil(graph := document())
    message = refusal(json.dumps(graph).encode())
    assert [fact for fact in facts if fact not in message] == []


TEXT = json.dumps(document()).encode()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("g.json", TEXT[:90], "truncated"),
        ("g.json.gz", gzip.compress(TEXT)[:60], "truncated"),
        ("g.json.gz", TEXT, "not a valid gzip"),
        ("g.json", b"", "empty"),
        ("g.json", b"[1]", "a graph is a JSON object"),
        ("g.yaml", TEXT, "use one of .json"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_gets_one_line_that_names_the_cause(refusal, name, content, cause):
    assert cause in refusal(content, name)


def test_a_gzip_that_expands_past_the_limit_is_refused(refusal, monkeypatch):
    monkeypatch.setattr("linearize._support.files.MAX_FILE_BYTES", 8 << 20)
    bomb = gzip.compress(bytes(1 << 20)) * 5000
    assert "expands past the limit of 8 MiB" in refusal(bomb, "g.json.gz")


def wide():
    names = [f"t{at}" for at in range(100_000)]
    tensors = [{"name": name, "size": 1} for name in names]
    return {"tensors": tensors, "ops": [{"name": "sum", "inputs": names}], "outputs": []}


def disconnected():
    graph = document()
    graph["tensors"].append({"name": "alone", "size": 150})
    graph["ops"].insert(1, {"name": "other", "outputs": ["alone"]})
    return graph


@pytest.mark.parametrize(
    ("parts", "peak"),
    [
        (lambda: {"tensors": [], "ops": [], "outputs": []}, 0),
        (lambda: {"ops": document()["ops"][::-1]}, 200),
        (disconnected, 250),
        (wide, 100_000),
    ],
    ids=["empty", "not topological", "disconnected", "wide"],
)
def test_an_odd_but_sound_graph_is_scheduled(tmp_path, capsys, parts, peak):
    (path := tmp_path / "g.json").write_text(json.dumps(document() | parts()))
    assert main(["order", str(path), "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed["peak"], printed["optimal"]) == (peak, True)
