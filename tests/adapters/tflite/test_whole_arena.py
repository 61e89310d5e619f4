"""The arena that is stated is the one in which the real TFLite Micro loads and runs."""

import json
import re
import shutil
import subprocess

import pytest

import linearize
from linearize.adapters import _process
from linearize.adapters.tflite import measure, optimize, runtime
from linearize.adapters.tflite.model import parse
from linearize.adapters.tflite.tail import estimate
from linearize.cli import main
from tests.adapters.tflite.nets import Net, fan_model, random_model, run_micro
from tests.oracles import SHARED, needs_shared

PUBLIC = [path for path in sorted(SHARED.glob("public/tflite/*")) if "face" not in path.stem]


def assert_smallest(data, total):
    assert run_micro(data, arena_size=total)[0] == run_micro(data)[0]
    with pytest.raises(runtime._CannotRun):  # in another process, as it may crash
        runtime._call("TFLite Micro", "micro", data, 0, 0, 0, total - 16)


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.tflite").write_bytes(fan_model())
    return measure(fan_model()).total, measure(optimize(fan_model()).model).total


@needs_shared
@pytest.mark.parametrize("path", PUBLIC, ids=lambda path: path.stem)
def test_a_public_model_loads_in_exactly_the_stated_arena(path):
    arenas = linearize.load(path).arenas
    assert arenas.given.measured
    assert estimate(parse(path.read_bytes())).total == pytest.approx(arenas.given.total, rel=0.03)
    assert_smallest(path.read_bytes(), arenas.given.total)
    run_micro(optimize(path).model, invocations=1, arena_size=arenas.optimized.total)


def test_the_room_that_loading_takes_is_counted():
    net = Net()
    x = net.input([1, 2])
    for _ in range(30):
        x = net.dense(x, 2)
    arena = measure(data := net.finish(x))
    assert arena.total > arena.head + arena.tail + 1000
    assert_smallest(data, arena.total)


@pytest.mark.parametrize("seed", range(6))
def test_the_estimate_is_close_and_on_the_safe_side(seed):
    data = random_model(seed)
    estimated = estimate(parse(data)).total
    assert measure(data).total <= estimated < 1.5 * measure(data).total


def test_without_the_runtime_the_arena_is_called_an_estimate(model, monkeypatch):
    monkeypatch.setattr(runtime, "find_spec", lambda name: None)
    monkeypatch.setattr(_process, "call", None)
    assert "estimated for TFLite Micro" in linearize.load("m.tflite").arenas.sentence()


@pytest.mark.parametrize(
    "command", ["order", "arena", "fit --budget 1MB", "optimize -o small.tflite"]
)
def test_each_command_leads_with_the_whole_arena(model, capsys, command):
    argv = [*command.split(), "m.tflite"]
    assert main(argv) == 0
    text = capsys.readouterr().out
    first = int(re.search(r"([\d,]+) B", text)[1].replace(",", ""))
    assert first == model[command.startswith("optimize")]
    assert "64-bit pointers and reference kernels" in text
    assert main([*argv, "--json"]) == 0
    (name, arenas), *_ = json.loads(capsys.readouterr().out).items()
    assert (name, arenas["given"]["total"], arenas["optimized"]["total"]) == ("arena", *model)


@pytest.mark.parametrize("command", ["report -o o.html", "arena -o o.svg", "dot -o o.dot"])
def test_each_page_gives_the_whole_arena(model, tmp_path, command):
    assert main([*command.split(), "m.tflite"]) == 0
    text = (tmp_path / command.split()[-1]).read_text(encoding="utf-8")
    assert f"whole arena is {model[0]:,} B" in text and "64-bit pointers" in text


def test_a_capacity_is_for_the_whole_arena(model, tmp_path, capsys):
    given, optimized = model
    assert main(["arena", "m.tflite", "--capacity", str(given), "-o", "a.h"]) == 0
    assert f"#define A_SIZE {given}\n" in (tmp_path / "a.h").read_text()
    assert main(["arena", "m.tflite", "--capacity", str(given - 1), "--json"]) == 1
    output = capsys.readouterr()
    assert f"{optimized:,}, which fits" in output.err
    result = json.loads(output.out.splitlines()[-1])
    assert (result["size"], result["fits"]) == (given, False)


@pytest.mark.parametrize("command", ["fit --budget 16", "fit --sweep", "arena --capacity 16"])
def test_a_miss_with_whole_operators_points_to_cutting(model, capsys, command):
    main([*command.split(), "m.tflite"])
    assert re.search(r"optimize.* --budget.* cuts", "".join(capsys.readouterr()))


def test_a_plan_of_the_head_alone_says_so(model):
    with pytest.warns(UserWarning, match="only the head"):
        linearize.plan_arena("m.tflite")


@pytest.mark.skipif(not shutil.which("c++"), reason="there is no C++ compiler")
def test_a_header_compiles_and_holds_the_model_and_its_arena(model, tmp_path):
    assert main(["optimize", "m.tflite", "-o", "net.h"]) == 0
    (tmp_path / "main.cpp").write_text("""
        #include <cstdio>
        #include "net.h"
        struct { int count; void AddAdd() { count++; } void AddFullyConnected() { count++; } } ops;
        int main() {
            NET_ADD_OPS(ops);
            std::fwrite(net_data, 1, NET_DATA_SIZE, stdout);
            std::fprintf(stderr, "%d", NET_ARENA_SIZE);
            return ops.count != NET_OP_COUNT || (unsigned long) net_data % 16;
        }""")
    subprocess.run(["c++", "-std=c++11", "-Wall", "-Werror", "main.cpp", "-o", "main"], check=True)
    subprocess.run(["c++", "-x", "c", "-std=c11", "-fsyntax-only", "net.h"], check=True)
    run = subprocess.run(["./main"], capture_output=True, check=True)
    assert run.stdout == optimize("m.tflite").model
    assert_smallest(run.stdout, int(run.stderr))
