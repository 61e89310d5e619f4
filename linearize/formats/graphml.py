"""GraphML files, through networkx."""

import io
import re
import warnings
from xml.etree.ElementTree import ParseError

import networkx as nx

from linearize.errors import GraphError
from linearize.files import PathLike, read_bytes, write_atomically
from linearize.formats.attributes import normalized
from linearize.formats.export import to_network
from linearize.formats.network import Edge, Network, to_graph
from linearize.graph import Graph

_NOT_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")


def read(path: PathLike, *, size_attr: str | None = None, reverse: bool = False) -> Graph:
    data = read_bytes(path)
    if not data.strip():
        raise GraphError("the file is empty")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about ports and untyped keys, which do no harm
            dag = nx.read_graphml(io.BytesIO(data), force_multigraph=True)
    except ParseError as error:
        raise GraphError(f"not valid XML, or truncated ({error})") from None
    except RecursionError:
        raise GraphError("the GraphML is nested too deeply") from None
    except (nx.NetworkXError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise GraphError(f"not valid GraphML ({error})") from None
    if not dag.is_directed():
        raise GraphError('the graph is undirected; an order needs edgedefault="directed"')
    of_nodes, of_edges = dag.graph.get("node_default", {}), dag.graph.get("edge_default", {})
    network = Network(
        str(dag.name),
        {node: normalized(of_nodes | data) for node, data in dag.nodes(data=True)},
        [Edge(a, b, normalized(of_edges | data)) for a, b, data in dag.edges(data=True)],
    )
    return to_graph(network, size_attr, reverse)


def write(graph: Graph, path: PathLike) -> None:
    dag = to_network(graph, path)
    for text in (graph.name, *dag, *(kind for _, kind in dag.nodes(data="type", default=""))):
        if _NOT_IN_XML.search(text):
            raise GraphError(f"{path}: XML cannot hold a character of {text!r:.80}; write .json")
    file = io.BytesIO()
    nx.write_graphml_xml(dag, file, infer_numeric_types=True, named_key_ids=True)
    write_atomically(path, file.getvalue())
