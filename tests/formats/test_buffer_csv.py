import linearize
from linearize.formats import buffer_csv


def test_a_graphs_table_needs_no_quotes_as_minimalloc_knows_none():
    graph = linearize.Graph()
    names = [("sum", 0, 1), "a,b", "a;b", "two\nlines", "x:workspace", ""]
    graph.add_op("x", [graph.add_tensor(name, 8) for name in names], workspace=4)
    text = buffer_csv.to_csv(buffer_csv.with_ids(graph, linearize.plan_arena(graph).buffers))
    header, *rows = (line.split(",") for line in text.splitlines())
    assert header == ["id", "lower", "upper", "size", "offset"]
    ids = ["('sum'; 0; 1)", "a;b_", "a;b", "two lines", "x:workspace", "_", "x:workspace_"]
    assert [row[0] for row in rows] == ids
    assert {len(row) for row in rows} == {5}
