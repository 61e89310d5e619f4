import shutil
import subprocess

import pytest

import linearize
from linearize import GraphError
from tests.oracles import SHARED, needs_shared


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        path = tmp_path / "graph.dot"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return linearize.load(path, **options)

    return read


def edges(graph):
    return sorted((tensor, op.name) for op in graph.ops.values() for tensor in op.inputs)


def test_clusters_ports_and_chains_give_their_edges(read):
    graph = read("""
        strict digraph g {  // a comment
          subgraph cluster_0 { label="inner"; a:out:s -> b:in -> { c d } }
          /* another */ -12 -> "a" + ""; d -> e [style=dotted]
        }""")
    assert edges(graph) == [("-12", "a"), ("a", "b"), ("b", "c"), ("b", "d"), ("d", "e")]
    assert graph.outputs == ("c", "e")


def test_labels_become_plain_types(read):
    graph = read(r"""digraph {
        1 [label=<<table><tr><td><b>align</b></td><td>a &amp; b</td></tr></table>>]
        2 [label="map\nsample: A"]  3 [label="" xlabel=combine]  4 [label="\N"]  5 [label="w
        (2)"] }""")
    types = [op.type for op in graph.ops.values()]
    assert types == ["align a & b", "map sample: A", "combine", "", "w (2)"]


def test_a_point_takes_the_label_of_its_edge(read):
    graph = read('digraph { p0 [shape=point label=""]; p0 -> p1 -> p2 [label=reads] }')
    assert [op.type for op in graph.ops.values()] == ["reads", "", ""]


def test_names_that_graphviz_treats_as_anonymous_are_kept(read):
    assert edges(read('digraph { "%0" -> "%add" -> "" }')) == [("%0", "%add"), ("%add", "")]


def test_without_sizes_tensors_are_counted_and_the_note_offers_an_attribute(read):
    graph = read('digraph { size="7,7"; a [mem=5]; a -> b }')
    assert (graph.unit, linearize.peak_memory(graph)) == ("tensors", 2)
    assert "--size-attr mem" in graph.notes[0]


def test_size_attr_reads_nodes_with_their_defaults_and_units(read):
    graph = read('digraph { node [Mem=10]; a; b [Mem="2 KiB"]; a -> b }', size_attr="mem")
    assert (graph.unit, linearize.peak_memory(graph), graph.notes) == ("bytes", 2058, [])


def test_size_attr_reads_edges(read):
    graph = read("digraph { a -> b [w=100]; a -> c [w=7]; b -> c [w=1] }", size_attr="w")
    assert linearize.memory_profile(graph) == [107, 108, 8]


def test_reverse_flips_the_edges_and_bazel_users_are_told_of_it(read):
    text = 'digraph mygraph { "//app" -> "//lib" }'
    assert "--reverse" in read(text).notes[-1]
    graph = read(text, reverse=True)
    assert edges(graph) == [("//lib", "//app")]
    assert not any("--reverse" in note for note in graph.notes)


def test_a_byte_order_mark_and_crlf_change_nothing(read):
    text = 'digraph {\n"é\nx" -> b\n}\n'
    assert read("\ufeff" + text.replace("\n", "\r\n")) == read(text)


def test_a_second_graph_is_not_dropped_in_silence(read):
    assert "several graphs" in read("digraph { a }\ndigraph { b }").notes[-1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("// nothing", "no 'digraph'"),
        ("digraph {\n a -> b\n c -> ", "line 3.*truncated"),
        ("digraph {\n\n a -> ; }", "line 3 near ';'"),
        ("Building DAG of jobs...\ndigraph { a }", "remove the text before"),
        ("digraph { 1a -> b }", "badly delimited"),
        ("graph { a -- b }", "undirected"),
        ("digraph { a -> b -> a }", "cycle"),
        ("digraph { a [size=-1] }", "node 'a'.*negative"),
        ("digraph { a [size=1.5] }", "fractional"),
        ("digraph { a [size=big] }", "'big' is not a size"),
        ("digraph { a }".encode("utf-16"), "UTF-8"),
        pytest.param("digraph {" + "{" * 9000 + "a" + "}" * 9001, "limit", id="nesting"),
    ],
)
def test_bad_input_gets_one_message_and_spoils_no_later_read(read, capfd, text, message):
    with pytest.raises(GraphError, match=message):
        read(text)
    assert capfd.readouterr().err == ""
    assert edges(read("digraph { x -> y }")) == [("x", "y")]


def test_an_absent_size_attr_is_an_error(read):
    with pytest.raises(GraphError, match="did you mean 'bytes'"):
        read("digraph { a [bytes=1] }", size_attr="byte")


@needs_shared
@pytest.mark.skipif(not shutil.which("gc"), reason="Graphviz is not installed")
@pytest.mark.parametrize("path", sorted(SHARED.glob("public/dot/*")), ids=lambda path: path.stem)
def test_public_files_have_the_counts_that_graphviz_gives(path):
    counts = subprocess.run(["gc", "-ne", path], capture_output=True, check=True).stdout.split()
    graph = linearize.load(path)
    assert (len(graph), len(edges(graph))) == (int(counts[0]), int(counts[1]))
