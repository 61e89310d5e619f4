import json
import os
import pty
import signal
import subprocess
import sys

import pytest

from linearize import Graph, control_edges, load, peak_memory, read_checkpoint, save, schedule
from linearize.cli import main
from tests.oracles import SHARED, needs_shared
from tests.search.hard import hard_graph

COMMAND = [sys.executable, "-m", "linearize", "order"]


def two_branches():
    """The given order holds both large tensors at once."""
    graph = Graph("two")
    graph.add_tensor("weights", 7_000_000, persistent=True)
    for side in "ab":
        graph.add_op(f"big_{side}", ["weights"], size=1_000_000, type="MatMul")
    for side in "ab":
        graph.add_op(f"sum_{side}", [f"big_{side}"], size=1000, workspace=30)
    graph.add_output(graph.add_op("add", ["sum_a", "sum_b"], size=1000))
    return graph


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(two_branches(), "two.json")
    save(hard_graph(), "hard.json")
    return tmp_path


@pytest.fixture
def order(capsys):
    def run(*argv, status=0):
        try:
            ended = main(["order", *map(str, argv)])
        except SystemExit as error:
            ended = error.code
        assert ended == status
        return capsys.readouterr()

    return run


def test_the_summary_gives_the_gain_the_proof_and_what_fills_the_peak(order):
    out, err = order("two.json")
    assert err == ""
    for fact in (
        "falls from 2.00 MB to 1.00 MB (49.9% less)",
        "1.00 MB: optimal, no order does better",
        "persistent  7.00 MB",
        "(MatMul)",
        "30 B  of workspace",
        ", ".join(schedule("two.json").order),
    ):
        assert fact in out


@needs_shared
def test_the_llama_training_step_is_proved_at_once(order):
    out = order(SHARED / "corpus" / "llama_adam_b1.json.gz").out
    assert "falls from 27.0 GB to 15.9 GB" in out and "no order does better" in out


def test_an_unproved_order_is_not_called_optimal(order):
    out = order("hard.json", "--time-limit", 0).out
    assert "optimal" not in out and "may save up to" in out and "same as in the given" in out


def test_a_graph_without_sizes_is_measured_in_tensors(order, folder):
    (folder / "g.dot").write_text("digraph { a -> b -> c }")
    out = order("g.dot").out
    assert "2 tensors" in out and " B" not in out


def test_odd_names_and_an_empty_graph_print_safely(order):
    graph = Graph()
    graph.add_op("b\ud800", [graph.add_op("a\x1b[2J\n", size=1)], size=1)
    save(graph, "odd.json")
    assert r"'a\x1b[2J\n', 'b\ud800'" in order("odd.json").out
    save(Graph(), "empty.json")
    assert "0 ops" in order("empty.json").out


def test_json_holds_what_schedule_returns(order):
    printed = json.loads(order("hard.json", "--json", "--seed", 5, "--work", "3e7").out)
    result = schedule("hard.json", seed=5, work=3e7)
    for field in ("order", "peak", "given_peak", "lower_bound", "optimal"):
        assert printed[field] == getattr(result, field)


def test_targets_prune_and_the_method_is_used(order):
    argv = ("--json", "--method", "GIVEN", "--target", "sum_a", "--target", "big_b")
    assert json.loads(order("two.json", *argv).out)["order"] == ["big_a", "big_b", "sum_a"]


def test_the_written_graph_runs_in_the_new_order_with_control_edges_on_request(order):
    best = schedule("two.json")
    order("two.json", "-o", "plain.json")
    printed = json.loads(order("two.json", "-o", "forced.json", "--control-edges", "--json").out)
    for path, missing in (("plain.json", 1), ("forced.json", 0)):
        graph = load(path)
        assert list(graph.ops) == best.order and peak_memory(graph) == best.peak
        assert len(control_edges(graph, best.order)) == missing
    assert printed["control_edges"] == [best.order[1:3]]


def test_a_missed_peak_has_status_1(order):
    order("two.json", "--target-peak", "1.1MB", "--gap", "0.1%", "--patience", 5)
    assert "no order has a peak of 900 kB" in order("two.json", "--target-peak=900kB", status=1).err


def test_a_checkpoint_resumes_with_or_without_its_graph(order):
    flags = ("--checkpoint", "c.json", "--json")
    first = order("hard.json", *flags, "--seed", 4, "--workers", 2, "--work", "3e7", "-v")
    assert "order improved" in first.err
    for graph in ([], ["hard.json"], ["c.json"]):
        again = order(*graph, *flags, "--read-only", "--time-limit", 0)
        assert again.out == first.out
    assert "2 workers" in order("--checkpoint", "c.json", "--time-limit", 0).out


def test_a_checkpoint_that_fails_mid_search_does_not_cost_the_order(order, monkeypatch):
    replace, writes = os.replace, []

    def fill_up(source, target):
        writes.append(target.name)
        if writes.count("c.json") > 1 and target.name == "c.json":
            raise OSError(28, "No space left on device")
        replace(source, target)

    monkeypatch.setattr(os, "replace", fill_up)
    out, err = order("hard.json", "--checkpoint", "c.json", "-o", "out.json", status=2)
    assert "cannot write the checkpoint c.json: No space left" in err and "falls from" in out
    assert peak_memory("out.json") < peak_memory("hard.json")


def test_an_order_that_cannot_be_written_is_printed(order, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "replace", full)
    out, err = order("hard.json", "--method", "fast", "-o", "out.json", status=2)
    assert err == "linearize: error: out.json: No space left on device\n"
    assert listed(out) == schedule("hard.json", method="fast").order


def listed(out):
    return [line.strip() for line in out.partition("\n\n")[0].splitlines()[1:]]


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ("", "name a GRAPH"),
        ("none.json", "No such file"),
        ("--checkpoint none.json", "No such file"),
        ("two.json --target sum_c", "did you mean"),
        ("two.json --method best", "invalid choice"),
        ("two.json --time-limit -1", "number of seconds"),
        ("two.json --workers 0", "whole number from 1"),
        ("two.json --gap nan", "a fraction"),
        ("two.json --work lots", "amount of work"),
        ("two.json --read-only", "need --checkpoint"),
        ("two.json --control-edges", "needs -o OUT or --json"),
        ("two.json -o two.json", "--in-place"),
        ("two.json -o out.xyz", "cannot write this kind of file"),
        ("two.json -o c.json --checkpoint c.json", "is the checkpoint"),
        ("two.json --checkpoint two.json", "not a checkpoint"),
        ("two.json --checkpoint hard.json", "not a checkpoint"),
    ],
)
def test_bad_input_gets_one_message_and_changes_no_file(order, folder, argv, message):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    out, err = order(*argv.split(), status=2)
    assert out == "" and message in err
    assert before == {path: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("number", "flags"),
    [
        (signal.SIGINT, []),
        (signal.SIGTERM, ["--workers", "2"]),
        (signal.SIGINT, ["--scheduler", "local", "--workers", "1"]),
    ],
)
def test_a_signal_ends_the_search_with_the_best_order_printed_and_saved(number, flags):
    if "--scheduler" in flags:
        pytest.importorskip("distributed")
    argv = ["hard.json", "--time-limit=60", "--checkpoint=c.json", "-o=out.json", "--json", "-v"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, *argv, *flags], start_new_session=True, **pipes) as process:
        try:
            assert any("order improved" in line for line in process.stderr)
            os.killpg(process.pid, number)  # as a terminal does
            out, err = process.communicate(timeout=60)
        finally:
            process.kill()
    assert process.returncode == 128 + number and "Traceback" not in err
    printed = json.loads(out)
    assert (
        printed["order"] == list(load("out.json").ops) == read_checkpoint("c.json").schedule.order
    )
    assert peak_memory("out.json") == printed["peak"] < printed["given_peak"]


def test_a_terminal_shows_progress_and_an_order_kept_nowhere_is_printed_on_ctrl_c():
    ours, theirs = pty.openpty()
    argv, shown = [*COMMAND, "hard.json", "--time-limit=60"], b""
    env = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=theirs, text=True, env=env) as child:
        os.close(theirs)
        try:
            while b"gap" not in shown:
                shown += os.read(ours, 4096)
            child.send_signal(signal.SIGINT)
            out, _ = child.communicate(timeout=60)
        finally:
            child.kill()
            os.close(ours)
    assert b"peak" in shown and b"bound" in shown and "interrupted" in out and "\x1b" not in out
    assert peak_memory("hard.json", listed(out)) < peak_memory("hard.json")


def test_a_pipe_gets_no_progress(order):
    assert order("hard.json", "--time-limit", 0.45).err == ""
