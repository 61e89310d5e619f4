"""Under a budget, a default session takes less memory and gives the same outputs at any size."""

import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import onnx
import pytest

from linearize import BudgetError, LinearizeError, cli
from linearize.adapters.onnx import optimize
from tests.adapters.onnx.cuts import Layers, assert_same, convolutions, decoder, encoder, feeds_for
from tests.adapters.onnx.nets import profile, value

TOKENS = [{"batch": b, "length": n} for b, n in ((4, 200), (1, 1), (3, 77), (5, 301))]
IMAGES = [
    {"batch": b, "height": h, "width": w} for b, h, w in ((1, 160, 64), (1, 3, 2), (2, 91, 37))
]


@pytest.mark.parametrize(
    ("make", "sizes", "share"),
    [(encoder, TOKENS, 25), (decoder, TOKENS, 50), (convolutions, IMAGES, 50)],
)
def test_a_default_session_keeps_the_budget_and_dimensions_stay_open(make, sizes, share):
    model = make()
    result, feeds = optimize(model, budget=f"{share}%", dims=sizes[0]), feeds_for(model, sizes[0])
    before, after = (profile(each, feeds, default=True)[1] for each in (model, result.model))
    assert after <= result.after <= before * share / 100 and result.before == before
    assert result.cuts and "Loop" in result.new_kinds and result.verified
    assert result.model.graph.input == model.graph.input
    onnx.checker.check_model(result.model)
    assert assert_same(model, result.model, sizes) == len(sizes)


@pytest.mark.skipif(sys.platform != "linux", reason="resident memory is read from /proc")
def test_the_saving_is_resident_memory():
    result = optimize(encoder(), budget="15%", dims={"batch": 8, "length": 512}, verify=True)
    before, after = result.resident
    assert after < 0.35 * before


def test_a_missed_budget_names_its_floor_and_a_peak_that_can_be_met():
    with pytest.raises(BudgetError, match=r"lowest peak found.*Whole at that point") as error:
        optimize(decoder(), budget="1kB", dims=TOKENS[2])
    assert optimize(decoder(), budget=error.value.peak, dims=TOKENS[2]).after <= error.value.peak


def test_a_model_that_fits_is_left_alone():
    result = optimize(encoder(), budget="1GB", dims=TOKENS[2])
    assert not result.cuts and result.model.graph.node == encoder().graph.node


def test_the_extra_work_can_be_limited():
    result = optimize(convolutions(), budget="min", max_extra_cost="20%", dims=IMAGES[0])
    assert result.extra_cost <= 0.2 and result.after < result.before
    with pytest.raises(LinearizeError, match="needs a budget"):
        optimize(convolutions(), max_extra_cost="5%", dims=IMAGES[0])


def test_the_command_writes_a_model_with_its_external_data(tmp_path, capsys):
    old, new = tmp_path / "old.onnx", tmp_path / "new.onnx"
    onnx.save(encoder(), old, save_as_external_data=True, size_threshold=1024)
    command = ["optimize", str(old), "-o", str(new), "--dim=batch=4", "--dim=length=100"]
    assert cli.main([*command, "--budget=1kB"]) == 1 and not new.exists()
    assert cli.main([*command, "--budget=40%", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["cuts"]
    assert assert_same(encoder(), new, TOKENS[2:]) == 2


def growth_while_optimizing(path):
    """Run in a process of its own."""

    def status(field):
        return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])

    optimize(encoder(), budget="min", dims=TOKENS[1])
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    optimize(path, budget="50%", dims={"rows": 256}).save(f"{path}.new.onnx")
    return status("VmHWM") - before


@pytest.mark.skipif(sys.platform != "linux", reason="resident memory is read from /proc")
def test_rewriting_takes_about_twice_the_weights(tmp_path):
    net = Layers()
    x = net.input("x", ["rows", 512])
    for _ in range(8):
        x = net.mlp(x, 512, 4096)
    onnx.save(net.model(value(x, ["rows", 512])), path := tmp_path / "model.onnx")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        growth = process.submit(growth_while_optimizing, str(path)).result()
    assert growth < 2.8 * path.stat().st_size  # the runtime's threads vary it by a few tenths
