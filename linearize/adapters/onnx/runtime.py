"""ONNX Runtime sessions: one that follows a file's order, and runs that report their memory.

Memory is read from the runtime's own profiler, which records the bytes in use after each kernel.
Nodes are renamed for such a run, so that each record can be traced to a position in the file.
"""

import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from linearize._support.files import PathLike
from linearize.adapters import _process
from linearize.adapters._optimized import is_close
from linearize.adapters.onnx.model import (
    CUT_PREFIX,
    OnnxModel,
    Proto,
    all_nodes,
    load,
    random_nodes,
    serialized,
)
from linearize.adapters.onnx.shapes import Feeds
from linearize.errors import LinearizeError, require

_CPU = ["CPUExecutionProvider"]
_MARK = "linearize:"  # starts the name of a top-level node in a profiled run
_RESIDENT_RUNS = 3  # the arena can still grow in the second


class TemporaryFileError(LinearizeError):
    """A temporary file could not be written, which is no fault of the model's."""

    def __init__(self) -> None:
        super().__init__(
            f"cannot write a temporary file in {tempfile.gettempdir()}; free some "
            "space there, or set TMPDIR to another folder"
        )


class NodeRecord(NamedTuple):
    """What the profiler saw of one node. Bytes are those requested, above the weights."""

    node: int  # its position in the file
    outputs: list[tuple[str, list[int]]]  # the type and shape of each tensor that it gave
    allocated: int | None
    workspace: int  # what its subgraphs held, beyond its outputs


class ProfiledRun(NamedTuple):
    """A profiled run. Older releases, the last for Python 3.10 among them, report no bytes."""

    outputs: dict[str, Any]
    steps: list[NodeRecord]
    peak: int | None
    arena_peak: int | None  # with the allocator's rounding and the kernels' own buffers


def session(model: PathLike | Proto, options: Any = None, **arguments: Any) -> Any:
    """Open an `onnxruntime.InferenceSession` that runs the nodes in the model's own order.

    `options` is a `SessionOptions` to start from; `arguments`, such as `providers`, are passed on.
    """
    ort = require("onnxruntime", "onnx")
    is_path = isinstance(model, str | os.PathLike)
    source = os.fspath(model) if is_path else serialized(load(model).proto)
    return ort.InferenceSession(source, _following(options or ort.SessionOptions()), **arguments)


def as_loaded(model: OnnxModel, folder: Path, *, fused: bool) -> OnnxModel:
    """Return the nodes that a session runs, with any weights in `folder`.

    With `fused` it is a default session, and the nodes are in its order.
    """

    def options() -> Any:
        return _quiet_options(model) if fused else _following(_quiet_options(model))

    saving = options()
    saving.optimized_model_filepath = str(folder / "loaded.onnx")
    if model.folder:
        key = "session.optimized_model_external_initializers_file_name"
        saving.add_session_config_entry(key, "loaded.data")
    try:
        with _explained("load"):
            _open(model, saving)
        return load(folder / "loaded.onnx")
    except LinearizeError:
        with _explained("load", "; --portable needs no run where the sizes can be inferred"):
            _open(model, options())
        raise TemporaryFileError from None  # it loads unless it is saved too


def resident_growth(model: OnnxModel, feeds: Feeds, *, follow: bool) -> int | None:
    """Return what three runs add to a new process's resident memory, or None if that is unknown."""
    settings = _following_settings() if follow else {}
    job = serialized(model.proto), _config(model), settings, dict(feeds), _RESIDENT_RUNS
    try:
        return _process.call(Path(__file__).with_name("_resident.py"), "growth", *job)[0][-1]
    except _process.ChildError:  # as on a system without /proc
        return None


def trace(
    model: OnnxModel, feeds: Feeds, *, follow: bool = True, fetch: Iterable[str] = ()
) -> ProfiledRun:
    """Run once under the profiler, in the file's order or in a default session.

    Random nodes get a fixed seed, so that two runs can be compared. `fetch` adds outputs.
    """
    model = model.edited()
    graph = model.proto.graph
    for name in fetch:
        graph.output.add(name=name)
    for position, node in enumerate(graph.node):
        node.name = f"{_MARK}{position} {node.name}"
    for node in random_nodes(all_nodes(model.proto)):
        if not any(a.name == "seed" for a in node.attribute):
            seed = 1 if node.op_type == "Dropout" else 1.0
            node.attribute.append(require("onnx", "onnx").helper.make_attribute("seed", seed))
    options = _quiet_options(model)
    with tempfile.TemporaryDirectory() as folder:
        options.enable_profiling = True
        options.profile_file_prefix = str(Path(folder, "profile"))
        with _explained("load"):
            opened = _open(model, _following(options) if follow else options)
        with _explained("run", "; if it needs real inputs, pass them with --inputs FILE.npz"):
            values = opened.run(None, dict(feeds))
        try:
            events = json.loads(Path(opened.end_profiling()).read_bytes(), strict=False)
        except (OSError, json.JSONDecodeError):
            raise TemporaryFileError from None
    outputs = dict(zip((output.name for output in opened.get_outputs()), values, strict=True))
    return ProfiledRun(
        outputs, *_read_profile([e for e in events if e["name"].endswith("_kernel_time")])
    )


def differing(before: ProfiledRun, after: ProfiledRun, *, exactly: bool) -> list[str]:
    """Return the outputs that differ between two runs, at all or by more than rounding."""
    pairs = before.outputs.items()
    return [name for name, value in pairs if not _is_same(value, after.outputs[name], exactly)]


def _is_same(old: Any, new: Any, exactly: bool) -> bool:
    if isinstance(old, list):
        return len(old) == len(new) and all(map(_is_same, old, new, repeat(exactly)))
    if not isinstance(old, np.ndarray):
        return repr(old) == repr(new)
    if exactly and old.dtype != object:
        return old.shape == new.shape and old.tobytes() == new.tobytes()
    return is_close(old, new)


def _read_profile(events: list[dict[str, Any]]) -> tuple[list[NodeRecord], int | None, int | None]:
    """Each event is recorded when its kernel returns, so a subgraph's precede its own node's."""
    if not events:
        return [], 0, 0
    first = events[0]["args"]
    if "mem_bytes_requested_in_use" not in first:
        return [_step(e, None, 0) for e in events if e["name"].startswith(_MARK)], None, None
    weights = int(first["mem_bytes_requested_in_use"]) - int(first["mem_requested_in_use_delta"])
    steps, peak, inner = [], 0, 0
    for event in events:
        fields = event["args"]
        used = int(fields["mem_bytes_requested_in_use"]) - weights
        is_cut = fields["op_name"] == "Loop" and CUT_PREFIX in event["name"]
        stacked = int(fields["output_size"]) if is_cut else 0  # the parts, before they were freed
        peak, inner = max(peak, used + stacked), max(inner, used + stacked)
        if event["name"].startswith(_MARK):
            steps.append(_step(event, int(fields["mem_requested_in_use_delta"]), inner - used))
            inner = 0
    held = int(first["mem_bytes_in_use"]) - int(first["mem_in_use_delta"])
    return steps, peak, int(events[-1]["args"]["mem_in_use_peak"]) - held


def _step(event: dict[str, Any], allocated: int | None, workspace: int) -> NodeRecord:
    node = int(event["name"].removeprefix(_MARK).partition(" ")[0])
    outputs = [pair for output in event["args"]["output_type_shape"] for pair in output.items()]
    return NodeRecord(node, outputs, allocated, workspace)


def _following_settings() -> dict[str, Any]:
    ort = require("onnxruntime", "onnx")
    return {
        "graph_optimization_level": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,  # makes new nodes
        "execution_order": ort.ExecutionOrder.PRIORITY_BASED,
        "execution_mode": ort.ExecutionMode.ORT_SEQUENTIAL,
        "enable_mem_reuse": False,  # keeps a freed buffer for a later tensor
        "enable_mem_pattern": False,  # takes a second block, beside the first run's memory
    }


def _following(options: Any) -> Any:
    for name, value in _following_settings().items():
        setattr(options, name, value)
    return options


def _quiet_options(model: OnnxModel) -> Any:
    options = require("onnxruntime", "onnx").SessionOptions()
    options.log_severity_level = 4
    for entry in {"session.intra_op.allow_spinning": "0", **_config(model)}.items():
        options.add_session_config_entry(*entry)
    return options


def _config(model: OnnxModel) -> dict[str, str]:
    key = "session.model_external_initializers_file_folder_path"
    return {key: str(model.folder.resolve())} if model.folder else {}


def _open(model: OnnxModel, options: Any) -> Any:
    ort = require("onnxruntime", "onnx")
    return ort.InferenceSession(serialized(model.proto), options, providers=_CPU, enable_fallback=0)


@contextmanager
def _explained(verb: str, remedy: str = "") -> Iterator[None]:
    try:
        yield
    except LinearizeError:
        raise
    except Exception as error:  # the runtime's own errors have no narrower common base
        cause = " ".join(str(error).split())
        raise LinearizeError(
            f"ONNX Runtime cannot {verb} the model ({cause:.600}){remedy}"
        ) from None
