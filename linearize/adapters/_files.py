"""The bytes of a model file."""

import os
from pathlib import Path

from linearize._support.files import PathLike, read_bytes
from linearize.errors import GraphError


def read_model(path: PathLike) -> bytes:
    """Weights outgrow the limit on graph files, which is kept only for what gzip expands."""
    data = read_bytes(path) if os.fspath(path).lower().endswith(".gz") else Path(path).read_bytes()
    if data.startswith(b"version https://git-lfs"):
        raise GraphError("this is a Git LFS pointer, not the model; run: git lfs pull")
    return data
