import json
import math
import multiprocessing
import os
import random
import resource
import time
from pathlib import Path

import filelock
import pytest

from linearize import (
    CheckpointError,
    Graph,
    Search,
    peak_memory,
    read_checkpoint,
    save,
    schedule,
)
from linearize.search.checkpoint import checkpointer
from tests.search.hard import PATIENCE, hard_graph, run_rounds, run_to_gain, work_of

GRAPH = hard_graph()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "best.json"


@pytest.fixture(scope="module")
def processes():
    """Real processes that start in milliseconds, and inherit no thread of other tests."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["linearize", "filelock", "pytest", __name__])
    return context


def stored(path):
    return read_checkpoint(path).schedule


def edit(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def test_each_gain_is_in_the_file_before_any_other_handler_hears_of_it(path, monkeypatch):
    monkeypatch.setattr(checkpointer, "_SLOW_SECONDS", math.inf)  # a slow write delays the next
    search, seen = Search(GRAPH, checkpoint=path), []
    search.add_handler("order_improved", lambda: seen.append((stored(path).peak, search.peak)))
    for _ in range(2):
        run_to_gain(search)
    assert len(seen) == 2 and all(in_file == best for in_file, best in seen)


def test_the_file_is_plain_json_with_the_graph_and_the_order_by_name(path):
    result = run_to_gain(Search(GRAPH, checkpoint=path))
    document = json.loads(path.read_text())
    assert (document["format"], document["version"]) == ("linearize-checkpoint", 1)
    assert Graph.from_dict(document["graph"]) == GRAPH
    assert (document["order"], document["peak"]) == (result.order, result.peak)


@pytest.mark.parametrize("name", ["best.json", "best.json.gz", "best"])
def test_a_checkpoint_resumes_alone_to_the_order_of_an_unbroken_run(tmp_path, name):
    work = work_of(GRAPH, 12)
    first = Search(GRAPH, seed=7, checkpoint=tmp_path / name)
    run_rounds(first, 5)
    assert read_checkpoint(tmp_path / name).history.points() == first.history.points()
    second = Search.from_checkpoint(tmp_path / name)
    assert (second.seed, second.round, second.best) == (7, 5, first.best)
    assert second.run(work=work) == schedule(GRAPH, seed=7, work=work) == stored(tmp_path / name)


def test_results_name_the_callers_nodes_after_a_resume(path):
    def tree():
        nodes = [object() for _ in range(15)]
        return {nodes[at]: [nodes[(at - 1) // 2]] for at in range(14, 0, -1)}

    kept, graph = tree(), tree()
    first = schedule(kept, checkpoint=path)
    again = schedule(graph, checkpoint=path, time_limit=0)
    assert peak_memory(graph, again.order) == first.peak < first.given_peak
    assert stored(path).graph.unit == "tensors"


def test_a_worse_search_never_replaces_the_stored_order(path):
    worse = Search(GRAPH, method="given", checkpoint=path)
    best = run_rounds(Search(GRAPH, checkpoint=path), 8)
    assert worse.run().peak == best.peak < best.given_peak
    assert stored(path) == best


def test_min_delta_sets_how_much_better_an_order_must_be(tmp_path):
    best = run_to_gain(Search(GRAPH))
    gain = best.given_peak - best.peak
    for min_delta, peak in ((gain + 1, best.given_peak), (gain, best.peak)):
        path = tmp_path / f"{min_delta}.json"
        assert run_to_gain(Search(GRAPH, checkpoint=path, min_delta=min_delta)) == best
        assert stored(path).peak == peak


def test_read_only_follows_the_file_and_writes_nothing(path, monkeypatch):
    monkeypatch.setattr(checkpointer, "_POLL_SECONDS", 0)
    writer = Search(GRAPH, checkpoint=path)
    with pytest.warns(UserWarning, match="does not exist yet"):
        follower = Search(GRAPH, checkpoint=path, read_only=True)
    run_rounds(follower, 1)
    assert not list(path.parent.iterdir())

    writer.run(time_limit=0)
    files = {file: file.read_bytes() for file in path.parent.iterdir()}
    ahead = run_to_gain(follower)
    assert files == {file: file.read_bytes() for file in path.parent.iterdir()}

    follower.add_handler("round_completed", lambda: run_rounds(writer, 30), once=True)
    assert run_rounds(follower, 2).peak == writer.peak < ahead.peak


def test_a_checkpoint_for_another_graph_is_refused_and_left_alone(path):
    schedule({"a": ["b"], "b": ["c"]}, checkpoint=path)
    before = path.read_bytes()
    resized = Graph.from_dict(json.loads(json.dumps(stored(path).graph.to_dict()).replace(
        '"size": 1', '"size": 2', 1
    )))  # fmt: skip
    for graph in (GRAPH, resized, {"x": ["y"], "y": ["z"]}, {"a": ["b", "c"], "b": ["c"]}):
        with pytest.raises(CheckpointError, match="another graph"):
            schedule(graph, checkpoint=path)
    with pytest.raises(CheckpointError, match="other targets"):
        schedule({"a": ["b"], "b": ["c"]}, targets="b", checkpoint=path)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda p: edit(p, order=list(GRAPH.ops)[::-1]), "damaged.*which it needs"),
        (lambda p: edit(p, order=list(GRAPH.ops)[:-1]), "damaged.*lacks op"),
        (lambda p: edit(p, order=["nobody"]), "damaged"),
        (lambda p: edit(p, order=None), "damaged"),
        (lambda p: edit(p, graph=[]), "damaged"),
        (lambda p: edit(p, version=2), "upgrade linearize"),
        (lambda p: p.write_bytes(p.read_bytes()[:999]), "truncated"),
        (lambda p: p.write_text("[]"), "not a checkpoint"),
        (lambda p: save(GRAPH, p), "not a checkpoint"),
    ],
)
def test_a_damaged_or_foreign_file_is_refused_and_left_alone(path, damage, message):
    schedule(GRAPH, checkpoint=path, time_limit=0)
    damage(path)
    before = path.read_bytes()
    for use in (lambda p: schedule(GRAPH, checkpoint=p), read_checkpoint, Search.from_checkpoint):
        with pytest.raises(CheckpointError, match=message):
            use(path)
    assert path.read_bytes() == before


def test_an_edited_graph_cannot_borrow_the_bound(path):
    schedule(GRAPH, checkpoint=path, time_limit=0)
    document = GRAPH.to_dict()
    document["tensors"][0]["size"] += 1
    edit(path, graph=document)
    with pytest.raises(CheckpointError, match="graph has been changed"):
        Search.from_checkpoint(path)


@pytest.mark.parametrize("field", ["lower_bound", "peak", "solver", "release"])
def test_an_edited_or_stale_file_gives_its_order_but_no_proof(path, field, monkeypatch):
    best = run_to_gain(Search(GRAPH, checkpoint=path))
    if field == "release":
        monkeypatch.setattr("linearize.search.checkpoint.state._release", lambda: "99")
    elif field == "solver":
        search = json.loads(path.read_text())["search"]
        search["workers"][0]["bound"] = best.peak
        edit(path, search=search)
    else:
        edit(path, **{field: best.peak if field == "lower_bound" else best.lower_bound})
    with pytest.warns(UserWarning, match="its order is kept, but not its bound"):
        assert (stored(path).peak, stored(path).lower_bound) == (best.peak, 0)
        result = schedule(GRAPH, checkpoint=path, time_limit=0)
    assert result.order == best.order and not result.optimal
    assert stored(path) == result


def test_a_reformatted_file_is_still_trusted(path):
    best = run_rounds(Search(GRAPH, checkpoint=path), 4)
    text = json.dumps(json.loads(path.read_text()), indent=2, sort_keys=True)
    path.write_text(text.replace("\n", "\r\n"), encoding="utf-8-sig")
    assert stored(path) == best


def test_an_empty_file_and_a_link_serve_as_checkpoints(path):
    path.touch()
    link = path.with_name("link.json")
    link.symlink_to(path)
    assert run_to_gain(Search(GRAPH, checkpoint=link)) == stored(path) and link.is_symlink()


def test_an_unwritable_path_is_refused_before_the_search(tmp_path):
    (tmp_path / "file").touch()
    cases = {
        tmp_path: "is a folder",
        tmp_path / "missing" / "c.json": "does not exist",
        tmp_path / "file" / "c.json": "does not exist",
        tmp_path / ("x" * 300): "File name too long",
    }
    if Path("/proc/self").is_dir():  # even root cannot write there
        cases[Path("/proc/c.json")] = "cannot write the checkpoint /proc/c.json"
    for path, message in cases.items():
        with pytest.raises(CheckpointError, match=message):
            schedule(GRAPH, checkpoint=path, time_limit=PATIENCE)


def test_a_full_disk_gives_a_clear_error_and_leaves_the_old_file_whole(path):
    search = Search(GRAPH, checkpoint=path)
    search.run(time_limit=0)
    limits, old = resource.getrlimit(resource.RLIMIT_FSIZE), []

    @search.on("started", once=True)
    def fill_the_disk():
        old.append(path.read_bytes())
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))

    try:
        with pytest.raises(
            CheckpointError, match=r"cannot write the checkpoint .*best\.json: File"
        ):
            search.run(time_limit=PATIENCE)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.read_bytes()] == old and not list(path.parent.glob("*.tmp"))
    assert search.best.peak < stored(path).peak
    assert search.run(time_limit=0) == stored(path)


def test_a_held_lock_delays_the_save_but_not_the_search(path, monkeypatch):
    monkeypatch.setattr(checkpointer, "_BRIEF_LOCK_SECONDS", 0)
    monkeypatch.setattr(checkpointer, "_LAST_LOCK_SECONDS", 0.01)
    search = Search(GRAPH, checkpoint=path)
    with filelock.FileLock(f"{path}.lock"), pytest.raises(CheckpointError, match="has held"):
        run_to_gain(search)
    assert not path.exists() and search.peak < search.given_peak
    assert search.run(time_limit=0) == stored(path)


def search_and_tell(path, seed, pipe, rounds):
    """Save after every round, so that a kill or another writer often meets a write.

    With a number of `rounds`, wait for the test's word before each.
    """
    checkpointer._SAVE_SECONDS = 0
    search = Search(GRAPH, seed=seed, checkpoint=path)
    for event in ("started", "round_completed"):
        search.add_handler(event, lambda: pipe.send(search.peak))
        search.add_handler(event, lambda: pipe.recv(), when=lambda _: rounds)
    search.add_handler("round_completed", Search.interrupt, once=search.round + (rounds or 10**6))
    search.run(math.inf)


def start(processes, path, seed, rounds=None):
    ours, theirs = processes.Pipe()
    process = processes.Process(target=search_and_tell, args=(path, seed, theirs, rounds))
    process.daemon = True
    process.start()
    theirs.close()
    return process, ours


def peaks_told(pipe):
    peaks = []
    try:
        while True:
            peaks.append(pipe.recv())
    except EOFError:
        return peaks


def test_fifty_kills_never_damage_the_file_or_raise_its_peak(path, processes):
    rng, peaks = random.Random(0), [peak_memory(GRAPH)]
    for seed in range(50):
        process, pipe = start(processes, path, seed)
        first, *told = (pipe.recv() for _ in range(1 + seed % 4))
        time.sleep(rng.uniform(0, 0.03))  # only varies where the kill lands
        process.kill()
        process.join()
        result = stored(path)
        assert peak_memory(GRAPH, result.order) == result.peak <= peaks[-1] == first
        assert result.peak <= min([first, *told, *peaks_told(pipe)])
        peaks.append(result.peak)
    assert len(set(peaks)) > 2


def test_the_scraps_of_a_killed_writer_are_swept_away(path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(os, "replace", lambda *_: exit())
        patch.setattr(Path, "unlink", lambda *_, **__: None)
        schedule(GRAPH, checkpoint=path, time_limit=0)
    assert list(path.parent.glob("*.tmp"))
    schedule(GRAPH, checkpoint=path, time_limit=0)
    assert not list(path.parent.glob("*.tmp"))


def test_two_processes_on_one_file_leave_the_better_order_in_it(path, processes):
    peaks, told, rounds = [schedule(GRAPH, checkpoint=path, time_limit=0).peak], [], 12
    runs = [start(processes, path, seed, rounds) for seed in (1, 2)]
    for _ in range(1 + rounds):  # both do each round, and its write, at the same time
        told += [pipe.recv() for _, pipe in runs]
        for _, pipe in runs:
            pipe.send("go on")
        peaks.append(stored(path).peak)
    for process, _ in runs:
        process.join()
    assert [process.exitcode for process, _ in runs] == [0, 0]
    assert peaks == sorted(peaks, reverse=True)
    assert stored(path).peak == min(told) < peak_memory(GRAPH)
