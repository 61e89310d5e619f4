"""Every notebook runs from an empty folder, and is committed with its pictures."""

import importlib.util
import json
import re
from pathlib import Path

import pytest

from tests.oracles import FRAMEWORKS

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))

nbformat = pytest.importorskip("nbformat")
nbclient = pytest.importorskip("nbclient")

pytestmark = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def has_picture(notebook):
    outputs = json.dumps([cell.outputs for cell in code_cells(notebook)])
    return bool(re.search(r"image/(png|svg)|<svg", outputs))


def test_a_notebook_runs_and_draws(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    source = "\n".join(cell.source for cell in code_cells(notebook))
    for module in FRAMEWORKS.intersection(re.findall(r"^\s*(?:from|import) (\w+)", source, re.M)):
        if importlib.util.find_spec(module) is None:
            pytest.skip(f"{module} is not installed")
    resources = {"metadata": {"path": str(tmp_path)}}
    nbclient.NotebookClient(
        notebook, timeout=300, kernel_name="python3", resources=resources
    ).execute()
    assert has_picture(notebook)


def test_a_notebook_is_committed_with_its_pictures_and_no_local_path(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert has_picture(notebook)
    assert all(cell.execution_count for cell in code_cells(notebook))
    assert not re.search(r"site-packages|[ \"'(]/(home|Users|root|tmp)/", path.read_text("utf-8"))
