"""The units of sizes, and sizes that a file gives in two ways."""

import networkx as nx
import pytest

import linearize
from linearize import GraphError
from linearize.formats import buffer_csv


@pytest.fixture
def read(tmp_path):
    def read(name, text, **options):
        (tmp_path / name).write_text(text)
        return linearize.load(tmp_path / name, **options)

    return read


@pytest.fixture(params=["edges", "buffers"])
def column_size(request, tmp_path):
    """The bytes of the one row of a table whose size column has this heading."""

    def column_size(heading, cell="8", **options):
        path = tmp_path / "table.csv"
        if request.param == "edges":
            path.write_text(f"source,target,{heading}\na,b,{cell}\n")
            return linearize.peak_memory(linearize.load(path, **options))
        path.write_text(f"id,lower,upper,{heading}\na,0,1,{cell}\n")
        return buffer_csv.read(path, **options).rows[0][2]

    return column_size


@pytest.mark.parametrize(
    ("heading", "size"),
    [
        ("size (megabytes)", 8_000_000),
        ("Size [KiB]", 8192),
        ("size in gigabyte", 8_000_000_000),
        ("sizeMB", 8_000_000),
        ("sizeInBytes", 8),
        ("Size (B)", 8),
    ],
)
def test_a_unit_in_the_heading_counts_with_the_flag_or_without(column_size, heading, size):
    assert column_size(heading) == column_size(heading, size_attr=heading) == size


@pytest.mark.parametrize(
    ("heading", "size"),
    [("mem_peak", 8), ("MB used", 8_000_000), ("w", 8), ("memory of result (kB)", 8000)],
)
def test_any_other_column_can_be_named(column_size, heading, size):
    assert column_size(heading, size_attr=heading) == size


@pytest.mark.parametrize(
    "heading",
    ["size (words)", "size_bits", "Size (Mbit)", "size_k", "elements", "load (tons)", "mem_oz"],
)
def test_an_unknown_unit_is_never_taken_for_bytes(column_size, heading):
    with pytest.raises(GraphError, match="no known unit of bytes"):
        column_size(heading, size_attr=heading)


def test_no_note_offers_a_column_in_an_unknown_unit(read):
    (note,) = read("g.csv", "source,target,size (words)\na,b,8\n").notes
    assert "no known unit" in note and "--size-attr" not in note


def test_the_unit_applies_to_grouped_numbers_and_yields_to_a_cells_own(column_size):
    assert column_size("size (kB)", "1 024") == 1_024_000
    assert column_size("size (kB)", "2 megabytes") == 2_000_000
    with pytest.raises(GraphError, match="1,024"):  # a thousand, or one and a fraction
        column_size("size (kB)", '"1,024"')


def test_a_column_of_units_counts(column_size):
    assert column_size("size,unit", "8,MiB") == 8 << 20
    with pytest.raises(GraphError, match="in 'words'"):
        column_size("size,unit", "8,words")


def test_a_workspace_may_have_a_unit(read):
    assert read("g.dot", "digraph { a [size=1 workspace_kb=2] }").ops["a"].workspace == 2000


@pytest.mark.parametrize(
    ("name", "text", "peak", "note"),
    [
        ("g.dot", "digraph { a [size=5]; a -> b [size=1000] }", 6, "size 5 and its edge to 'b'"),
        ("g.dot", "digraph { a [size=5 bytes=70] }", 5, "--size-attr bytes"),
        ("g.dot", "digraph { a -> b [size=9 control=true] }", 0, "its size is ignored"),
        ("g.dot", "digraph { a -> b [size=9 workspace=4] }", 9, "'workspace' on edges"),
        ("g.dot", "digraph { a [size=1 Cost=1 cost=2] }", 1, "both '1' and '2'"),
        ("g.dot", "digraph { a -> b [size=3 dir=back] }", 3, "drawn backwards"),
        ("g.csv", "source,from,target,size\na,x,b,3\n", 3, "'source' counts, and not 'from'"),
        ("g.csv", "All sizes in MB\nsource,target,size\na,b,3\n", 3, "the title says 'mb'"),
    ],
)
def test_what_is_set_aside_gets_a_note(read, name, text, peak, note):
    graph = read(name, text)
    assert linearize.peak_memory(graph) == peak
    assert any(note in remark for remark in graph.notes)


@pytest.mark.parametrize(
    "text",
    [
        "a [size=5]; b [size=1000]; c [size=0]; a -> b [size=5]; b -> c",
        "a [size=5]; b; c [size=0]; a -> b -> c [size=5]; b [size=1000]; b -> c [size=1000]",
        "a [size=5]; b; c [size=0]; a -> b; b -> c [size=1000]",
        "a [size=5]; b [size_kb=1]; c [bytes=0]; a -> b -> c",
        "a [size=5]; b [Size=1000]; c [SIZE=0]; a -> b -> c",
        "a [size=5]; subgraph { node [size=1000]; b } c [size=0]; a -> b -> c",
    ],
)
def test_sizes_that_are_given_in_several_ways_all_count(read, text):
    graph = read("g.dot", f"strict digraph {{ {text} }}")
    assert (linearize.memory_profile(graph), graph.notes) == ([5, 1005, 1000], [])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("g.dot", "digraph { a [Size=5 size=7] }", "both '5' and '7'"),
        ("g.json", '{"ops": [], "tensors": [{"name": "a", "size": 5, "size": 7}]}', "'size' twice"),
        ("g.json", '{"nodes": [{}], "links": [{}], "edges": [1]}', "both 'links' and 'edges'"),
        ("g.json", '{"nodes": [{"nodes": [{}]}], "links": []}', "holds other nodes"),
        ("g.json", '{"nodes": [{}], "links": [{"source": null, "target": 0}]}', "no 'source'"),
    ],
)
def test_a_contradiction_is_refused(read, name, text, message):
    with pytest.raises(GraphError, match=message):
        read(name, text)


def test_node_link_data_has_the_defaults_that_networkx_keeps(read):
    text = '{"graph": {"node_default": {"size": 7}}, "nodes": [{}, {"size": 1}], "links": []}'
    assert linearize.peak_memory(read("g.json", text)) == 8


def test_sizes_on_the_edges_of_a_digraph_are_not_dropped_in_silence():
    with pytest.warns(UserWarning, match="sizes on edges"):
        linearize.peak_memory(nx.DiGraph([("a", "b", {"size": 9})]))
