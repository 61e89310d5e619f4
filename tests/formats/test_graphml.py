import pytest

import linearize
from linearize import GraphError

SIZE = '<key id="s" for="node" attr.name="size" attr.type="long"/>'


@pytest.fixture
def read(tmp_path):
    def read(body, keys=SIZE, edges="directed"):
        path = tmp_path / "graph.graphml"
        path.write_text(
            '<graphml xmlns="http://graphml.graphdrawing.org/xmlns" '
            'xmlns:y="http://www.yworks.com/xml/graphml">'
            f'{keys}<graph edgedefault="{edges}">{body}</graph></graphml>'
        )
        return linearize.load(path)

    return read


def node(name, size):
    return f'<node id="{name}"><data key="s">{size}</data></node>'


def edge(tail, head, more=""):
    return f'<edge source="{tail}" target="{head}" {more}/>'


def group(name, body, more=""):
    return f'<node id="{name}" {more}><graph edgedefault="directed">{body}</graph></node>'


@pytest.mark.parametrize("mark", ["", 'yfiles.foldertype="group"', 'yfiles.foldertype="folder"'])
def test_nested_graphs_read_like_the_flat_one(read, mark):
    a, b, c, d = node("a", 1), node("b", 900), node("c", 50), node("d", 7)
    flat = read(a + b + c + d + edge("a", "b") + edge("b", "c") + edge("c", "d"))
    inner = group("outer", b + group("inner", c, mark) + edge("b", "c"), mark)
    nested = read(a + inner + d + edge("a", "b") + edge("c", "d"))
    assert (nested, nested.notes) == (flat, [])
    assert linearize.peak_memory(nested) == 950


def test_an_edge_of_a_group_is_one_of_each_op_inside(read):
    pair = group("g", node("b", 2) + node("c", 3))
    graph = read(node("a", 1) + pair + node("d", 4) + edge("a", "g") + edge("g", "d"))
    inputs = {op.name: op.inputs for op in graph.ops.values()}
    assert inputs == {"a": (), "b": ("a",), "c": ("a",), "d": ("b", "c")}
    assert "edge of a group, such as 'g'" in graph.notes[0]


def test_the_size_of_a_group_is_not_dropped_in_silence(read):
    text = group("g", node("a", 1)).replace("<graph", '<data key="s">99</data><graph')
    assert "a group, such as 'g'" in read(text).notes[0]


@pytest.mark.parametrize("scope", ['for="node"', 'for="all"', ""])
def test_a_default_holds_for_all_that_its_key_is_for(read, scope):
    keys = f'<key id="s" {scope} attr.name="size" attr.type="int"><default>40</default></key>'
    graph = read('<node id="a"/>' + node("b", 2) + edge("a", "b"), keys)
    assert (linearize.peak_memory(graph), graph.notes) == (42, [])


def test_a_label_that_yed_draws_is_the_type(read):
    drawn = "<y:ShapeNode><y:NodeLabel>Load</y:NodeLabel></y:ShapeNode>"
    keys = '<key id="d6" for="node" yfiles.type="nodegraphics"/>'
    assert read(f'<node id="a"><data key="d6">{drawn}</data></node>', keys).ops["a"].type == "Load"


def test_an_edge_may_state_its_own_direction(read):
    body = node("a", 1) + node("b", 2) + edge("a", "b", 'directed="true"')
    assert read(body, edges="undirected").ops["b"].inputs == ("a",)


def test_a_second_graph_is_not_dropped_in_silence(read):
    assert "several graphs" in read(node("a", 1) + "</graph><graph>").notes[0]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('<edge target="a"/>', "an edge of 'a' has no source"),
        ('<edge source="a"/>', "has no target"),
        (edge("a", "aa"), "unknown node 'aa'; did you mean 'a'"),
        (node("b", 1) + edge("a", "b", 'directed="false"'), "'a' and 'b' is undirected"),
        (group("g", node("a", 2)), "two nodes are 'a'"),
        ("<node/>", "no id"),
        ('<hyperedge><endpoint node="a"/></hyperedge>', "hyperedges"),
        ('<node id="g"><locator/></node>', "another file"),
        (node("b", "big"), "'size' is 'big'"),
        (node("b", '1</data><data key="s">2'), "both 1 and 2"),
        ('<node id="b"><data key="t">1</data></node>', "no <key> declares 't'"),
        ('<node id="g"><graph>' * 200 + "</graph></node>" * 200, "nested more than"),
    ],
    ids=lambda text: text[:30],
)
def test_bad_input_is_named(read, body, message):
    with pytest.raises(GraphError, match=message):
        read(node("a", 1) + body)
