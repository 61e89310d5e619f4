import json

import pytest

import linearize
from linearize import GraphError
from tests.oracles import SHARED, needs_shared


def task(name, inputs="", outputs="", parents="", children=""):
    lists = {"inputFiles": inputs, "outputFiles": outputs, "parents": parents, "children": children}
    return {"id": name, "name": name, **{key: text.split() for key, text in lists.items()}}


@pytest.fixture
def read(tmp_path):
    def read(*tasks, **sizes):
        files = [{"id": name, "sizeInBytes": size} for name, size in sizes.items()]
        workflow = {"specification": {"tasks": tasks, "files": files}}
        path = tmp_path / "workflow.json"
        path.write_text(json.dumps({"schemaVersion": "1.5", "workflow": workflow}))
        return linearize.load(path)

    return read


def test_the_peak_is_the_files_on_disk_in_any_order_of_listing(read):
    graph = read(
        task("last", "mid", "out", parents="first"),
        task("first", "raw", "mid log"),
        raw=1000, mid=200, log=30, out=4,
    )  # fmt: skip
    assert linearize.memory_profile(graph) == [1230, 234]
    assert "scratch disk" in graph.notes[0]


def test_a_parent_or_child_that_passes_no_file_still_orders_the_tasks(read):
    graph = read(task("a", "f", parents="b"), task("b"), task("c", children="b"), f=1)
    assert linearize.get_execution_order(graph) == ["c", "b", "a"]


def test_a_file_changed_in_place_is_a_new_tensor_each_time(read):
    graph = read(task("a", "f", "f"), task("b", "f", "f", parents="a"), f=10)
    assert [op.inputs for op in graph.ops.values()] == [("f",), ("f (a)",)]
    assert linearize.memory_profile(graph) == [20, 20]


def test_a_workflow_without_files_counts_tensors(read):
    graph = read(task("a"), task("b", parents="a"))
    assert (graph.unit, linearize.peak_memory(graph)) == ("tensors", 2)


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ([task("a", "data1")], "'data1', which 'files' lacks; did you mean 'data'"),
        ([task("a", parents="z")], "unknown task 'z'"),
        ([task("a"), task("a")], "repeats the id 'a'"),
        ([task("a", parents="b"), task("b", parents="a")], "cycle"),
        ([{"name": "a"}], r"tasks\[0\] has no 'id'"),
        ([{"id": "a", "inputFiles": [{"name": "data"}]}], "list of ids"),
        (["a"], "must be an object"),
    ],
)
def test_bad_tasks_are_named(read, tasks, message):
    with pytest.raises(GraphError, match=message):
        read(*tasks, data=1)


def test_a_recorded_run_gives_the_costs_even_as_text(tmp_path):
    def load(seconds):
        files = [{"id": "f", "sizeInBytes": 1}]
        workflow = {
            "specification": {"tasks": [task("a", "f")], "files": files},
            "execution": {"tasks": [{"id": "a", "runtimeInSeconds": seconds}]},
        }
        (tmp_path / "run.json").write_text(json.dumps({"workflow": workflow}))
        return linearize.load(tmp_path / "run.json")

    assert load(1.5).ops["a"].cost == load("1.5").ops["a"].cost == 1.5
    with pytest.raises(GraphError, match="'runtimeInSeconds' set to 'n/a'"):
        load("n/a")


def test_an_older_version_is_told_to_migrate(tmp_path):
    path = tmp_path / "old.json"
    path.write_text('{"schemaVersion": "1.4", "workflow": {"tasks": []}}')
    with pytest.raises(GraphError, match=r"1\.4.*migrate"):
        linearize.load(path)


@needs_shared
@pytest.mark.parametrize("path", sorted(SHARED.glob("public/workflows/*")), ids=lambda p: p.stem)
def test_public_workflows_have_their_own_tasks_edges_and_files(path):
    listed = json.loads(path.read_text())["workflow"]["specification"]
    graph = linearize.load(path)
    needs = {op: set(before) for op, before in linearize.reverse(graph).items()}
    assert needs == {entry["id"]: set(entry["parents"]) for entry in listed["tasks"]}
    sizes = {tensor.name: tensor.size for tensor in graph.tensors.values()}
    assert sizes == {entry["id"]: entry["sizeInBytes"] for entry in listed["files"]}
