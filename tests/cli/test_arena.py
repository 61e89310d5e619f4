import csv
import json
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

import linearize
from linearize.cli import main
from tests.arena.brute import KNOT, assert_valid

HEADER = "id,lower,upper,size\n"
CLEAN = HEADER + "a,0,2000,65536\nb,1000,3000,32000\nc,2000,4500,1234567\n"


@pytest.fixture
def arena(tmp_path, capsys, monkeypatch):
    """Run the command on a table's text or a graph; return the status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(content, *flags):
        if isinstance(content, str):
            (tmp_path / (name := "in.csv")).write_bytes(content.encode())
        else:
            linearize.save(content, name := "in.json")
        return main(["arena", name, *flags]), *capsys.readouterr()

    return run


def table(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def awkward_graph():
    graph = linearize.Graph()
    names = ["a/b", "a.b", "A_B_n2", "*/ #error\n??/", "é\\", "=1+1", "<i>&"]
    for name in names:
        graph.add_op(name, size=100)
    for name in names:
        graph.add_op(f"use {name}", [name], workspace=8)
    graph.add_op("view", ["a/b"], alias_of="a/b")
    return graph


def test_a_table_comes_back_with_offsets_and_its_other_columns(arena):
    text = 'id,note,lower,upper,size\nx,"one, two",0,2,10\ny,,1,3,10\nz,,2,4,7\n'
    assert arena(text, "--alignment", "8", "-o", "out.csv")[0] == 0
    header, *rows = table("out.csv")
    assert header == ["id", "lower", "upper", "size", "note", "offset"]
    assert rows[0][:5] == ["x", "0", "2", "10", "one, two"]
    spans = [tuple(map(int, row[1:4])) for row in rows]
    assert_valid(spans, [int(row[-1]) for row in rows], 26, 8)
    assert main(["arena", "out.csv", "--alignment", "8", "-o", "again.csv"]) == 0
    assert table("again.csv") == table("out.csv")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        "Buffers of the model,,,\n,,,\n" + CLEAN.replace("\nb", "\n,,,\nb"),
        CLEAN.replace(HEADER, " ID , Lower , UPPER , Size (bytes)\n"),
        CLEAN.replace(",2000", ',"2,000"').replace("1234567", '"1,234,567"'),
        CLEAN.replace("000,", "000.0,"),
        CLEAN.replace("65536", "64 KiB"),
        CLEAN + "Total,,,1332103\n",
        CLEAN + "Total,3000,9500,1332103\n",
        "buffer,start,end,size\na,0,1999,65536\nb,1000,2999,32000\nc,2000,4499,1234567\n",
    ],
)
def test_a_table_as_people_save_it_reads_like_the_clean_one(arena, text):
    assert arena(text, "-o", "out.csv")[0] == arena(CLEAN, "-o", "clean.csv")[0] == 0
    assert table("out.csv") == table("clean.csv")


def test_a_buffer_may_be_named_total(arena):
    assert "total" in json.loads(arena(CLEAN + "total,0,5,8\n", "--json")[1])["offsets"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,lower,size\na,0,4\n", "line 1, 'id,lower,size', has no column 'upper'"),
        ("id,lower,uper,size\n", "did you mean 'uper'"),
        ("id,lower,upper,size,Size\n", "two columns named 'size'"),
        (HEADER + "a,0,1,4\n\nb,5,2,4\n", "line 4: buffer 'b': upper (2) is below lower (5)"),
        (HEADER + "a,0,1,-4\n", "line 2: buffer 'a': the size -4 is negative"),
        (HEADER + "a,0,1,4\na,1,2,4\n", "line 3: duplicate id 'a', as on line 2"),
        (HEADER + "a,0,1\n", "line 2 has no 'size'"),
        (HEADER + "a,0,1.5,4\n", "line 2: buffer 'a': upper is '1.5', not a whole number"),
        (HEADER + "a,0,1,4.096\n", "may mark thousands or a fraction"),
        (f"id,start,end,size\na,0,{2**63 - 1},4\n", "line 2: buffer 'a': end"),
        ("id,lower,upper,size,gaps\na,0,9,4,2-3\n", "line 2: gaps"),
        ("id,lower,upper,size,alignment\na,0,1,4,2\nb,0,1,4,3\n", "pass --alignment 6"),
        ("", "the file is empty"),
    ],
)
def test_a_bad_table_is_named_with_its_line(arena, text, message):
    status, out, err = arena(text)
    assert (status, out) == (2, "")
    assert message in err


def test_the_files_own_alignment_is_followed(arena):
    text = "id,lower,upper,size,alignment\na,0,1,4,32\nb,0,1,4,32\n"
    assert json.loads(arena(text, "--json")[1])["size"] == 36
    assert arena(text, "--alignment", "16")[0] == 2


def test_an_edge_list_is_a_graph(arena):
    result = json.loads(arena("source,target,size\na,b,10\nb,c,20\n", "--json")[1])
    assert (result["size"], result["order"]) == (30, ["a", "b", "c"])


def test_a_missed_capacity_fails_with_the_size_and_the_bound(arena):
    text = HEADER + "".join(f"{at},{a},{b},{c}\n" for at, (a, b, c) in enumerate(KNOT))
    assert arena(text, "--capacity", "9")[0] == 0
    status, out, err = arena(text, "--capacity", "8", "--json")
    assert (status, json.loads(out)["fits"]) == (1, False)
    assert "proved not to fit in 8 B: the size reached is 9 B, and the lower bound 9 B" in err
    status, out, err = arena(text, "--capacity", "8", "--json", "--time-limit", "0")
    assert (status, json.loads(out)["fits"]) == (1, None)
    assert "no fit in 8 B was found in time" in err


def test_json_holds_the_plan_and_the_order_can_be_kept(arena):
    graph = awkward_graph()
    result = json.loads(arena(graph, "--json", "-o", "out.json")[1])
    with open("out.json") as file:
        assert json.load(file) == result
    plan = linearize.plan_arena(graph)
    for field in ("size", "lower_bound", "order", "offsets", "workspaces", "aliases"):
        assert result[field] == getattr(plan, field)
    kept = json.loads(arena(graph, "--json", "--keep-order")[1])
    assert (kept["order"], kept["size"]) == (list(graph.ops), 708)


def test_a_graphs_table_warns_of_the_new_order_and_holds_no_formula(arena):
    assert "--keep-order" in arena(awkward_graph(), "-o", "out.csv")[2]
    ids = [row[0] for row in table("out.csv")]
    assert {"'=1+1", "use a/b:workspace"} <= set(ids)
    assert main(["arena", "out.csv"]) == 0


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_header_compiles_whatever_the_names(arena, tmp_path):
    graph = awkward_graph()
    result = json.loads(arena(graph, "--json", "--keep-order", "-o", "2nd-net.h")[1])
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "2nd-net.h"\n#include "2nd-net.h"\n'
        "static const int order[ARENA_2ND_NET_OP_COUNT] = ARENA_2ND_NET_ORDER;\n"
        'int main(void) { printf("%d %d %d %d %d %d", ARENA_2ND_NET_SIZE, order[14],'
        " ARENA_2ND_NET_OFFSET_A_B, ARENA_2ND_NET_OFFSET_VIEW, ARENA_2ND_NET_OFFSET_A_B_n2,"
        " ARENA_2ND_NET_WORKSPACE_USE_A_B); return 0; }\n"
    )
    subprocess.run(["cc", "-std=c99", "-pedantic", "-Wall", "-Werror", "main.c"], check=True)
    printed = map(int, subprocess.check_output([tmp_path / "a.out"]).split())
    at, scratch = result["offsets"], result["workspaces"]["use a/b"]
    assert list(printed) == [result["size"], 14, at["a/b"], at["a/b"], at["a.b"], scratch]


def test_the_picture_keeps_names_as_text(arena):
    assert arena(awkward_graph(), "-o", "out.svg")[0] == 0
    titles = ElementTree.parse("out.svg").iterfind(".//{*}title")
    assert any(title.text.startswith("<i>&: 100 B at") for title in titles)


def test_outputs_are_checked_before_the_search(arena, tmp_path):
    assert "--in-place" in arena(CLEAN, "-o", "in.csv")[2]
    assert (tmp_path / "in.csv").read_text() == CLEAN
    assert "use one of .csv" in arena(CLEAN, "-o", "out.xlsx")[2]
    assert arena(CLEAN, "-o", "in.csv", "--in-place")[0] == 0
    assert table("in.csv")[0][-1] == "offset"
