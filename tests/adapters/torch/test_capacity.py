"""`what_fits` and its command give a size that trains within the memory, and no smaller one."""

import json

import pytest
import torch
from torch import nn

from benchmarks.torch_models import cross_entropy, measured_peak
from linearize import BudgetError, cli
from linearize.adapters.torch import train_step, what_fits
from tests.adapters.torch.twins import adamw, hugging_face


def make_model():
    return nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 100))


def make_batch(size):
    return torch.zeros(size, 64), torch.zeros(size, dtype=torch.long)


def test_the_size_found_on_the_meta_device_trains_within_the_memory():
    with torch.device("meta"):
        large = make_model()
    options = {"split": False, "max_extra_cost": 0}
    found = what_fits(
        large, adamw(large), cross_entropy, make_batch, "4MB", device="cpu", **options
    )
    model, batch = make_model(), make_batch(found.size)
    step = train_step(model, adamw(model), cross_entropy, batch, found.budget, **options)
    step(*batch)
    held = step.state_size + sum(tensor.nbytes for tensor in batch)
    assert 3.8e6 < held + measured_peak(lambda: step(*batch)) <= 4e6
    with pytest.raises(BudgetError):
        step.prepare(*make_batch(found.size * 104 // 100))


def test_a_model_whose_state_is_too_large_is_told_so():
    model = make_model()
    with pytest.raises(BudgetError, match=r"not even a size of 1 .* 508 kB are the weights"):
        what_fits(model, adamw(model), cross_entropy, make_batch, "100kB")


def test_the_command_reads_a_config(tmp_path, capsys):
    hugging_face("llama", 1).config.save_pretrained(tmp_path)
    command = ["what-fits", str(tmp_path / "config.json"), "--max-extra-cost=0", "--device=cpu"]
    assert cli.main([*command, "--memory=1GB", "--lora=2", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["batch"], found["length"]) == (1, 256) and found["state"] < found["total"] < 1e9
    assert cli.main([*command, "--memory=1kB", "--length=8"]) == 1
    assert "not even" in capsys.readouterr().err


@pytest.mark.parametrize("text", [None, "{", '{"model_type": "resnet"}'])
def test_the_command_names_a_bad_config(text, tmp_path, capsys):
    pytest.importorskip("transformers")
    if text:
        (tmp_path / "config.json").write_text(text)
    assert cli.main(["what-fits", str(tmp_path / "config.json"), "--memory=1GB"]) == 2
    assert "config.json" in capsys.readouterr().err
