import linearize
from linearize.cli import main


def test_a_graphs_table_needs_no_quotes_as_minimalloc_knows_none(tmp_path):
    graph = linearize.Graph()
    names = [("sum", 0, 1), "a,b", "a;b", "two\nlines", "x:workspace", ""]
    graph.add_op("x", [graph.add_tensor(name, 8) for name in names], workspace=4)
    linearize.save(graph, tmp_path / "graph.json")
    assert main(["arena", str(tmp_path / "graph.json"), "-o", str(tmp_path / "out.csv")]) == 0
    text = (tmp_path / "out.csv").read_text("utf-8")
    header, *rows = (line.split(",") for line in text.splitlines())
    assert header == ["id", "lower", "upper", "size", "offset"]
    ids = ["('sum'; 0; 1)", "a;b_", "a;b", "two lines", "x:workspace", "_", "x:workspace_"]
    assert [row[0] for row in rows] == ids
    assert {len(row) for row in rows} == {5}
