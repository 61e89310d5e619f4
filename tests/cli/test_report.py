import html
import json
import re
import shlex

import pytest

import linearize
from linearize.cli import main
from tests.render.test_findings import skip_connection

# Two big results that are each reduced: the given order holds both at once.
EDGES = "source,target,size\nbig a,a,100\nbig b,b,100\na,sum,1\nb,sum,1\nsum,,1\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my graph.csv").write_text(EDGES)
    return tmp_path


def offers(page):
    """The bytes and the command of each row of the table of budgets."""
    rows = re.findall(
        '<td class="total"><b title="([\\d,]+).*?"how">(.*?)</td>', page.read_text("utf-8")
    )
    return {int(size.replace(",", "")): re.sub("<.*?>", "", how) for size, how in rows}


def run(command):
    """Run a line of the page, and return the file that it writes."""
    for part in html.unescape(command).split(" && "):
        words = shlex.split(part)
        assert main(words[1:]) == 0
    return words[-1]


def test_the_command_on_the_page_writes_the_order_on_the_page(folder, capsys):
    assert main(["report", "my graph.csv"]) == 0
    assert "to 102 B" in capsys.readouterr().out
    assert linearize.peak_memory(run(offers(folder / "report.html")[102])) == 102


@pytest.mark.parametrize("flags", [[], ["--target", "e"]])
def test_each_budget_is_met_by_its_command(folder, flags):
    linearize.save(skip_connection().graph, "-net.json")
    assert main(["report", *flags, "--", "-net.json"]) == 0
    rows = offers(folder / "report.html")
    assert list(rows) == [900, 500]
    assert linearize.peak_memory(run(rows[500])) == 500


@pytest.mark.parametrize(
    "command", ["order", "arena", "arena -o out.svg", "dot", "report -o out.html"]
)
def test_every_command_shows_a_workflows_labels(folder, capsys, command):
    rules = {"3": "fetch", "2": "align", "1": "count"}
    nodes = "".join(f"{job} [label={rule}];" for job, rule in rules.items())
    (folder / "jobs.dot").write_text(f"digraph {{ {nodes} 3 -> 2 -> 1 }}")
    assert main([*command.split(), "jobs.dot"]) == 0
    text = capsys.readouterr().out + "".join(p.read_text("utf-8") for p in folder.glob("out.*"))
    title = "<b>{1}</b><br/>{0}" if command == "dot" else "{1} ({0})"
    assert all(title.format(*pair) in text for pair in rules.items())


def test_a_tflite_models_sweep_is_listed_and_each_command_writes_its_arena(folder):
    pytest.importorskip("ai_edge_litert")
    from linearize.adapters.tflite import measure
    from tests.adapters.tflite.convnets import ConvNet

    net = ConvNet("int8")
    x = net.conv(net.conv(net.conv(net.image(1, 48, 12, 1), 24), 24, (3, 3)), 1)
    (folder / "optimized.tflite").write_bytes(model := net.finish(x))
    assert main(["report", "optimized.tflite"]) == 0
    (given, _), *smaller = offers(folder / "report.html").items()
    assert given == measure(model).total and len(smaller) > 1
    for arena, command in (smaller[0], smaller[-1]):
        assert measure(run(command)).total == arena < given
    assert (folder / "optimized.tflite").read_bytes() == model

    assert main(["report", "optimized.tflite", "--time-limit", "0"]) == 0
    assert len(offers(folder / "report.html")) == 1
    assert "time ran out" in (folder / "report.html").read_text("utf-8")


def test_an_onnx_model_is_offered_the_cuts_that_its_runtime_follows(folder, capsys):
    onnx = pytest.importorskip("onnx")
    from tests.adapters.onnx.cuts import convolutions
    from tests.adapters.onnx.nets import noise, profile

    def peak(path):
        return profile(folder / path, {"x": noise(1, 3, 64, 64)}, default=True)[1]

    onnx.save(convolutions(batch=1, width=64), "net.onnx")
    held = linearize.persistent_memory(linearize.load("net.onnx", dims={"height": 64}))
    capacity = held + int(0.7 * peak("net.onnx"))
    assert main(["report", "net.onnx", "--dim", "height=64", "--capacity", str(capacity)]) == 0
    assert "by splitting" in capsys.readouterr().out.splitlines()[0]
    (given, _), (total, command), *_ = offers(folder / "report.html").items()
    assert given == held + peak("net.onnx")
    assert held + peak(run(command)) == total <= capacity


def test_a_graph_def_is_offered_no_recomputation_as_nothing_would_write_it(folder):
    tf = pytest.importorskip("tensorflow")
    with tf.Graph().as_default() as graph:
        kept = tf.sin(tf.compat.v1.placeholder(tf.float32, [64, 64]))
        tf.add(kept, tf.reduce_sum(tf.cos(tf.tile(tf.reduce_sum(kept, 0), [256]))))
    (folder / "net.pb").write_bytes(graph.as_graph_def().SerializeToString())
    assert linearize.fit("net.pb", "min").means[-1] == "recomputation"
    assert main(["report", "net.pb"]) == 0
    page = (folder / "report.html").read_text("utf-8")
    assert len(offers(folder / "report.html")) == 1 and "linearize fit" not in page


def test_a_checkpoint_is_shown_with_its_history_and_left_alone(folder):
    linearize.schedule("my graph.csv", checkpoint="search.ckpt")
    before = (folder / "search.ckpt").read_bytes()
    assert main(["report", "search.ckpt", "-o", "out.html"]) == 0
    page = (folder / "out.html").read_text("utf-8")
    (worker,) = json.loads(re.search('"application/json">(.*?)</script>', page)[1])["workers"]
    assert (worker["peak"][0], worker["peak"][-1]) == (201, 102)
    assert (folder / "search.ckpt").read_bytes() == before
    assert linearize.peak_memory(run(offers(folder / "out.html")[102])) == 102


@pytest.mark.parametrize(("name", "start"), [("p.png", b"\x89PNG"), ("p.svg", b"<?xml")])
def test_a_picture_holds_the_plot_alone(folder, name, start):
    pytest.importorskip("matplotlib")
    assert main(["report", "my graph.csv", "-o", name]) == 0
    assert (folder / name).read_bytes().startswith(start)


def test_an_unknown_suffix_is_refused(folder, capsys):
    assert main(["report", "my graph.csv", "-o", "out.json"]) == 2
    assert ".html" in capsys.readouterr().err
    assert not (folder / "out.json").exists()


@pytest.mark.parametrize(
    ("capacity", "answer"),
    [
        ("2kB", "It fits in 2.00 kB as it is, with 100 B to spare."),
        ("1550", "It fits in 1.55 kB by recomputation, for 16.7% more work, with 50 B to spare."),
        ("1499", "It cannot fit in 1,499 B: nothing goes below 1,500 B."),
        ("900", "It cannot fit in 900 B: weights and other persistent tensors alone take 1.00 kB."),
    ],
)
def test_the_total_is_held_against_the_device(folder, capsys, capacity, answer):
    graph = skip_connection().graph
    graph.add_tensor("weights", 1000, persistent=True)
    linearize.save(graph, "net.json")
    assert main(["report", "net.json", "--capacity", capacity]) == 0
    first, total, *_ = capsys.readouterr().out.splitlines()
    assert first == answer
    assert total.startswith("It needs 1.90 kB in all: a peak of 900 B, and 1.00 kB of weights")
    assert f'"verdict">{answer}<' in (folder / "report.html").read_text("utf-8")
