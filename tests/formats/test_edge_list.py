import pytest

import linearize
from linearize import GraphError

CLEAN = "source,target,size\na,b,1048576\nb,c,2500\nc,,64\n"


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        path = tmp_path / "edges.csv"
        path.write_bytes(text.encode())
        return linearize.load(path, **options)

    return read


def test_a_row_with_no_target_is_an_output(read):
    graph = read(CLEAN)
    assert linearize.memory_profile(graph) == [1048576, 1051076, 2564]
    assert (graph.outputs, graph.notes) == (("c",), [])


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "My pipeline\n\nFrom;To;Size (bytes)\na;b;1.048.576\n\nb;c;2 500\nc;;64\n",
        'bytes,dst,src\n"1,048,576",b,a\n2.5 kB,c,b\n64.0,,c\n',
        "source,target,Size (kB)\na,b,1048.576\nb,c,2.5\nc,,64 B\n",
        CLEAN + "Total,,1051140\n",
    ],
)
def test_a_spreadsheets_file_reads_like_the_clean_one(read, text):
    assert read(text) == read(CLEAN)


def test_equal_edges_of_a_node_share_a_tensor_unless_they_name_two(read):
    shared = read("source,target,size\na,b,100\na,c,100\n")
    apart = read("source,target,size,tensor\na,b,100,left\na,c,100,right\n")
    assert linearize.memory_profile(shared) == [100, 100, 100]
    assert "one tensor" in shared.notes[0]
    assert linearize.memory_profile(apart) == [200, 200, 100]


def test_reverse_and_size_attr_apply(read):
    graph = read("source,target,Weight\nuser,maker,9\n", reverse=True, size_attr="weight")
    assert linearize.get_execution_order(graph) == ["maker", "user"]
    assert linearize.peak_memory(graph) == 9


@pytest.mark.parametrize(
    ("row", "note"),
    [("B,c,1", "'b' and 'B' look alike"), ("d,c,", "missing for 1"), ("```", "on no edge")],
)
def test_a_likely_slip_gets_a_note(read, row, note):
    assert note in read(f"{CLEAN}{row}\n").notes[-1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\nb,c\n", "no column 'source'.*header"),
        ("id,lower,upper,size\n0,0,1,8\n", "linearize arena"),
        ("source,target,size\na,b,1.024\n", "line 2.*thousands or a fraction"),
        ("source,target,size\na,b,1\nb,c,-4\n", "line 3.*negative"),
        ("source,target\n,b\n", "line 2 has no 'source'"),
        ("source,target,size,Size\na,b,1,2\n", "two columns"),
        ("source,target,size,tensor\na,b,1,t\na,c,2,t\n", "'t' has two sizes"),
    ],
)
def test_bad_input_is_named(read, text, message):
    with pytest.raises(GraphError, match=message):
        read(text)


def test_no_written_name_is_a_formula(tmp_path):
    linearize.save({"=1+1": ["@x"], "@x": ["-5"]}, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "source,target\n'=1+1,'@x\n'@x,-5\n-5,\n"
