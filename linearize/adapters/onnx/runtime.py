"""ONNX Runtime sessions: one that follows a file's order, and runs that report their memory."""

import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from linearize.adapters.onnx.model import Model, Proto, all_nodes, load, serialized
from linearize.adapters.onnx.shapes import Feeds
from linearize.errors import LinearizeError, require
from linearize.files import PathLike

RANDOM = {
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
    *("Bernoulli", "Multinomial", "Dropout"),
}
_CPU = ["CPUExecutionProvider"]
_MARK = "linearize:"


class Step(NamedTuple):
    """What the profiler saw of one node. Bytes are those requested, above the weights."""

    node: int  # its position in the file
    outputs: list[tuple[str, list[int]]]  # the type and shape of each tensor that it gave
    allocated: int
    workspace: int  # what its subgraphs held, beyond its outputs


class Run(NamedTuple):
    outputs: dict[str, Any]
    steps: list[Step]
    peak: int
    arena_peak: int  # with the allocator's rounding and the kernels' own buffers


def session(model: PathLike | Proto, options: Any = None, **arguments: Any) -> Any:
    """Open an `onnxruntime.InferenceSession` that runs the nodes in the model's own order.

    `options` is a `SessionOptions` to start from; `arguments`, such as `providers`, are passed on.
    """
    ort = require("onnxruntime", "onnx")
    is_path = isinstance(model, str | os.PathLike)
    source = os.fspath(model) if is_path else serialized(load(model).proto)
    return ort.InferenceSession(source, _following(options or ort.SessionOptions()), **arguments)


def fuse(model: Model, folder: Path) -> Model:
    """Return the nodes that a default session runs, in its order, with any weights in `folder`."""
    options = _quiet_options(model)
    options.optimized_model_filepath = str(folder / "fused.onnx")
    if model.folder:
        key = "session.optimized_model_external_initializers_file_name"
        options.add_session_config_entry(key, "fused.data")
    with _explained("load", "; --portable needs no run where the sizes can be inferred"):
        _open(model, options)
    return load(folder / "fused.onnx")


def trace(model: Model, feeds: Feeds, *, follow: bool = True, fetch: Iterable[str] = ()) -> Run:
    """Run once under the profiler, in the file's order or in a default session.

    Random nodes get a fixed seed, so that two runs can be compared. `fetch` adds outputs.
    """
    model = model.edited()
    graph = model.proto.graph
    for name in fetch:
        graph.output.add(name=name)
    for position, node in enumerate(graph.node):
        node.name = f"{_MARK}{position} {node.name}"
    for node in all_nodes(model.proto):
        if node.op_type in RANDOM and not any(a.name == "seed" for a in node.attribute):
            _fix_seed(node)
    options = _quiet_options(model)
    with tempfile.TemporaryDirectory() as folder:
        options.enable_profiling = True
        options.profile_file_prefix = str(Path(folder, "profile"))
        with _explained("load"):
            opened = _open(model, _following(options) if follow else options)
        with _explained("run", "; if it needs real inputs, pass them with --inputs FILE.npz"):
            values = opened.run(None, dict(feeds))
        events = json.loads(Path(opened.end_profiling()).read_bytes(), strict=False)
    outputs = dict(zip((output.name for output in opened.get_outputs()), values, strict=True))
    return Run(outputs, *_read_profile([e for e in events if e["name"].endswith("_kernel_time")]))


def _read_profile(events: list[dict[str, Any]]) -> tuple[list[Step], int, int]:
    """Each event is recorded when its kernel returns, so a subgraph's precede its own node's."""
    if not events:
        return [], 0, 0
    first = events[0]["args"]
    if "mem_bytes_requested_in_use" not in first:
        raise LinearizeError("this ONNX Runtime reports no memory; run: pip install -U onnxruntime")
    weights = int(first["mem_bytes_requested_in_use"]) - int(first["mem_requested_in_use_delta"])
    steps, peak, inner = [], 0, 0
    for event in events:
        fields = event["args"]
        used = int(fields["mem_bytes_requested_in_use"]) - weights
        peak, inner = max(peak, used), max(inner, used)
        if event["name"].startswith(_MARK):
            node = int(event["name"].removeprefix(_MARK).partition(" ")[0])
            outputs = [pair for output in fields["output_type_shape"] for pair in output.items()]
            allocated = int(fields["mem_requested_in_use_delta"])
            steps.append(Step(node, outputs, allocated, inner - used))
            inner = 0
    held = int(first["mem_bytes_in_use"]) - int(first["mem_in_use_delta"])
    return steps, peak, int(events[-1]["args"]["mem_in_use_peak"]) - held


def _following(options: Any) -> Any:
    """Optimization would make new nodes, and reuse keeps a freed buffer for a later tensor."""
    ort = require("onnxruntime", "onnx")
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.enable_mem_reuse = False
    return options


def _quiet_options(model: Model) -> Any:
    options = require("onnxruntime", "onnx").SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if model.folder:
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, str(model.folder.resolve()))
    return options


def _open(model: Model, options: Any) -> Any:
    ort = require("onnxruntime", "onnx")
    return ort.InferenceSession(serialized(model.proto), options, providers=_CPU, enable_fallback=0)


def _fix_seed(node: Proto) -> None:
    attribute = require("onnx", "onnx").helper.make_attribute
    if node.op_type != "Dropout":
        node.attribute.append(attribute("seed", 1.0))
    elif len(node.input) > 2:  # it is random only with a training mode
        node.attribute.append(attribute("seed", 1))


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
