import linearize


def test_fit_overwrites_before_it_pays_for_anything():
    graph = linearize.Graph()
    x = graph.add_op("load", size=100)
    total = graph.add_op("sum", [x], size=1)
    graph.add_output(total, graph.add_op("relu", [x], size=100, overwrites=[x]))
    result = linearize.fit(graph, 101)
    assert (result.means, result.extra_cost, result.peak) == (("overwriting",), 0, 101)
    assert result.graph.tensors["relu"].alias_of == "load" and result.order[-1] == "relu"
