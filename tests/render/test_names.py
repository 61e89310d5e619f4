import linearize
from linearize import Graph
from linearize.render.changes import describe_changes
from linearize.render.names import Names


def test_a_mere_id_follows_its_label_and_other_names_stay():
    graph = Graph()
    graph.add_op("3", [graph.add_tensor("t1", 1)], size=1, type="align")
    graph.add_op("p1", size=1)
    graph.add_op("sort", outputs={"t2": 1, "sorted.bam": 1}, type="shell")
    names = Names(graph)
    assert list(map(names.op, graph.ops)) == ["align (3)", "p1", "sort"]
    titles = ["t1", "align (3)", "p1", "sort (t2)", "sorted.bam"]
    assert list(map(names.tensor, graph.tensors)) == titles


def test_a_scope_is_the_stated_one_or_the_path_in_a_name():
    graph = Graph()
    graph.add_op("a/b/mm", scope="head")
    graph.add_op("a/b/add")
    graph.add_op("n7", outputs={"/encoder/layer.1/Erf_output_0": 1})
    graph.add_op("FLOW.PREPARE.GUNZIP_2", outputs={"/f9/gfp.fa": 1})
    graph.add_op("merge", outputs={"all.tar.gz": 1})
    scopes = ["head", "a/b", "encoder/layer.1", "FLOW.PREPARE", ""]
    assert list(map(Names(graph).scope, graph.ops.values())) == scopes


def test_recomputed_ops_are_counted_by_scope_with_layers_together():
    graph = Graph()
    x = graph.add_tensor("x", 1, persistent=True)
    kept = [graph.add_op(f"up{at}", [x], size=100, scope=f"layers.{at}.mlp") for at in range(3)]
    last = graph.add_op("mix", kept, size=1, recomputable=False)
    last = graph.add_op("big", [last], size=300, recomputable=False)
    last = graph.add_op("small", [last], size=1, recomputable=False)
    graph.add_output(graph.add_op("end", [last, *kept], size=1))
    result = linearize.fit(graph, "min")
    for source in (graph, result.graph):
        assert describe_changes(source, result.op_origins) == ["layers.*.mlp: 3 ops recomputed"]


def test_cut_ops_are_counted_with_their_parts():
    graph = Graph()
    graph.add_tensor("x", 8, shape=[8])
    graph.add_op("net/mlp/up", ["x"], size=800, shape=[8, 100], axes="n->nf")
    graph.add_output(graph.add_op("net/mlp/down", ["net/mlp/up"], size=8, shape=[8], axes="nf->n"))
    result = linearize.fit(graph, 450, means=["splitting"])
    for source in (graph, result.graph):
        assert describe_changes(source, result.op_origins) == ["net/mlp: 2 ops cut into 2 parts"]
